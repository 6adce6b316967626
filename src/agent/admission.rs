//! Staleness control: which prompts may start, and which groups the next step trains on.
//!
//! A group that starts on version `v` can be trained on by the steps from `v` to `v + bound`. So no
//! more are admitted than those steps have room for, and the oldest are trained on first.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::{Ledger, Reason, Verdicts};
use super::metrics::Rewards;
use super::settings::Method;
use super::trajectory::{Fault, Trajectory};
use super::{Late, Settings};
use crate::run::sizing::EpisodeTiming;

/// A group that is fit to train on.
#[derive(Debug)]
pub(super) struct Scored {
    pub(super) staleness: u64,
    /// Each with a reward and a sampled token.
    pub(super) episodes: Vec<Trajectory>,
}

pub(super) struct Admission {
    groups_per_step: usize,
    bound: u64,
    late: Late,
    max_tokens: usize,
    method: Method,
    /// Of the groups that dynamic sampling has dropped since the last step. They still tell how
    /// well the model does.
    uniform: Rewards,
    /// Of the groups that have left since the last step. Without the stale ones, the slow would be missing.
    timings: Vec<EpisodeTiming>,
    /// The groups that have been dropped since the last step, stale ones aside.
    useless: usize,
    /// No step starts from this version or a later one.
    last_version: u64,
    /// No prompt from this number on is admitted.
    last_prompt: u64,
    ledger: Ledger,
    /// The version that the next step starts from.
    version: u64,
    /// Pending prompts that are to be played again. They go first.
    again: BTreeSet<u64>,
    /// Pending prompts that were played on another host, where the network may be what makes them
    /// stale; and whether that has earned them their second turn.
    remote: BTreeMap<u64, bool>,
    /// Prompts being played, with the version that was published when they were admitted.
    playing: BTreeMap<u64, u64>,
    /// By oldest version, then by prompt.
    ready: BTreeMap<(u64, u64), Vec<Trajectory>>,
}

