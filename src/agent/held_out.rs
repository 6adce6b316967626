//! One evaluation on the held-out prompts.

use super::Settings;
use super::metrics::{HeldOutMetrics, Rewards};
use super::trajectory::Trajectory;
use crate::random::Random;

/// Sets the seeds of evaluations apart from those of training.
const STREAMS: u64 = 1 << 62;

/// Episodes of one held-out prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HeldOutGroup {
    pub(super) prompt: usize,
    pub(super) size: usize,
    /// The same in every evaluation.
    number: u64,
}

impl HeldOutGroup {
    /// Its seed in a run with `seed`.
    pub(super) fn seed(self, seed: u64) -> u64 {
        Random::stream(seed, STREAMS + self.number).next_u64()
    }
}

#[derive(Default)]
pub(super) struct HeldOutRound {
    /// The version that it is of. The learner waits for it.
    pub(super) step: u64,
    /// The groups that no actor has, last first.
    pub(super) unordered: Vec<HeldOutGroup>,
    /// The groups that are not settled yet.
    pub(super) groups_left: usize,
    /// Of all its groups.
    episodes: usize,
    rewards: Rewards,
    cut_short: usize,
}

impl HeldOutRound {
    /// An evaluation on that many `prompts`.
    pub(super) fn new(step: u64, prompts: usize, settings: &Settings) -> Self {
        let samples = settings.held_out.samples;
        let group_size = settings.batch.group_size;
        let mut unordered = Vec::new();
        for prompt in (0..prompts).rev() {
            for done in (0..samples).step_by(group_size) {
                let size = group_size.min(samples - done);
                unordered.push(HeldOutGroup { prompt, size, number: unordered.len() as u64 + 1 });
            }
        }
        let groups_left = unordered.len();
        Self { step, unordered, groups_left, episodes: prompts * samples, ..Self::default() }
    }

    pub(super) fn settle(&mut self, episodes: &[Trajectory]) {
        self.groups_left -= 1;
        self.rewards.extend(episodes);
        self.cut_short += episodes.iter().filter(|episode| episode.is_cut_short).count();
    }

    /// What it has found, once no group is left.
    pub(super) fn metrics(&self, series: &str) -> HeldOutMetrics {
        let scored = self.rewards.total.count;
        HeldOutMetrics {
            step: self.step,
            series: series.to_owned(),
            held_out_reward: (scored > 0).then(|| self.rewards.total.value()),
            rewards: self.rewards.named_means(),
            episodes: scored,
            missing: self.episodes - scored,
            cut_short_share: self.cut_short as f64 / self.episodes as f64,
        }
    }
}
