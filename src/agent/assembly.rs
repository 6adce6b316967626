//! Episodes come in one by one; groups come out whole, or with what they have by their deadline.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::held_out::HeldOutGroup;
use super::trajectory::Trajectory;

/// A group that may have lost a record gets twice the slowest group's time, and at least this.
const LEAST_DOUBT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    /// This prompt of the ledger.
    Train(u64),
    HeldOut(HeldOutGroup),
}

#[derive(Debug)]
pub(super) struct Group {
    pub(super) purpose: Purpose,
    pub(super) actor: usize,
    /// How many episodes were ordered.
    pub(super) size: usize,
    pub(super) episodes: Vec<Trajectory>,
    /// Its actor died before it was whole.
    pub(super) is_abandoned: bool,
    ordered: Instant,
}

#[derive(Default)]
struct ActorLoad {
    /// Those in its open groups.
    episodes: usize,
    /// When it last sent one.
    heard: Option<Instant>,
}

/// Its times are those of a [`PausableClock`](crate::run::PausableClock).
#[derive(Default)]
pub(super) struct Assembly {
    open: BTreeMap<u64, Group>,
    next: u64,
    timeout: Duration,
    actors: BTreeMap<usize, ActorLoad>,
    /// The groups that may have lost a record, and until when they are waited for.
    doubted: BTreeMap<u64, Instant>,
    /// The longest that a recent group took.
    slowest: Duration,
}

impl Assembly {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, ..Self::default() }
    }

    /// The number that the next group will have.
    pub(super) fn next_group(&self) -> u64 {
        self.next
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The episodes in `actor`'s open groups.
    pub(super) fn load(&self, actor: usize) -> usize {
        self.actors.get(&actor).map_or(0, |load| load.episodes)
    }

    /// That of the open group that waits for `episode`, if one does.
    pub(super) fn purpose(&self, episode: &Trajectory) -> Option<Purpose> {
        let group = self.open.get(&episode.group)?;
        let is_new = group.episodes.iter().all(|other| other.member != episode.member);
        ((episode.member as usize) < group.size && is_new).then_some(group.purpose)
    }

    /// The episodes that have come for open groups.
    pub(super) fn records(&self) -> usize {
        self.open.values().map(|group| group.episodes.len()).sum()
    }

    pub(super) fn open(&mut self, purpose: Purpose, actor: usize, size: usize, now: Instant) {
        let episodes = Vec::new();
        let group = Group { purpose, actor, size, episodes, is_abandoned: false, ordered: now };
        self.open.insert(self.next, group);
        self.actors.entry(actor).or_default().episodes += size;
        self.next += 1;
    }

    /// Takes an `episode` that has a [purpose](Self::purpose), and returns the group that it completes.
    pub(super) fn add(&mut self, mut episode: Trajectory, now: Instant) -> Option<Group> {
        let number = episode.group;
        let group = self.open.get_mut(&number).expect("an open group");
        if let Some(timing) = &mut episode.notes.timing {
            // What the actor did not see of its time, so the hosts' clocks need not agree.
            let seen = timing.queue + timing.sampling + timing.environment;
            timing.transit = ((now - group.ordered).as_secs_f32() - seen).max(0.0);
            episode.notes.arrived = Some(Instant::now());
        }
        group.episodes.push(episode);
        self.actors.entry(group.actor).or_default().heard = Some(now);
        self.slowest = self.slowest.mul_f32(0.999).max(now - group.ordered);
        (group.episodes.len() == group.size).then(|| self.close(number))
    }

    /// The groups of an actor that has died.
    pub(super) fn abandon(&mut self, actor: usize) -> Vec<Group> {
        let its_own = self.open.iter().filter(|(_, group)| group.actor == actor);
        let numbers = Vec::from_iter(its_own.map(|(&number, _)| number));
        let abandon = |number| Group { is_abandoned: true, ..self.close(number) };
        let groups = numbers.into_iter().map(abandon).collect();
        self.actors.remove(&actor);
        groups
    }

    /// One of `actor`'s groups has lost a record. Which one shows when the others are complete.
    pub(super) fn doubt(&mut self, actor: usize, now: Instant) {
        for (&number, _) in self.open.iter().filter(|(_, group)| group.actor == actor) {
            self.doubted.entry(number).or_insert(now + LEAST_DOUBT.max(2 * self.slowest));
        }
    }

    /// A doubted group that has had its time.
    pub(super) fn incomplete(&mut self, now: Instant) -> Option<Group> {
        let (&number, _) = self.doubted.iter().find(|(_, deadline)| **deadline <= now)?;
        Some(self.close(number))
    }

    /// A group whose deadline has passed, and whether its actor sent nothing in all that time.
    pub(super) fn overdue(&mut self, now: Instant) -> Option<(Group, bool)> {
        let (&number, oldest) = self.open.first_key_value()?;
        let is_silent = self.actors[&oldest.actor].heard < Some(oldest.ordered);
        (now >= oldest.ordered + self.timeout).then(|| (self.close(number), is_silent))
    }

    fn close(&mut self, number: u64) -> Group {
        let mut group = self.open.remove(&number).expect("an open group");
        self.actors.entry(group.actor).or_default().episodes -= group.size;
        self.doubted.remove(&number);
        // The order of arrival must not reach the batch, or a synchronous run would not repeat.
        group.episodes.sort_by_key(|episode| episode.member);
        group
    }
}

#[cfg(test)]
mod tests;
