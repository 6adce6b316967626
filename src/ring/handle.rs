//! Creating and opening a ring.

use std::io::ErrorKind::AlreadyExists;
use std::path::Path;
use std::sync::Arc;

use super::error::check_range;
use super::preamble::Format;
use super::protocol::{LaneControl, Signal};
use super::shared_file::{CONTROL_AT, FileKind, FileLayout, Location, PRIVATE_MODE, SharedFile};
use super::{Error, Reader, Result, Writer, frame};
use crate::os::{Access, Mapping};

const LANES_AT: usize = 256;
/// The lock bytes: the reader's, then one for each lane.
const READER_ROLE: u64 = 0;
const FIRST_WRITER_ROLE: u64 = 1;

const RING: FileKind = FileKind {
    format: Format { name: "ring", magic: *b"KFEDRING", version: 1 },
    part: "lane",
    parts: 1..=4096,
    part_bytes: 1..=frame::MAX_BYTES,
    control_end: |lanes| LANES_AT + lanes * size_of::<LaneControl>(),
};

/// The settings of a new [`Ring`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RingOptions {
    lanes: usize,
    lane_bytes: Option<usize>,
    mode: u32,
}

impl Default for RingOptions {
    fn default() -> Self {
        Self { lanes: 16, lane_bytes: None, mode: PRIVATE_MODE }
    }
}

impl RingOptions {
    /// Sixteen lanes of 2 MiB, private to the user. That fits a container's /dev/shm.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many writers there can be at once, up to 4,096.
    pub fn lanes(self, lanes: usize) -> Self {
        Self { lanes, ..self }
    }

    /// The size of each lane, up to 2 GiB and rounded up to whole pages. A record can be 16 bytes
    /// less. By default it is 2 MiB, or an equal share of 32 MiB if that is smaller.
    pub fn lane_bytes(self, bytes: usize) -> Self {
        Self { lane_bytes: Some(bytes), ..self }
    }

    /// The file's permissions, such as `0o660` to let the group in.
    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    fn layout(&self) -> Result<FileLayout> {
        RING.layout(self.lanes, self.lane_bytes.unwrap_or((32 << 20) / self.lanes.max(16)))
    }
}

/// An open ring. It holds no role itself, and clones are cheap.
#[derive(Clone, Debug)]
pub struct Ring(pub(super) Arc<SharedFile>);

impl Ring {
    /// Creates a ring at `path`, where nothing may exist yet. It appears whole or not at all.
    pub fn create(path: impl AsRef<Path>, options: &RingOptions) -> Result<Self> {
        Self::create_at(Location::Named(path.as_ref()), options)
    }

    /// Creates a ring without a name in `folder`, so that it vanishes with its last user. Others
    /// open it by [`Self::path`] while this handle, or anything made from it, lives.
    pub fn create_unnamed(folder: impl AsRef<Path>, options: &RingOptions) -> Result<Self> {
        Self::create_at(Location::UnnamedIn(folder.as_ref()), options)
    }

    fn create_at(at: Location, options: &RingOptions) -> Result<Self> {
        Ok(Self(SharedFile::create(&RING, at, options.layout()?, options.mode)?.into()))
    }

    /// Opens the ring at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(SharedFile::open(&RING, path.as_ref())?.into()))
    }

    /// Opens the ring whose [`Self::file`] another process has passed to this one.
    #[cfg(feature = "pjrt")]
    pub(crate) fn reopen(passed: &std::fs::File) -> Result<Self> {
        Ok(Self(SharedFile::reopen(&RING, passed)?.into()))
    }

    #[cfg(feature = "pjrt")]
    pub(crate) fn file(&self) -> &std::fs::File {
        &self.0.file
    }

    /// Opens the ring at `path` if it has these sizes, and creates it if there is none.
    pub fn open_or_create(path: impl AsRef<Path>, options: &RingOptions) -> Result<Self> {
        let path = path.as_ref();
        let layout = options.layout()?;
        let ring = match Self::create(path, options) {
            Err(Error::Io { source, .. }) if source.kind() == AlreadyExists => Self::open(path)?,
            created => created?,
        };
        if ring.0.layout != layout {
            let [found, wanted] = [ring.0.layout, layout]
                .map(|layout| format!("{} lanes of {} bytes", layout.parts, layout.part_bytes));
            return Err(Error::WrongSettings { path: path.into(), found, wanted });
        }
        Ok(ring)
    }

    /// Where other processes find this ring.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The number of lanes.
    pub fn lanes(&self) -> usize {
        self.0.layout.parts
    }

    /// The size of each lane.
    #[inline]
    pub fn lane_bytes(&self) -> usize {
        self.0.layout.part_bytes
    }

    /// The size of the largest record.
    #[inline]
    pub fn max_record_bytes(&self) -> usize {
        self.lane_bytes() - frame::HEADER_BYTES
    }

    /// Takes the first lane that has no live writer, and goes on after its last commit.
    pub fn writer(&self) -> Result<Writer> {
        let roles = FIRST_WRITER_ROLE..FIRST_WRITER_ROLE + self.lanes() as u64;
        let (role, claim) = self.0.claim(roles, &format!("every lane (of {})", self.lanes()))?;
        Writer::new(self.clone(), (role - FIRST_WRITER_ROLE) as usize, claim)
    }

    /// Takes `lane`, unless it has a live writer, and goes on after its last commit.
    pub fn writer_on(&self, lane: usize) -> Result<Writer> {
        let role = self.writer_role(lane)?;
        let (_, claim) = self.0.claim(role..role + 1, &format!("lane {lane}"))?;
        Writer::new(self.clone(), lane, claim)
    }

    /// Becomes the reader, unless there is a live one, and goes on from the last acknowledgement.
    pub fn reader(&self) -> Result<Reader> {
        let (_, claim) = self.0.claim(READER_ROLE..READER_ROLE + 1, "the reader's place")?;
        Reader::new(self.clone(), claim)
    }

    /// Whether `lane` has a writer. A stopped process counts as alive.
    pub fn writer_alive(&self, lane: usize) -> Result<bool> {
        self.0.is_held(self.writer_role(lane)?)
    }

    /// Whether the ring has a reader. A stopped process counts as alive.
    pub fn reader_alive(&self) -> Result<bool> {
        self.0.is_held(READER_ROLE)
    }

    fn writer_role(&self, lane: usize) -> Result<u64> {
        check_range("the lane", lane, 0..=self.lanes() - 1)?;
        Ok(FIRST_WRITER_ROLE + lane as u64)
    }

    /// What the reader sleeps on.
    #[inline]
    pub(super) fn data_signal(&self) -> &Signal {
        // SAFETY: a signal is an atomic, and the offset is a multiple of 128.
        unsafe { self.0.words(CONTROL_AT) }
    }

    #[inline]
    pub(super) fn control(&self, lane: usize) -> &LaneControl {
        // SAFETY: a lane's control words are atomics, and the offset is a multiple of 128.
        unsafe { self.0.words(LANES_AT + lane * size_of::<LaneControl>()) }
    }

    /// Maps `lane` twice in a row, so that every record is contiguous.
    pub(super) fn map_lane(&self, lane: usize, access: Access) -> Result<Mapping> {
        Mapping::twice(&self.0.file, self.0.layout.offset(lane), self.lane_bytes(), access)
            .map_err(Error::io(self.path()))
    }
}
