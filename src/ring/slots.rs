//! Weight slots: the newest version of a payload, from one publisher to many processes.

use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::preamble::Format;
use super::protocol::{Board, MAX_SLOTS, Published};
use super::shared_file::{CONTROL_AT, FileKind, Location, PRIVATE_MODE, SharedFile, check_owner};
use super::{Error, Result};
use crate::os::{self, Access, Claim, Mapping, Mark};

/// The publisher's lock byte. A subscriber marks the byte of the ticket that it is copying.
const PUBLISHER_ROLE: u64 = 0;
/// A copy checks this often whether it has been overtaken.
const COPY_STEP_BYTES: usize = 4 << 20;

const SLOTS: FileKind = FileKind {
    format: Format { name: "weight slots file", magic: *b"KFEDSLOT", version: 1 },
    part: "slot",
    parts: 2..=MAX_SLOTS,
    part_bytes: 1..=1 << 40,
    control_end: |_| CONTROL_AT + size_of::<Board>(),
};

/// The settings of new [`WeightSlots`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SlotOptions {
    slots: usize,
    slot_bytes: usize,
    mode: u32,
}

impl SlotOptions {
    /// Three slots for payloads of up to `slot_bytes`, private to the user.
    pub fn new(slot_bytes: usize) -> Self {
        Self { slots: 3, slot_bytes, mode: PRIVATE_MODE }
    }

    /// From 2 to 8 slots. With two, a copy must end before the second publication after its own
    /// begins, or it starts over. Each further slot spares one version that is being copied.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// The file's permissions, such as `0o660` to let the group in.
    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }
}

/// A version that was copied whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Version {
    /// The number that the publisher gave it.
    pub number: u64,
    /// Its size: this many bytes at the start of the buffer hold it.
    pub len: usize,
}

/// Open weight slots, which is all that a subscriber needs. Clones are cheap.
///
/// ```
/// use std::time::Duration;
/// use keepfed::ring::{SlotOptions, WeightSlots};
///
/// let slots = WeightSlots::create_unnamed(std::env::temp_dir(), &SlotOptions::new(1024))?;
/// slots.publisher()?.publish(7, b"weights")?;
///
/// // In an actor's process:
/// let subscriber = WeightSlots::open(slots.path())?;
/// let mut buffer = vec![0; subscriber.slot_bytes()];
/// let version = subscriber.read_newer(None, &mut buffer, Duration::from_secs(1))?.unwrap();
/// assert_eq!((version.number, &buffer[..version.len]), (7, &b"weights"[..]));
/// # Ok::<(), keepfed::ring::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WeightSlots(Arc<SharedFile>);

impl WeightSlots {
    /// Creates slots at `path`, where nothing may exist yet. They appear whole or not at all.
    pub fn create(path: impl AsRef<Path>, options: &SlotOptions) -> Result<Self> {
        Self::create_at(Location::Named(path.as_ref()), options)
    }

    /// Creates slots without a name in `folder`, so that they vanish with their last user. Others
    /// open them by [`Self::path`] while this handle, or anything made from it, lives.
    pub fn create_unnamed(folder: impl AsRef<Path>, options: &SlotOptions) -> Result<Self> {
        Self::create_at(Location::UnnamedIn(folder.as_ref()), options)
    }

    fn create_at(at: Location, options: &SlotOptions) -> Result<Self> {
        let layout = SLOTS.layout(options.slots, options.slot_bytes)?;
        Ok(Self(SharedFile::create(&SLOTS, at, layout, options.mode)?.into()))
    }

