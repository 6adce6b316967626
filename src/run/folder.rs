//! A run's folder.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::journal::JournalThread;
use super::{Journal, RunRecord, best, checkpoint, record, sizing, timeline};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;

pub(super) const METRICS: &str = "metrics.jsonl";
pub(crate) const SAMPLES: &str = "samples.jsonl";
/// Where a run keeps its supervised start, which is a run of its own.
pub(crate) const WARM_START: &str = "warm_start";
/// Where self-play keeps its games.
pub(crate) const GAMES: &str = "games";
const RESTARTS: &str = "restarts";
/// What a run of any recipe would replace, remove or append to.
const NAMES: [&str; 7] = [
    record::FILE,
    best::FOLDER,
    super::pod::SHARDS,
    RESTARTS,
    SAMPLES,
    timeline::FILE,
    sizing::FILE,
];
/// A killed run keeps its lock until the kernel has freed its memory.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// An episode for people to read, as a line of `samples.jsonl`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SampleLine {
    pub(crate) step: u64,
    pub(crate) restart: u32,
    pub(crate) reward: Option<f32>,
    pub(crate) rewards: std::collections::BTreeMap<String, f32>,
    /// What the model was given and what it wrote, in turns.
    pub(crate) parts: Vec<String>,
}

/// The record as a resume found it.
enum EarlierRecord {
    Absent,
    Text(Vec<u8>),
}

/// A folder that only this process trains in.
pub(crate) struct RunFolder {
    path: PathBuf,
    /// Before the lock, so that all is written while that holds.
    journal: Option<JournalThread>,
    _lock: File,
    /// What comes back if this resume fails to start.
    unconfirmed: Option<EarlierRecord>,
}

impl RunFolder {
    /// Opens the folder at `path`. One that holds a run is refused unless the caller resumes it,
    /// and so is one in which the user has something under a run's names, or the recipe's `own`.
    pub(super) fn open(path: &Path, resume: bool, own: &[&str]) -> Result<Self> {
        let shown = path.display();
        if !Self::exists(path) {
            ensure!(!resume, "{shown} holds no run to resume");
            for name in NAMES.iter().chain(own) {
                ensure!(
                    !files::is_taken(&path.join(name)),
                    "{shown} already has a {name}, which a new run would write over: move it, or \
                     choose another run_dir"
                );
            }
        }
        fs::create_dir_all(path).at(&shown)?;
        let metrics =
            File::options().create(true).append(true).open(path.join(METRICS)).at(&shown)?;
        ensure!(lock(&metrics), "another run is using {shown}");
        ensure!(
            resume || metrics.metadata()?.len() == 0 && !path.join(checkpoint::FOLDER).exists(),
            "{shown} already holds a run: go on with --resume, or choose another run_dir"
        );
        Ok(Self { path: path.to_owned(), journal: None, _lock: metrics, unconfirmed: None })
    }

    /// Whether a run has been begun at `path`.
    pub(crate) fn exists(path: &Path) -> bool {
        path.join(METRICS).exists()
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// For the start of this `restart`, which goes on from `step`.
    pub(super) fn open_journal(&mut self, restart: u32, step: u64) -> Result<Journal> {
        Ok(self.journal.insert(JournalThread::start(&self.path, restart, step)?).journal.clone())
    }

    /// What the journal's thread has to say next.
    pub(super) fn next_note(&self) -> Option<Result<String>> {
        self.journal.as_ref()?.next_note()
    }

    /// The number that the run began with under `name`, or else `new`.
    pub(super) fn kept_number(&self, name: &str, new: u64) -> Result<u64> {
        let path = self.path.join(name);
        if !files::is_taken(&path) {
            return files::replace(&path, |out| Ok(writeln!(out, "{new}")?)).map(|()| new);
        }
        fs::read_to_string(&path).at(path.display())?.trim().parse().map_err(|_| {
            let message = "a run keeps a number under this name: move it away";
            Error::new(ErrorKind::Corrupt, message).at(path.display())
        })
    }

    /// The resumes that have been counted.
    pub(super) fn restarts(&self) -> u32 {
        let text = fs::read_to_string(self.path.join(RESTARTS)).unwrap_or_default();
        text.trim().parse().unwrap_or(0)
    }

    pub(super) fn set_restarts(&self, restarts: u32) -> Result<()> {
        files::replace(&self.path.join(RESTARTS), |out| Ok(writeln!(out, "{restarts}")?))
    }

    /// Writes the `record` of this start. That of a resume lasts only if the start is confirmed.
    pub(super) fn remember(&mut self, record: RunRecord, is_resume: bool) -> Result<()> {
        let found = fs::read(self.path.join(record::FILE));
        record.write(&self.path)?;
        self.unconfirmed =
            is_resume.then(|| found.map_or(EarlierRecord::Absent, EarlierRecord::Text));
        Ok(())
    }

    pub(super) fn confirm_start(&mut self) {
        self.unconfirmed = None;
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        let path = self.path.join(record::FILE);
        // If this fails too, the failure of the start is still what the user needs to hear of.
        match self.unconfirmed.take() {
            Some(EarlierRecord::Absent) => drop(fs::remove_file(path)),
            Some(EarlierRecord::Text(text)) => {
                drop(files::replace(&path, |out| Ok(out.write_all(&text)?)))
            }
            None => {}
        }
    }
}

/// The series of a line of metrics, if that is an evaluation.
pub(super) fn series_of(line: &serde_json::Value) -> Option<&str> {
    line.get("held_out_reward").map(|_| line["series"].as_str().unwrap_or_default())
}

/// Where the curves of a `series` go: apart from those of the run's `first`, under `section`.
pub(super) fn series_section(section: &str, series: &str, first: &str) -> String {
    if series == first { section.to_owned() } else { format!("{section}-{series}") }
}

/// Returns false if another process keeps the lock. Some network file systems have no locks,
/// which is no reason not to train.
fn lock(file: &File) -> bool {
    let started = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if started.elapsed() > LOCK_PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_opens_once_a_dying_run_lets_go_of_it() {
        let folder = tempfile::tempdir().unwrap();
        let dying = RunFolder::open(folder.path(), false, &[]).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(100));
                drop(dying);
            });
            RunFolder::open(folder.path(), false, &[]).unwrap();
        });
    }
}
