//! One file of a log: a preamble, then frames. It is named after the position where it begins.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::ring::frame::{HEADER_BYTES, MAX_BYTES};
use crate::ring::preamble::{Format, PREAMBLE_BYTES};
use crate::ring::{Error, Result};

const SEGMENT: Format = Format { name: "log segment", magic: *b"KFEDLOGS", version: 1 };
const EXTENSION: &str = ".kflog";

pub(super) fn path(folder: &Path, base: u64) -> PathBuf {
    folder.join(format!("{base:019}{EXTENSION}"))
}

/// Where each segment in `folder` begins, in order.
pub(super) fn list(folder: &Path) -> Result<Vec<u64>> {
    let mut bases = Vec::new();
    for entry in fs::read_dir(folder).map_err(Error::io(folder))? {
        let entry = entry.map_err(Error::io(folder))?;
        let name = entry.file_name();
        let base = name.to_str().and_then(|name| name.strip_suffix(EXTENSION)?.parse().ok());
        bases.extend(base.filter(|&base| path(folder, base) == entry.path() && base < 1 << 63));
    }
    bases.sort_unstable();
    Ok(bases)
}

pub(super) fn create(folder: &Path, base: u64) -> Result<File> {
    SEGMENT.create(&path(folder, base), [base, 0, 0, 0, 0])
}

/// Opens the last segment to go on after its first `keep` bytes of frames. Also returns how many
/// bytes were cut off.
pub(super) fn resume(folder: &Path, base: u64, keep: u64) -> Result<(File, u64)> {
    let path = path(folder, base);
    let end = PREAMBLE_BYTES as u64 + keep;
    let cut_bytes = fs::metadata(&path).map_or(0, |metadata| metadata.len().saturating_sub(end));
    if keep == 0 {
        // It may be cut within its preamble.
        return Ok((create(folder, base)?, cut_bytes));
    }
    let file = File::options().write(true).open(&path).map_err(Error::io(&path))?;
    file.set_len(end).map_err(Error::io(&path))?;
    Ok((file, cut_bytes))
}

/// Replaces `frames` with those of a segment, which has none if it is gone or cut very short.
/// Returns how many of the bytes were in the file. The rest is padding.
pub(super) fn load(folder: &Path, base: u64, frames: &mut Vec<u8>) -> Result<usize> {
    frames.clear();
    let path = path(folder, base);
    let (mut file, bytes, [stored_base, ..]) = match SEGMENT.open(&path) {
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => return Ok(0),
        Err(Error::Truncated { .. }) => return Ok(0),
        opened => opened?,
    };
    if stored_base != base || bytes > 2 * MAX_BYTES as u64 {
        return Err(Error::damaged(&path, "the name or the size"));
    }
    let stored_bytes = file.read_to_end(frames).map_err(Error::io(&path))?;
    // A record whose padding alone was cut off is whole.
    frames.resize(frames.len().next_multiple_of(HEADER_BYTES), 0);
    Ok(stored_bytes)
}