    /// Opens the slots at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(SharedFile::open(&SLOTS, path.as_ref())?.into()))
    }

    /// Opens the slots whose [`Self::file`] another process has passed to this one.
    #[cfg(feature = "pjrt")]
    pub(crate) fn reopen(passed: &File) -> Result<Self> {
        Ok(Self(SharedFile::reopen(&SLOTS, passed)?.into()))
    }

    #[cfg(feature = "pjrt")]
    pub(crate) fn file(&self) -> &File {
        &self.0.file
    }

    /// Where other processes find these slots.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The size of the largest payload: what was asked for, rounded up to whole pages.
    pub fn slot_bytes(&self) -> usize {
        self.0.layout.part_bytes
    }

    /// Becomes the publisher, unless there is a live one. The newest version stays.
    pub fn publisher(&self) -> Result<Publisher> {
        let SharedFile { file, path, layout, .. } = &*self.0;
        let (_, claim) =
            self.0.claim(PUBLISHER_ROLE..PUBLISHER_ROLE + 1, "the publisher's place")?;
        let bytes = layout.parts * layout.part_bytes;
        let data = Mapping::new(file, layout.offset(0), bytes, Access::ReadWrite);
        Ok(Publisher {
            slots: self.clone(),
            data: data.map_err(Error::io(path))?,
            probe: os::reopen(file).map_err(Error::io(path))?,
            claim,
            reserved: None,
        })
    }

    /// Whether there is a publisher. A stopped process counts as alive.
    pub fn publisher_alive(&self) -> Result<bool> {
        self.0.is_held(PUBLISHER_ROLE)
    }

    /// The newest version's number, if any was published. It makes no system call.
    pub fn newest(&self) -> Result<Option<u64>> {
        Ok(self.published()?.map(|published| published.version))
    }

    /// The newest version's number once it is above `than`, or `None` after `timeout`. Every
    /// version is newer than `None`.
    pub fn wait_newer(&self, than: Option<u64>, timeout: Duration) -> Result<Option<u64>> {
        Ok(self.wait(than, timeout)?.map(|published| published.version))
    }

    /// Copies the newest version into `buffer` once its number is above `than`.
    ///
    /// A copy that the publisher overtakes starts over, until `timeout`. So without a version the
    /// buffer may hold anything.
    pub fn read_newer(
        &self,
        than: Option<u64>,
        buffer: &mut [u8],
        timeout: Duration,
    ) -> Result<Option<Version>> {
        let start = Instant::now();
        while let Some(held) = self.hold(than, timeout.saturating_sub(start.elapsed()))? {
            let (len, limit) = (held.version().len, buffer.len());
            if held.copy(0, buffer.get_mut(..len).ok_or(Error::TooLarge { bytes: len, limit })?)? {
                return Ok(Some(held.version()));
            }
            if start.elapsed() >= timeout {
                break;
            }
        }
        Ok(None)
    }

    /// The newest version once its number is above `than`, to be copied part by part.
    pub(crate) fn hold(&self, than: Option<u64>, timeout: Duration) -> Result<Option<Held<'_>>> {
        let Some(published) = self.wait(than, timeout)? else { return Ok(None) };
        let _in_use = Mark::set(&self.0.file, published.ticket).map_err(Error::io(self.path()))?;
        Ok(Some(Held { slots: self, published, _in_use }))
    }

    fn wait(&self, than: Option<u64>, timeout: Duration) -> Result<Option<Published>> {
        let newer = || Ok(self.published()?.filter(|published| Some(published.version) > than));
        let ready = || !matches!(newer(), Ok(None));
        if !ready() {
            self.board().changed.wait(timeout, ready);
        }
        newer()
    }

    fn published(&self) -> Result<Option<Published>> {
        let layout = &self.0.layout;
        let fits = |newest: &Published| {
            newest.slot() < layout.parts && newest.len <= layout.part_bytes as u64
        };
        match self.board().newest() {
            Ok(newest) if newest.as_ref().is_none_or(fits) => Ok(newest),
            _ => Err(Error::damaged(self.path(), "the table of slots")),
        }
    }

    fn board(&self) -> &Board {
        // SAFETY: a board consists of atomics, and the offset is a multiple of 128.
        unsafe { self.0.words(CONTROL_AT) }
    }
}

/// A version that the publisher spares for as long as it has another slot to write.
pub(crate) struct Held<'a> {
    slots: &'a WeightSlots,
    published: Published,
    _in_use: Mark<'a>,
}

