//! Where a run's time goes, what keeps its learner busy, and what that costs.

mod advice;
mod audit;
mod cost;
mod simulation;

use serde::{Deserialize, Serialize};

pub use advice::Sizing;
pub use audit::{Audit, Phase};
pub use cost::{Cost, Prices};
pub use simulation::Prediction;

use crate::error::{Result, ensure};
use crate::random::Random;
use crate::settings::{check_ranges, section};

pub(super) const FILE: &str = "timings.jsonl";
const FORMAT: u64 = 1;
/// A run ends before its share of useful groups is lower.
const LEAST_USEFUL_SHARE: f64 = 1e-3;
/// About this many episodes are in one step's line.
pub(crate) const EPISODES_IN_A_LINE: usize = 8;

section! {
    /// A run's pool of actors, which a user can change.
    Pool {
        /// The actors.
        actors: usize = 1,
        /// The episodes that each has in flight.
        slots: usize = 64,
        /// The staleness bound. Self-play has none.
        bound: Option<u64> = Some(2),
        /// Whether the learner waits for a group that would pass it.
        waits: bool = false,
        /// The cores of the learner's host. Zero is unknown.
        cores: usize = 0,
        /// The cores that the learner keeps busy.
        learner_cores: usize = 1,
        /// The cores that each actor keeps busy.
        actor_cores: usize = 1,
        /// Whether the actors are on other hosts.
        is_remote: bool = false,
        /// The actors that are on the learner's host even so.
        local_actors: usize = 0,
    }
}

section! {
    /// What a run's work takes, whatever its pool. [`Audit::timings`] has measured ones.
    ///
    /// ```
    /// let mut timings = keepfed::run::sizing::Timings::default();
    /// timings.step_seconds = 2.0;
    /// timings.environment_seconds = vec![6.0];
    /// println!("{} actors", timings.size(&Default::default())?.actors);
    /// # Ok::<(), keepfed::Error>(())
    /// ```
    Timings {
        /// One step on the devices.
        step_seconds: f64 = 0.0,
        /// Packing and uploading a step, which happens during the step before.
        feed_seconds: f64 = 0.0,
        /// The episodes that one step uses up.
        episodes_per_step: f64 = 64.0,
        /// The share of the groups that can be trained on. The others are uniform, unscored or too long.
        useful_share: f64 = 1.0,
        /// This many episodes are trained on together, and wait for the slowest of them.
        group_size: usize = 8,
        /// An episode's share of an actor's time, when the actor's batches are full.
        actor_seconds: f64 = 0.0,
        /// How long an episode waits for the model, from end to end.
        sampling_seconds: f64 = 0.0,
        /// A sample of how long episodes wait for their environment.
        environment_seconds: Vec<f64> = Vec::new(),
        /// An order's way to its actor, and that of the record back.
        transit_seconds: f64 = 0.0,
        /// One publication of the weights. The next then takes the newest version.
        publish_seconds: f64 = 0.0,
        /// An episode's record.
        record_bytes: u64 = 10_000,
        /// One version of the weights.
        weights_bytes: u64 = 0,
    }
}

/// A line of `timings.jsonl`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TimingLine {
    /// The steps after it are those of one start of the run.
    Start(StartTiming),
    Step(StepTiming),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StartTiming {
    format: u64,
    pool: Pool,
    group_size: usize,
    weights_bytes: u64,
}

/// In seconds.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StepTiming {
    pub(crate) packing: f32,
    pub(crate) upload: f32,
    /// From the upload until the device took it up.
    pub(crate) behind: f32,
    /// The device's wait for this step.
    pub(crate) idle: f32,
    pub(crate) step: f32,
    /// What the last publication of the weights took.
    pub(crate) publishing: f32,
    pub(crate) actors: usize,
    pub(crate) record_bytes: u64,
    /// The episodes since the step before whose groups were of no use, however fresh.
    pub(crate) useless: f32,
    /// The episodes that it used up, and a few of them.
    pub(crate) used: f32,
    pub(crate) episodes: Vec<EpisodeTiming>,
}

/// In seconds. The actor measures the first four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct EpisodeTiming {
    /// From its order's arrival until it had a slot.
    pub(crate) queue: f32,
    pub(crate) sampling: f32,
    pub(crate) environment: f32,
    /// See [`Timings::actor_seconds`].
    pub(crate) compute: f32,
    pub(crate) transit: f32,
    /// At the learner, for its group and for its step.
    pub(crate) waiting: f32,
}

impl TimingLine {
    pub(crate) fn start(pool: Pool, group_size: usize, weights_bytes: usize) -> Self {
        let weights_bytes = weights_bytes as u64;
        Self::Start(StartTiming { format: FORMAT, pool, group_size, weights_bytes })
    }
}

impl Timings {
    /// Gives the environment log-normal delays with this `median` and 99th percentile.
    pub fn set_environment(&mut self, median: f64, p99: f64) -> Result<()> {
        ensure!(
            (0.0..=p99).contains(&median) && p99 < 1e6 && (median > 0.0 || p99 == 0.0),
            "the environment's median must be above 0 and at most its 99th percentile"
        );
        let spread = if p99 > median { (p99 / median).ln() / 2.326 } else { 0.0 };
        let mut random = Random::new(1);
        self.environment_seconds =
            (0..10_000).map(|_| median * (spread * random.normal()).exp()).collect();
        Ok(())
    }

    /// The episodes that are played for one step, stale ones aside.
    fn played_per_step(&self) -> f64 {
        self.episodes_per_step / self.useful_share
    }

    fn check(&self, pool: &Pool) -> Result<()> {
        check_ranges(&[
            ("the step's seconds", self.step_seconds, 1e-6, 1e6),
            ("the seconds of packing and upload", self.feed_seconds, 0.0, 1e6),
            ("the episodes in a step", self.episodes_per_step, 1e-6, 1e6),
            ("the share of useful groups", self.useful_share, LEAST_USEFUL_SHARE, 1.0),
            ("an episode's seconds of an actor", self.actor_seconds, 0.0, 1e6),
            ("the sampling's seconds", self.sampling_seconds, 0.0, 1e6),
            ("the transit's seconds", self.transit_seconds, 0.0, 1e6),
            ("a publication's seconds", self.publish_seconds, 0.0, 1e6),
        ])?;
        for &seconds in &self.environment_seconds {
            check_ranges(&[("the environment's seconds", seconds, 0.0, 1e9)])?;
        }
        check_ranges(&[
            ("the number of actors", pool.actors, 1, advice::MOST_ACTORS),
            ("the group's size", self.group_size, 1, 1 << 16),
            ("the number of slots", pool.slots, self.group_size, 1 << 24),
            ("the staleness bound", pool.bound.unwrap_or(0) as usize, 0, 1 << 16),
        ])
    }
}
