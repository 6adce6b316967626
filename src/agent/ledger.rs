//! The account of every prompt: each is trained on once, or dropped with a counted reason.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::trajectory::CallCounts;

pub(super) const LOST_CAUSE: &str =
    "on each try its actor died, or passed actors.group_timeout_seconds";

/// Why a group gave no update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// It passed the staleness bound.
    Stale,
    /// Too few of its episodes arrived.
    Lost,
    /// Too few could be scored, so there is nothing to compare.
    Unscored,
    /// An episode is longer than the largest bucket.
    TooLong,
    /// Its rewards are all equal, under dynamic sampling.
    Uniform,
    /// Its actor's host left, or was cut off.
    HostLost,
    /// One of its records, or its order, was damaged.
    Incomplete,
}

impl Reason {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::Lost => "lost",
            Self::Unscored => "unscored",
            Self::TooLong => "too_long",
            Self::Uniform => "uniform",
            Self::HostLost => "host_lost",
            Self::Incomplete => "incomplete",
        }
    }

    /// What to tell the user of a prompt that is dropped for it, unless that is as they asked.
    pub(super) fn cause(self) -> Option<&'static str> {
        match self {
            Self::Lost => Some(LOST_CAUSE),
            Self::Unscored => Some("too few of its episodes got a reward"),
            Self::TooLong => Some("an episode is longer than sampling.max_tokens"),
            Self::Stale | Self::Uniform | Self::HostLost | Self::Incomplete => None,
        }
    }
}

/// Prompts are numbered on through the epochs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// Every prompt below this has been admitted.
    pub(super) next: u64,
    /// Those of them that are neither trained on nor dropped. A resumed run admits them again.
    pub(super) pending: BTreeSet<u64>,
    pub(super) trained: u64,
    pub(super) dropped: BTreeMap<String, u64>,
    /// Stale groups by their longest episode, rounded up to a power of two.
    pub(super) stale_by_length: BTreeMap<usize, u64>,
    /// Episodes that an environment lost, by reason.
    #[serde(default)]
    pub(super) failed_episodes: BTreeMap<String, u64>,
    /// An agent's calls, in the episodes that have come.
    #[serde(default, skip_serializing_if = "CallCounts::is_empty")]
    pub(super) calls: CallCounts,
    /// Groups whose prompt was admitted again, by reason.
    #[serde(default)]
    pub(super) replayed: BTreeMap<String, u64>,
    /// Episodes' records, by what became of them.
    #[serde(default)]
    pub(super) records: BTreeMap<String, u64>,
    /// The prompts that no step's metrics have listed yet, by what became of them: `trained`, or the
    /// reason for their drop.
    #[serde(default)]
    pub(super) unlisted: BTreeMap<String, Vec<u64>>,
}

impl Ledger {
    pub(super) fn train(&mut self, prompt: u64, records: usize) {
        self.settle(prompt, "trained", records);
        self.trained += 1;
    }

    pub(super) fn drop(&mut self, prompt: u64, reason: Reason, records: usize) {
        self.settle(prompt, reason.name(), records);
        *self.dropped.entry(reason.name().to_owned()).or_default() += 1;
    }

    /// The prompt stays pending.
    pub(super) fn replay(&mut self, reason: Reason, records: usize) {
        *self.replayed.entry(reason.name().to_owned()).or_default() += 1;
        self.count_records(reason.name(), records);
    }

    pub(super) fn count_records(&mut self, verdict: &str, records: usize) {
        if records > 0 {
            *self.records.entry(verdict.to_owned()).or_default() += records as u64;
        }
    }

    fn settle(&mut self, prompt: u64, verdict: &str, records: usize) {
        assert!(self.pending.remove(&prompt), "prompt {prompt} is settled once");
        self.unlisted.entry(verdict.to_owned()).or_default().push(prompt);
        self.count_records(verdict, records);
    }

    /// The share of the settled prompts that were dropped.
    pub(super) fn dropped_share(&self) -> f64 {
        let dropped: u64 = self.dropped.values().sum();
        dropped as f64 / (dropped + self.trained).max(1) as f64
    }
}
