//! What a run reports.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::trajectory::Trajectory;
use super::{Collapse, Level};
use crate::files::Progress;
use crate::run::{Best, Flow, Stop};

/// The steps whose episodes make up the recent reward.
const REWARD_WINDOW: usize = 20;

/// Something that happened in a run.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A phase begins, or something deserves the user's attention.
    Note(&'a str),
    /// The model is being fetched.
    Download(Progress<'a>),
    /// A step of the warm start has ended.
    WarmStart(&'a WarmStartMetrics),
    /// A step has ended.
    Step(&'a StepMetrics),
    /// An evaluation has this many groups left.
    Evaluating(usize),
    /// An evaluation has ended.
    HeldOut(&'a HeldOutMetrics),
    /// This checkpoint is on disk.
    Saved(&'a Path),
}

/// One step, as a line of `metrics.jsonl`. A mean over nothing is NaN, which is `null` there.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StepMetrics {
    /// The version that the step made.
    pub step: u64,
    /// The version at which the run will end, if that is known.
    #[serde(skip)]
    pub planned_steps: Option<u64>,
    /// How often the run has been resumed. Steps after a checkpoint come again under the next number.
    pub restart: u32,
    /// The time since warm-up ended.
    pub seconds: f64,
    /// The mean reward of the step's episodes, and of those that dynamic sampling dropped before it.
    pub reward: f64,
    /// The mean of each named reward, over the episodes that got it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: BTreeMap<String, f64>,
    /// The mean reward of the last 20 steps' episodes.
    pub recent_reward: f64,
    /// The loss.
    pub loss: f32,
    /// The gradient's norm before clipping.
    pub gradient_norm: f32,
    /// The learning rate.
    pub learning_rate: f64,
    /// The policy's mean entropy, in nats.
    pub entropy: f32,
    /// The mean distance between a token's log-probability now and when it was sampled.
    pub mismatch: f32,
    /// The share of tokens whose importance weight was capped or masked.
    pub capped_share: f32,
    /// The share of tokens that the clip left without a gradient.
    pub clip_share: f32,
    /// The mean estimate of the divergence from the reference, if the loss has that term.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl: Option<f32>,
    /// Half the value head's mean squared error, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_loss: Option<f32>,
    /// The step's episodes.
    pub episodes: usize,
    /// The share of them that ran into a limit of length.
    pub cut_short_share: f64,
    /// The mean number of tokens that the model drew in them.
    pub sampled_tokens: f64,
    /// The tokens that went through the model.
    pub tokens: u64,
    /// The share of the computed positions that held a token.
    pub fill: f64,
    /// The mean staleness of the step's groups.
    pub staleness: f64,
    /// The largest.
    pub max_staleness: u64,
    /// The time that the step took on the device.
    pub step_seconds: f64,
    /// [`Summary::learner_busy`] so far.
    pub learner_busy: f64,
    /// Groups dropped so far, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// Groups whose prompt was admitted again so far, by reason.
    pub replayed: BTreeMap<String, u64>,
    /// Episodes that the environment has lost so far, by reason.
    pub failed_episodes: BTreeMap<String, u64>,
    /// Programs that the learner has compiled.
    pub compiles: u64,
    /// Idle time on each side, and the ring's depth.
    #[serde(flatten)]
    pub flow: Flow,
    /// The groups that were still waiting when this step had taken its own.
    pub waiting_groups: usize,
    /// The numbers of the prompts that were settled since the step before: under `trained`, or under
    /// the reason for their drop.
    pub prompts: BTreeMap<String, Vec<u64>>,
}

/// One supervised step, as a line of `warm_start/metrics.jsonl`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct WarmStartMetrics {
    /// The steps so far.
    pub step: u64,
    /// How many there will be.
    #[serde(skip)]
    pub planned_steps: u64,
    /// How often the warm start has been resumed.
    pub restart: u32,
    /// The mean cross-entropy of the assistant's tokens.
    pub loss: f32,
    /// The policy's mean entropy, in nats.
    pub entropy: f32,
    /// The gradient's norm before clipping.
    pub gradient_norm: f32,
    /// The tokens that went through the model.
    pub tokens: u64,
    /// The share of the computed positions that held a token.
    pub fill: f64,
    /// The time that the step took on the device.
    pub step_seconds: f64,
}

/// One evaluation, as a line of `metrics.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldOutMetrics {
    /// The version that was evaluated.
    pub step: u64,
    /// A checksum of the held-out prompts, the reward's rule and the sampling. Only scores of one
    /// series can be compared. Those of keepfed 0.1 have an empty one.
    #[serde(default)]
    pub series: String,
    /// The mean reward, if any episode was scored.
    pub held_out_reward: Option<f64>,
    /// The mean of each named reward, over the episodes that got it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: BTreeMap<String, f64>,
    /// The episodes in that mean.
    pub episodes: usize,
    /// Episodes that were lost or could not be scored.
    pub missing: usize,
    /// The share that ran into a limit of length.
    pub cut_short_share: f64,
}

/// A run that has ended. Times and staleness are since its start or its last resume.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Why it ended.
    pub stop: Stop,
    /// The share of the time from the first step's start to the last one's end in which a step
    /// was executing on the device.
    pub learner_busy: f64,
    /// The time from the end of warm-up until `stop.reward` was reached, if it was.
    pub seconds_to_reward: Option<f64>,
    /// The mean reward of the last 20 steps' episodes.
    pub final_reward: f64,
    /// The final version.
    pub steps: u64,
    /// The mean time of a step on the device.
    pub step_seconds: f64,
    /// The share of prompts that were dropped, and not played again.
    pub dropped_share: f64,
    /// The largest staleness that was trained on.
    pub max_staleness: u64,
    /// Programs that the learner compiled: one for each bucket, and again for a warm start.
    pub compiles: u64,
    /// Programs that the learner or an actor compiled after its warm-up.
    pub compiles_after_warm_up: u64,
    /// The time to load, compile and start the actors.
    pub warm_up_seconds: f64,
    /// Groups that were trained on.
    pub trained_groups: u64,
    /// Groups that were dropped, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// Episodes that the environment lost, by reason.
    pub failed_episodes: BTreeMap<String, u64>,
    /// Groups whose prompt was admitted again, by reason.
    pub replayed: BTreeMap<String, u64>,
    /// Every record that came from an actor, by what became of it.
    pub records: BTreeMap<String, u64>,
    /// Stale groups by their longest episode, rounded up to a power of two.
    pub stale_by_length: BTreeMap<usize, u64>,
    /// Records that were damaged, or came for a group that had been settled.
    pub discarded_records: u64,
    /// Every evaluation, in order.
    pub held_out: Vec<HeldOutMetrics>,
    /// If the reward has ended far below its peak.
    pub collapse: Option<Collapse>,
    /// The weights with the best held-out reward in this series, unless none beat the first.
    pub best: Option<Best>,
    /// The last checkpoint.
    pub checkpoint: Option<PathBuf>,
}

/// The sums and counts of episodes' rewards.
#[derive(Default)]
pub(super) struct Rewards {
    pub(super) total: (f64, usize),
    named: BTreeMap<String, (f64, usize)>,
}

impl Rewards {
    /// Adds those that were scored.
    pub(super) fn extend<'e>(&mut self, episodes: impl IntoIterator<Item = &'e Trajectory>) {
        let add = |sum: &mut (f64, usize), value: f32| *sum = (sum.0 + f64::from(value), sum.1 + 1);
        for episode in episodes {
            let Some(reward) = episode.reward else { continue };
            add(&mut self.total, reward);
            for (name, &value) in &episode.notes.rewards {
                add(self.named.entry(name.clone()).or_default(), value);
            }
        }
    }

    pub(super) fn mean(&self) -> f64 {
        self.total.0 / self.total.1 as f64
    }

    pub(super) fn named_means(&self) -> BTreeMap<String, f64> {
        self.named.iter().map(|(name, &(sum, count))| (name.clone(), sum / count as f64)).collect()
    }
}

