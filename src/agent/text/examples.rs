//! The user's files of prompts and of demonstrations, as tokens.

use std::path::Path;

use super::dialogue::Dialogue;
use crate::agent::order::Example;
use crate::agent::trajectory::Trajectory;
use crate::agent::{Settings, Task};
use crate::error::{Result, ensure};
use crate::files::{Columns, JsonRecord, Message};
use crate::model::Architecture;

/// The prompts to train on, and those held out.
pub(in crate::agent) fn examples(
    settings: &Settings,
    architecture: &Architecture,
    model: Option<&Path>,
) -> Result<[Vec<Example>; 2]> {
    let (data, dialogue) = (&settings.data, Dialogue::open(settings, architecture, model)?);
    ensure!(!data.train.as_os_str().is_empty(), "set data.train to a file of prompts");
    let (columns, is_builtin) = (data.columns(), settings.task() == Task::Answers);
    let example = |mut record: JsonRecord| -> Result<Example> {
        let mut example = Example::default();
        // An environment may make the prompt itself, and need no answer.
        let is_prompt = |key: &String| {
            [columns.prompt, "messages"].iter().any(|it| it.eq_ignore_ascii_case(key))
        };
        if is_builtin || record.fields.keys().any(is_prompt) {
            example.messages = columns.prompt(&record)?;
            example.tokens = dialogue.prompt(&example.messages)?;
        }
        if is_builtin {
            example.answer = columns.answer(&record)?;
            return data.reward.check_answer(&example.answer).map(|()| example);
        }
        let answer = record.fields.get(columns.answer);
        if answer
            .is_some_and(|it| it.is_number() || it.as_str().is_some_and(|it| !it.trim().is_empty()))
        {
            example.answer = columns.answer(&record)?;
            record.fields[columns.answer] = example.answer.clone().into();
        }
        example.data = serde_json::json!(record.fields).to_string();
        Ok(example)
    };
    let read = |path: &Path| match path.as_os_str().is_empty() {
        true => Ok(Vec::new()),
        false => columns.read(path, example),
    };
    Ok([read(&data.train)?, read(&data.held_out)?])
}

/// The episodes of `warm_start.data`: whole chats, or prompts with a completion or an answer.
pub(in crate::agent) fn demonstrations(
    settings: &Settings,
    architecture: &Architecture,
    model: Option<&Path>,
) -> Result<Vec<Trajectory>> {
    let (columns, dialogue) =
        (settings.data.columns(), Dialogue::open(settings, architecture, model)?);
    columns.read(&settings.warm_start.data, |record| {
        let mut messages = columns.chat(&record)?;
        let completion = record.fields.get("completion").filter(|it| !it.is_null());
        let is_open = messages.last().is_some_and(|last| last.role != "assistant");
        if is_open && completion.is_some() || messages.iter().all(|it| it.role != "assistant") {
            match completion {
                Some(turns) if turns.is_array() => {
                    messages.extend(Columns { prompt: "completion", ..columns }.chat(&record)?);
                }
                // Its spaces are kept, since a base model goes on from the prompt's last word.
                Some(serde_json::Value::String(text)) => {
                    messages.push(Message::new("assistant", text))
                }
                None if record.fields.contains_key(columns.answer) => {
                    messages.push(Message::new("assistant", columns.answer(&record)?));
                }
                _ => {
                    let text = Columns { answer: "completion", ..columns }.answer(&record)?;
                    messages.push(Message::new("assistant", text));
                }
            }
        }
        dialogue.demonstration(&messages)
    })
}
