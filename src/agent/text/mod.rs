//! The tasks in text: chats with an environment, and demonstrations of them.

mod chat_model;
mod conversation;
mod dialogue;
mod examples;
mod program;
mod prompter;
mod protocol;
mod reward;
mod tools;

pub use self::conversation::{Conversation, Utterance};
pub(super) use self::dialogue::Dialogue;
pub(super) use self::program::EnvironmentProgram;
pub use self::prompter::prompts;
pub use self::reward::Verdict;
#[cfg(feature = "serve")]
pub(super) use self::{
    chat_model::ChatModel,
    protocol::rewards_in,
    tools::{CallFormat, ID_LENGTH, ToolCall, arguments_of, calls_in},
};
use super::environment::{Environment, Reply, Turn};
use super::{Reward, Settings, Task};
use crate::error::Result;
use crate::files::Message;

/// The environment of a task in text, unless the actor's own program has to bring it.
pub(super) fn open(settings: &Settings) -> Result<Option<Box<dyn Environment>>> {
    Ok(match settings.task() {
        Task::Answers => Some(Box::new(Answers(settings.data.reward))),
        _ if settings.environment.command.is_empty() => None,
        _ => Some(Box::new(EnvironmentProgram::start(settings.program(), Vec::new())?)),
    })
}

/// One reply to each prompt, scored against its answer.
struct Answers(Reward);

impl Environment for Answers {
    fn step(&mut self, _: u64, turn: Turn<'_>) -> Option<Reply> {
        let Turn { problem, text, is_cut_short, .. } = turn;
        let verdict = self.0.judge(question(problem.messages), problem.answer, text, is_cut_short);
        Some(Reply::scored(verdict.reward))
    }
}

/// The user's last message.
pub(super) fn question(messages: &[Message]) -> &str {
    messages.iter().rfind(|it| it.role == "user").map_or("", |it| &it.content)
}
