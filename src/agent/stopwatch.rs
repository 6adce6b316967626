//! Where an episode's time goes while it is played.

use std::time::Instant;

use super::order::GroupOrder;
use super::trajectory::Trajectory;
use crate::run::sizing::EpisodeTiming;

pub(super) struct Stopwatch {
    timing: EpisodeTiming,
    /// When the episode last passed between the model and its environment or agent.
    passed: Instant,
}

impl Stopwatch {
    /// An episode of `order` starts, in its environment.
    pub(super) fn start(order: &GroupOrder) -> Self {
        let passed = Instant::now();
        let queue = (passed - order.received).as_secs_f32();
        Self { timing: EpisodeTiming { queue, ..EpisodeTiming::default() }, passed }
    }

    pub(super) fn pass_to_model(&mut self) {
        self.timing.environment += self.lap();
    }

    pub(super) fn pass_to_environment(&mut self) {
        self.timing.sampling += self.lap();
    }

    /// Adds its share of a call of the device.
    pub(super) fn add_compute(&mut self, seconds: f32) {
        self.timing.compute += seconds;
    }

    /// The episode ends, in its environment. A group's first member stands for all.
    pub(super) fn stop(mut self, trajectory: &mut Trajectory) {
        self.timing.environment += self.lap();
        trajectory.notes.timing = (trajectory.member == 0).then_some(self.timing);
    }

    fn lap(&mut self) -> f32 {
        let now = Instant::now();
        (now - std::mem::replace(&mut self.passed, now)).as_secs_f32()
    }
}
