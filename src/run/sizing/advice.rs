//! The smallest pool that keeps a learner busy.

use serde::Serialize;

use super::{Pool, Prediction, Timings};
use crate::error::Result;
use crate::run::supervisor::lane_bytes;

pub(super) const MOST_ACTORS: usize = 1 << 16;
const MOST_BOUND: u64 = 1 << 12;
/// What counts as busy, and the drops that are borne for it.
const BUSY: f64 = 0.95;
const DROPS: f64 = 0.01;

/// A pool that keeps the learner busy, and what it needs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Sizing {
    /// The fewest actors that do.
    pub actors: usize,
    /// The least staleness bound that does, and drops at most 1% of the groups.
    pub staleness_bound: Option<u64>,
    /// What that pool will do.
    #[serde(flatten)]
    pub prediction: Prediction,
    /// The shared memory of the learner's ring, if the actors are on its host.
    pub ring_bytes: u64,
    /// The records' way to the learner, in bytes a second.
    pub records_bandwidth: f64,
    /// The weights' way to each other host, if it is to get every version.
    pub weights_bandwidth: f64,
    /// The episodes or games that are played for the learner in a day.
    pub episodes_per_day: f64,
    /// What stands in the way.
    pub warnings: Vec<String>,
}

impl Pool {
    /// A warning, if the learner's host has too few cores for this pool.
    pub fn oversubscription(&self) -> Option<String> {
        let Self { cores, learner_cores, actor_cores, .. } = *self;
        let actors = if self.is_remote { self.local_actors } else { self.actors };
        let wanted = learner_cores.saturating_add(actors.saturating_mul(actor_cores));
        (cores > 0 && wanted > cores).then(|| {
            format!(
                "the learner's host is oversubscribed: the learner takes {learner_cores} cores and \
                 {actors} actors {actor_cores} each, and it has {cores}; set `threads` for both \
                 devices, or move actors to other hosts"
            )
        })
    }
}

impl Timings {
    /// The actors and the bound that `pool` should have.
    pub fn size(&self, pool: &Pool) -> Result<Sizing> {
        self.check(pool)?;
        let with = |actors: u64, bound| Pool {
            actors: actors as usize,
            bound: pool.bound.and(Some(bound)),
            ..pool.clone()
        };
        let ceiling = self.step_seconds / self.step_seconds.max(self.feed_seconds);
        let suffices = |pool: Pool| {
            self.predict(&pool)
                .is_ok_and(|it| it.learner_busy >= BUSY * ceiling && it.dropped_share <= DROPS)
        };
        // No group can be later than this, and a larger bound only takes longer to simulate.
        let slowest = self.environment_seconds.iter().fold(0f64, |most, &it| most.max(it));
        let around = self.transit_seconds + 2.0 * self.publish_seconds;
        let steps = (slowest + self.sampling_seconds + around) / self.step_seconds;
        let ample = (((2.0 * steps + 8.0) / self.useful_share) as u64).min(MOST_BOUND);
        let actors = least(1, MOST_ACTORS as u64, |actors| suffices(with(actors, ample)));
        let bound = least(0, ample, |bound| suffices(with(actors, bound)));
        let sized = with(actors, bound);
        let prediction = self.predict(&sized)?;
        let mut warnings = Vec::from_iter(sized.oversubscription());
        if ceiling < BUSY {
            let warning =
                "packing and upload take longer than a step, which no pool can make up for";
            warnings.push(warning.into());
        } else if prediction.learner_busy < BUSY {
            warnings.push(format!("even {actors} actors and a bound of {bound} are too few"));
        }
        let steps_per_second = prediction.learner_busy / self.step_seconds;
        let episodes_per_second =
            steps_per_second * self.played_per_step() / (1.0 - prediction.dropped_share);
        Ok(Sizing {
            actors: sized.actors,
            staleness_bound: sized.bound,
            prediction,
            ring_bytes: actors * lane_bytes(self.record_bytes.min(1 << 40) as usize) as u64,
            records_bandwidth: episodes_per_second * self.record_bytes as f64,
            weights_bandwidth: steps_per_second * self.weights_bytes as f64,
            episodes_per_day: episodes_per_second * 86_400.0,
            warnings,
        })
    }
}

/// The first number from `low` on that `holds`, or else `most`.
fn least(mut low: u64, most: u64, holds: impl Fn(u64) -> bool) -> u64 {
    let mut high = low;
    while high < most && !holds(high) {
        low = high + 1;
        high = (2 * high + 1).min(most);
    }
    while low < high {
        let middle = low.midpoint(high);
        if holds(middle) { high = middle } else { low = middle + 1 }
    }
    high
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_tool_needs_slots_and_a_bound_to_cover_it() {
        let timings = Timings {
            step_seconds: 2.0,
            environment_seconds: vec![6.0],
            weights_bytes: 1000,
            episodes_per_step: 512.0,
            ..Timings::default()
        };
        let found = timings.size(&Pool { slots: 512, cores: 3, ..Pool::default() }).unwrap();
        assert_eq!((found.actors, found.staleness_bound), (3, Some(3)));
        assert!((found.records_bandwidth / 2.56e6 - 1.0).abs() < 0.01);
        assert!((found.weights_bandwidth - 500.0).abs() < 5.0);
        assert!(found.warnings[0].contains("oversubscribed"));
    }
}
