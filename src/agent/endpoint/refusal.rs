//! Errors, in the shape that OpenAI's clients understand.

use serde_json::{Value, json};
use ureq_proto::http::StatusCode;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::agent) struct Refusal {
    pub(super) status: StatusCode,
    pub(in crate::agent) code: &'static str,
    /// The field of the request that is at fault.
    parameter: Option<String>,
    pub(in crate::agent) message: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, parameter: None, message: message.into() }
    }

    /// Clients do not ask again after one of these.
    pub(in crate::agent) fn bad_request(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub(in crate::agent) fn invalid(parameter: &str, cause: impl std::fmt::Display) -> Self {
        Self::bad_request("invalid_value", format!("`{parameter}`: {cause}")).of(parameter)
    }

    pub(super) fn unsupported(parameter: &str) -> Self {
        let message = format!("`{parameter}` is not supported; leave it out");
        Self::bad_request("unsupported_parameter", message).of(parameter)
    }

    /// Some clients know this error by the words that it begins with.
    pub(in crate::agent) fn too_long(limit: usize, found: impl std::fmt::Display) -> Self {
        let message = format!(
            "This model's maximum context length is {limit} tokens, and the messages have {found}. \
             Shorten them, or raise sampling.max_tokens"
        );
        Self::bad_request("context_length_exceeded", message).of("messages")
    }

    pub(super) fn wrong_key(message: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message)
    }

    pub(in crate::agent) fn expired_key() -> Self {
        Self::wrong_key("the key is not that of an episode under way: each episode has its own")
    }

    pub(super) fn closing() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "server_error", "the server is shutting down")
    }

    fn of(self, parameter: &str) -> Self {
        Self { parameter: Some(parameter.to_owned()), ..self }
    }

    pub(super) fn to_json(&self) -> Value {
        let kind =
            if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": self.message, "type": kind, "param": self.parameter, "code": self.code}})
    }
}
