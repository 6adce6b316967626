//! A prompt made of a record's fields: `{question}\nPut the answer in \boxed{}.`

use std::borrow::Cow;

use serde_json::Value;

use super::json::wrong_type;
use super::{JsonRecord, Message, answer, prompts};
use crate::error::{At, ensure};
use crate::{Error, Result};

/// Text with fields in it. It is parsed once, so what a field holds is never interpreted.
pub(crate) struct PromptTemplate(Vec<Piece>);

enum Piece {
    Text(char),
    Field(String),
}

impl PromptTemplate {
    /// Braces around a name are a field. A doubled pair is a plain pair, as in Python's `format`,
    /// and any other brace is itself, so that LaTeX and JSON need no escapes.
    pub(crate) fn parse(mut text: &str) -> Result<Self> {
        ensure!(
            !text.contains(['\u{8}', '\u{c}']),
            r"between double quotes, TOML reads the \b of \boxed and the \f of \frac as control characters; write \\boxed, or use single quotes"
        );
        let mut pieces = Vec::new();
        // For each brace that is open, whether it was doubled.
        let mut doubled = Vec::new();
        while let Some(sign) = text.chars().next() {
            text = &text[sign.len_utf8()..];
            if sign == '{' {
                if let Some((name, rest)) = text.split_once('}').filter(|(name, _)| is_name(name)) {
                    pieces.push(Piece::Field(name.trim().to_owned()));
                    text = rest;
                    continue;
                }
                doubled.push(text.starts_with('{'));
                text = text.strip_prefix('{').unwrap_or(text);
            } else if sign == '}' && doubled.pop() == Some(true) {
                text = text.strip_prefix('}').unwrap_or(text);
            }
            pieces.push(Piece::Text(sign));
        }
        let template = Self(pieces);
        ensure!(
            template.fields().next().is_some(),
            "it names no field, so all prompts would be the same; write one in single braces, as \
             in {{question}}"
        );
        Ok(template)
    }

    /// The paths that it names.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Field(path) => Some(path.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// One message from the user. A field that is a chat stands for its last message, which the
    /// result then replaces in it.
    pub(crate) fn fill(&self, record: &JsonRecord) -> Result<Vec<Message>> {
        let mut text = String::new();
        let mut chat = vec![Message::new("user", "")];
        for piece in &self.0 {
            match piece {
                Piece::Text(sign) => text.push(*sign),
                Piece::Field(path) => match &*field(record, path)? {
                    value if value[0]["role"].is_string() => {
                        let messages = prompts::messages(value).and_then(prompts::open_chat);
                        chat = messages.at(format_args!("`{path}`"))?;
                        text.extend(chat.last().map(|last| last.content.as_str()));
                    }
                    value => text.push_str(&shown(value).at(format_args!("`{path}`"))?),
                },
            }
        }
        ensure!(!text.trim().is_empty(), "the prompt is empty");
        chat.last_mut().expect("a chat is never empty").content = text;
        Ok(chat)
    }
}

fn is_name(text: &str) -> bool {
    text.trim_start().starts_with(|sign: char| sign.is_alphabetic() || sign == '_')
        && text.chars().all(|sign| sign.is_alphanumeric() || "_.- ".contains(sign))
}

fn field<'a>(record: &'a JsonRecord, path: &str) -> Result<Cow<'a, Value>> {
    // A table's `Question` has become `question`.
    record.get(path).or_else(|| record.get(&path.to_lowercase())).ok_or_else(|| {
        let missing = record.missing(format_args!("`{path}`"));
        Error::invalid(format!("{missing}; for plain braces, write {{{{{path}}}}}"))
    })
}

/// A list, such as a question's choices, has an item on each line.
fn shown(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) => answer::single(value),
        Value::Bool(switch) => Ok(switch.to_string()),
        Value::Array(items) => Ok(items.iter().map(shown).collect::<Result<Vec<_>>>()?.join("\n")),
        Value::Null => {
            Err(Error::invalid("it is null or empty; give it a value, or drop the record"))
        }
        Value::Object(_) => Err(wrong_type("text, a number or a list", value)),
    }
}
