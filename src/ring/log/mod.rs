//! An append-only log of records, in a folder of segments.

mod reader;
mod retention;
mod segment;

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use reader::{Entry, LogReader};

use super::error::check_range;
use super::frame::{self, MAX_BYTES, PREFIX_BYTES};
use super::preamble::PREAMBLE_BYTES;
use super::shared_file::{PRIVATE_MODE, check_owner, claim};
use super::{Error, Record, Result};
use crate::host_kernels::{Crc32c, crc32c};
use crate::os::{self, Claim};

/// Appended records go to the file without a commit once there are this many bytes of them.
const BUFFER_BYTES: usize = 256 << 10;
const MAX_SEGMENT_BYTES: usize = 64 << 20;
/// The source of a record that came from no ring.
const NO_SOURCE: u64 = 0;

/// When a commit also waits for the disk. Any commit survives the death of the process; a sync
/// makes it survive that of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncPolicy {
    /// Every commit syncs.
    Always,
    /// A commit syncs if the last sync is at least this old.
    Every(Duration),
    /// Only [`Log::sync`] and a full segment sync.
    Never,
}

/// The settings of a [`Log`]. They may differ each time that it is opened.
#[derive(Clone, Debug)]
#[must_use]
pub struct LogOptions {
    sync: SyncPolicy,
    retain_bytes: Option<usize>,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self { sync: SyncPolicy::Always, retain_bytes: None }
    }
}

impl LogOptions {
    /// Syncs at every commit, and retains what the log remembers: 1 GiB for a new one.
    pub fn new() -> Self {
        Self::default()
    }

    /// When to sync.
    pub fn sync(self, sync: SyncPolicy) -> Self {
        Self { sync, ..self }
    }

    /// Keeps at least the newest `bytes`, which must be 4,096 or more. Older records are deleted a
    /// segment at a time, so there can be two segments more. A segment is an eighth of `bytes`
    /// up to 64 MiB, or a single larger record. The log remembers it until it is given another.
    pub fn retain_bytes(self, bytes: usize) -> Self {
        Self { retain_bytes: Some(bytes), ..self }
    }
}

/// The only writer of a log. Records are named by position: the bytes logged before them.
///
/// ```
/// use keepfed::ring::{Log, LogOptions, LogReader};
///
/// let folder = tempfile::tempdir()?;
/// let mut log = Log::open(&folder, &LogOptions::new())?;
/// log.append(b"before the checkpoint")?;
/// let checkpoint = log.end();
/// log.append(b"after it")?;
/// log.commit()?;
///
/// let mut reader = LogReader::open(&folder, checkpoint)?;
/// assert_eq!(reader.read()?.unwrap().bytes, b"after it");
/// assert!(reader.read()?.is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Log {
    folder: PathBuf,
    sync: SyncPolicy,
    retain_bytes: Option<usize>,
    /// Where each full segment begins, oldest first.
    full: VecDeque<u64>,
    /// The segment being written, and where it begins.
    file: File,
    base: u64,
    /// The file ends at this position, and the buffer follows.
    written: u64,
    buffer: Vec<u8>,
    synced: Option<u64>,
    synced_at: Instant,
    sync_failed: bool,
    /// The position of the last record logged from each lane.
    newest: HashMap<u64, u64>,
    /// A ring on disk can lose commits in a power cut and use their positions again, so a lane
    /// counts as another source after each boot.
    boot: u64,
    cut_bytes: u64,
    damaged_bytes: u64,
    crc: Crc32c,
    claim: Claim,
}

impl Log {
    /// Opens or creates the log in `folder`, private to the user. It reads the whole log once, and
    /// cuts off a last write that never ended. Damaged records stay, for its readers to report.
    pub fn open(folder: impl AsRef<Path>, options: &LogOptions) -> Result<Self> {
        let folder = folder.as_ref();
        if let Some(bytes) = options.retain_bytes {
            check_range("the bytes to retain", bytes, 4096..=usize::MAX)?;
        }
        let lock = create_folder(folder).map_err(Error::io(folder))?;
        let (_, claim) = claim(&lock, folder, 0..1, "the place of the log's writer")?;

        let mut full = VecDeque::from(segment::list(folder)?);
        let retain_bytes = retention::settle(folder, options.retain_bytes, full.is_empty())?;
        let base = match full.pop_back() {
            Some(base) => base,
            None => segment::create(folder, 0).map(|_| 0)?,
        };
        let (mut newest, mut written) = (HashMap::new(), base);
        let mut damaged_bytes = 0;
        let mut reader = LogReader::open(folder, 0)?;
        loop {
            match reader.read() {
                Ok(Some(entry)) => {
                    newest.insert(entry.source, entry.source_position);
                    written = written.max(entry.end);
                }
                Ok(None) => break,
                Err(Error::CorruptLog { position, bytes, .. }) => {
                    damaged_bytes += bytes;
                    written = written.max(position + bytes);
                }
                Err(error) => return Err(error),
            }
        }
        let (file, cut_bytes) = segment::resume(folder, base, written - base)?;
        Ok(Self {
            folder: folder.into(),
            sync: options.sync,
            retain_bytes,
            full,
            file,
            base,
            written,
            buffer: Vec::with_capacity(2 * BUFFER_BYTES),
            synced: None,
            synced_at: Instant::now(),
            sync_failed: false,
            newest,
            boot: u64::from(crc32c(&os::boot_id())) << 32,
            cut_bytes,
            damaged_bytes,
            crc: Crc32c::fastest(),
            claim,
        })
    }

