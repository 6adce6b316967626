//! Where a run's episodes spent their time, and what held its learner back.

use std::collections::VecDeque;
use std::path::Path;

use serde::Serialize;

use super::{
    EpisodeTiming, FILE, FORMAT, LEAST_USEFUL_SHARE, Pool, StepTiming, TimingLine, Timings,
};
use crate::error::{Error, Result, ensure};
use crate::run::folder::read_lines;

/// Only so many of the last steps count.
const MOST_STEPS: usize = 100_000;
/// From this share on, the learner's own step is the limit.
const FED: f64 = 0.9;

/// One part of an episode's way, in seconds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Phase {
    /// What happens in it.
    pub name: &'static str,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th.
    pub p99: f64,
    /// The mean.
    pub mean: f64,
}

/// A run since its last start.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// The steps that it looked at.
    pub steps: usize,
    /// The episodes that were timed in them.
    pub episodes: usize,
    /// The share of the time in which a step executed.
    pub learner_busy: f64,
    /// From an episode's order to the end of its step.
    pub phases: Vec<Phase>,
    /// What limits the run: `step`, `packing`, `actors`, `slots`, `staleness bound` or `host`.
    pub bottleneck: &'static str,
    /// What to change.
    pub advice: Vec<String>,
    /// The pool that it had.
    pub pool: Pool,
    /// What its work took.
    #[serde(skip)]
    pub timings: Timings,
}

impl Phase {
    fn new(name: &'static str, seconds: impl Iterator<Item = f32>) -> Self {
        let mut sorted = Vec::from_iter(seconds.map(f64::from));
        sorted.sort_by(f64::total_cmp);
        let at = |share: f64| sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1];
        Self {
            name,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            mean: sorted.iter().sum::<f64>() / sorted.len() as f64,
        }
    }
}

impl Audit {
    /// Reads the folder of a run of either recipe, which may still be under way.
    pub fn of(run: impl AsRef<Path>) -> Result<Self> {
        let shown = run.as_ref().display();
        let mut next = None;
        let mut start = None;
        let mut steps = VecDeque::new();
        read_lines(&run.as_ref().join(FILE), |line| match line {
            TimingLine::Start { format, pool, group_size, weights_bytes } => {
                next = Some((format, pool, group_size, weights_bytes))
            }
            TimingLine::Step(step) => {
                if next.is_some() {
                    start = next.take();
                    steps = VecDeque::new();
                }
                steps.push_back(step);
                steps.drain(..steps.len().saturating_sub(MOST_STEPS));
            }
        })?;
        let timed = || steps.iter().flat_map(|step| step.episodes.iter().map(move |it| (step, it)));
        let no_steps = || {
            Error::invalid(format!(
                "{shown} holds no run that has trained on an episode: it needs {FILE}"
            ))
        };
        let (format, mut pool, group_size, weights_bytes) =
            start.filter(|_| timed().next().is_some()).ok_or_else(no_steps)?;
        ensure!(
            format <= FORMAT,
            "{shown}/{FILE} has format {format}, and this keepfed reads up to {FORMAT}"
        );
        let of_episodes = |name, part: fn(&StepTiming, &EpisodeTiming) -> f32| {
            Phase::new(name, timed().map(|it| part(it.0, it.1)))
        };
        let of_steps =
            |name, part: fn(&StepTiming) -> f32| Phase::new(name, steps.iter().map(part));
        let phases = [
            of_episodes("queue", |_, it| it.queue),
            of_episodes("sampling", |_, it| it.sampling),
            of_episodes("environment", |_, it| it.environment),
            of_episodes("transit", |_, it| it.transit),
            of_episodes("waiting", |step, it| it.waiting + step.behind),
            of_steps("packing", |it| it.packing),
            of_steps("upload", |it| it.upload),
            of_steps("step", |it| it.step),
        ];
        let [_, sampling, _, transit, _, packing, upload, step] = &phases;
        // A group waits for its slowest member, whatever has made that slow.
        let excess = |seconds: f32, usual: &Phase| (f64::from(seconds) - usual.p50).max(0.0);
        let delay = |it: &EpisodeTiming| {
            f64::from(it.environment) + excess(it.sampling, sampling) + excess(it.transit, transit)
        };
        let [used, useless] = [of_steps("", |it| it.used), of_steps("", |it| it.useless)];
        let timings = Timings {
            step_seconds: step.mean,
            feed_seconds: packing.mean + upload.mean,
            episodes_per_step: used.p50,
            useful_share: (1.0 - useless.mean / (used.mean + useless.mean).max(1e-9))
                .max(LEAST_USEFUL_SHARE),
            group_size,
            actor_seconds: of_episodes("", |_, it| it.compute).mean,
            sampling_seconds: sampling.p50,
            environment_seconds: timed().map(|it| delay(it.1)).collect(),
            transit_seconds: transit.p50,
            publish_seconds: of_steps("", |it| it.publishing).mean,
            record_bytes: steps.back().map_or(0, |it| it.record_bytes),
            weights_bytes,
        };
        pool.actors = (of_steps("", |it| it.actors as f32).p50 as usize).max(1);
        let learner_busy = step.mean / (step.mean + of_steps("", |it| it.idle).mean);
        let (bottleneck, mut advice) = diagnose(&timings, &pool, learner_busy)?;
        if learner_busy < FED && timings.useful_share < FED {
            advice.push(format!(
                "{:.0}% of the groups are played and cannot be trained on: `dropped` has the reasons",
                100.0 * (1.0 - timings.useful_share)
            ));
        }
        advice.extend(pool.oversubscription());
        Ok(Self {
            steps: steps.len(),
            episodes: timed().count(),
            learner_busy,
            phases: phases.into(),
            bottleneck,
            advice,
            pool,
            timings,
        })
    }
}

