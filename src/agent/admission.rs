//! Staleness control: which prompts may start, and which groups the next step trains on.
//!
//! A group that starts on version `v` can be trained on by the steps from `v` to `v + bound`. So no
//! more are admitted than those steps have room for, and the oldest are trained on first. Below
//! that ceiling, a [`AdmissionWindow`] admits only what keeps the learner busy.

mod window;

use std::collections::{BTreeMap, BTreeSet};

use self::window::AdmissionWindow;
use super::ledger::{Ledger, Reason};
use super::metrics::Rewards;
use super::settings::LossMethod;
use super::trajectory::Trajectory;
use super::{Admit, Late, Settings};
use crate::run::sizing::EpisodeTiming;

/// Dynamic sampling drops at most this many batches' worth of groups for a step. Once nearly every
/// prompt is solved, it would otherwise look for the rest without end.
const MOST_REFILLS: usize = 4;
/// While no more than one in `RARE` groups goes stale, another try costs less than a wait,
const RARE: u64 = 10;
/// unless its prompt has already been too slow this often.
const MOST_STALE_TRIES: u32 = 3;

/// A group that is fit to train on.
#[derive(Debug)]
pub(super) struct ScoredGroup {
    pub(super) staleness: u64,
    /// Each with a reward and a sampled token.
    pub(super) episodes: Vec<Trajectory>,
}

/// What has happened between two steps.
#[derive(Default)]
pub(super) struct Interval {
    /// Of the groups that dynamic sampling has dropped. They still tell how well the model does.
    pub(super) rewards: Rewards,
    /// Of the groups that have left. Without the stale ones, the slow would be missing.
    pub(super) timings: Vec<EpisodeTiming>,
    /// Those that have been dropped, stale ones aside.
    pub(super) useless_groups: usize,
}

/// A played group's place in the line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    /// Those that the learner waits for go first.
    may_go_stale: bool,
    oldest_version: u64,
    prompt: u64,
}

#[derive(Default)]
struct SlowPrompt {
    stale_tries: u32,
    /// The learner waits for its next group, or it might never be trained on.
    is_awaited: bool,
}

pub(super) struct Admission {
    groups_per_step: usize,
    bound: u64,
    late: Late,
    window: Option<AdmissionWindow>,
    max_tokens: usize,
    max_episode_tokens: usize,
    method: LossMethod,
    /// The next step takes it.
    pub(super) interval: Interval,
    /// The groups that dynamic sampling has dropped since the last step.
    refills: usize,
    /// No step starts from this version or a later one.
    last_version: u64,
    /// No prompt from this number on is admitted.
    last_prompt: u64,
    pub(super) ledger: Ledger,
    /// The version that the next step starts from, and that the ledger accounts for.
    pub(super) version: u64,
    /// The steps that have been taken and have not ended.
    running_steps: usize,
    /// Pending prompts that are to be played again. They go first.
    again: BTreeSet<u64>,
    /// Pending prompts whose group has gone stale.
    slow: BTreeMap<u64, SlowPrompt>,
    /// Prompts being played, with the version that was published when they were admitted.
    playing: BTreeMap<u64, u64>,
    ready: BTreeMap<Priority, Vec<Trajectory>>,
}

impl Admission {
    pub(super) fn new(settings: &Settings, prompts: usize, version: u64, ledger: Ledger) -> Self {
        let Settings { actors, batch, staleness, stop, .. } = settings;
        let capacity = actors.count.max(1) * actors.sampler.slots / batch.group_size;
        Self {
            window: (staleness.admit == Admit::Needed)
                .then(|| AdmissionWindow::new(batch.groups, capacity)),
            groups_per_step: batch.groups,
            bound: staleness.bound,
            late: staleness.late,
            max_tokens: settings.max_tokens(),
            max_episode_tokens: settings.max_episode_tokens(),
            method: settings.loss.method(),
            interval: Interval::default(),
            refills: 0,
            last_version: if stop.steps == 0 { u64::MAX } else { stop.steps },
            last_prompt: settings.prompts_in_all_epochs(prompts).unwrap_or(u64::MAX),
            again: ledger.pending.clone(),
            slow: BTreeMap::new(),
            ledger,
            version,
            running_steps: 0,
            playing: BTreeMap::new(),
            ready: BTreeMap::new(),
        }
    }

    pub(super) fn waiting_groups(&self) -> usize {
        self.ready.len()
    }

    /// The version at which the run will end, as far as that is known.
    pub(super) fn planned_steps(&self) -> Option<u64> {
        let unadmitted = self.last_prompt.saturating_sub(self.ledger.next);
        let left = unadmitted.saturating_add(self.ledger.pending.len() as u64);
        let by_prompts = (self.last_prompt < u64::MAX)
            .then(|| self.version + left.div_ceil(self.groups_per_step as u64));
        let by_steps = (self.last_version < u64::MAX).then_some(self.last_version);
        by_prompts.into_iter().chain(by_steps).min()
    }

    /// Whether the limit on steps or epochs has been reached.
    pub(super) fn is_done(&self) -> bool {
        self.version >= self.last_version || self.is_exhausted() && self.ready.is_empty()
    }

