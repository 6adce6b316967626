//! What a run reports.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::trajectory::Trajectory;
use super::{Collapse, Level};
use crate::run::{Best, step_metrics, summary};

/// The steps whose episodes make up the recent reward.
const REWARD_WINDOW: usize = 20;

step_metrics! {
    /// One step, as a line of `metrics.jsonl`. A mean over nothing is NaN, which is `null` there.
    StepMetrics {
        /// The version at which the run will end, if that is known.
        #[serde(skip)]
        planned_steps: Option<u64>,
        /// The mean reward of the step's episodes, and of those that dynamic sampling dropped before it.
        reward: f64,
        /// The mean of each named reward, over the episodes that got it.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        rewards: BTreeMap<String, f64>,
        /// The mean reward of the last 20 steps' episodes.
        recent_reward: f64,
        /// The policy's mean entropy, in nats.
        entropy: f32,
        /// The mean distance between a token's log-probability now and when it was sampled.
        mismatch: f32,
        /// The share of tokens whose importance weight was capped or masked.
        capped_share: f32,
        /// The share of tokens that the clip left without a gradient.
        clip_share: f32,
        /// The mean estimate of the divergence from the reference, if the loss has that term.
        #[serde(skip_serializing_if = "Option::is_none")]
        kl: Option<f32>,
        /// Half the value head's mean squared error, if there is one.
        #[serde(skip_serializing_if = "Option::is_none")]
        value_loss: Option<f32>,
        /// The step's episodes.
        episodes: usize,
        /// Their sequences. An agent that edits its history has several in an episode.
        sequences: usize,
        /// The share of the episodes that ran into a limit of length.
        cut_short_share: f64,
        /// The mean number of tokens that the model drew in them.
        sampled_tokens: f64,
        /// The tokens that went through the model.
        tokens: u64,
        /// Further tokens, which did not go through the model because sequences shared them.
        shared_tokens: u64,
        /// The share of the computed positions that held a token.
        fill: f64,
        /// The mean staleness of the step's groups.
        staleness: f64,
        /// The largest staleness among them.
        max_staleness: u64,
        /// Groups dropped so far, by reason.
        dropped: BTreeMap<String, u64>,
        /// Groups whose prompt was admitted again so far, by reason.
        replayed: BTreeMap<String, u64>,
        /// Episodes that the environment has lost so far, by reason.
        failed_episodes: BTreeMap<String, u64>,
        /// An agent's calls so far, by what became of them.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        calls: BTreeMap<String, u64>,
        /// The groups that were still waiting when this step had taken its own.
        waiting_groups: usize,
        /// The numbers of the prompts that were settled since the step before: under `trained`, or under
        /// the reason for their drop.
        prompts: BTreeMap<String, Vec<u64>>,
    }
}

