//! Reading a log back.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::segment;
use crate::host_kernels::Crc32c;
use crate::ring::{Error, Result, frame};

/// A record of a log.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// What was appended.
    pub bytes: &'a [u8],
    /// Its position in the log.
    pub position: u64,
    /// The position after it, where a later reader can go on.
    pub end: u64,
    pub(super) source: u64,
    pub(super) source_position: u64,
}

/// Reads a log from the oldest record to the newest, with one segment in memory at a time.
///
/// It takes no lock and changes nothing, so the log may be written meanwhile. It sees at least
/// what was committed when it was opened, unless retention gets there first.
#[derive(Debug)]
pub struct LogReader {
    folder: PathBuf,
    from: u64,
    /// Where each segment that is still to be loaded begins.
    later: VecDeque<u64>,
    base: u64,
    frames: Vec<u8>,
    /// How much of `frames` was in the file.
    stored_bytes: usize,
    /// The position of the next frame.
    next: u64,
    crc: Crc32c,
}

impl LogReader {
    /// Starts at the first retained record whose position is at least `from`.
    pub fn open(folder: impl AsRef<Path>, from: u64) -> Result<Self> {
        let folder = folder.as_ref().to_path_buf();
        let mut later = VecDeque::from(segment::list(&folder)?);
        if later.is_empty() {
            return Err(Error::WrongKind { path: folder, expected: "log" });
        }
        while later.get(1).is_some_and(|&second| second <= from) {
            later.pop_front();
        }
        let base = later[0];
        let crc = Crc32c::fastest();
        Ok(Self { folder, from, later, base, frames: Vec::new(), stored_bytes: 0, next: base, crc })
    }

    /// Where reading goes on. If that is above `from` before the first read, retention has deleted
    /// the records between.
    pub fn position(&self) -> u64 {
        self.next.max(self.from)
    }

    /// Once [`Self::read`] has given `None`: the size of a last write that has not ended, or never
    /// will. It was not committed.
    pub fn unfinished_bytes(&self) -> usize {
        self.unread().len()
    }

    /// What the segment's file holds from the next frame on.
    fn unread(&self) -> &[u8] {
        let offset = (self.next - self.base) as usize;
        self.frames.get(offset..self.stored_bytes).unwrap_or_default()
    }

    /// The next record, or `None` at the end. After [`Error::CorruptLog`] it can be called again.
    pub fn read(&mut self) -> Result<Option<Entry<'_>>> {
        let (position, len) = loop {
            let position = self.next;
            let rest = &self.frames[(position - self.base) as usize..];
            let payload = frame::payload(&self.crc, position, rest);
            if let Some(len) = payload.map(<[u8]>::len).filter(|&len| len >= frame::PREFIX_BYTES) {
                self.next += frame::size(len) as u64;
                if position >= self.from {
                    break (position, len);
                }
                continue;
            }
            let path = segment::path(&self.folder, self.base);
            let damaged = frame::damaged_bytes(&self.crc, position, rest);
            if damaged < rest.len() {
                self.next += damaged as u64;
            } else if let Some(base) = self.later.pop_front() {
                (self.base, self.next) = (base, base);
                self.stored_bytes = segment::load(&self.folder, base, &mut self.frames)?;
            } else if frame::is_unfinished(&self.crc, position, self.unread()) {
                return Ok(None);
            } else {
                self.next += rest.len() as u64;
            }
            if self.next > position.max(self.from) {
                return Err(Error::CorruptLog { path, position, bytes: self.next - position });
            }
        };
        let payload = &self.frames[(position - self.base) as usize + frame::HEADER_BYTES..][..len];
        Ok(frame::split_prefix(payload).map(|(source, source_position, bytes)| Entry {
            bytes,
            position,
            end: self.next,
            source,
            source_position,
        }))
    }
}