impl Admission {
    pub(super) fn new(settings: &Settings, prompts: usize, version: u64, ledger: Ledger) -> Self {
        let stop = &settings.stop;
        let has_no_limit = stop.steps == 0 && stop.epochs == 0 && stop.reward == 0.0;
        let or_endless = |limit: u64| if limit == 0 { u64::MAX } else { limit };
        Self {
            groups_per_step: settings.batch.groups,
            bound: settings.staleness.bound,
            late: settings.staleness.late,
            max_tokens: settings.max_tokens(),
            method: settings.loss.method(),
            uniform: Rewards::default(),
            timings: Vec::new(),
            useless: 0,
            last_version: or_endless(stop.steps),
            last_prompt: or_endless(
                stop.epochs.max(has_no_limit.into()).saturating_mul(prompts as u64),
            ),
            again: ledger.pending.clone(),
            remote: BTreeMap::new(),
            ledger,
            version,
            playing: BTreeMap::new(),
            ready: BTreeMap::new(),
        }
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(super) fn waiting_groups(&self) -> usize {
        self.ready.len()
    }

    /// The version that the ledger accounts for.
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    /// The version at which the run will end, as far as that is known.
    pub(super) fn planned_steps(&self) -> Option<u64> {
        let left = self
            .last_prompt
            .saturating_sub(self.ledger.next)
            .saturating_add(self.ledger.pending.len() as u64);
        let by_prompts = (self.last_prompt < u64::MAX)
            .then(|| self.version + left.div_ceil(self.groups_per_step as u64));
        by_prompts
            .into_iter()
            .chain((self.last_version < u64::MAX).then_some(self.last_version))
            .min()
    }

    /// Whether the limit on steps or epochs has been reached.
    pub(super) fn is_done(&self) -> bool {
        self.version >= self.last_version || self.is_exhausted() && self.ready.is_empty()
    }

    /// The prompt that may start now that `published` is the newest version.
    pub(super) fn next_prompt(&self, published: u64) -> Option<u64> {
        let steps =
            (published + self.bound + 1).min(self.last_version).saturating_sub(self.version);
        let has_room =
            self.playing.len() + self.ready.len() < steps as usize * self.groups_per_step;
        let fresh = Some(self.ledger.next).filter(|&next| next < self.last_prompt);
        self.again.first().copied().or(fresh).filter(|_| has_room)
    }

    /// Notes that the prompt from [`Admission::next_prompt`] has gone to an actor.
    pub(super) fn admit(&mut self, prompt: u64, published: u64) {
        if !self.again.remove(&prompt) {
            self.ledger.pending.insert(prompt);
            self.ledger.next = prompt + 1;
        }
        self.playing.insert(prompt, published);
    }

    /// Gives a prompt a second turn, should its group go stale.
    pub(super) fn mark_remote(&mut self, prompt: u64) {
        self.remote.entry(prompt).or_default();
    }

    /// Admits a prompt again whose group has come to nothing, through no fault of its own.
    pub(super) fn replay(&mut self, prompt: u64, reason: Reason, records: usize) {
        self.playing.remove(&prompt);
        self.ledger.replay(reason, records);
        self.again.insert(prompt);
    }

    /// Counts records that belong to no prompt of the ledger.
    pub(super) fn count_records(&mut self, verdict: &str, records: usize) {
        self.ledger.count_records(verdict, records);
    }

    /// The records of the groups that wait.
    pub(super) fn waiting_records(&self) -> usize {
        self.ready.values().map(Vec::len).sum()
    }

    /// Takes what came back of `prompt`'s group. It returns whether that can be trained on.
    pub(super) fn settle(&mut self, prompt: u64, mut episodes: Vec<Trajectory>) -> bool {
        self.playing.remove(&prompt).expect("a prompt that is being played");
        let (arrived, longest) = (episodes.len(), longest(&episodes));
        episodes.retain(|episode| episode.reward.is_some() && !episode.spans.is_empty());
        let oldest = episodes.iter().filter_map(Trajectory::oldest_version).min();
        let is_uniform = episodes.windows(2).all(|pair| pair[0].reward == pair[1].reward);
        let least = self.method.least_episodes();
        let reason = match oldest {
            _ if arrived < least => Reason::Lost,
            _ if longest > self.max_tokens => Reason::TooLong,
            Some(_) if episodes.len() >= least && is_uniform && self.method.dynamic_sampling => {
                self.uniform.extend(&episodes);
                Reason::Uniform
            }
            Some(oldest) if episodes.len() >= least => {
                self.ledger.count_records("unscored", arrived - episodes.len());
                self.ready.insert((oldest, prompt), episodes);
                self.drop_stale();
                return true;
            }
            _ => Reason::Unscored,
        };
        self.remote.remove(&prompt);
        self.ledger.drop(prompt, reason, arrived, longest);
        self.useless += 1;
        false
    }

    /// Counts an episode that its environment lost, and returns how many have had that `fault`.
    pub(super) fn count_failure(&mut self, fault: Fault) -> u64 {
        let count = self.ledger.failed_episodes.entry(fault.name()).or_default();
        *count += 1;
        *count
    }

    /// What has become of prompts since the last call, and the rewards of the uniform ones.
    pub(super) fn take_news(&mut self) -> (Verdicts, Rewards) {
        (std::mem::take(&mut self.ledger.unlisted), std::mem::take(&mut self.uniform))
    }

    /// With the number of groups that were of no use.
    pub(super) fn take_timings(&mut self) -> (Vec<EpisodeTiming>, usize) {
        (std::mem::take(&mut self.timings), std::mem::take(&mut self.useless))
    }

    /// The groups of the next step, if it can start. Only the run's last may have fewer.
    pub(super) fn take_batch(&mut self) -> Option<Vec<Scored>> {
        let size = self.groups_per_step.min(self.ready.len());
        let is_whole = size == self.groups_per_step || self.is_exhausted();
        if self.is_done() || !is_whole || self.late == Late::Wait && self.would_strand(size) {
            return None;
        }
        let mut take = |_| {
            let ((oldest, prompt), episodes) = self.ready.pop_first().expect("counted above");
            self.remote.remove(&prompt);
            self.ledger.train(prompt, episodes.len());
            self.timings.extend(episodes.iter().filter_map(Trajectory::timing));
            Scored { staleness: self.version.saturating_sub(oldest), episodes }
        };
        let batch = (0..size).map(&mut take).collect();
        self.version += 1;
        self.drop_stale();
        Some(batch)
    }

    /// Whether, after a step on the `size` oldest, some group could not get its turn in time.
    fn would_strand(&self, size: usize) -> bool {
        let waiting = self.ready.keys().skip(size).map(|key| key.0);
        let mut oldest: Vec<_> = waiting.chain(self.playing.values().copied()).collect();
        oldest.sort_unstable();
        let turn = |place: usize| self.version + 1 + (place / self.groups_per_step) as u64;
        oldest.iter().enumerate().any(|(place, version)| turn(place) > version + self.bound)
    }

    fn drop_stale(&mut self) {
        while let Some(first) = self
            .ready
            .first_entry()
            .filter(|first| first.key().0 < self.version.saturating_sub(self.bound))
        {
            let ((_, prompt), episodes) = first.remove_entry();
            self.timings.extend(episodes.iter().filter_map(Trajectory::timing));
            if self.remote.remove(&prompt) == Some(false) {
                self.remote.insert(prompt, true);
                self.replay(prompt, Reason::Stale, episodes.len());
            } else {
                self.ledger.drop(prompt, Reason::Stale, episodes.len(), longest(&episodes));
            }
        }
    }

    fn is_exhausted(&self) -> bool {
        self.ledger.next >= self.last_prompt && self.again.is_empty() && self.playing.is_empty()
    }
}

fn longest(episodes: &[Trajectory]) -> usize {
    episodes.iter().map(|episode| episode.tokens.len()).max().unwrap_or(0)
}

#[cfg(test)]
mod tests;
