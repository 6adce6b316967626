//! What every run reports, of each step and at its end. A recipe adds fields of its own.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::Journal;
use super::timeline::Meter;

/// Why a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// It met a limit of steps, epochs, games or time.
    #[default]
    Limit,
    /// It reached `stop.reward`.
    Reward,
    /// The host asked it to.
    Interrupted,
}

/// How well the learner and its actors keep each other at work, as of one step.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Flow {
    /// How long the device waited for this step, after the one before.
    pub learner_idle_seconds: f64,
    /// The share of their time in which the actors had nothing to compute, as they last told it.
    pub actor_idle: f64,
    /// The actors that could take orders, on all hosts.
    pub actors: usize,
    /// The most bytes that lay in the ring since the step before.
    pub ring_bytes: u64,
}

/// Declares the struct `$name`: the fields of `$common`, and then its own.
macro_rules! extended {
    (
        $common:ty { $($(#[$shared_doc:meta])* $shared:ident: $shared_type:ty,)* }
        $(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, serde::Serialize)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$shared_doc])* pub $shared: $shared_type,)*
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $name {
            #[allow(dead_code, clippy::needless_update, reason = "the common struct is one of these")]
            pub(crate) fn over(self, common: $common) -> Self {
                Self { $($shared: common.$shared,)* ..self }
            }
        }
    };
}

/// Declares a recipe's metrics of a step, which are a line of `metrics.jsonl`.
macro_rules! step_metrics {
    ($(#[$doc:meta])* $name:ident $fields:tt) => {
        $crate::run::extended! {
            $crate::run::CommonMetrics {
                /// The version that the step made.
                step: u64,
                /// How often the run has been resumed. Steps after a checkpoint come again under
                /// the next number.
                restart: u32,
                /// The time of training, over all resumes and without their warm-ups.
                seconds: f64,
                /// The share of the run that is over, by its nearest limit. It is 0 with none.
                done: f64,
                /// The loss.
                loss: f32,
                /// The gradient's norm before clipping.
                gradient_norm: f32,
                /// The learning rate.
                learning_rate: f64,
                /// The time that the step took on the device.
                step_seconds: f64,
                /// The summary's `learner_busy` so far.
                learner_busy: f64,
                /// Programs that the learner has compiled.
                compiles: u64,
                /// Idle time on each side, and the ring's depth.
                #[serde(flatten)]
                flow: $crate::run::Flow,
            }
            $(#[$doc])* $name $fields
        }
    };
}

/// Declares a recipe's summary of a run.
macro_rules! summary {
    ($(#[$doc:meta])* $name:ident $fields:tt) => {
        $crate::run::extended! {
            $crate::run::Outcome {
                /// Why the run ended.
                stop: $crate::run::Stop,
                /// The final version.
                steps: u64,
                /// The time of training, over all resumes and without their warm-ups.
                seconds: f64,
                /// The share of the time from the first step's start to the last one's end in
                /// which a step was executing on the device, since the last resume.
                learner_busy: f64,
                /// The mean time of a step on the device, since the last resume.
                step_seconds: f64,
                /// Programs that the learner compiled.
                compiles: u64,
                /// Programs that the learner or a worker compiled after its warm-up.
                compiles_after_warm_up: u64,
                /// The time to load, compile and start the workers.
                warm_up_seconds: f64,
                /// The last checkpoint.
                checkpoint: Option<std::path::PathBuf>,
            }
            $(#[$doc])* $name $fields
        }
    };
}

pub(crate) use {extended, step_metrics, summary};

step_metrics! {
    /// What the run itself knows of a step.
    CommonMetrics {}
}

summary! {
    /// What the run itself knows at its end.
    Outcome {}
}

/// How much of the time a step has been executing.
#[derive(Default)]
pub(super) struct Busy {
    /// From the first step's start to the last one's end.
    span: Option<std::ops::Range<Instant>>,
    total: Duration,
    steps: u32,
    meter: Option<Meter>,
}

impl Busy {
    /// Counts a step, and returns how long the device had waited for it.
    pub(super) fn add(&mut self, started: Instant, ended: Instant, journal: &Journal) -> Duration {
        let span = self.span.get_or_insert(started..started);
        let waited = started - span.end;
        span.end = ended;
        self.total += ended - started;
        self.steps = self.steps.saturating_add(1);
        let meter = self.meter.get_or_insert(Meter::new(started));
        let stretches = [meter.advance(waited, started), meter.advance(Duration::ZERO, ended)];
        stretches.into_iter().flatten().for_each(|it| journal.add_stretch("learner", it));
        waited
    }

    pub(super) fn share(&self) -> f64 {
        self.span
            .as_ref()
            .map_or(f64::NAN, |span| self.total.div_duration_f64(span.end - span.start))
    }

    pub(super) fn step_seconds(&self) -> f64 {
        self.total.as_secs_f64() / f64::from(self.steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_runs_from_the_first_start_to_the_last_end() {
        let origin = Instant::now();
        let mut busy = Busy::default();
        for number in 0..21 {
            let started = origin + Duration::from_secs(100 + 4 * number);
            let waited = busy.add(started, started + Duration::from_secs(1), &Journal::default());
            assert_eq!(waited.as_secs(), if number == 0 { 0 } else { 3 });
        }
        assert_eq!((busy.share(), busy.step_seconds()), (21.0 / 81.0, 1.0));
    }
}
