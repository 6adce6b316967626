//! A run in simulated time, with the real rules of admission, slots and staleness.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use serde::Serialize;

use super::{Pool, Timings};
use crate::error::Result;
use crate::random::Random;
use crate::run::learner::QUEUE_DEPTH;

/// A simulation has about this many episodes, but at least the steps below.
const EPISODES: f64 = 200_000.0;
/// A larger step is simulated as a share of itself, with that share of the actors.
const MOST_IN_A_STEP: f64 = 1024.0;
/// No more are admitted at once, which bounds the time that any input can take.
const MOST_IN_FLIGHT: usize = 1 << 19;
const STEPS: std::ops::RangeInclusive<u64> = 30..=2000;

/// What a pool will do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The share of the time in which a step executes.
    pub learner_busy: f64,
    /// The share of groups that pass the staleness bound.
    pub dropped_share: f64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Occurrence {
    /// An episode ends.
    SlotFree,
    /// With the version that the group was admitted on, and the oldest that sampled it.
    GroupArrives { admitted: u64, oldest: u64 },
    /// The devices finish a step.
    StepEnds,
    /// This version reaches the actors.
    Published(u64),
}

/// How many groups there are of each version.
#[derive(Default)]
struct GroupCounts {
    by_version: BTreeMap<u64, u64>,
    total: u64,
}

#[derive(Default)]
struct Simulation {
    timings: Timings,
    waits: bool,
    bound: u64,
    groups_per_step: u64,
    actors: f64,
    /// The most groups that the actors are given.
    capacity: u64,
    /// Each with its time in nanoseconds.
    events: BinaryHeap<Reverse<(u64, Occurrence)>>,
    now: f64,
    published: u64,
    is_publishing: bool,
    completed: u64,
    submitted: u64,
    playing: GroupCounts,
    ready: GroupCounts,
    unstarted: VecDeque<u64>,
    free_slots: usize,
    /// When the actors, the learner's host and its devices have done what they were given.
    actors_free_at: f64,
    host_free_at: f64,
    devices_free_at: f64,
    dropped: u64,
}

impl Timings {
    /// How busy `pool` keeps the learner, given cores for all.
    pub fn predict(&self, pool: &Pool) -> Result<Prediction> {
        self.check(pool)?;
        let Some(bound) = pool.bound else {
            let playing = self.played_per_step() * self.actor_seconds / pool.actors as f64;
            let period = self.step_seconds.max(self.feed_seconds).max(playing);
            return Ok(Prediction { learner_busy: self.step_seconds / period, dropped_share: 0.0 });
        };
        let groups = (self.episodes_per_step / self.group_size as f64).round().max(1.0);
        let groups_per_step = groups.min((MOST_IN_A_STEP / self.group_size as f64).ceil());
        let actors = pool.actors as f64 * groups_per_step / groups;
        let slots = ((actors * pool.slots as f64) as usize).max(self.group_size);
        let simulation = Simulation {
            timings: self.clone(),
            waits: pool.waits,
            bound,
            groups_per_step: groups_per_step as u64,
            actors,
            capacity: ((2 * slots).min(MOST_IN_FLIGHT) / self.group_size) as u64,
            free_slots: slots,
            ..Simulation::default()
        };
        Ok(simulation.run(&mut Random::new(1)))
    }
}

impl GroupCounts {
    fn add(&mut self, version: u64) {
        *self.by_version.entry(version).or_default() += 1;
        self.total += 1;
    }

    fn remove(&mut self, version: u64) {
        let count = self.by_version.get_mut(&version).expect("a group of this version");
        *count -= 1;
        self.total -= 1;
        if *count == 0 {
            self.by_version.remove(&version);
        }
    }

    fn oldest(&self) -> Option<u64> {
        self.by_version.keys().next().copied()
    }
}

impl Simulation {
    fn run(mut self, random: &mut Random) -> Prediction {
        let steps = ((EPISODES / self.timings.played_per_step()) as u64)
            .clamp(*STEPS.start(), *STEPS.end());
        let mut first_end = None;
        // A pool that drops nearly all would never make its steps.
        while self.completed < steps && self.dropped < 20 * steps * self.groups_per_step {
            self.submit();
            self.admit(random);
            let Some(Reverse((nanoseconds, event))) = self.events.pop() else { break };
            self.now = nanoseconds as f64 / 1e9;
            match event {
                Occurrence::SlotFree => self.free_slots += 1,
                Occurrence::GroupArrives { admitted, oldest } => {
                    self.playing.remove(admitted);
                    if random.uniform() < self.timings.useful_share {
                        self.ready.add(oldest);
                    }
                }
                Occurrence::StepEnds => {
                    self.completed += 1;
                    first_end.get_or_insert(self.now);
                }
                Occurrence::Published(version) => {
                    self.published = version;
                    self.is_publishing = false;
                }
            }
            if !self.is_publishing && self.published < self.completed {
                self.is_publishing = true;
                self.at(
                    self.now + self.timings.publish_seconds,
                    Occurrence::Published(self.completed),
                );
            }
        }
        let step = self.timings.step_seconds;
        let span = first_end.map_or(f64::INFINITY, |first| self.now - first + step);
        Prediction {
            learner_busy: (self.completed as f64 * step / span).min(1.0),
            dropped_share: self.dropped as f64
                / (self.dropped + self.submitted * self.groups_per_step).max(1) as f64,
        }
    }

