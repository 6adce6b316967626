//! The first 64 bytes of every file: what it is, its format version, five numbers and a checksum.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::shared_file::PRIVATE_MODE;
use super::{Error, Result};
use crate::host_kernels::crc32c;
use crate::os::NewFile;

pub(super) const PREAMBLE_BYTES: usize = 64;
const FIELDS_AT: usize = 16;
const CHECKSUM_AT: usize = 60;

/// A kind of file.
#[derive(Debug)]
pub(super) struct Format {
    pub(super) name: &'static str,
    pub(super) magic: [u8; 8],
    pub(super) version: u32,
}

impl Format {
    pub(super) fn preamble(&self, fields: [u64; 5]) -> [u8; PREAMBLE_BYTES] {
        let mut bytes = [0; PREAMBLE_BYTES];
        bytes[..8].copy_from_slice(&self.magic);
        bytes[8..12].copy_from_slice(&self.version.to_le_bytes());
        bytes[FIELDS_AT..][..40].copy_from_slice(fields.map(u64::to_le_bytes).as_flattened());
        let checksum = crc32c(&bytes[..CHECKSUM_AT]);
        bytes[CHECKSUM_AT..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Makes a private file at `path` that holds only the preamble, durably and in place of any other.
    pub(super) fn create(&self, path: &Path, fields: [u64; 5]) -> Result<File> {
        let new = NewFile::beside(path, PRIVATE_MODE).map_err(Error::io(path))?;
        new.file().write_all_at(&self.preamble(fields), 0).map_err(Error::io(path))?;
        new.replace(path).map_err(Error::io(path))
    }

    /// The file at `path`, open for reading, and what [`Self::read`] finds in it.
    pub(super) fn open(&self, path: &Path) -> Result<(File, u64, [u64; 5])> {
        let file = File::open(path).map_err(Error::io(path))?;
        let (bytes, fields) = self.read(&file, path)?;
        Ok((file, bytes, fields))
    }

    /// Reads past the preamble of a newly opened `file`. Returns its length and the five fields.
    pub(super) fn read(&self, mut file: &File, path: &Path) -> Result<(u64, [u64; 5])> {
        let metadata = file.metadata().map_err(Error::io(path))?;
        let mut bytes = [0; PREAMBLE_BYTES];
        let present = metadata.len().min(PREAMBLE_BYTES as u64) as usize;
        file.read_exact(&mut bytes[..present]).map_err(Error::io(path))?;
        if !metadata.is_file() || !self.magic.starts_with(&bytes[..present.min(8)]) {
            return Err(Error::WrongKind { path: path.into(), expected: self.name });
        }
        check_length(path, metadata.len(), PREAMBLE_BYTES as u64)?;
        let found = u32::from_le_bytes(bytes.as_chunks().0[2]);
        if found != self.version {
            return Err(Error::WrongVersion { path: path.into(), found, supported: self.version });
        }
        let (words, _) = bytes[FIELDS_AT..].as_chunks();
        let fields = std::array::from_fn(|field| u64::from_le_bytes(words[field]));
        if bytes != self.preamble(fields) {
            return Err(Error::damaged(path, "the header"));
        }
        Ok((metadata.len(), fields))
    }
}

/// Refuses a file of `bytes` that is shorter than `expected`.
pub(super) fn check_length(path: &Path, bytes: u64, expected: u64) -> Result<()> {
    let truncated = || Error::Truncated { path: path.into(), bytes, expected };
    if bytes < expected { Err(truncated()) } else { Ok(()) }
}
