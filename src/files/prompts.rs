//! Files of prompts with their answers.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{JsonRecord, JsonRecords, place};
use crate::error::{At, ensure};
use crate::{Error, Result};

/// Many templates silently leave out a message with a role that they do not know.
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A message in which `role` says `content`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// A task for the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// The line of the file that it starts on.
    pub line: usize,
    /// The chat so far, never empty. A plain prompt is one message from `user`.
    pub messages: Vec<Message>,
    /// The right answer, without spaces around it.
    pub answer: String,
}

/// Reads prompts from JSON Lines or one JSON array, and with the feature `text` from CSV.
///
/// Each record has `prompt` (text, or chat messages) or `messages`, and `answer` (text or a
/// number). Other fields are ignored.
pub fn read_prompts(path: impl AsRef<Path>) -> Result<Vec<Prompt>> {
    let columns = Columns { prompt: "prompt", answer: "answer" };
    columns.read(path.as_ref(), |record| {
        let (messages, answer) = (columns.prompt(&record)?, columns.answer(&record)?);
        Ok(Prompt { line: record.line, messages, answer })
    })
}

/// The names of the fields that keepfed itself reads.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a> {
    pub(crate) prompt: &'a str,
    pub(crate) answer: &'a str,
}

impl Columns<'_> {
    /// What `take` makes of each record of a file. Its errors get the record's line.
    pub(crate) fn read<T>(
        self,
        path: &Path,
        mut take: impl FnMut(JsonRecord) -> Result<T>,
    ) -> Result<Vec<T>> {
        let name = if path == "-" { "standard input".into() } else { path.to_string_lossy() };
        let taken = self.records(path)?.map(|record| {
            let record = record?;
            let line = record.line;
            take(record).at(place(&name, line))
        });
        let taken = taken.collect::<Result<Vec<_>>>()?;
        ensure!(
            !taken.is_empty(),
            r#"{name}: there are no prompts; write one a line, like {{"prompt": "2+3?", "answer": "5"}}"#
        );
        Ok(taken)
    }

    /// A chat that the model is to go on with.
    pub(crate) fn prompt(self, record: &JsonRecord) -> Result<Vec<Message>> {
        let messages = self.chat(record)?;
        ensure!(
            messages.last().is_some_and(|last| last.role != "assistant"),
            "the last message is the assistant's; remove it, since that turn is the model's to write"
        );
        Ok(messages)
    }

    pub(crate) fn chat(self, record: &JsonRecord) -> Result<Vec<Message>> {
        let prompt = self.prompt;
        match (field(record, prompt), field(record, "messages").filter(|_| prompt != "messages")) {
            (Some(chat), None) => messages(chat).at(format_args!("`{prompt}`")),
            (None, Some(chat)) => messages(chat).at("`messages`"),
            (Some(chat), Some(_)) if prompt != "prompt" => {
                messages(chat).at(format_args!("`{prompt}`"))
            }
            (Some(_), Some(_)) => {
                Err(Error::invalid("both `prompt` and `messages` are given; keep one"))
            }
            (None, None) => Err(absent(record, prompt, &format!("`{prompt}` or `messages`"))),
        }
    }

    pub(crate) fn answer(self, record: &JsonRecord) -> Result<String> {
        let name = format!("`{}`", self.answer);
        answer(field(record, self.answer).ok_or_else(|| absent(record, self.answer, &name))?)
            .at(name)
    }

    fn records(self, path: &Path) -> Result<Box<dyn Iterator<Item = Result<JsonRecord>>>> {
        #[cfg(feature = "text")]
        if is_table(path)? {
            let known = [self.prompt, self.answer, "messages", "completion"];
            return Ok(Box::new(super::table::read(path, &known)?.into_iter().map(Ok)));
        }
        Ok(Box::new(JsonRecords::open(path)?))
    }
}

/// A name that ends in `json` says what it is. Any other file does by its first line.
#[cfg(feature = "text")]
fn is_table(path: &Path) -> Result<bool> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if ending.contains("json") || !path.is_file() {
        return Ok(false);
    }
    let first = super::Lines::open(path)?.next().transpose()?;
    Ok(first.is_some_and(|line| !line.text.trim_start().starts_with(['{', '['])))
}

/// Tables have null for the columns that a row does not use.
fn field<'a>(record: &'a JsonRecord, name: &str) -> Option<&'a Value> {
    record.fields.get(name).filter(|value| !value.is_null())
}

fn absent(record: &JsonRecord, name: &str, wanted: &str) -> Error {
    match record.fields.get(name) {
        Some(_) => Error::invalid(format!(
            "`{name}` is null or empty; give it a value, or drop the record"
        )),
        None => record.missing(wanted),
    }
}

fn messages(value: &Value) -> Result<Vec<Message>> {
    let messages = match value {
        Value::String(text) => vec![Message::new("user", text)],
        Value::Array(items) => (items.iter().zip(1..))
            .map(|(item, number)| message(item).at(format_args!("message {number}")))
            .collect::<Result<_>>()?,
        other => return Err(wrong_type("text or a list of messages", other)),
    };
    ensure!(messages.iter().any(|message| !message.content.trim().is_empty()), "it is empty");
    Ok(messages)
}

fn message(value: &Value) -> Result<Message> {
    let (Some(role), content) = (value["role"].as_str(), &value["content"]) else {
        return Err(Error::invalid(r#"it has no role; write {"role": "user", "content": "..."}"#));
    };
    let role = role.trim().to_lowercase();
    ensure!(ROLES.contains(&&*role), "there is no role `{role:.40}`; use {}", ROLES.join(", "));
    ensure!(
        value["tool_calls"].as_array().is_none_or(Vec::is_empty),
        "it has `tool_calls`; write them into `content`, as the model would"
    );
    let content = match content {
        Value::String(text) => text.clone(),
        // OpenAI's form: a list of parts, each with a type.
        Value::Array(parts) => (parts.iter().map(|part| part["text"].as_str()))
            .collect::<Option<_>>()
            .ok_or_else(|| Error::invalid("`content` has a part that is not text"))?,
        other => return Err(wrong_type("text", other).at("`content`")),
    };
    Ok(Message::new(role, content))
}

fn answer(value: &Value) -> Result<String> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            None => number.to_string(),
            Some(float) => {
                ensure!(float.abs() < 1e15, "a number this large loses digits; put it in quotes");
                // 5.0, which is how pandas writes 5 in a column with one fraction, becomes 5.
                float.to_string()
            }
        },
        // Any of them is accepted.
        Value::Array(items) if !items.iter().any(Value::is_array) => {
            ensure!(!items.is_empty(), "the list is empty");
            Value::from(items.iter().map(answer).collect::<Result<Vec<_>>>()?).to_string()
        }
        other => return Err(wrong_type("text or a number", other)),
    };
    ensure!(!text.is_empty(), "it is empty");
    Ok(text)
}

fn wrong_type(expected: &str, found: &Value) -> Error {
    let found = match found {
        Value::Null => "nothing",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    };
    Error::invalid(format!("expected {expected}, and found {found}"))
}

/// The variable that fixes the date in a chat template.
pub(crate) const DAY_VARIABLE: &str = "days_since_1970";

pub(crate) fn today() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86_400
}