    fn at(&mut self, seconds: f64, event: Occurrence) {
        self.events.push(Reverse(((seconds * 1e9) as u64, event)));
    }

    fn admit(&mut self, random: &mut Random) {
        let Timings { group_size, actor_seconds, sampling_seconds, transit_seconds, .. } =
            self.timings;
        let room = (self.published + self.bound + 1 - self.submitted) * self.groups_per_step;
        while self.playing.total + self.ready.total < room && self.playing.total < self.capacity {
            self.playing.add(self.published);
            self.unstarted.push_back(self.published);
        }
        while self.free_slots >= group_size
            && let Some(admitted) = self.unstarted.pop_front()
        {
            self.free_slots -= group_size;
            let work = group_size as f64 * actor_seconds / self.actors;
            self.actors_free_at = self.actors_free_at.max(self.now) + work;
            let sampled = self.actors_free_at.max(self.now + sampling_seconds);
            let mut last = 0f64;
            for _ in 0..group_size {
                let delays = &self.timings.environment_seconds;
                let end = sampled + delays.get(random.below(delays.len())).unwrap_or(&0.0);
                self.at(end, Occurrence::SlotFree);
                last = last.max(end);
            }
            let oldest = self.published;
            self.at(last + transit_seconds, Occurrence::GroupArrives { admitted, oldest });
        }
    }

    fn submit(&mut self) {
        loop {
            let is_stale = |version: &u64| version + self.bound < self.submitted;
            while let Some(stale) = self.ready.oldest().filter(is_stale) {
                self.ready.remove(stale);
                self.dropped += 1;
            }
            let would_strand = self.waits
                && self.playing.oldest().is_some_and(|it| it + self.bound <= self.submitted);
            let has_room = self.submitted - self.completed < QUEUE_DEPTH;
            if self.ready.total < self.groups_per_step || !has_room || would_strand {
                return;
            }
            for _ in 0..self.groups_per_step {
                self.ready.remove(self.ready.oldest().expect("counted above"));
            }
            self.submitted += 1;
            self.host_free_at = self.host_free_at.max(self.now) + self.timings.feed_seconds;
            let start = self.devices_free_at.max(self.host_free_at);
            self.devices_free_at = start + self.timings.step_seconds;
            self.at(self.devices_free_at, Occurrence::StepEnds);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_gives_the_share_that_arithmetic_does() {
        let base =
            || Timings { step_seconds: 1.0, environment_seconds: vec![3.0], ..Timings::default() };
        let pool = |actors, slots, bound| Pool { actors, slots, bound, ..Pool::default() };
        for (timings, pool, expected) in [
            (base(), pool(1, 1024, Some(0)), 0.25),
            (base(), pool(1, 1024, Some(3)), 1.0),
            (base(), pool(2, 32, Some(64)), 1.0 / 3.0),
            (
                Timings { episodes_per_step: 65_536.0, ..base() },
                pool(1024, 64, Some(64)),
                1.0 / 3.0,
            ),
            (Timings { actor_seconds: 0.125, ..base() }, pool(4, 1024, Some(512)), 0.5),
            (Timings { actor_seconds: 0.125, ..base() }, pool(2, 8, None), 0.25),
            (Timings { useful_share: 0.25, ..base() }, pool(3, 64, Some(64)), 0.25),
            (Timings { publish_seconds: 4.0, ..base() }, pool(1, 1024, Some(0)), 0.125),
            (Timings { publish_seconds: 10.0, ..base() }, pool(1, 1024, Some(24)), 1.0),
            (Timings { feed_seconds: 5.0, ..base() }, pool(1, 1024, Some(8)), 0.2),
        ] {
            let found = timings.predict(&pool).unwrap();
            assert!((found.learner_busy - expected).abs() < 0.02, "{pool:?}: {found:?}");
            assert_eq!(found.dropped_share, 0.0, "{pool:?}");
        }
    }
}
