//! The user's files of prompts and of demonstrations, as tokens.

use std::path::Path;

use serde_json::Value;

use super::dialogue::Dialogue;
use super::prompter::HiddenKeys;
use crate::agent::dataset::Dataset;
use crate::agent::order::PreparedPrompt;
use crate::agent::trajectory::Trajectory;
use crate::error::Result;
use crate::files::{Columns, JsonRecord, Message, template_variables};

impl Dialogue {
    /// The prompts to train on, and those held out, however long they are. A setting that is empty
    /// gives none. The answers that a run has trained on are not refused when it `is_resumed`, since
    /// it could not go on with others.
    pub(in crate::agent) fn examples(
        &self,
        is_resumed: bool,
        warn: impl FnMut(&str),
    ) -> Result<Dataset> {
        let data = &self.prompter.data;
        let columns = data.columns();
        let is_builtin = self.reward.is_some();
        let mut hidden_keys = HiddenKeys::new(&self.prompter, warn);
        let mut example = |mut record: JsonRecord, place: &str, is_pinned: bool| {
            let variables = template_variables(&record)?;
            let mut example =
                PreparedPrompt { variables, place: place.to_owned(), ..PreparedPrompt::default() };
            // An environment may make the prompt itself, and need no answer.
            if is_builtin || self.prompter.has_prompt(&record) {
                example.messages = self.prompter.messages(&record)?;
                example.tokens =
                    self.prompt_of_any_length(&example.messages, &example.variables)?;
                hidden_keys.check(&example.messages, &example.variables, place);
            }
            if is_builtin && is_pinned {
                return Ok(PreparedPrompt { answer: columns.literal_answer(&record)?, ..example });
            } else if is_builtin {
                example.answer = columns.answer(&record)?;
                return data.reward.check_answer(&example.answer).map(|()| example);
            }
            example.answer = environments_answer(columns, &record)?;
            // A reward function gets text for 5 and for "5" alike.
            let single = record.fields.get_mut(columns.answer).filter(|it| !it.is_array());
            if let Some(single) = single.filter(|_| !example.answer.is_empty()) {
                *single = example.answer.as_str().into();
            }
            Ok(example.with_record(record))
        };
        let mut read = |path: &Path, is_pinned| match path.as_os_str().is_empty() {
            true => Ok(Vec::new()),
            false => columns.read(path, |record, place| example(record, place, is_pinned)),
        };
        let train = read(&data.train, is_resumed)?;
        Ok(Dataset { train, held_out: read(&data.held_out, false)? })
    }

    /// The episodes of the file at `path`: whole chats, or prompts with a completion or an answer.
    pub(in crate::agent) fn demonstrations(
        &self,
        path: &Path,
        warn: impl FnMut(&str),
    ) -> Result<Vec<Trajectory>> {
        let columns = self.prompter.data.columns();
        let mut hidden_keys = HiddenKeys::new(&self.prompter, warn);
        columns.read(path, |record, place| {
            let mut messages = self.prompter.demonstration(&record)?;
            let has_completion = record.fields.get("completion").is_some_and(|it| !it.is_null());
            let is_open = messages.last().is_some_and(|last| last.role != "assistant");
            if is_open && has_completion || messages.iter().all(|it| it.role != "assistant") {
                messages.extend(completion(columns, &record)?);
            }
            let (messages, variables) = self.as_played(messages, template_variables(&record)?);
            let episode = self.demonstration(&messages, &variables)?;
            hidden_keys.check(&messages, &variables, place);
            Ok(episode)
        })
    }
}

/// Empty where the record has none, or has one of a shape that only the environment understands.
fn environments_answer(columns: Columns<'_>, record: &JsonRecord) -> Result<String> {
    let field = columns.answer_field(record).unwrap_or_default();
    match field.and_then(|path| record.get(path)).as_deref() {
        Some(Value::String(text)) if text.trim().is_empty() => Ok(String::new()),
        Some(Value::String(_) | Value::Number(_)) => columns.answer(record),
        // A path that the user gave and that leads nowhere is a mistake.
        None if columns.answer != "answer" => columns.answer(record),
        _ => Ok(columns.answer(record).unwrap_or_default()),
    }
}

/// What follows the prompt of a demonstration: its `completion`, or else its first answer.
fn completion(columns: Columns<'_>, record: &JsonRecord) -> Result<Vec<Message>> {
    let own = Columns { prompt: "completion", answer: "completion" };
    let text = match record.fields.get("completion").unwrap_or(&Value::Null) {
        Value::Array(_) => return own.chat(record),
        // Its spaces are kept, since a base model goes on from the prompt's last word.
        Value::String(text) => text.clone(),
        Value::Null if columns.answer_field(record)?.is_some() => columns.first_answer(record)?,
        Value::Null => return Err(record.missing("`completion` or `answer`")),
        _ => own.answer(record)?,
    };
    Ok(vec![Message::new("assistant", text)])
}
