//! Your own tools and rewards, in Rust. Programs in other languages get the same as JSON Lines.
//!
//! ```no_run
//! use std::collections::VecDeque;
//!
//! use keepfed::agent::environment::{Environment, Problem, Reply, Turn};
//!
//! #[derive(Default)]
//! struct Brevity(VecDeque<(u64, Reply)>);
//!
//! impl Environment for Brevity {
//!     fn reset(&mut self, episode: u64, _: Problem<'_>) {
//!         self.0.push_back((episode, Reply::new()));
//!     }
//!
//!     fn step(&mut self, episode: u64, turn: Turn<'_>) {
//!         let words = turn.text.split_whitespace().count();
//!         self.0.push_back((episode, Reply::new().reward("brevity", -(words as f64)).done()));
//!     }
//!
//!     fn poll(&mut self) -> keepfed::Result<Option<(u64, Reply)>> {
//!         Ok(self.0.pop_front())
//!     }
//! }
//!
//! // The `main` of the program in `actors.command`, for a run with `task = "environment"`.
//! keepfed::agent::act_in(Brevity::default(), || std::process::abort())?;
//! # Ok::<(), keepfed::Error>(())
//! ```

use std::collections::BTreeMap;

pub(super) use super::trajectory::{Failure, Fault};
use crate::Result;
use crate::files::Message;

/// Plays many episodes at once. Each `reset` and each `step` gets one reply, from a later `poll`
/// and in any order. No method may wait: slow work belongs on other threads.
pub trait Environment {
    /// Begins an episode, whose number is never used again.
    fn reset(&mut self, episode: u64, problem: Problem<'_>);

    /// Takes a turn of the model.
    fn step(&mut self, episode: u64, turn: Turn<'_>);

    /// A reply that is ready, with its episode. An error ends the actor, which is then restarted.
    fn poll(&mut self) -> Result<Option<(u64, Reply)>>;

    /// Tells of an episode that has ended without a last reply: at a limit, or because one was late.
    fn close(&mut self, _episode: u64, _timed_out: bool) {}

    /// Whether it takes new episodes now.
    fn is_ready(&self) -> bool {
        true
    }
}

/// What an episode is about.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Problem<'a> {
    /// The record's prompt, which is empty if it has none.
    pub messages: &'a [Message],
    /// The record's answer, likewise.
    pub answer: &'a str,
    /// The whole record, as a JSON object.
    pub data: &'a str,
    /// The same for all episodes of a group, which are compared with each other.
    pub seed: u32,
    /// The episode's place in its group.
    pub member: u32,
    /// Whether it is part of an evaluation.
    pub is_held_out: bool,
}

/// What the model has written.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Turn<'a> {
    /// Its text, without the token that ended it.
    pub text: &'a str,
    /// Whether a limit of length ended it.
    pub is_cut_short: bool,
    /// Whether a limit leaves the episode no further turn.
    pub is_last: bool,
}

/// The answer to a `reset` or a `step`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Reply {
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

    /// The episode cannot go on. It is counted, and not trained on.
    pub fn error(cause: impl AsRef<str>) -> Self {
        Self::failed(Fault::Error, cause.as_ref())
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
