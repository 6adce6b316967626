//! The settings under `data`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Reward;
use crate::files::Columns;
use crate::run::section;

section! {
    /// The files of prompts.
    DataSettings {
        /// The file to train on.
        train: PathBuf = PathBuf::new(),
        /// The file to evaluate on, if any.
        held_out: PathBuf = PathBuf::new(),
        /// The field or column with the prompt.
        prompt_column: String = "prompt".into(),
        /// The one with the answer.
        answer_column: String = "answer".into(),
        /// Variables for the model's chat template, such as `enable_thinking` or `tools`.
        template: BTreeMap<String, serde_json::Value> = BTreeMap::new(),
        /// A system message for the prompts that have none.
        system: String = String::new(),
        /// How a reply is compared with the answer.
        reward: Reward = Reward::default(),
    }
}

impl DataSettings {
    pub(in crate::agent) fn columns(&self) -> Columns<'_> {
        Columns { prompt: &self.prompt_column, answer: &self.answer_column }
    }
}
