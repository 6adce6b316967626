//! One start of a run: its folder, what it goes on from, and who hears of it.

use std::path::Path;
use std::time::Instant;

use serde::Deserialize;

use super::{Checkpoint, Events, Host, Journal, RunFolder, RunRecord, Supervisor};
use crate::error::Result;

/// The run's own part of a checkpoint's `progress.json`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Age {
    /// How often the run had been resumed.
    pub(crate) restart: u32,
    /// How long it had trained.
    pub(crate) seconds: f64,
}

/// What a recipe can reach of the run that it is in.
pub(crate) struct Run<'a, E: Events> {
    pub(crate) host: Host<'a, E>,
    pub(crate) journal: Journal,
    /// What it goes on from,
    pub(crate) checkpoint: Option<Checkpoint>,
    /// the run's age there,
    pub(crate) saved: Age,
    /// and the record of the start before.
    pub(crate) earlier: Option<RunRecord>,
    /// The number of this start. The first has 0.
    pub(crate) restart: u32,
    /// The records that have come, over all of this process's attempts at the run.
    pub(crate) records: u64,
    pub(super) opened: Instant,
    /// From when the learner has published. A warm start has none.
    pub(super) workers: Option<Supervisor<'a>>,
    folder: Option<RunFolder>,
}

impl<'a, E: Events> Run<'a, E> {
    /// Takes the folder at `path`, and finds the checkpoint if `host` resumes. `own_files` are the
    /// recipe's. An empty path saves nothing.
    pub(crate) fn open(host: Host<'a, E>, path: &Path, own_files: &[&str]) -> Result<Self> {
        let mut run = Self::without_folder(host);
        if path.as_os_str().is_empty() {
            return Ok(run);
        }
        let folder = run.folder.insert(RunFolder::open(path, run.host.resume, own_files)?);
        if run.host.resume {
            run.checkpoint = Checkpoint::newest(path, |text| run.host.note(&text))?;
            let saved = run.checkpoint.as_ref().map(Checkpoint::progress).transpose()?;
            run.saved = saved.unwrap_or_default();
            // Not by the checkpoint alone, since several resumes may start from the same one.
            run.restart = run.saved.restart.max(folder.restarts()).saturating_add(1);
        }
        let step = run.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.step);
        run.journal = folder.open_journal(run.restart, step)?;
        Ok(run)
    }

    pub(super) fn without_folder(host: Host<'a, E>) -> Self {
        Self {
            host,
            journal: Journal::default(),
            checkpoint: None,
            saved: Age::default(),
            earlier: None,
            restart: 0,
            records: 0,
            opened: Instant::now(),
            workers: None,
            folder: None,
        }
    }

    pub(crate) fn workers(&mut self) -> &mut Supervisor<'a> {
        self.workers.as_mut().expect("only a run with workers has records and orders")
    }

    /// The version that it starts from.
    pub(crate) fn first_version(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.step)
    }

    /// Its folder, if it saves.
    pub(crate) fn path(&self) -> Option<&Path> {
        self.folder.as_ref().map(RunFolder::path)
    }

    /// The number that the run began with under `name`, or else `new`.
    pub(crate) fn kept_number(&self, name: &str, new: u64) -> Result<u64> {
        self.folder.as_ref().map_or(Ok(new), |folder| folder.kept_number(name, new))
    }

    /// Makes a resume count, once nothing speaks against it.
    pub(crate) fn count_restart(&self) -> Result<()> {
        match &self.folder {
            Some(folder) if self.restart > 0 => folder.set_restarts(self.restart),
            _ => Ok(()),
        }
    }

    /// Counts this start, and writes its `record`. That is taken back unless the start is
    /// confirmed, so that a setting with which the run cannot start does not stick.
    pub(super) fn begin(&mut self, mut record: RunRecord) -> Result<()> {
        self.count_restart()?;
        let step = self.first_version();
        let Self { host, earlier, restart, folder: Some(folder), .. } = self else { return Ok(()) };
        if host.resume {
            host.note(&match &self.checkpoint {
                Some(checkpoint) => format!("resuming from {}", checkpoint.path.display()),
                None => "warning: the run has no checkpoint, so it starts again from step 0".into(),
            });
        }
        for change in record.begin(earlier.as_ref(), host.written.as_ref(), *restart, step) {
            host.note(&change);
        }
        if host.resume && earlier.is_none() {
            host.note(
                "the run has no record of its settings, so it takes those given now, and this \
                 release's defaults: CHANGELOG.md says which are new",
            );
        }
        folder.remember(record, host.resume)
    }

    /// The run has got going with the settings of this start.
    pub(super) fn confirm_start(&mut self) {
        self.folder.iter_mut().for_each(RunFolder::confirm_start);
    }

    /// Passes on what the journal's thread has to say, and fails if a write has.
    pub(super) fn hear_journal(&mut self) -> Result<()> {
        while let Some(note) = self.folder.as_ref().and_then(RunFolder::next_note) {
            self.host.note(&note?);
        }
        Ok(())
    }

    /// Waits until all that the journal has been given is written.
    pub(crate) fn flush_journal(&mut self) -> Result<()> {
        self.journal.mark().wait();
        self.hear_journal()
    }
}
