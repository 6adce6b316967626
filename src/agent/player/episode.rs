//! One episode while it is played.

use std::rc::Rc;
use std::time::Instant;

use super::Earnings;
use crate::agent::order::{GroupOrder, Member};
use crate::agent::trajectory::Trajectory;
use crate::model::Slot;
use crate::run::sizing::EpisodeTiming;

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
    pub(super) timing: EpisodeTiming,
    /// When it last passed between the model and the environment.
    pub(super) passed: Instant,
}

impl Episode {
    /// The tokens of the model's newest turn.
    pub(super) fn drawn(&self) -> &[u32] {
        &self.trajectory.tokens[self.turn_start..]
    }

    /// The seconds since the last call.
    pub(super) fn pass(&mut self) -> f32 {
        let now = Instant::now();
        (now - std::mem::replace(&mut self.passed, now)).as_secs_f32()
    }
}
