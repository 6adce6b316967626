//! One turn of a chat, in the form that transformers and OpenAI's API share.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::json::wrong_type;
use crate::{Error, Result};

/// One turn of a chat.
///
/// One that was read from JSON keeps its other keys, such as `tool_calls`, and a chat template
/// sees it as it was written.
///
/// ```
/// let result = keepfed::files::Message::new("tool", "5").with("tool_call_id", "c1");
/// assert_eq!(result.to_json()["tool_call_id"], "c1");
/// ```
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What is said. Content in parts is joined here, and null is empty.
    pub content: String,
    /// The object that it was read from, if any. Plain text is held only in `content`.
    written: Map<String, Value>,
}

impl Message {
    /// A message in which `role` says `content`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), written: Map::new() }
    }

    /// With one more key for the chat template, such as `tool_call_id` or `tool_calls`.
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        if self.written.is_empty() {
            self.written.extend(["role", "content"].map(|key| (key.to_owned(), "".into())));
        }
        self.written.insert(key.into(), value.into());
        self
    }

    #[cfg(feature = "text")]
    pub(crate) fn without(&self, key: &str) -> Self {
        let mut message = self.clone();
        message.written.retain(|name, _| name != key);
        message
    }

    /// The value of a key other than `role` and `content`, unless it is null or empty.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let is_empty = |value: &Value| {
            value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
        };
        self.written.get(key).filter(|value| !matches!(key, "role" | "content") && !is_empty(value))
    }

    /// The whole message, with its keys in the order that they were written in.
    pub fn to_json(&self) -> Value {
        let mut fields = self.written.clone();
        let has_own_form = match fields.get("content") {
            Some(Value::String(_)) => false,
            None if fields.is_empty() => false,
            written => text_of(written).is_ok_and(|text| text == self.content),
        };
        fields.insert("role".into(), self.role.as_str().into());
        if !has_own_form {
            fields.insert("content".into(), self.content.as_str().into());
        }
        fields.into()
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.to_json() == other.to_json()
    }
}

impl From<Message> for Value {
    fn from(message: Message) -> Self {
        message.to_json()
    }
}

impl TryFrom<Value> for Message {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        let role = value["role"].as_str().map(str::to_owned);
        let (Some(role), Value::Object(mut written)) = (role, value) else {
            let example = r#"{"role": "user", "content": "..."}"#;
            return Err(Error::invalid(format!("it has no role; write {example}")));
        };
        let content = match written.get_mut("content") {
            Some(Value::String(text)) => std::mem::take(text),
            other => text_of(other.as_deref())?,
        };
        let message = Self { role, content, written };
        // Only the assistant may say nothing, as when it calls a tool. Elsewhere a key is misspelt.
        let is_silent = message.written.get("content").is_none_or(Value::is_null);
        if is_silent && !message.role.trim().eq_ignore_ascii_case("assistant") {
            return Err(wrong_type("text", &Value::Null).at("`content`"));
        }
        Ok(message)
    }
}

/// What a `content` that is not plain text says.
fn text_of(content: Option<&Value>) -> Result<String> {
    match content {
        None | Some(Value::Null) => Ok(String::new()),
        Some(Value::Array(parts)) => (parts.iter().map(|part| part["text"].as_str()))
            .collect::<Option<_>>()
            .ok_or_else(|| Error::invalid("`content` has a part that is not text")),
        Some(other) => Err(wrong_type("text", other).at("`content`")),
    }
}
