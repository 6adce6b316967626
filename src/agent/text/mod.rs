//! The tasks in text: chats with an environment, and demonstrations of them.

mod answers;
mod chat;
mod conversation;
mod dialogue;
mod examples;
mod program;
mod prompter;
mod protocol;
mod reward;

use std::path::Path;

use self::answers::Answers;
use self::chat::Chat;
pub use self::conversation::{Conversation, Utterance};
pub(super) use self::dialogue::Dialogue;
pub(super) use self::examples::{demonstrations, examples};
use self::program::Program;
pub use self::prompter::prompts;
pub use self::reward::Verdict;
use super::environment::Environment;
use super::tasks::Counterpart;
use super::{Settings, Task};
use crate::error::{Result, ensure};
use crate::files::Message;
use crate::model::Architecture;

/// The counterpart of a task in text. `model` is the folder with the tokenizer.
pub(super) fn open(
    settings: &Settings,
    architecture: &Architecture,
    model: Option<&Path>,
    given: Option<Box<dyn Environment>>,
) -> Result<Box<dyn Counterpart>> {
    let environment = match (settings.task(), given) {
        (_, Some(given)) => given,
        (Task::Answers, None) => Box::new(Answers::new(settings.data.reward)),
        (_, None) => {
            ensure!(!settings.environment.command.is_empty(), "set environment.command");
            Box::new(Program::start(&settings.environment)?)
        }
    };
    Ok(Box::new(Chat::new(environment, Dialogue::open(settings, architecture, model)?, settings)))
}

/// The user's last message.
pub(super) fn question(messages: &[Message]) -> &str {
    messages.iter().rfind(|it| it.role == "user").map_or("", |it| &it.content)
}