    /// The prompt that may start now that `published` is the newest version.
    pub(super) fn next_prompt(&self, published: u64) -> Option<u64> {
        let steps =
            (published + self.bound + 1).min(self.last_version).saturating_sub(self.version);
        let untaken = self.playing.len() + self.ready.len();
        let has_room = untaken < steps as usize * self.groups_per_step
            && self.window.as_ref().is_none_or(|it| untaken + self.queued() < it.groups);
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

    /// Notes that the oldest step on the device has ended.
    pub(super) fn step_ended(&mut self) {
        self.running_steps -= 1;
        let on_hand = self.queued() + self.ready.len();
        self.window.iter_mut().for_each(|window| window.adjust(on_hand, self.playing.len()));
    }

    /// Admits a prompt again whose group has come to nothing.
    pub(super) fn replay(&mut self, prompt: u64, reason: Reason, records: usize) {
        self.playing.remove(&prompt);
        self.ledger.replay(reason, records);
        self.again.insert(prompt);
    }

    /// The records of the groups that wait.
    pub(super) fn waiting_records(&self) -> usize {
        self.ready.values().map(Vec::len).sum()
    }

    /// Takes what came back of `prompt`'s group. It returns the reason if the prompt is dropped.
    pub(super) fn settle(&mut self, prompt: u64, mut episodes: Vec<Trajectory>) -> Option<Reason> {
        self.playing.remove(&prompt).expect("a prompt that is being played");
        let arrived = episodes.len();
        let longest = longest(&episodes);
        episodes.retain(|episode| episode.reward.is_some() && !episode.spans.is_empty());
        let oldest = episodes.iter().filter_map(Trajectory::oldest_version).min();
        let is_uniform = episodes.windows(2).all(|pair| pair[0].reward == pair[1].reward);
        let least = self.method.least_episodes();
        let may_refill =
            self.method.dynamic_sampling && self.refills < MOST_REFILLS * self.groups_per_step;
        let is_too_large = |episode: &Trajectory| episode.tokens.len() > self.max_episode_tokens;
        let reason = match oldest {
            _ if arrived < least => Reason::Lost,
            _ if longest > self.max_tokens || episodes.iter().any(is_too_large) => Reason::TooLong,
            Some(_) if episodes.len() >= least && is_uniform && may_refill => {
                self.interval.rewards.extend(&episodes);
                self.refills += 1;
                Reason::Uniform
            }
            Some(oldest) if episodes.len() >= least => {
                self.ledger.count_records("unscored", arrived - episodes.len());
                let may_go_stale = !self.is_awaited(prompt);
                let priority = Priority { may_go_stale, oldest_version: oldest, prompt };
                match self.is_stale(priority) {
                    true => self.replay_stale(prompt, &episodes),
                    false => drop(self.ready.insert(priority, episodes)),
                }
                return None;
            }
            _ => Reason::Unscored,
        };
        self.slow.remove(&prompt);
        self.ledger.drop(prompt, reason, arrived);
        self.interval.useless_groups += 1;
        Some(reason)
    }

    /// The groups of the next step, if it can start. Only the run's last may have fewer.
    pub(super) fn take_batch(&mut self) -> Option<Vec<ScoredGroup>> {
        let size = self.groups_per_step.min(self.ready.len());
        let is_whole = size == self.groups_per_step || self.is_exhausted();
        if self.is_done() || !is_whole || self.would_strand(size) {
            return None;
        }
        let mut take = |_| {
            let (priority, episodes) = self.ready.pop_first().expect("counted above");
            self.slow.remove(&priority.prompt);
            self.ledger.train(priority.prompt, episodes.len());
            self.interval.timings.extend(episodes.iter().filter_map(Trajectory::timing));
            let staleness = self.version.saturating_sub(priority.oldest_version);
            ScoredGroup { staleness, episodes }
        };
        let batch = (0..size).map(&mut take).collect();
        self.version += 1;
        self.running_steps += 1;
        self.refills = 0;
        let stale = Vec::from_iter(self.ready.keys().copied().filter(|&it| self.is_stale(it)));
        for priority in stale {
            let episodes = self.ready.remove(&priority).expect("found above");
            self.replay_stale(priority.prompt, &episodes);
        }
        Some(batch)
    }

    /// The groups of the steps that have not ended.
    fn queued(&self) -> usize {
        self.running_steps * self.groups_per_step
    }

    fn is_awaited(&self, prompt: u64) -> bool {
        self.late == Late::Wait || self.slow.get(&prompt).is_some_and(|it| it.is_awaited)
    }

    fn is_stale(&self, priority: Priority) -> bool {
        priority.oldest_version + self.bound < self.version
    }

    /// Whether, after a step on the first `size`, an awaited group could not get its turn in time.
    fn would_strand(&self, size: usize) -> bool {
        let playing = self.playing.iter().filter(|&(&prompt, _)| self.is_awaited(prompt));
        let mut versions = Vec::from_iter(playing.map(|(_, &version)| version));
        if versions.is_empty() {
            return false;
        }
        let waiting = self.ready.keys().skip(size).take_while(|priority| !priority.may_go_stale);
        versions.extend(waiting.map(|priority| priority.oldest_version));
        versions.sort_unstable();
        let turn = |index: usize| self.version + 1 + (index / self.groups_per_step) as u64;
        versions.iter().enumerate().any(|(index, version)| turn(index) > version + self.bound)
    }

    fn replay_stale(&mut self, prompt: u64, episodes: &[Trajectory]) {
        self.interval.timings.extend(episodes.iter().filter_map(Trajectory::timing));
        *self.ledger.stale_by_length.entry(longest(episodes).next_power_of_two()).or_default() += 1;
        self.replay(prompt, Reason::Stale, episodes.len());
        let is_common = self.ledger.replayed[Reason::Stale.name()] * RARE > self.ledger.trained;
        let slow = self.slow.entry(prompt).or_default();
        slow.stale_tries += 1;
        slow.is_awaited |= is_common || slow.stale_tries >= MOST_STALE_TRIES;
    }

    fn is_exhausted(&self) -> bool {
        self.ledger.next >= self.last_prompt && self.again.is_empty() && self.playing.is_empty()
    }
}

fn longest(episodes: &[Trajectory]) -> usize {
    episodes.iter().map(Trajectory::longest_sequence).max().unwrap_or(0)
}

#[cfg(test)]
mod tests;
