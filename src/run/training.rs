//! The learner's loop, whatever the recipe: keep the queue full, report each step, and save.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::checkpoint::RecipeFiles;
use super::sizing::StepTiming;
use super::timeline::Meter;
use super::{Best, Checkpoint, Checkpoints, Learner, Score, Step, Timeline, best};
use crate::error::{ErrorKind, Result};
use crate::model::feed::Feed;
use crate::model::step::State;

/// The longest wait for one thing while another may need attention.
const GLANCE: Duration = Duration::from_millis(2);
/// The longest wait when only deaths, deadlines and interrupts can happen meanwhile.
pub(crate) const DOZE: Duration = Duration::from_millis(20);

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// It met a limit of steps, epochs, games or time.
    Limit,
    /// It reached `stop.reward`.
    Reward,
    /// The host asked it to.
    Interrupted,
}

/// Where a run's batches come from, and where its steps are reported.
pub(crate) trait Recipe {
    /// What is known of a step while it is queued.
    type Notes;

    fn is_interrupted(&self) -> bool;

    /// Why the run should end. It does if that still holds once the learner is idle.
    fn stop(&mut self, learner: &Learner) -> Option<Stop>;

    /// The step that starts from `version`, if its data has come.
    fn next_step(&mut self, version: u64) -> Result<Option<(Feed, Self::Notes)>>;

    /// Gives the workers their orders.
    fn order(&mut self, learner: &Learner) -> Result<()>;

    /// Whether the workers will send something.
    fn expects_results(&self) -> bool;

    /// Takes in what the workers have sent, or send within `timeout`.
    fn collect(&mut self, timeout: Duration) -> Result<()>;

    fn report(&mut self, step: &Step, notes: Self::Notes, busy: &Busy) -> Result<()>;

    /// Its part of a checkpoint of `version`, unless there should be none. `is_repeat` says that
    /// these weights have been saved before, or are the first.
    fn files(&mut self, version: u64, is_repeat: bool) -> Result<Option<RecipeFiles>>;

    fn saved(&mut self, checkpoint: &Path) -> Result<()>;

    /// What `version` has scored, if no version before it did as well. It is asked while the
    /// learner is idle, and that version then becomes the run's best.
    fn record_score(&self, _version: u64) -> Option<Score> {
        None
    }

    /// Whether a run that has ended for this reason must still publish its last version.
    fn needs_last_version(&self, _: Stop) -> bool {
        true
    }

    /// Tells the user.
    fn note(&mut self, text: &str);
}

/// How much of the time a step has been executing.
#[derive(Default)]
pub(crate) struct Busy {
    span: Option<(Instant, Instant)>,
    total: Duration,
    steps: u32,
    /// The learner's own part of the last step's timing.
    pub(super) last: StepTiming,
    meter: Option<Meter>,
    timeline: Timeline,
}

impl Busy {
    fn add(&mut self, started: Instant, ended: Instant) {
        let waited = self.span.map_or(Duration::ZERO, |(_, last)| started - last);
        (self.last.idle, self.last.step) = (waited.as_secs_f32(), (ended - started).as_secs_f32());
        let meter = self.meter.get_or_insert(Meter::new(started));
        for (idle, now) in [(waited, started), (Duration::ZERO, ended)] {
            meter.advance(idle, now).into_iter().for_each(|it| self.timeline.add("learner", it));
        }
        self.span = Some((self.span.map_or(started, |span| span.0), ended));
        self.total += ended - started;
        self.steps = self.steps.saturating_add(1);
    }

    pub(crate) fn share(&self) -> f64 {
        self.span.map_or(f64::NAN, |(first, last)| self.total.div_duration_f64(last - first))
    }

    pub(crate) fn step_seconds(&self) -> f64 {
        self.total.as_secs_f64() / f64::from(self.steps)
    }
}

pub(crate) struct Training<R: Recipe> {
    pub(crate) recipe: R,
    pub(crate) learner: Learner,
    pub(crate) busy: Busy,
    checkpoints: Option<Checkpoints>,
    /// The last checkpoint on disk.
    newest: Option<Checkpoint>,
    /// The last version that was offered as the best.
    offered: Option<u64>,
    /// With each step, what to save once it has proved finite, and when its packing began, its
    /// upload began, and that ended.
    queued: VecDeque<(R::Notes, Option<RecipeFiles>, [Instant; 3])>,
}

