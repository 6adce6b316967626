//! One episode while it is played.

use std::rc::Rc;

use super::Earnings;
use crate::agent::order::{GroupOrder, Member};
use crate::agent::stopwatch::Stopwatch;
use crate::agent::trajectory::Trajectory;
use crate::model::Slot;

pub(super) struct Episode {
    /// What the environment calls it.
    pub(super) number: u64,
    pub(super) order: Rc<GroupOrder>,
    /// Its sequence in the sampler. It has none until its whole group has prompts.
    pub(super) sequence: Option<Slot>,
    pub(super) member: Member,
    pub(super) trajectory: Trajectory,
    /// The model's turns that have ended,
    pub(super) turns: usize,
    /// and where its newest begins.
    pub(super) turn_start: usize,
    pub(super) earnings: Earnings,
    pub(super) stopwatch: Stopwatch,
}

impl Episode {
    /// The tokens of the model's newest turn.
    pub(super) fn drawn(&self) -> &[u32] {
        &self.trajectory.tokens[self.turn_start..]
    }
}
