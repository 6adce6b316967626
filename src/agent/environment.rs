//! What answers the model's turns: your own simulator, tools or rewards, in Rust.
//!
//! The built-in tasks are [`Environment`]s too, and so is the bridge to a program in another language.
//! With `task = "environment"` one works in text, and with `task = "own"` on token ids.
//!
//! ```no_run
//! use keepfed::agent::Actor;
//! use keepfed::agent::environment::{Environment, Reply, Turn};
//!
//! struct Brevity;
//!
//! impl Environment for Brevity {
//!     fn step(&mut self, _episode: u64, turn: Turn<'_>) -> Option<Reply> {
//!         let words = turn.text.split_whitespace().count();
//!         Some(Reply::scored(-(words as f64)))
//!     }
//! }
//!
//! // The `main` of the program in `actors.command`.
//! Actor::attach()?.play(&mut Brevity)?;
//! # Ok::<(), keepfed::Error>(())
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

pub(super) use super::trajectory::{Failure, Fault};
use crate::Result;
use crate::files::Message;

/// Plays many episodes at once. Each `reset` and each `step` gets one reply: at once, or after
/// `None` from a later `poll`, in any order. No method may wait, or all episodes would. Slow work
/// belongs on other threads.
pub trait Environment {
    /// Begins an episode, whose number is never used again. By default its prompt stands as it is.
    fn reset(&mut self, _episode: u64, _problem: Problem<'_>) -> Option<Reply> {
        Some(Reply::new())
    }

    /// Takes a turn of the model.
    fn step(&mut self, episode: u64, turn: Turn<'_>) -> Option<Reply>;

    /// A reply that was owed and is ready, with its episode. An error ends the actor, which is then
    /// restarted.
    fn poll(&mut self) -> Result<Option<(u64, Reply)>> {
        Ok(None)
    }

    /// How long an actor that has nothing else to do may wait until the next `poll`.
    fn spare_time(&self) -> Duration {
        Duration::from_micros(500)
    }

    /// Tells of an episode that has ended without a last reply: at a limit, or because one was late.
    fn close(&mut self, _episode: u64, _timed_out: bool) {}

    /// Whether it takes new episodes now.
    fn is_ready(&self) -> bool {
        true
    }
}

/// What an episode is about.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Problem<'a> {
    /// The prompt's number. Those that are held out follow those that are trained on.
    pub number: usize,
    /// As JSON: the prompt's record in its file, or else its number.
    pub data: &'a str,
    /// In text: the record's prompt, which is empty if it has none.
    pub messages: &'a [Message],
    /// In text: the record's answer, likewise.
    pub answer: &'a str,
    /// The same for all episodes of a group, which are compared with each other.
    pub seed: u64,
    /// Differs from episode to episode.
    pub episode_seed: u64,
    /// The episode's place in its group.
    pub member: u32,
    /// A number below `actors.sampler.slots` that no other open episode has.
    pub slot: usize,
    /// Whether it is part of an evaluation.
    pub is_held_out: bool,
    /// The most tokens that the next reply may bring. At 0 the episode cannot go on.
    pub room: usize,
}

/// What the model has drawn.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Turn<'a> {
    /// What its episode is about.
    pub problem: Problem<'a>,
    /// The whole episode so far.
    pub tokens: &'a [u32],
    /// Where this turn begins in it.
    pub start: usize,
    /// In text: what it says, without the token that ended it.
    pub text: &'a str,
    /// Whether a limit of length ended it.
    pub is_cut_short: bool,
    /// Whether a limit leaves the episode no further turn.
    pub is_last: bool,
}

/// The answer to a `reset` or a `step`.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Reply {
    pub(super) tokens: Option<Vec<u32>>,
    pub(super) observation: Option<String>,
    pub(super) messages: Option<Vec<Message>>,
    pub(super) rewards: BTreeMap<String, f64>,
    pub(super) is_done: bool,
    pub(super) failure: Option<Failure>,
}

impl Reply {
    /// To a `reset`, this says that the record's prompt stands as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the episode with a `reward` that has no name.
    pub fn scored(reward: f64) -> Self {
        Self::new().reward("", reward).done()
    }

    /// The episode cannot go on. It is counted, and not trained on.
    pub fn error(cause: impl AsRef<str>) -> Self {
        Self::failed(Fault::Error, cause.as_ref())
    }

    /// Token ids for the model, which carry no loss. After a `reset` they are the prompt.
    pub fn tokens(self, tokens: impl Into<Vec<u32>>) -> Self {
        Self { tokens: Some(tokens.into()), ..self }
    }

    /// Text for the model. After a `reset` it is a message from the user, behind the prompt.
    pub fn observation(self, text: impl Into<String>) -> Self {
        Self { observation: Some(text.into()), ..self }
    }

    /// Whole messages for the model. After a `reset` they replace the prompt.
    pub fn messages(self, messages: Vec<Message>) -> Self {
        Self { messages: Some(messages), ..self }
    }

    /// Adds to the episode's reward of this `name`. An episode that gets none is not trained on.
    pub fn reward(mut self, name: impl Into<String>, value: f64) -> Self {
        *self.rewards.entry(name.into()).or_default() += value;
        self
    }

    /// Ends the episode.
    pub fn done(self) -> Self {
        Self { is_done: true, ..self }
    }

    pub(super) fn failed(fault: Fault, cause: &str) -> Self {
        Self { failure: Some(Failure::new(fault, cause)), ..Self::default() }
    }
}