/// Running figures over the steps.
#[derive(Default)]
pub(super) struct Tally {
    /// The summed reward and the episodes of each recent step.
    recent: VecDeque<(f64, usize)>,
    pub(super) max_staleness: u64,
}

impl Tally {
    pub(super) fn add(&mut self, rewards: (f64, usize), max_staleness: u64) {
        if self.recent.len() == REWARD_WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back(rewards);
        self.max_staleness = self.max_staleness.max(max_staleness);
    }

    pub(super) fn recent_reward(&self) -> f64 {
        let (sum, episodes) =
            self.recent.iter().fold((0.0, 0), |all, step| (all.0 + step.0, all.1 + step.1));
        sum / episodes as f64
    }

    /// That of the window that ends with `step`, once it is full.
    pub(super) fn level(&self, step: u64) -> Option<Level> {
        let reward = self.recent_reward();
        let deviations = self.recent.iter().map(|&(sum, count)| sum / count as f64 - reward);
        let variance = deviations.map(|it| it * it).sum::<f64>() / (REWARD_WINDOW - 1) as f64;
        let standard_error = (variance / REWARD_WINDOW as f64).sqrt();
        (self.recent.len() == REWARD_WINDOW).then_some(Level { step, reward, standard_error })
    }

    /// A lucky first step does not count: the window must be full.
    pub(super) fn has_reached(&self, reward: f64) -> bool {
        self.recent.len() == REWARD_WINDOW && self.recent_reward() >= reward
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reward_is_reached_only_over_a_full_window() {
        let mut tally = Tally::default();
        for number in 0..21 {
            assert!(!tally.has_reached(1.0), "the window holds the first step, or is not full");
            tally.add((8.0 * f64::from(number > 0), 8), 0);
        }
        assert!(tally.has_reached(1.0));
    }
}
