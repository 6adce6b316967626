//! The bodies of a completion, whole and in chunks.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::reading::Said;
use crate::files::Message;
use crate::run::unique;

/// One reply that has ended.
pub(super) struct Choice {
    /// In a stream, only what no piece has had.
    pub(super) said: Said,
    pub(super) finish_reason: &'static str,
    pub(super) usage: Usage,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) prompt_tokens: usize,
    /// Those of them that did not go through the model again.
    pub(super) cached_tokens: usize,
    pub(super) completion_tokens: usize,
}

/// What all parts of one response have.
pub(super) struct Envelope {
    id: String,
    created: u64,
    model: String,
}

impl Envelope {
    pub(super) fn new(model: &str) -> Self {
        Self { id: format!("chatcmpl-{:016x}", unique()), created: now(), model: model.to_owned() }
    }

    pub(super) fn completion(&self, choices: &[Choice]) -> Value {
        let shown = |(index, choice): (usize, &Choice)| {
            let mut message = choice.said.to_message().to_json();
            if choice.said.content.is_empty() && !choice.said.calls.is_empty() {
                message["content"] = Value::Null;
            }
            message["refusal"] = Value::Null;
            json!({"index": index, "message": message, "logprobs": null, "finish_reason": choice.finish_reason})
        };
        let mut body =
            self.around("chat.completion", choices.iter().enumerate().map(shown).collect());
        body["usage"] = usage(choices);
        body
    }

    /// The first chunk of the choice `index`.
    pub(super) fn opening(&self, index: usize) -> Value {
        self.chunk(index, json!({"role": "assistant", "content": ""}), None)
    }

    pub(super) fn piece(&self, index: usize, said: &Said) -> Value {
        let mut delta = said.to_message().to_json();
        let fields = delta.as_object_mut().expect("a message");
        fields.retain(|name, value| name != "role" && value != "");
        let calls = fields.get_mut("tool_calls").and_then(Value::as_array_mut);
        for (number, call) in calls.into_iter().flatten().enumerate() {
            call["index"] = number.into();
        }
        self.chunk(index, delta, None)
    }

    pub(super) fn ending(&self, index: usize, choice: &Choice) -> Value {
        self.chunk(index, json!({}), Some(choice.finish_reason))
    }

    pub(super) fn usage_chunk(&self, choices: &[Choice]) -> Value {
        let mut body = self.around("chat.completion.chunk", json!([]));
        body["usage"] = usage(choices);
        body
    }

    fn chunk(&self, index: usize, delta: Value, finish_reason: Option<&str>) -> Value {
        let choice = json!({"index": index, "delta": delta, "logprobs": null, "finish_reason": finish_reason});
        self.around("chat.completion.chunk", json!([choice]))
    }

    fn around(&self, object: &str, choices: Value) -> Value {
        json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices})
    }
}

impl Said {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// As a client puts it into its history.
    pub(in crate::agent) fn to_message(&self) -> Message {
        let mut message = Message::new("assistant", &self.content);
        if !self.reasoning.is_empty() {
            message = message.with("reasoning_content", &*self.reasoning);
        }
        let calls = self.calls.iter().map(|call| {
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
        });
        if self.calls.is_empty() {
            message
        } else {
            message.with("tool_calls", Value::from_iter(calls))
        }
    }
}

/// The choices share one prompt.
fn usage(choices: &[Choice]) -> Value {
    let Usage { prompt_tokens, cached_tokens, .. } = choices[0].usage;
    let completion_tokens: usize = choices.iter().map(|it| it.usage.completion_tokens).sum();
    json!({
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    })
}

/// An entry of `/v1/models`.
pub(super) fn model(name: &str) -> Value {
    json!({"id": name, "object": "model", "created": now(), "owned_by": "keepfed"})
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}
