//! The learner's loop, whatever the recipe: read the ring, keep the queue full, and report each step.

mod saving;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use self::saving::Saving;
use super::metrics::Busy;
use super::settings::Schedule;
use super::sizing::StepTiming;
use super::{
    Checkpoints, CommonMetrics, EndedStep, Flow, Learner, Outcome, Recipe, RecipeFiles, Run, Stop,
    Supervisor,
};
use crate::error::{ErrorKind, Result};
use crate::spmd::Devices;

/// The longest wait for one thing while another may need attention.
const BUSY_POLL: Duration = Duration::from_millis(2);
/// The longest wait when only deaths, deadlines and interrupts can happen meanwhile.
pub(crate) const IDLE_POLL: Duration = Duration::from_millis(20);

pub(crate) struct Training<'r, 'a, R: Recipe> {
    recipe: R,
    learner: Learner,
    saving: Saving,
    run: &'r mut Run<'a, R::Events>,
    devices: Devices,
    schedule: Schedule,
    busy: Busy,
    /// When warm-up ended.
    began: Instant,
    queue: VecDeque<QueuedStep<R::Queued>>,
}

/// A step on its way through the [`Learner`].
struct QueuedStep<Own> {
    /// What the recipe knows of it.
    own: Own,
    learning_rate: f64,
    /// What to save once it has proved finite.
    files: Option<RecipeFiles>,
    packing: Duration,
    upload: Duration,
    uploaded: Instant,
}

impl<'r, 'a, R: Recipe> Training<'r, 'a, R> {
    pub(crate) fn new(
        recipe: R,
        run: &'r mut Run<'a, R::Events>,
        learner: Learner,
        devices: Devices,
        schedule: Schedule,
        checkpoints: Option<Checkpoints>,
    ) -> Self {
        Self {
            recipe,
            learner,
            saving: Saving::new(checkpoints, run.checkpoint.clone()),
            run,
            devices,
            schedule,
            busy: Busy::default(),
            began: Instant::now(),
            queue: VecDeque::new(),
        }
    }

    /// Waits for the workers, trains between two evaluations, and saves.
    pub(crate) fn run(mut self) -> Result<R::Summary> {
        self.await_workers()?;
        self.run.confirm_start();
        let warm_compiles = self.compiles();
        self.began = Instant::now();
        self.evaluate()?;

        let trained = self.train();
        let seconds = self.seconds();
        // Unless the weights are what went wrong, they are worth keeping.
        let saved = match &trained {
            Err(error) if error.kind() == ErrorKind::NotFinite => Ok(()),
            _ => self.drain().and_then(|()| self.save_and_wait()),
        };
        if trained.is_err() || saved.is_err() {
            // A checkpoint that is under way may be owed to `best/`.
            let _ = self.note_checkpoint(true);
        }
        let mut stop = trained.and_then(|stop| saved.map(|()| stop))?;
        self.end_publishing(stop != Stop::Interrupted || R::READS_LAST_VERSION)?;
        if stop != Stop::Interrupted && !self.evaluate()? {
            stop = Stop::Interrupted;
        }
        let checkpoint = self.end_saving()?;
        if stop != Stop::Interrupted {
            self.run.workers.iter_mut().for_each(Supervisor::conclude);
        }

        let late_compiles = self.run.workers.as_ref().map_or(0, Supervisor::late_compiles);
        let outcome = Outcome {
            stop,
            steps: self.learner.completed(),
            seconds,
            learner_busy: self.busy.share(),
            step_seconds: self.busy.step_seconds(),
            compiles: self.compiles(),
            compiles_after_warm_up: self.compiles() - warm_compiles + late_compiles,
            warm_up_seconds: (self.began - self.run.opened).as_secs_f64(),
            checkpoint,
        };
        let summary = self.recipe.finish(outcome, &self.learner, self.run)?;
        self.run.flush_journal().map(|()| summary)
    }

    fn await_workers(&mut self) -> Result<()> {
        while let Some(workers) = &self.run.workers
            && !workers.has_started(self.began)?
            && !self.run.host.is_interrupted()
        {
            self.collect(IDLE_POLL)?;
        }
        Ok(())
    }

    /// Lets the recipe evaluate the newest version while nothing trains. It returns false if it
    /// was interrupted first.
    fn evaluate(&mut self) -> Result<bool> {
        while self.recipe.evaluate(self.learner.completed(), self.run)? {
            if self.run.host.is_interrupted() {
                return Ok(false);
            }
            self.collect(IDLE_POLL)?;
        }
        Ok(true)
    }

    fn train(&mut self) -> Result<Stop> {
        loop {
            self.learner.check_publishing()?;
            self.run.hear_journal()?;
            self.offer_as_best()?;
            if self.run.host.is_interrupted() {
                return Ok(Stop::Interrupted);
            } else if self.reason_to_stop().is_some() {
                // The steps that were still queued count too.
                self.drain()?;
                if let Some(stop) = self.reason_to_stop() {
                    return Ok(stop);
                }
            }
            while self.has_room() && self.queue_step()? {}
            self.recipe.order(&self.learner, self.run)?;
            self.save_while_idle()?;

            let is_still = !self.learner.expects_news();
            if self.has_room() && (self.recipe.expects_records() || is_still) {
                self.report(Duration::ZERO)?;
                self.collect(if is_still { IDLE_POLL } else { BUSY_POLL })?;
            } else {
                self.report(IDLE_POLL)?;
                self.collect(Duration::ZERO)?;
            }
            self.try_to_save(|training| training.note_checkpoint(false))?;
        }
    }

