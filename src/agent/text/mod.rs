//! The tasks in text: chats with an environment, and demonstrations of them.

mod answers;
mod conversation;
mod dialogue;
mod examples;
mod program;
mod prompter;
mod protocol;
mod reward;

use self::answers::Answers;
pub use self::conversation::{Conversation, Utterance};
pub(super) use self::dialogue::Dialogue;
pub(super) use self::examples::{demonstrations, examples};
use self::program::EnvironmentProgram;
pub use self::prompter::prompts;
pub use self::reward::Verdict;
use super::environment::Environment;
use super::{Settings, Task};
use crate::error::Result;
use crate::files::Message;

/// The environment of a task in text, unless the actor's own program has to bring it.
pub(super) fn open(settings: &Settings) -> Result<Option<Box<dyn Environment>>> {
    Ok(match settings.task() {
        Task::Answers => Some(Box::new(Answers(settings.data.reward))),
        _ if settings.environment.command.is_empty() => None,
        _ => Some(Box::new(EnvironmentProgram::start(&settings.environment)?)),
    })
}

/// The user's last message.
pub(super) fn question(messages: &[Message]) -> &str {
    messages.iter().rfind(|it| it.role == "user").map_or("", |it| &it.content)
}
