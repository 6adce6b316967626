//! One evaluation on the held-out prompts.

use super::assembly::Group;
use super::metrics::{HeldOutMetrics, Rewards};
use super::trajectory::Finish;
use crate::random::Random;

/// Sets the seeds of evaluations apart from those of training.
const STREAMS: u64 = 1 << 62;

/// The seed of the group of this `number`, in every evaluation of a run with `seed`.
pub(super) fn seed(seed: u64, number: u64) -> u64 {
    Random::stream(seed, STREAMS + number).next_u64()
}

/// Episodes of one held-out prompt.
#[derive(Clone, Copy)]
pub(super) struct HeldOutGroup {
    pub(super) prompt: usize,
    pub(super) size: usize,
    /// The same in every evaluation.
    pub(super) number: u64,
}

pub(super) struct HeldOutRound {
    /// The version that it is of. The learner waits for it.
    pub(super) step: u64,
    /// Last first.
    unordered: Vec<HeldOutGroup>,
    open: usize,
    ordered_episodes: usize,
    rewards: Rewards,
    cut_short: usize,
}

impl HeldOutRound {
    /// `samples` episodes for each of `prompts`, in groups of at most `group_size`.
    pub(super) fn new(step: u64, prompts: usize, samples: usize, group_size: usize) -> Self {
        let mut unordered = Vec::new();
        for prompt in (0..prompts).rev() {
            for done in (0..samples).step_by(group_size) {
                let size = group_size.min(samples - done);
                unordered.push(HeldOutGroup { prompt, size, number: unordered.len() as u64 + 1 });
            }
        }
        Self {
            step,
            unordered,
            open: 0,
            ordered_episodes: 0,
            rewards: Rewards::default(),
            cut_short: 0,
        }
    }

    pub(super) fn next_group(&self) -> Option<HeldOutGroup> {
        self.unordered.last().copied()
    }

    /// Notes that the next group has gone to an actor.
    pub(super) fn ordered(&mut self) {
        self.ordered_episodes += self.unordered.pop().expect("a next group").size;
        self.open += 1;
    }

    /// Takes back a group that was ordered and has come to nothing.
    pub(super) fn replay(&mut self, group: HeldOutGroup) {
        self.open -= 1;
        self.ordered_episodes -= group.size;
        self.unordered.push(group);
    }

    pub(super) fn settle(&mut self, group: &Group) {
        self.open -= 1;
        self.rewards.extend(&group.episodes);
        self.cut_short +=
            group.episodes.iter().filter(|episode| episode.finish == Finish::Length).count();
    }

    /// The groups that are not settled yet.
    pub(super) fn groups_left(&self) -> usize {
        self.open + self.unordered.len()
    }

    pub(super) fn metrics(&self, series: &str) -> HeldOutMetrics {
        let episodes = self.rewards.total.count;
        HeldOutMetrics {
            step: self.step,
            series: series.to_owned(),
            held_out_reward: (episodes > 0).then(|| self.rewards.total.value()),
            rewards: self.rewards.named_means(),
            episodes,
            missing: self.ordered_episodes - episodes,
            cut_short_share: self.cut_short as f64 / self.ordered_episodes as f64,
        }
    }
}