    /// How many bytes of an unfinished record were cut off on opening.
    pub fn cut_bytes(&self) -> u64 {
        self.cut_bytes
    }

    /// How many bytes were found damaged or missing on opening. A [`LogReader`] says where.
    pub fn damaged_bytes(&self) -> u64 {
        self.damaged_bytes
    }

    /// How much it retains. A log with records that was never told keeps them all, and has `None`.
    pub fn retain_bytes(&self) -> Option<usize> {
        self.retain_bytes
    }

    /// The position where the retained records begin.
    pub fn start(&self) -> u64 {
        self.full.front().copied().unwrap_or(self.base)
    }

    /// The position of the next record.
    pub fn end(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Appends `bytes`, up to 2 GiB, and returns their position. After an error they are not in
    /// the log, and earlier records still wait for their commit.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        self.push(NO_SOURCE, 0, bytes)
    }

    /// Appends a ring's `record` and returns its position, unless it is in the log already. So a
    /// reader that dies between its commit here and its acknowledgement logs nothing twice.
    pub fn append_record(&mut self, record: &Record) -> Result<Option<u64>> {
        let source = record.source() ^ self.boot;
        if self.newest.get(&source).is_some_and(|&newest| newest >= record.position()) {
            return Ok(None);
        }
        let position = self.push(source, record.position(), record)?;
        self.newest.insert(source, record.position());
        Ok(Some(position))
    }

    /// Hands everything appended to the kernel, and syncs if the policy says so.
    pub fn commit(&mut self) -> Result<()> {
        match self.sync {
            SyncPolicy::Always => self.sync(),
            SyncPolicy::Every(interval) if self.synced_at.elapsed() >= interval => self.sync(),
            SyncPolicy::Every(_) | SyncPolicy::Never => self.flush(),
        }
    }

    /// Commits and waits for the disk, whatever the policy.
    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        if self.synced != Some(self.written) {
            let synced = self.file.sync_data();
            self.sync_failed = synced.is_err();
            synced.map_err(Error::io(&self.folder))?;
            (self.synced, self.synced_at) = (Some(self.written), Instant::now());
        }
        Ok(())
    }

    fn push(&mut self, source: u64, source_position: u64, bytes: &[u8]) -> Result<u64> {
        check_owner(&self.claim)?;
        if bytes.len() > MAX_BYTES {
            return Err(Error::TooLarge { bytes: bytes.len(), limit: MAX_BYTES });
        }
        let position = self.end();
        let used = (position - self.base) as usize;
        let segment_bytes = MAX_SEGMENT_BYTES.min(self.retain_bytes.unwrap_or(usize::MAX) / 8);
        if used > 0 && used + frame::size(PREFIX_BYTES + bytes.len()) > segment_bytes {
            self.begin_segment()?;
        } else if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        let prefix = frame::prefix(source, source_position);
        frame::append(&self.crc, &mut self.buffer, position, &prefix, bytes);
        Ok(position)
    }

    fn flush(&mut self) -> Result<()> {
        check_owner(&self.claim)?;
        if self.sync_failed {
            // The kernel forgets the pages that it could not write, so a second sync would lie.
            let error = io::Error::other("a sync failed; check the disk and open the log again");
            return Err(Error::io(&self.folder)(error));
        }
        // At a fixed offset, so that a write that failed halfway can be repeated.
        let offset = PREAMBLE_BYTES as u64 + (self.written - self.base);
        self.file.write_all_at(&self.buffer, offset).map_err(Error::io(&self.folder))?;
        self.written = self.end();
        self.buffer.clear();
        Ok(())
    }

    fn begin_segment(&mut self) -> Result<()> {
        // Only the last segment may ever have an unfinished end.
        self.sync()?;
        self.file = segment::create(&self.folder, self.written)?;
        self.full.push_back(std::mem::replace(&mut self.base, self.written));
        let retain_bytes = self.retain_bytes.unwrap_or(usize::MAX) as u64;
        while self.full.get(1).is_some_and(|&second| self.written - second >= retain_bytes) {
            let path = segment::path(&self.folder, self.full[0]);
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::io(&path)(error));
                }
                _ => self.full.pop_front(),
            };
        }
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // Whoever needs to know that it worked has called `commit`.
        let _ = self.commit();
    }
}

/// Returns the file that the writer locks.
fn create_folder(folder: &Path) -> io::Result<File> {
    if !folder.exists() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        os::sync_name(folder)?;
    }
    File::options().append(true).create(true).mode(PRIVATE_MODE).open(folder.join("writer.lock"))
}