/// The limit is that whose lifting gains most in the simulation.
fn diagnose(timings: &Timings, pool: &Pool, busy: f64) -> Result<(&'static str, Vec<String>)> {
    let sized = timings.size(pool)?;
    let enough = match sized.staleness_bound {
        Some(bound) => format!(
            "actors.count = {} with {} slots and staleness.bound = {bound}",
            sized.actors, pool.slots
        ),
        None => format!("workers.count = {}", sized.actors),
    };
    let enough = format!(
        "{enough} should keep the learner {:.0}% busy",
        100.0 * sized.prediction.learner_busy
    );
    if busy >= FED {
        return Ok((
            "step",
            vec![
                "the learner is fed, so only a faster step or more devices speed the run up".into(),
                enough,
            ],
        ));
    } else if timings.predict(pool)?.learner_busy >= FED {
        let advice = "the pool is large enough, so look for deaths and outages in the log, for evaluations, and for other work on these hosts";
        return Ok(("host", vec![advice.into()]));
    }
    let bound = pool.bound.map(|it| (4 * it + 4).min(1 << 16));
    let lifted = [
        (
            "staleness bound",
            "episodes and publishing take longer than the bound's steps: raise staleness.bound",
            timings.predict(&Pool { bound, ..pool.clone() })?,
        ),
        (
            "slots",
            "episodes wait for a slot while others wait for their environment: raise actors.sampler.slots, or add actors",
            timings.predict(&Pool { slots: (4 * pool.slots).min(1 << 24), ..pool.clone() })?,
        ),
        (
            "actors",
            "the actors compute all the time: add more, or give them faster devices",
            Timings { actor_seconds: timings.actor_seconds / 4.0, ..timings.clone() }
                .predict(pool)?,
        ),
        (
            "packing",
            "the learner's host prepares a step more slowly than the devices run it: give it a core of its own, or a smaller largest bucket",
            Timings { feed_seconds: 0.0, ..timings.clone() }.predict(pool)?,
        ),
    ];
    let (name, advice, _) = lifted
        .into_iter()
        .max_by(|a, b| a.2.learner_busy.total_cmp(&b.2.learner_busy))
        .expect("four");
    Ok((name, vec![advice.into(), enough]))
}