step_metrics! {
    /// One supervised step, as a line of `warm_start/metrics.jsonl`. Its loss is the mean
    /// cross-entropy of the assistant's tokens.
    WarmStartMetrics {
        /// The steps that the warm start will have.
        #[serde(skip)]
        planned_steps: u64,
        /// The policy's mean entropy, in nats.
        entropy: f32,
        /// The tokens that went through the model.
        tokens: u64,
        /// Further tokens, which did not go through the model because sequences shared them.
        shared_tokens: u64,
        /// The share of the computed positions that held a token.
        fill: f64,
    }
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

summary! {
    /// A run that has ended. Its staleness is since the last resume.
    Summary {
        /// The time of training until `stop.reward` was reached, if it was.
        seconds_to_reward: Option<f64>,
        /// The mean reward of the last 20 steps' episodes.
        final_reward: f64,
        /// The share of prompts that were dropped, and not played again.
        dropped_share: f64,
        /// The largest staleness that was trained on.
        max_staleness: u64,
        /// Groups that were trained on.
        trained_groups: u64,
        /// Groups that were dropped, by reason.
        dropped: BTreeMap<String, u64>,
        /// Episodes that the environment lost, by reason.
        failed_episodes: BTreeMap<String, u64>,
        /// An agent's calls, by what became of them.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        calls: BTreeMap<String, u64>,
        /// Those that asked for a parameter that was not applied, by its name.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        overridden: BTreeMap<String, u64>,
        /// Groups whose prompt was admitted again, by reason.
        replayed: BTreeMap<String, u64>,
        /// Every record that came from an actor, by what became of it.
        records: BTreeMap<String, u64>,
        /// Stale groups by their longest episode, rounded up to a power of two.
        stale_by_length: BTreeMap<usize, u64>,
        /// Records that were damaged, or came for a group that had been settled.
        discarded_records: u64,
        /// Every evaluation, in order.
        held_out: Vec<HeldOutMetrics>,
        /// If the reward has ended far below its peak.
        collapse: Option<Collapse>,
        /// The weights with the best held-out reward in this series, unless none beat the first.
        best: Option<Best>,
    }
}

/// A mean, while its values come in.
#[derive(Clone, Copy, Default)]
pub(super) struct Mean {
    pub(super) sum: f64,
    pub(super) count: usize,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1;
    }

    pub(super) fn value(self) -> f64 {
        self.sum / self.count as f64
    }
}

pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut mean = Mean::default();
    values.into_iter().for_each(|value| mean.add(value));
    mean.value()
}

/// Those of some episodes.
#[derive(Default)]
pub(super) struct Rewards {
    pub(super) total: Mean,
    named: BTreeMap<String, Mean>,
}

impl Rewards {
    /// Adds those that were scored.
    pub(super) fn extend<'e>(&mut self, episodes: impl IntoIterator<Item = &'e Trajectory>) {
        for episode in episodes {
            let Some(reward) = episode.reward else { continue };
            self.total.add(reward.into());
            for (name, &value) in &episode.notes.rewards {
                self.named.entry(name.clone()).or_default().add(value.into());
            }
        }
    }

    pub(super) fn named_means(&self) -> BTreeMap<String, f64> {
        self.named.iter().map(|(name, mean)| (name.clone(), mean.value())).collect()
    }
}

/// The rewards of the last steps.
#[derive(Default)]
pub(super) struct RewardWindow {
    steps: VecDeque<Mean>,
}

impl RewardWindow {
    pub(super) fn add(&mut self, step: Mean) {
        if self.is_full() {
            self.steps.pop_front();
        }
        self.steps.push_back(step);
    }

    /// The mean over all their episodes.
    pub(super) fn reward(&self) -> f64 {
        let sum = self.steps.iter().map(|step| step.sum).sum();
        let count = self.steps.iter().map(|step| step.count).sum();
        Mean { sum, count }.value()
    }

    /// That of the window that ends with `step`, once it is full.
    pub(super) fn level(&self, step: u64) -> Option<Level> {
        let reward = self.reward();
        let squares = self.steps.iter().map(|mean| (mean.value() - reward).powi(2));
        let variance = squares.sum::<f64>() / (REWARD_WINDOW - 1) as f64;
        let standard_error = (variance / REWARD_WINDOW as f64).sqrt();
        self.is_full().then_some(Level { step, reward, standard_error })
    }

    /// A lucky first step does not count: the window must be full.
    pub(super) fn has_reached(&self, reward: f64) -> bool {
        self.is_full() && self.reward() >= reward
    }

    fn is_full(&self) -> bool {
        self.steps.len() == REWARD_WINDOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reward_is_reached_only_over_a_full_window() {
        let mut window = RewardWindow::default();
        for number in 0..21 {
            assert!(!window.has_reached(1.0), "the window holds the first step, or is not full");
            window.add(Mean { sum: 8.0 * f64::from(number > 0), count: 8 });
        }
        assert!(window.has_reached(1.0));
    }
}