    /// The time of training, over all resumes.
    fn seconds(&self) -> f64 {
        self.run.saved.seconds + self.began.elapsed().as_secs_f64()
    }

    fn compiles(&self) -> u64 {
        self.devices.client().compiles()
    }

    /// The share of the run that is over at `version`, by its nearest limit.
    fn done(&self, version: u64) -> f64 {
        self.schedule.share(version, self.seconds()).max(self.recipe.done(version)).min(1.0)
    }

    fn reason_to_stop(&self) -> Option<Stop> {
        if self.recipe.has_reached_goal() {
            return Some(Stop::Reward);
        }
        (self.done(self.learner.submitted()) >= 1.0).then_some(Stop::Limit)
    }

    fn has_room(&self) -> bool {
        self.learner.has_room() && (self.saving.is_in_background() || !self.holds_snapshot())
    }

    fn holds_snapshot(&self) -> bool {
        self.queue.iter().any(|queued| queued.files.is_some())
    }

    /// Hands the recipe the records that have come, or that come within `timeout`.
    fn collect(&mut self, mut timeout: Duration) -> Result<()> {
        let Some(workers) = &mut self.run.workers else { return Ok(()) };
        // Deaths first: what a dead worker committed is then sure to be read below.
        let news = workers.poll()?;
        news.notes.iter().for_each(|text| self.run.host.note(text));
        loop {
            let records = self.run.workers().receive(std::mem::take(&mut timeout), R::decode)?;
            if records.is_empty() {
                break;
            }
            self.run.records += records.len() as u64;
            for record in records {
                self.recipe.take(record, self.run)?;
            }
        }
        self.recipe.settle(&news, self.run)
    }

    /// Uploads the recipe's next batch, and returns whether there was one.
    fn queue_step(&mut self) -> Result<bool> {
        let started = Instant::now();
        let version = self.learner.submitted();
        let done = self.done(version);
        if done >= 1.0 {
            return Ok(false);
        }
        let learning_rate = self.schedule.optimizer.rate(version, done);
        let Some(batch) = self.recipe.next_batch(version, learning_rate, self.run)? else {
            return Ok(false);
        };
        let is_due = self.saving.is_due() && !self.holds_snapshot();
        let files = if is_due { self.recipe.files(version + 1, false)? } else { None };
        let packed = Instant::now();
        self.learner.submit(&batch.feed, files.is_some())?;
        self.queue.push_back(QueuedStep {
            own: batch.queued,
            learning_rate,
            files,
            packing: packed - started,
            upload: packed.elapsed(),
            uploaded: Instant::now(),
        });
        Ok(true)
    }

    /// Reports the oldest queued step, if it ends within `timeout`.
    fn report(&mut self, timeout: Duration) -> Result<()> {
        let Some(step) = self.learner.finished(timeout)? else { return Ok(()) };
        let queued = self.queue.pop_front().expect("a step that was queued");
        let idle = self.busy.add(step.started, step.ended, &self.run.journal);
        let flow = Flow {
            learner_idle_seconds: idle.as_secs_f64(),
            ..self.run.workers.as_mut().map(Supervisor::flow).unwrap_or_default()
        };
        let timing = StepTiming {
            packing: queued.packing.as_secs_f32(),
            upload: queued.upload.as_secs_f32(),
            behind: step.started.saturating_duration_since(queued.uploaded).as_secs_f32(),
            idle: idle.as_secs_f32(),
            step: (step.ended - step.started).as_secs_f32(),
            publishing: self.learner.publishing_time().as_secs_f32(),
            actors: flow.actors,
            record_bytes: self.run.workers.as_ref().map_or(0, Supervisor::mean_record_bytes),
            ..StepTiming::default()
        };
        let metrics = CommonMetrics {
            step: step.version,
            restart: self.run.restart,
            seconds: self.seconds(),
            done: self.done(step.version),
            loss: step.sums[0],
            gradient_norm: step.gradient_norm,
            learning_rate: queued.learning_rate,
            step_seconds: (step.ended - step.started).as_secs_f64(),
            learner_busy: self.busy.share(),
            compiles: self.compiles(),
            flow,
        };
        let mean_seconds = self.busy.step_seconds();
        let ended = EndedStep { step: &step, mean_seconds, metrics, timing };
        self.recipe.report(ended, queued.own, self.run);
        match step.snapshot.zip(queued.files) {
            Some((state, files)) => self.try_to_save(|training| training.save(state, files)),
            None => Ok(()),
        }
    }

    /// Waits for the queued steps.
    fn drain(&mut self) -> Result<()> {
        while !self.learner.is_idle() {
            self.report(IDLE_POLL)?;
        }
        Ok(())
    }

    fn end_publishing(&mut self, needs_last_version: bool) -> Result<()> {
        while needs_last_version && self.learner.expects_news() {
            self.learner.check_publishing()?;
            self.report(IDLE_POLL)?;
        }
        self.learner.newest().close();
        self.learner.pod().map_or(Ok(()), super::Pod::dismiss)
    }
}