impl<R: Recipe> Training<R> {
    pub(crate) fn new(
        recipe: R,
        learner: Learner,
        checkpoints: Option<Checkpoints>,
        newest: Option<Checkpoint>,
    ) -> Self {
        let timeline = checkpoints.as_ref().map(Checkpoints::timeline);
        Self {
            recipe,
            learner,
            busy: Busy { timeline: timeline.unwrap_or_default(), ..Busy::default() },
            checkpoints,
            newest,
            offered: None,
            queued: VecDeque::new(),
        }
    }

    /// Trains, and then saves.
    pub(crate) fn run(&mut self) -> Result<Stop> {
        let trained = self.train();
        // Unless the weights are what went wrong, they are worth keeping.
        let saved = match &trained {
            Err(error) if error.kind() == ErrorKind::NotFinite => Ok(()),
            _ => self.drain().and_then(|()| self.save_and_wait()),
        };
        let stop = trained.and_then(|stop| saved.map(|()| stop))?;
        while self.recipe.needs_last_version(stop) && self.learner.expects_news() {
            self.learner.check_publishing()?;
            self.report(DOZE)?;
        }
        self.learner.newest().close();
        self.learner.pod().map(super::Pod::dismiss).transpose().map(|_| stop)
    }

    /// Once the run has ended well: leaves only as many checkpoints as were asked for, and
    /// returns the last one.
    pub(crate) fn prune(&self) -> Result<Option<PathBuf>> {
        self.checkpoints.as_ref().map(Checkpoints::prune).transpose()?;
        Ok(self.newest.as_ref().map(|newest| newest.path.clone()))
    }

    /// What the run keeps as its best.
    pub(crate) fn best(&self) -> Option<Best> {
        Best::of(self.checkpoints.as_ref()?.run())
    }

