//! Groups that wait to be trained on, in a durable log, so that a resumed run need not play them again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::ledger::Ledger;
use super::trajectory::Trajectory;
use crate::error::{At, Error, ErrorKind, Result};
use crate::ring::{self, Log, LogOptions, LogReader, SyncPolicy};

pub(super) const FOLDER: &str = "log";
const FORMAT: u32 = 1;

pub(super) struct Backlog {
    folder: PathBuf,
    log: Log,
    /// Where each group that may still be waiting lies, by prompt.
    positions: BTreeMap<u64, u64>,
}

impl Backlog {
    pub(super) fn open(run: &Path, megabytes: usize, mut warn: impl FnMut(&str)) -> Result<Self> {
        // What a power cut takes from it is only played again.
        let options = LogOptions::new().sync(SyncPolicy::Never).retain_bytes(megabytes << 20);
        let folder = run.join(FOLDER);
        let log = match Log::open(&folder, &options)
            .map_err(|it| (matches!(it, ring::Error::WrongKind { .. }), Error::from(it)))
        {
            Err((is_foreign, error)) if is_foreign || error.kind() == ErrorKind::Corrupt => {
                warn(&format!(
                    "warning: the log is damaged, so its groups are played again ({error})"
                ));
                std::fs::remove_dir_all(&folder).at(folder.display())?;
                Log::open(&folder, &options)?
            }
            opened => opened.map_err(|it| it.1)?,
        };
        if let bytes @ 1.. = log.damaged_bytes() {
            warn(&format!(
                "warning: {bytes} bytes of the log are damaged, so those groups are played again"
            ));
        }
        Ok(Self { log, folder, positions: BTreeMap::new() })
    }

    pub(super) fn add(
        &mut self,
        prompt: u64,
        episodes: &[Trajectory],
        ledger: &Ledger,
    ) -> Result<()> {
        let mut record = [&FORMAT.to_le_bytes()[..], &prompt.to_le_bytes()].concat();
        for episode in episodes.iter().map(Trajectory::encode) {
            record.extend((episode.len() as u32).to_le_bytes());
            record.extend(episode);
        }
        self.positions.insert(prompt, self.log.append(&record)?);
        if self.positions.len() > 2 * ledger.pending.len() {
            self.position(ledger);
        }
        Ok(self.log.commit()?)
    }

    /// Where a run that resumes with `ledger` must read from.
    pub(super) fn position(&mut self, ledger: &Ledger) -> u64 {
        self.positions.retain(|prompt, _| ledger.pending.contains(prompt));
        self.positions.values().copied().min().unwrap_or(self.log.end())
    }

    /// The groups from `position` on that `is_wanted`, by prompt. Damaged ones are left out.
    pub(super) fn read(
        &self,
        position: u64,
        is_wanted: impl Fn(u64, &[Trajectory]) -> bool,
    ) -> Result<BTreeMap<u64, Vec<Trajectory>>> {
        let (position, mut groups) = (position.min(self.log.end()), BTreeMap::new());
        let mut reader = LogReader::open(&self.folder, position)?;
        loop {
            match reader.read() {
                Ok(Some(entry)) => {
                    groups.extend(decode(entry.bytes).filter(|it| is_wanted(it.0, &it.1)))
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
