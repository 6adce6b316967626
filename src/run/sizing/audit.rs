//! Where a run's episodes spent their time, and what held its learner back.

use std::collections::VecDeque;
use std::path::Path;

use serde::Serialize;

use super::{EpisodeTiming, Pool, Prediction, Sizing, StepTiming, TimingLine, Timings};
use super::{FILE, FORMAT, LEAST_USEFUL_SHARE};
use crate::error::{Error, Result};
use crate::files::check_format;
use crate::run::json_lines::read_lines;

/// Only this many of the last steps count.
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
///
/// ```no_run
/// let audit = keepfed::run::sizing::Audit::of("runs/sums")?;
/// println!("{}: {}", audit.bottleneck, audit.advice.join("; "));
/// # Ok::<(), keepfed::Error>(())
/// ```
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
        let mean = sorted.iter().sum::<f64>() / sorted.len() as f64;
        Self { name, p50: at(0.5), p90: at(0.9), p99: at(0.99), mean }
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
            TimingLine::Start(start) => next = Some(start),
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
        let Some(start) = start.filter(|_| timed().next().is_some()) else {
            let message =
                format!("{shown} holds no run that has trained on an episode: it needs {FILE}");
            return Err(Error::invalid(message));
        };
        check_format(format_args!("{shown}/{FILE}"), start.format, FORMAT)?;
        let of_episodes = |name, part: fn(&StepTiming, &EpisodeTiming) -> f32| {
            Phase::new(name, timed().map(|(step, episode)| part(step, episode)))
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
        let used = of_steps("", |it| it.used);
        let useless = of_steps("", |it| it.useless);
        let timings = Timings {
            step_seconds: step.mean,
            feed_seconds: packing.mean + upload.mean,
            episodes_per_step: used.p50,
            useful_share: (1.0 - useless.mean / (used.mean + useless.mean).max(1e-9))
                .max(LEAST_USEFUL_SHARE),
            group_size: start.group_size,
            actor_seconds: of_episodes("", |_, it| it.compute).mean,
            sampling_seconds: sampling.p50,
            environment_seconds: timed().map(|(_, episode)| delay(episode)).collect(),
            transit_seconds: transit.p50,
            publish_seconds: of_steps("", |it| it.publishing).mean,
            record_bytes: steps.back().map_or(0, |it| it.record_bytes),
            weights_bytes: start.weights_bytes,
        };
        let actors = (of_steps("", |it| it.actors as f32).p50 as usize).max(1);
        let pool = Pool { actors, ..start.pool };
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

/// What may hold the learner back.
struct Bottleneck {
    name: &'static str,
    advice: &'static str,
    lifted: Prediction,
}

/// The bottleneck, with advice. It is the limit whose lifting gains most in the simulation.
fn diagnose(timings: &Timings, pool: &Pool, busy: f64) -> Result<(&'static str, Vec<String>)> {
    let Sizing { actors, staleness_bound, prediction, .. } = timings.size(pool)?;
    let slots = pool.slots;
    let settings = staleness_bound.map_or(format!("workers.count = {actors}"), |bound| {
        format!("actors.count = {actors} with {slots} slots and staleness.bound = {bound}")
    });
    let percent = 100.0 * prediction.learner_busy;
    let enough = format!("{settings} should keep the learner {percent:.0}% busy");
    if busy >= FED {
        let advice = "the learner is fed, so only a faster step or more devices speed the run up";
        return Ok(("step", vec![advice.into(), enough]));
    } else if timings.predict(pool)?.learner_busy >= FED {
        let advice = "the pool is large enough, so look for deaths and outages in the log, for evaluations, and for other work on these hosts";
        return Ok(("host", vec![advice.into()]));
    }
    let bound = pool.bound.map(|it| (4 * it + 4).min(1 << 16));
    let faster_actors = Timings { actor_seconds: timings.actor_seconds / 4.0, ..timings.clone() };
    let limits = [
        Bottleneck {
            name: "staleness bound",
            advice: "episodes and publishing take longer than the bound's steps: raise staleness.bound",
            lifted: timings.predict(&Pool { bound, ..pool.clone() })?,
        },
        Bottleneck {
            name: "slots",
            advice: "episodes wait for a slot while others wait for their environment: raise actors.sampler.slots, or add actors",
            lifted: timings.predict(&Pool { slots: (4 * slots).min(1 << 24), ..pool.clone() })?,
        },
        Bottleneck {
            name: "actors",
            advice: "the actors compute all the time: add more, or give them faster devices",
            lifted: faster_actors.predict(pool)?,
        },
        Bottleneck {
            name: "packing",
            advice: "the learner's host prepares a step more slowly than the devices run it: give it a core of its own, or a smaller largest bucket",
            lifted: Timings { feed_seconds: 0.0, ..timings.clone() }.predict(pool)?,
        },
    ];
    let by_gain =
        |a: &Bottleneck, b: &Bottleneck| a.lifted.learner_busy.total_cmp(&b.lifted.learner_busy);
    let limit = limits.into_iter().max_by(by_gain).expect("four limits");
    Ok((limit.name, vec![limit.advice.into(), enough]))
}
