//! The file in which a log remembers how much it retains: a preamble and nothing else.

use std::io::ErrorKind::NotFound;
use std::path::Path;

use crate::ring::preamble::Format;
use crate::ring::{Error, Result};

const RETENTION: Format = Format { name: "log's retention", magic: *b"KFEDKEEP", version: 1 };
const NAME: &str = "log.retention";
const DEFAULT_BYTES: usize = 1 << 30;

/// The bytes that the log in `folder` retains from now on: those `asked` for, which it remembers,
/// or else those that it has remembered.
///
/// Only a new log gets the default. One that has records and remembers nothing may have been meant
/// to keep far more, so it has no limit.
pub(super) fn settle(folder: &Path, asked: Option<usize>, is_new: bool) -> Result<Option<usize>> {
    let path = folder.join(NAME);
    let remembered = match RETENTION.open(&path) {
        Ok((_, _, [bytes, ..])) => Some(bytes as usize),
        Err(Error::Io { source, .. }) if source.kind() == NotFound => None,
        Err(Error::Damaged { .. } | Error::Truncated { .. } | Error::WrongKind { .. }) => {
            if asked.is_none() {
                return Err(Error::damaged(&path, "the number of bytes to retain"));
            }
            None
        }
        Err(error) => return Err(error),
    };
    let settled = asked.or(remembered).or(is_new.then_some(DEFAULT_BYTES));
    if let Some(bytes) = settled
        && settled != remembered
    {
        RETENTION.create(&path, [bytes as u64, 0, 0, 0, 0])?;
    }
    Ok(settled)
}
