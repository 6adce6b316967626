//! What answers the model's turns, in tokens.

mod lookup;
mod own;

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use self::lookup::Lookup;
pub(super) use self::own::Mail;
use self::own::Own;
use super::actor::Given;
use super::order::{Example, Order};
use super::trajectory::{Failure, Notes};
use super::{Settings, Task, text};
use crate::error::{At, Result};
use crate::model::Architecture;

/// The counterpart of the task in `settings`. `model` is the folder with the tokenizer.
pub(super) fn open(
    settings: &Settings,
    architecture: &Architecture,
    model: Option<&Path>,
    mail: &Rc<RefCell<Mail>>,
    given: Given,
) -> Result<Box<dyn Counterpart>> {
    match settings.task() {
        Task::Answers | Task::Environment => text::open(settings, architecture, model, given),
        Task::Lookup => Ok(Box::new(Lookup::new(&settings.lookup, settings.seed))),
        Task::Own => Ok(Box::new(Own::new(settings, mail))),
    }
}

/// That task's prompts: those to train on, and those held out.
pub(super) fn examples(
    settings: &Settings,
    architecture: &Architecture,
    model: Option<&Path>,
    is_resumed: bool,
    warn: impl FnMut(&str),
) -> Result<[Vec<Example>; 2]> {
    match settings.task() {
        Task::Answers | Task::Environment => {
            text::examples(settings, architecture, model, is_resumed, warn)
        }
        Task::Lookup => Ok([Lookup::examples(settings, architecture)?, Vec::new()]),
        Task::Own => {
            architecture.check_tokens(&settings.own.stop_tokens).at("own.stop_tokens")?;
            Own::examples(settings)
        }
    }
}

/// A turn of the model that has ended.
pub(crate) struct Turn<'a> {
    /// Names the episode in the reply. It is used again once the episode has ended.
    pub(crate) episode: usize,
    pub(crate) example: &'a Example,
    /// Differs from episode to episode, and stays the same within one.
    pub(crate) seed: u64,
    /// The whole episode so far.
    pub(crate) tokens: &'a [u32],
    /// Where this turn begins in it.
    pub(crate) start: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Reply {
    /// The episode goes on after these tokens.
    Observation(Vec<u32>),
    Done(Ending),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Ending {
    /// If it could be scored.
    pub(super) reward: Option<f32>,
    /// Whether a limit ended it where the counterpart would have gone on.
    pub(super) is_cut_short: bool,
    pub(super) notes: Notes,
}

impl Reply {
    pub(crate) fn done(reward: Option<f32>) -> Self {
        Self::Done(Ending { reward, ..Ending::default() })
    }
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self { notes: Notes { failure: Some(failure), ..Notes::default() }, ..Self::default() }
    }
}

/// Plays many episodes at once. No call waits, so a slow reply holds up only its own episode.
pub(super) trait Counterpart {
    /// Whether it takes new episodes now.
    fn is_ready(&self) -> bool {
        true
    }

    /// Begins an episode, and returns whether its prompt will come as a reply. If not, the
    /// example's tokens are the prompt.
    fn open(&mut self, _episode: usize, _: &Order<Rc<Example>>, _member: u32) -> bool {
        false
    }

    /// Whether the tokens that the model has drawn in this turn complete it.
    fn ends_turn(&self, turn: &[u32]) -> bool;

    /// Takes a turn, whose reply comes from a later [`Counterpart::poll`].
    fn submit(&mut self, turn: Turn<'_>);

    /// A reply that is ready, with its episode.
    fn poll(&mut self) -> Result<Option<(usize, Reply)>>;

    /// When to look for the next reply.
    fn next_reply(&self) -> Option<Instant>;
}
