//! Groups that wait to be trained on, in a durable log, so that a resumed run need not play them again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::event::Run;
use super::ledger::Ledger;
use super::trajectory::Trajectory;
use crate::error::{At, Error, ErrorKind, Result};
use crate::os::lock;
use crate::ring::{self, Log, LogOptions, LogReader, SyncPolicy};
use crate::run::Journal;

pub(super) const FOLDER: &str = "log";
const FORMAT: u32 = 1;

pub(super) struct GroupLog {
    folder: PathBuf,
    journal: Journal,
    /// Only the journal's thread writes it. The index has a lock of its own, which no write holds.
    log: Arc<Mutex<Log>>,
    index: Arc<Mutex<LogIndex>>,
}

struct LogIndex {
    /// Where each group that may still be waiting lies, by prompt.
    positions: BTreeMap<u64, u64>,
    /// Groups that are still in the journal's queue will lie at this position or after it.
    end: u64,
}

impl GroupLog {
    pub(super) fn open(run_dir: &Path, megabytes: usize, run: &mut Run<'_>) -> Result<Self> {
        // What a power cut takes from it is only played again.
        let options = LogOptions::new().sync(SyncPolicy::Never).retain_bytes(megabytes << 20);
        let folder = run_dir.join(FOLDER);
        let log = Log::open(&folder, &options).or_else(|error| {
            let is_foreign = matches!(error, ring::Error::WrongKind { .. });
            let error = Error::from(error);
            if !is_foreign && error.kind() != ErrorKind::Corrupt {
                return Err(error);
            }
            run.host.note(&format!(
                "warning: the log is damaged, so its groups are played again ({error})"
            ));
            std::fs::remove_dir_all(&folder).at(folder.display())?;
            Ok(Log::open(&folder, &options)?)
        })?;
        if let bytes @ 1.. = log.damaged_bytes() {
            run.host.note(&format!(
                "warning: {bytes} bytes of the log are damaged, so those groups are played again"
            ));
        }
        let index = Arc::new(Mutex::new(LogIndex { positions: BTreeMap::new(), end: log.end() }));
        Ok(Self { folder, journal: run.journal.clone(), log: Arc::new(Mutex::new(log)), index })
    }

    pub(super) fn add(&self, prompt: u64, episodes: &[Trajectory], ledger: &Ledger) {
        let mut record = [&FORMAT.to_le_bytes()[..], &prompt.to_le_bytes()].concat();
        for episode in episodes.iter().map(Trajectory::encode) {
            record.extend((episode.len() as u32).to_le_bytes());
            record.extend(episode);
        }
        let log = Arc::clone(&self.log);
        let index = Arc::clone(&self.index);
        self.journal.write(move || {
            let mut log = lock(&log);
            let position = log.append(&record)?;
            log.commit()?;
            let mut index = lock(&index);
            index.positions.insert(prompt, position);
            index.end = log.end();
            Ok(Vec::new())
        });
        if lock(&self.index).positions.len() > 2 * ledger.pending.len() {
            self.position(ledger);
        }
    }

    /// Where a run that resumes with `ledger` must read from.
    pub(super) fn position(&self, ledger: &Ledger) -> u64 {
        let mut index = lock(&self.index);
        index.positions.retain(|prompt, _| ledger.pending.contains(prompt));
        index.positions.values().copied().min().unwrap_or(index.end)
    }

    /// The groups from `position` on that `is_wanted`, by prompt. Damaged ones are left out.
    pub(super) fn read(
        &self,
        position: u64,
        is_wanted: impl Fn(u64, &[Trajectory]) -> bool,
    ) -> Result<BTreeMap<u64, Vec<Trajectory>>> {
        let mut groups = BTreeMap::new();
        let mut reader = LogReader::open(&self.folder, position.min(lock(&self.index).end))?;
        loop {
            match reader.read() {
                Ok(Some(entry)) => {
                    let group = decode(entry.bytes);
                    groups.extend(group.filter(|(prompt, episodes)| is_wanted(*prompt, episodes)));
                }
                Ok(None) | Err(ring::Error::WrongKind { .. }) => return Ok(groups),
                Err(ring::Error::CorruptLog { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn decode(record: &[u8]) -> Option<(u64, Vec<Trajectory>)> {
    let (prompt, mut rest) = record.strip_prefix(&FORMAT.to_le_bytes())?.split_first_chunk()?;
    let mut episodes = Vec::new();
    while let Some((length, tail)) = rest.split_first_chunk() {
        let episode;
        (episode, rest) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        episodes.push(Trajectory::decode(episode).ok()?);
    }
    Some((u64::from_le_bytes(*prompt), episodes))
}
