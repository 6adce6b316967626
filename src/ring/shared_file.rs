//! What a ring and weight slots have in common: a file of control words and equal parts, and
//! roles that one live process holds at a time.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::error::check_range;
use super::preamble::{Format, check_length};
use super::{Error, Result};
use crate::os::{self, Access, Claim, Mapping, NewFile};

/// Where the control words begin.
pub(super) const CONTROL_AT: usize = 128;
/// Only the owner may read and write.
pub(super) const PRIVATE_MODE: u32 = 0o600;
/// How long a taken role is tried again. The kernel needs a moment to free a killed process's.
const CLAIM_PATIENCE: Duration = Duration::from_millis(100);

/// A kind of shared file.
#[derive(Debug)]
pub(super) struct FileKind {
    pub(super) format: Format,
    /// What its parts are called.
    pub(super) part: &'static str,
    pub(super) parts: RangeInclusive<usize>,
    pub(super) part_bytes: RangeInclusive<usize>,
    /// Where the control words of a file with so many parts end.
    pub(super) control_end: fn(usize) -> usize,
}

/// How a file is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileLayout {
    pub(super) parts: usize,
    pub(super) part_bytes: usize,
    data_at: usize,
}

impl FileKind {
    /// The layout with at least `part_bytes` in each part.
    pub(super) fn layout(&self, parts: usize, part_bytes: usize) -> Result<FileLayout> {
        check_range(&format!("the number of {}s", self.part), parts, self.parts.clone())?;
        check_range(&format!("{} bytes", self.part), part_bytes, self.part_bytes.clone())?;
        let whole_pages = |bytes: usize| bytes.next_multiple_of(os::page_bytes());
        let data_at = whole_pages((self.control_end)(parts));
        Ok(FileLayout { parts, part_bytes: whole_pages(part_bytes), data_at })
    }
}

impl FileLayout {
    /// The offset of `part` in the file.
    pub(super) fn offset(&self, part: usize) -> u64 {
        (self.data_at + part * self.part_bytes) as u64
    }

    pub(super) fn file_bytes(&self) -> u64 {
        self.offset(self.parts)
    }
}

/// Where a new file goes.
#[derive(Clone, Copy)]
pub(super) enum Location<'a> {
    Named(&'a Path),
    UnnamedIn(&'a Path),
}

/// An open file whose header is sound, with its control words mapped.
#[derive(Debug)]
pub(super) struct SharedFile {
    pub(super) file: File,
    pub(super) path: PathBuf,
    pub(super) layout: FileLayout,
    /// Tells this file from any other that had the same path.
    pub(super) id: u64,
    control: Mapping,
}

impl SharedFile {
    pub(super) fn create(
        kind: &FileKind,
        at: Location,
        layout: FileLayout,
        mode: u32,
    ) -> Result<Self> {
        use io::ErrorKind::{FileTooLarge, OutOfMemory, QuotaExceeded, StorageFull};
        let (Location::Named(path) | Location::UnnamedIn(path)) = at;
        let failure = |error: io::Error| match error.kind() {
            FileTooLarge | OutOfMemory | QuotaExceeded | StorageFull => {
                Error::NoSpace { path: path.into(), bytes: layout.file_bytes() }
            }
            _ => Error::io(path)(error),
        };
        let new = match at {
            // The link would find out too, but only after all the space is taken.
            Location::Named(_) if path.exists() => Err(io::ErrorKind::AlreadyExists.into()),
            Location::Named(_) => NewFile::beside(path, mode),
            Location::UnnamedIn(_) => NewFile::create(path, mode),
        };
        let new = new.map_err(failure)?;
        // A trial, so that no file is left where nobody could take a role.
        Claim::first_free(new.file(), [0]).map_err(Error::locking(path))?;
        os::allocate(new.file(), layout.file_bytes()).map_err(failure)?;
        let id = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        let fields = [layout.parts as u64, layout.part_bytes as u64, layout.data_at as u64, id, 0];
        new.file().write_all_at(&kind.format.preamble(fields), 0).map_err(failure)?;
        match at {
            Location::Named(_) => Self::map(kind, path.into(), new.link(path).map_err(failure)?),
            Location::UnnamedIn(_) => {
                Self::map(kind, os::descriptor_path(new.file()), new.unnamed())
            }
        }
    }

    pub(super) fn open(kind: &FileKind, path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path).map_err(Error::io(path))?;
        Self::map(kind, path.into(), file)
    }

    /// Opens what another process has passed to this one, with locks of its own.
    #[cfg(feature = "pjrt")]
    pub(super) fn reopen(kind: &FileKind, passed: &File) -> Result<Self> {
        let file = os::reopen(passed).map_err(Error::io(&os::descriptor_path(passed)))?;
        Self::map(kind, os::descriptor_path(&file), file)
    }

    fn map(kind: &FileKind, path: PathBuf, file: File) -> Result<Self> {
        let (bytes, [parts, part_bytes, data_at, id, _]) = kind.format.read(&file, &path)?;
        let [parts, part_bytes, data_at] = [parts, part_bytes, data_at].map(|n| n as usize);
        let layout = FileLayout { parts, part_bytes, data_at };
        if kind.layout(parts, part_bytes).ok() != Some(layout) {
            return Err(Error::damaged(&path, "the layout, unless it is for another page size,"));
        }
        check_length(&path, bytes, layout.file_bytes())?;
        let control =
            Mapping::new(&file, 0, data_at, Access::ReadWrite).map_err(Error::io(&path))?;
        Ok(Self { file, path, layout, id, control })
    }

    /// The control words at byte `at`.
    ///
    /// # Safety
    /// `T` consists of atomics, and `at` is aligned for it.
    #[inline]
    pub(super) unsafe fn words<T>(&self, at: usize) -> &T {
        assert!(at + size_of::<T>() <= self.layout.data_at);
        // SAFETY: the bytes are mapped for as long as `self` lives, and any bits are an atomic.
        unsafe { &*self.control.start().add(at).cast() }
    }

    /// Takes the first free one of `roles`, which an error calls `name`.
    pub(super) fn claim(&self, roles: Range<u64>, name: &str) -> Result<(u64, Claim)> {
        claim(&self.file, &self.path, roles, name)
    }

    /// Whether a live process holds `role`.
    pub(super) fn is_held(&self, role: u64) -> Result<bool> {
        os::is_locked(&self.file, role).map_err(Error::io(&self.path))
    }
}

/// Takes the first free one of `roles` in `file`, which an error calls `name`.
pub(super) fn claim(
    file: &File,
    path: &Path,
    roles: Range<u64>,
    name: &str,
) -> Result<(u64, Claim)> {
    let start = Instant::now();
    loop {
        let free = Claim::first_free(file, roles.clone()).map_err(Error::locking(path))?;
        if let Some(claimed) = free {
            return Ok(claimed);
        }
        if start.elapsed() > CLAIM_PATIENCE {
            return Err(Error::Taken { path: path.into(), role: name.into() });
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Refuses a forked child's copy of a handle.
#[inline]
pub(super) fn check_owner(claim: &Claim) -> Result<()> {
    if claim.is_inherited() { Err(Error::Forked) } else { Ok(()) }
}
