//! When the loop saves a checkpoint, and which one becomes the best.

use std::path::PathBuf;

use super::Training;
use crate::error::{ErrorKind, Result};
use crate::model::step::State;
use crate::run::start::Age;
use crate::run::{Checkpoint, Checkpoints, Events, Recipe, RecipeFiles, SeriesScore, best};

pub(super) struct Saving {
    /// A run without a folder has none.
    checkpoints: Option<Checkpoints>,
    /// The last one on disk.
    newest: Option<Checkpoint>,
    /// The last version that was offered as the best.
    offered: Option<u64>,
    owed_best: Option<OwedBest>,
}

/// A version that becomes the best once its checkpoint is on disk.
struct OwedBest {
    step: u64,
    score: SeriesScore,
}

impl Saving {
    pub(super) fn new(checkpoints: Option<Checkpoints>, newest: Option<Checkpoint>) -> Self {
        Self { checkpoints, newest, offered: None, owed_best: None }
    }

    pub(super) fn is_due(&self) -> bool {
        self.checkpoints.as_ref().is_some_and(Checkpoints::is_due)
    }

    pub(super) fn is_in_background(&self) -> bool {
        self.checkpoints.as_ref().is_none_or(|checkpoints| checkpoints.in_background)
    }
}

impl<R: Recipe> Training<'_, '_, R> {
    /// Whether the newest weights have been saved before, or are the first.
    fn is_repeat(&self) -> bool {
        self.learner.completed() <= self.saving.newest.as_ref().map_or(0, |newest| newest.step)
    }

    /// Data can come while no step is made, and is worth saving too.
    pub(super) fn save_while_idle(&mut self) -> Result<()> {
        if self.learner.is_idle() && self.is_repeat() && self.saving.is_due() {
            self.try_to_save(Self::save_now)?;
        }
        Ok(())
    }

    /// Does a part of a periodic save. A disk that fails for a while need not end the run.
    pub(super) fn try_to_save(&mut self, part: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match (part(self), &mut self.saving.checkpoints) {
            (Err(error), Some(checkpoints)) if error.kind() == ErrorKind::Io => {
                let seconds = checkpoints.count_failure().as_secs_f64();
                self.run.host.note(&format!("warning: {error}; trying again in {seconds:.0} s"));
                if let Some(owed) = self.saving.owed_best.take() {
                    self.run.host.note(&best::not_kept(owed.step, &error));
                }
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }

    pub(super) fn save(&mut self, state: State, files: RecipeFiles) -> Result<()> {
        let age = Age { restart: self.run.restart, seconds: self.seconds() };
        let Some(checkpoints) = &mut self.saving.checkpoints else { return Ok(()) };
        checkpoints.start(state, files, age, self.learner.pod())?;
        self.note_checkpoint(!self.saving.is_in_background())
    }

    fn save_now(&mut self) -> Result<()> {
        if self.saving.checkpoints.is_some()
            && let Some(files) = self.recipe.files(self.learner.completed(), self.is_repeat())?
        {
            self.save(self.learner.snapshot(), files)?;
        }
        Ok(())
    }

    pub(super) fn save_and_wait(&mut self) -> Result<()> {
        self.try_to_save(|training| training.note_checkpoint(true))?;
        self.save_now()?;
        self.note_checkpoint(true)
    }

    /// Takes note of the checkpoint that was under way, if it is on disk or once it is.
    pub(super) fn note_checkpoint(&mut self, wait: bool) -> Result<()> {
        if let Some(checkpoints) = &mut self.saving.checkpoints
            && let Some(saved) = checkpoints.finished(wait)?
        {
            self.recipe.saved(saved.step);
            self.run.host.emit(R::Events::saved(&saved.path));
            self.saving.newest = Some(saved);
        }
        if let Some(newest) = &self.saving.newest
            && let Some(owed) = self.saving.owed_best.take_if(|owed| owed.step == newest.step)
        {
            // The next checkpoint waits for the journal, so it cannot prune this one first.
            self.offer_in_journal(owed.score, Some(newest.clone()));
        }
        Ok(())
    }

    /// If the learner is idle on a version with the best score of its series, saves that version.
    pub(super) fn offer_as_best(&mut self) -> Result<()> {
        let version = self.learner.completed();
        // The first weights are the model that the run was given.
        let is_new = self.learner.is_idle() && version > 0 && self.saving.offered != Some(version);
        let Some(run) = self.run.path().filter(|_| is_new) else { return Ok(()) };
        let Some(score) = self.recipe.score(version) else { return Ok(()) };
        self.saving.offered = Some(version);
        if !best::is_beaten(run, &score) {
            self.offer_in_journal(score, None);
            return Ok(());
        }
        // One checkpoint is written at a time.
        self.try_to_save(|training| training.note_checkpoint(true))?;
        self.saving.owed_best = Some(OwedBest { step: version, score });
        self.try_to_save(|training| {
            training.save_now()?;
            training.note_checkpoint(false)
        })
    }

    fn offer_in_journal(&self, score: SeriesScore, checkpoint: Option<Checkpoint>) {
        let Some(run) = self.run.path().map(PathBuf::from) else { return };
        self.run.journal.write(move || best::offer(&run, score, checkpoint.as_ref()));
    }

    /// Once the run has ended well: settles the best, leaves only as many checkpoints as were asked
    /// for, and returns the last one.
    pub(super) fn end_saving(&mut self) -> Result<Option<PathBuf>> {
        self.offer_as_best()?;
        self.try_to_save(|training| training.note_checkpoint(true))?;
        self.run.flush_journal()?;
        self.saving.checkpoints.as_ref().map_or(Ok(()), Checkpoints::prune)?;
        Ok(self.saving.newest.as_ref().map(|newest| newest.path.clone()))
    }
}
