//! What can go wrong with a ring and its companions.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::ErrorKind;

/// A failure of a ring, of weight slots, of a log or of a replay window.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Error {
    /// There was no room in time. Nothing was written.
    Full,
    /// A record of `bytes` can never fit, because the most that does is `limit`.
    #[non_exhaustive]
    TooLarge { bytes: usize, limit: usize },
    /// A record failed its checks and was discarded.
    Corrupt(Corrupt),
    /// The log file at `path` has `bytes` from `position` on that failed their checks or are
    /// missing. They were skipped, and reading goes on.
    #[non_exhaustive]
    CorruptLog { path: PathBuf, position: u64, bytes: u64 },
    /// The file system of `path` has no room for `bytes`. No file was left.
    #[non_exhaustive]
    NoSpace { path: PathBuf, bytes: u64 },
    /// Live processes hold the `role` at `path`: such as the reader's, or all the lanes.
    #[non_exhaustive]
    Taken { path: PathBuf, role: String },
    /// Locks do not hold on the file system of `path`, so two processes could take one role.
    #[non_exhaustive]
    NoLocks { path: PathBuf },
    /// The file at `path` is not the `expected` kind of file.
    #[non_exhaustive]
    WrongKind { path: PathBuf, expected: &'static str },
    /// The file at `path` has the format version `found`, and this build reads `supported`.
    #[non_exhaustive]
    WrongVersion { path: PathBuf, found: u32, supported: u32 },
    /// The file at `path` has the settings `found`, not those `wanted`.
    #[non_exhaustive]
    WrongSettings { path: PathBuf, found: String, wanted: String },
    /// The file at `path` has only `bytes` of the `expected` bytes.
    #[non_exhaustive]
    Truncated { path: PathBuf, bytes: u64, expected: u64 },
    /// A `part` of the file at `path` makes no sense.
    #[non_exhaustive]
    Damaged { path: PathBuf, part: String },
    /// A setting or an argument is out of range; the text says which.
    Invalid(String),
    /// A forked child used a handle that belongs to its parent.
    Forked,
    /// The operating system refused something at `path`, for the reason `source`.
    #[non_exhaustive]
    Io { path: PathBuf, source: io::Error },
}

impl Error {
    /// For `map_err`: puts `path` on an error of the operating system.
    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }

    /// As [`Self::io`], for the error of taking a lock.
    pub(super) fn locking(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| match source.kind() {
            io::ErrorKind::Unsupported => Self::NoLocks { path: path.into() },
            _ => Self::io(path)(source),
        }
    }

    pub(super) fn damaged(path: &Path, part: impl Into<String>) -> Self {
        Self::Damaged { path: path.into(), part: part.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, text) = match self {
            Self::Full => {
                (None, "there is no room yet: read what is queued, or wait longer".into())
            }
            Self::TooLarge { bytes, limit } => {
                (None, format!("{bytes} bytes do not fit: the limit is {limit}; raise the size"))
            }
            Self::Corrupt(corrupt) => (None, corrupt.to_string()),
            Self::CorruptLog { path, position, bytes } => (
                Some(path),
                format!("corrupt record at position {position}; skipped {bytes} bytes"),
            ),
            Self::NoSpace { path, bytes } => (
                Some(path),
                format!(
                    "not enough space for {bytes} bytes; choose a smaller size or another folder, \
                     or enlarge this one (in Docker, --shm-size)"
                ),
            ),
            Self::Taken { path, role } => {
                (Some(path), format!("{role} is taken by a live process; end it or wait for it"))
            }
            Self::NoLocks { path } => (
                Some(path),
                "locks do not hold on this file system, so records would be lost; \
                 choose a folder on another, such as /dev/shm"
                    .into(),
            ),
            Self::WrongKind { path, expected } => {
                (Some(path), format!("not a keepfed {expected}; check the path"))
            }
            Self::WrongVersion { path, found, supported } => (
                Some(path),
                format!(
                    "format version {found}, but this keepfed reads version {supported}; \
                     use the keepfed that wrote it"
                ),
            ),
            Self::WrongSettings { path, found, wanted } => (
                Some(path),
                format!("exists with {found}, not {wanted}; use its settings or remove it"),
            ),
            Self::Truncated { path, bytes, expected } => (
                Some(path),
                format!("too short: {bytes} of {expected} bytes; remove it and create it again"),
            ),
            Self::Damaged { path, part } => {
                (Some(path), format!("{part} is damaged; remove the file and create it again"))
            }
            Self::Invalid(text) => (None, text.clone()),
            Self::Forked => {
                (None, "this handle belongs to the parent process; open one in the child".into())
            }
            Self::Io { path, source } => (Some(path), source.to_string()),
        };
        match path {
            Some(path) => write!(formatter, "{}: {text}", path.display()),
            None => formatter.write_str(&text),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Corrupt(_)
            | Error::CorruptLog { .. }
            | Error::Truncated { .. }
            | Error::Damaged { .. } => ErrorKind::Corrupt,
            Error::Full | Error::NoSpace { .. } | Error::Taken { .. } | Error::Io { .. } => {
                ErrorKind::Io
            }
            Error::WrongVersion { .. } | Error::NoLocks { .. } => ErrorKind::Unsupported,
            Error::TooLarge { .. }
            | Error::WrongKind { .. }
            | Error::WrongSettings { .. }
            | Error::Invalid(_)
            | Error::Forked => ErrorKind::Invalid,
        };
        Self::new(kind, error.to_string())
    }
}

/// Bytes of a lane that failed their checks. They were counted and skipped, and reading goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Corrupt {
    /// The lane that held them.
    pub lane: usize,
    /// Where they began, in bytes written to the lane since it was created.
    pub position: u64,
    /// How many were skipped, or 0 if the lane's cursors were damaged and nobody can tell.
    pub bytes: usize,
}

impl fmt::Display for Corrupt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lane, position, bytes } = self;
        match bytes {
            0 => write!(formatter, "lane {lane}: corrupt cursors; discarded what was queued"),
            _ => write!(
                formatter,
                "lane {lane}: corrupt record at position {position}; discarded {bytes} bytes"
            ),
        }
    }
}

impl std::error::Error for Corrupt {}

impl From<Corrupt> for Error {
    fn from(corrupt: Corrupt) -> Self {
        Self::Corrupt(corrupt)
    }
}

impl From<Corrupt> for crate::Error {
    fn from(corrupt: Corrupt) -> Self {
        Error::from(corrupt).into()
    }
}

/// Refuses a setting outside `range`.
pub(super) fn check_range(
    name: &str,
    value: usize,
    range: std::ops::RangeInclusive<usize>,
) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::Invalid(format!("{name} must be from {least} to {most}, not {value}")))
}