    /// If the learner is idle on a version with a record score, saves that and makes it the best.
    pub(crate) fn keep_best(&mut self) -> Result<()> {
        let version = self.learner.completed();
        // The first weights are the model that the run was given.
        let is_new = self.learner.is_idle() && version > 0 && self.offered != Some(version);
        let Some(checkpoints) = self.checkpoints.as_ref().filter(|_| is_new) else { return Ok(()) };
        let Some(score) = self.recipe.record_score(version) else { return Ok(()) };
        let run = checkpoints.run().to_owned();
        self.offered = Some(version);
        if let Some(aside) = best::recall(&run, &score.series)? {
            let aside = aside.display();
            self.recipe.note(&format!("{aside} is of this series, and is the best again"));
        }
        if !best::is_beaten(&run, &score) {
            return Ok(());
        }
        let reward = score.reward;
        let kept = self.save_and_wait().and_then(|()| {
            let saved = self.newest.as_ref().filter(|newest| newest.step == version);
            best::keep(&run, saved.expect("a recipe saves a version that it has scored"), score)
        });
        match kept {
            Ok(aside) => {
                let path = run.join(best::FOLDER);
                let path = path.display();
                if let Some(aside) = aside {
                    let aside = aside.display();
                    self.recipe.note(&format!("{path} was of another series, and is now {aside}"));
                }
                self.recipe.note(&format!("kept step {version}, with {reward:.3}, as {path}"));
            }
            Err(error) if error.kind() == ErrorKind::Io => {
                self.recipe
                    .note(&format!("warning: step {version} is not kept as the best: {error}"));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn train(&mut self) -> Result<Stop> {
        loop {
            self.learner.check_publishing()?;
            self.keep_best()?;
            if self.recipe.is_interrupted() {
                return Ok(Stop::Interrupted);
            } else if self.recipe.stop(&self.learner).is_some() {
                // The steps that were still queued count too.
                self.drain()?;
                if let Some(stop) = self.recipe.stop(&self.learner) {
                    return Ok(stop);
                }
            }
            while self.has_room()
                && let packing = Instant::now()
                && let Some((feed, notes)) = self.recipe.next_step(self.learner.submitted())?
            {
                let is_due = self.is_due() && !self.holds_snapshot();
                let version = self.learner.submitted() + 1;
                let files = if is_due { self.recipe.files(version, false)? } else { None };
                let uploading = Instant::now();
                self.learner.submit(&feed, files.is_some())?;
                self.queued.push_back((notes, files, [packing, uploading, Instant::now()]));
            }
            self.recipe.order(&self.learner)?;

            if self.learner.is_idle() && self.is_repeat() && self.is_due() {
                self.try_to_save(Self::save_now)?;
            }
            let is_still = !self.learner.expects_news();
            let needs_results = self.has_room() && (self.recipe.expects_results() || is_still);
            let (for_results, for_step) = match (needs_results, is_still) {
                (true, true) => (DOZE, Duration::ZERO),
                (true, false) => (GLANCE, Duration::ZERO),
                (false, _) => (Duration::ZERO, DOZE),
            };
            self.report(for_step)?;
            self.recipe.collect(for_results)?;
            self.try_to_save(|training| training.note_checkpoint(false))?;
        }
    }

    fn is_due(&self) -> bool {
        self.checkpoints.as_ref().is_some_and(Checkpoints::is_due)
    }

    fn is_repeat(&self) -> bool {
        self.learner.completed() <= self.newest.as_ref().map_or(0, |newest| newest.step)
    }

    fn saves_in_background(&self) -> bool {
        self.checkpoints.as_ref().is_none_or(|checkpoints| checkpoints.in_background)
    }

    fn has_room(&self) -> bool {
        self.learner.has_room() && (self.saves_in_background() || !self.holds_snapshot())
    }

    fn holds_snapshot(&self) -> bool {
        self.queued.iter().any(|queued| queued.1.is_some())
    }

    /// Reports the oldest queued step, if it ends within `timeout`.
    fn report(&mut self, timeout: Duration) -> Result<()> {
        let Some(step) = self.learner.finished(timeout)? else { return Ok(()) };
        let (notes, files, [packing, uploading, queued]) =
            self.queued.pop_front().expect("a step that was queued");
        let last = &mut self.busy.last;
        [last.packing, last.upload, last.behind] = [
            uploading - packing,
            queued - uploading,
            step.started.saturating_duration_since(queued),
        ]
        .map(|it| it.as_secs_f32());
        last.publishing = self.learner.publishing_time().as_secs_f32();
        self.busy.add(step.started, step.ended);
        self.recipe.report(&step, notes, &self.busy)?;
        match step.snapshot.zip(files) {
            Some((state, files)) => self.try_to_save(|training| training.save(state, files)),
            None => Ok(()),
        }
    }

    /// Waits for the queued steps.
    fn drain(&mut self) -> Result<()> {
        while !self.learner.is_idle() {
            self.report(DOZE)?;
        }
        Ok(())
    }

    /// Does a part of a periodic save. A disk that fails for a while need not end the run.
    fn try_to_save(&mut self, part: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match (part(self), &mut self.checkpoints) {
            (Err(error), Some(checkpoints)) if error.kind() == ErrorKind::Io => {
                let seconds = checkpoints.count_failure().as_secs_f64();
                self.recipe.note(&format!("warning: {error}; trying again in {seconds:.0} s"));
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }

    fn save(&mut self, state: State, files: RecipeFiles) -> Result<()> {
        let Some(checkpoints) = &mut self.checkpoints else { return Ok(()) };
        checkpoints.start(state, files, self.learner.pod())?;
        self.note_checkpoint(!self.saves_in_background())
    }

    fn save_now(&mut self) -> Result<()> {
        let (version, is_repeat) = (self.learner.completed(), self.is_repeat());
        if self.checkpoints.is_some()
            && let Some(files) = self.recipe.files(version, is_repeat)?
        {
            self.save(self.learner.snapshot(), files)?;
        }
        Ok(())
    }

    fn save_and_wait(&mut self) -> Result<()> {
        self.try_to_save(|training| training.note_checkpoint(true))?;
        self.save_now()?;
        self.note_checkpoint(true)
    }

    fn note_checkpoint(&mut self, wait: bool) -> Result<()> {
        if let Some(checkpoints) = &mut self.checkpoints
            && let Some(saved) = checkpoints.finished(wait)?
        {
            self.recipe.saved(&self.newest.insert(saved).path)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_runs_from_the_first_start_to_the_last_end() {
        let (origin, mut busy) = (Instant::now(), Busy::default());
        for number in 0..21 {
            let started = origin + Duration::from_secs(100 + 4 * number);
            busy.add(started, started + Duration::from_secs(1));
        }
        assert_eq!((busy.share(), busy.step_seconds()), (21.0 / 81.0, 1.0));
        assert_eq!(busy.last.idle, 3.0);
    }
}