impl Held<'_> {
    pub(crate) fn version(&self) -> Version {
        Version { number: self.published.version, len: self.published.len as usize }
    }

    /// Copies from `start` on, and returns whether that was still this version.
    pub(crate) fn copy(&self, start: usize, target: &mut [u8]) -> Result<bool> {
        assert!(start + target.len() <= self.version().len, "a part of the payload");
        let shared = &self.slots.0;
        let mut offset = shared.layout.offset(self.published.slot()) + start as u64;
        for step in target.chunks_mut(COPY_STEP_BYTES) {
            // The kernel copies, because Rust may not read memory that is being overwritten. That
            // also keeps the slots out of this process's page tables.
            shared.file.read_exact_at(step, offset).map_err(Error::io(&shared.path))?;
            offset += step.len() as u64;
            if !self.slots.board().still_holds(&self.published) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The only publisher of some [`WeightSlots`]. It never waits for a subscriber.
#[derive(Debug)]
pub struct Publisher {
    slots: WeightSlots,
    data: Mapping,
    /// The file opened again, since marks cannot be seen through the handle that set them.
    probe: File,
    claim: Claim,
    reserved: Option<Reserved>,
}

/// The slot that a version is being built in.
#[derive(Clone, Copy, Debug)]
struct Reserved {
    slot: usize,
    version: u64,
    len: usize,
}

impl Publisher {
    /// The slots that this publishes to.
    pub fn slots(&self) -> &WeightSlots {
        &self.slots
    }

    /// Publishes a copy of `payload` as `version`, which must be above the newest.
    pub fn publish(&mut self, version: u64, payload: &[u8]) -> Result<()> {
        let mut draft = self.reserve(version, payload.len())?;
        draft.copy_from_slice(payload);
        draft.commit();
        Ok(())
    }

    /// Lends `len` bytes of a slot to build `version` in, which must be above the newest. They are
    /// aligned to a page and hold leftovers, not zeros.
    pub fn reserve(&mut self, version: u64, len: usize) -> Result<Draft<'_>> {
        self.reserved = None;
        check_owner(&self.claim)?;
        if len > self.slots.slot_bytes() {
            return Err(Error::TooLarge { bytes: len, limit: self.slots.slot_bytes() });
        }
        let newest = self.slots.published()?;
        if let Some(last) = newest.map(|it| it.version).filter(|&last| last >= version) {
            let message = format!("version {version} must be above the newest, {last}");
            return Err(Error::Invalid(message));
        }
        let board = self.slots.board();
        let being_copied =
            |ticket| ticket != 0 && os::is_locked(&self.probe, ticket).unwrap_or(false);
        let slot = (0..self.slots.0.layout.parts)
            .filter(|&slot| newest.is_none_or(|newest| newest.slot() != slot))
            .min_by_key(|&slot| (being_copied(board.ticket(slot)), board.ticket(slot)))
            .expect("there are at least two slots");
        board.withdraw(slot);
        let reserved = *self.reserved.insert(Reserved { slot, version, len });
        Ok(Draft { publisher: self, reserved })
    }

    /// The draft of the last [`Self::reserve`] again, with its bytes, unless it has been committed.
    pub fn draft(&mut self) -> Option<Draft<'_>> {
        Some(Draft { reserved: self.reserved?, publisher: self })
    }
}

/// A version being built in place. Dropping it, or dying with it, leaves the newest as it was.
#[derive(Debug)]
#[must_use = "subscribers see nothing until it is committed"]
pub struct Draft<'a> {
    publisher: &'a mut Publisher,
    reserved: Reserved,
}

impl Draft<'_> {
    /// Makes this the newest version. A forked child's copy does nothing.
    pub fn commit(self) {
        let Reserved { slot, version, len } = self.reserved;
        self.publisher.reserved = None;
        if !self.publisher.claim.is_inherited() {
            self.publisher.slots.board().publish(slot, version, len as u64);
        }
    }

    fn start(&self) -> *mut u8 {
        let Publisher { data, slots, .. } = &*self.publisher;
        data.start().wrapping_add(self.reserved.slot * slots.slot_bytes())
    }
}

impl Deref for Draft<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the slot is mapped and holds `len` bytes, and only the publisher maps it.
        unsafe { std::slice::from_raw_parts(self.start(), self.reserved.len) }
    }
}

impl DerefMut for Draft<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.reserved.len) }
    }
}
