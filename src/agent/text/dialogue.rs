//! How a chat becomes tokens. Episodes and demonstrations both come through here, so they agree.

use std::path::Path;

use crate::agent::trajectory::Trajectory;
use crate::agent::{EnvironmentSettings, Settings, Task};
use crate::error::{Error, Result, ensure};
use crate::files::Message;
use crate::model::Architecture;
use crate::model::pretrained::Tokenizer;

pub(super) struct Dialogue {
    tokenizer: Tokenizer,
    architecture: Architecture,
    system: String,
    settings: EnvironmentSettings,
    max_tokens: usize,
    /// An environment needs them to find a tool call. In an answer their spelling would be scored.
    spells_special_tokens: bool,
}

impl Dialogue {
    pub(super) fn open(
        settings: &Settings,
        architecture: &Architecture,
        model: Option<&Path>,
    ) -> Result<Self> {
        let absent = || Error::invalid("set model to a Hugging Face name or a folder");
        let mut tokenizer = Tokenizer::open(model.ok_or_else(absent)?)?;
        settings.data.template.iter().for_each(|(name, it)| tokenizer.set_variable(name, it));
        Ok(Self {
            tokenizer,
            architecture: architecture.clone(),
            system: settings.data.system.clone(),
            settings: settings.environment.clone(),
            max_tokens: settings.max_tokens(),
            spells_special_tokens: settings.task() != Task::Answers,
        })
    }

    /// The tokens that an episode starts with.
    pub(super) fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let lacks_system = !self.system.is_empty() && messages.iter().all(|it| it.role != "system");
        let system = lacks_system.then(|| Message::new("system", &self.system));
        let tokens = self.tokenizer.chat(&[system.as_slice(), messages].concat())?;
        ensure!(!tokens.is_empty(), "the prompt has no tokens");
        self.check_room("prompt", tokens.len(), 1)?;
        self.architecture.check_tokens(&tokens).map(|()| tokens)
    }

    /// Whether the tokens that the model has drawn in this turn complete it.
    pub(super) fn ends_turn(&self, turn: &[u32]) -> bool {
        // It is asked after every token, and a token has at least a byte.
        let ends_with = |stop: &String| {
            let tail = self.tokenizer.spell(&turn[turn.len().saturating_sub(stop.len() + 1)..]);
            tail.is_ok_and(|tail| tail.contains(stop))
        };
        self.is_stop(turn.last()) || self.settings.stop.iter().any(ends_with)
    }

    /// What a turn says.
    pub(super) fn text(&self, turn: &[u32]) -> Result<String> {
        let said = &turn[..turn.len() - usize::from(self.is_stop(turn.last()))];
        match self.spells_special_tokens {
            true => self.tokenizer.spell(said),
            false => self.tokenizer.decode(said),
        }
    }

    /// The message that an observation stands for.
    pub(super) fn observation(&self, text: String) -> Message {
        Message::new(&self.settings.role, text)
    }

    /// The tokens that bring `messages` to the model, after a turn that ended with the token `last`.
    pub(super) fn after(&self, last: u32, messages: &[Message]) -> Result<Vec<u32>> {
        let has_stopped = self.is_stop(Some(&last));
        let mut tokens = match messages {
            [only] if self.settings.inline && !has_stopped => {
                self.tokenizer.encode_literally(&only.content)?
            }
            _ => self.tokenizer.between_turns(messages)?,
        };
        if has_stopped && self.is_stop(tokens.first()) {
            tokens.remove(0);
        }
        self.architecture.check_tokens(&tokens).map(|()| tokens)
    }

    /// The episode in which the model says just what the assistant does in `messages`.
    pub(super) fn demonstration(&self, messages: &[Message]) -> Result<Trajectory> {
        let is_own = |message: &Message| message.role == "assistant";
        let end = messages.iter().rposition(is_own).map_or(0, |last| last + 1);
        ensure!(end > 0, "there is no message from the assistant to learn from");
        ensure!(!is_own(&messages[0]), "the assistant speaks first; begin with a prompt");
        let mut episode = Trajectory::default();
        for run in messages[..end].chunk_by(|a, b| is_own(a) == is_own(b)) {
            match (run, episode.tokens.last()) {
                (_, None) => episode.observe(&self.prompt(run)?),
                ([first, ..], Some(&last)) if !is_own(first) => {
                    episode.observe(&self.after(last, run)?)
                }
                ([turn], _) => {
                    let mut tokens = self.tokenizer.encode(&turn.content)?;
                    if !self.ends_turn(&tokens) {
                        tokens.push(self.end_of_turn()?);
                    }
                    tokens.into_iter().for_each(|token| episode.push(token, 0.0, 0));
                }
                _ => return Err(Error::invalid("the assistant speaks twice in a row")),
            }
        }
        self.check_room("demonstration", episode.tokens.len(), 0)?;
        self.architecture.check_tokens(&episode.tokens).map(|()| episode)
    }

    /// The one that the template writes, where a model has several.
    fn end_of_turn(&self) -> Result<u32> {
        let after = self.tokenizer.between_turns(&[Message::new("user", "?")])?;
        let written = after.into_iter().find(|token| self.is_stop(Some(token)));
        let token = written.or(self.tokenizer.stop_tokens().first().copied());
        token.ok_or_else(|| Error::invalid("the model has no token that ends a turn"))
    }

    fn is_stop(&self, token: Option<&u32>) -> bool {
        token.is_some_and(|token| self.tokenizer.stop_tokens().contains(token))
    }

    fn check_room(&self, what: &str, length: usize, more: usize) -> Result<()> {
        let limit = self.max_tokens;
        ensure!(
            length + more <= limit,
            "the {what} has {length} tokens, and a whole episode at most {limit}: \
             shorten it, or raise batch.buckets and sampling.max_tokens"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests;
