//! The settings under `data`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Reward;
use crate::files::Columns;
use crate::settings::section;

section! {
    /// The files of prompts.
    DataSettings {
        /// What to train on: a file, a folder of shards, or a name with `*` in it.
        train: PathBuf = PathBuf::new(),
        /// What to evaluate on, if anything.
        held_out: PathBuf = PathBuf::new(),
        /// The dotted path of the prompt. `prompt` also stands for `question` and `problem`.
        prompt_column: String = "prompt".into(),
        /// That of the answer. `answer` also stands for the other usual names.
        answer_column: String = "answer".into(),
        /// Makes the prompt from fields, as in `{question} Put the answer in \boxed{}.`
        prompt_template: String = String::new(),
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
