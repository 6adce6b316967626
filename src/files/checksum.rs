//! Checksums of whole files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{At, Result};
use crate::host_kernels::Crc32c;

/// The CRC32C of the file at `path`.
pub(crate) fn checksum(path: &Path) -> Result<u32> {
    extend(0, path, &mut vec![0; 1 << 20])
}

/// The CRC32C of a user's file, or of all the files below a folder in the order of their names.
/// What is absent, unreadable or a pipe has none: whoever needs its content reports that.
pub(crate) fn input_checksum(path: &Path) -> Option<u32> {
    let is_left_out = |it: &Path| !it.is_file() && (it.is_symlink() || !it.is_dir());
    let files = super::walk(path, is_left_out).into_iter().collect::<Result<Vec<_>>>().ok()?;
    of_all(&files)
}

/// As [`input_checksum`], of the files that a data set's `path` stands for.
pub(crate) fn data_checksum(path: &Path) -> Option<u32> {
    of_all(&super::data_set::shards(path).ok()?)
}

fn of_all(files: &[PathBuf]) -> Option<u32> {
    let mut buffer = vec![0; 1 << 20];
    let add = |crc, file: &PathBuf| file.is_file().then(|| extend(crc, file, &mut buffer).ok())?;
    files.iter().try_fold(0, add)
}

fn extend(mut crc: u32, path: &Path, buffer: &mut [u8]) -> Result<u32> {
    let mut file = File::open(path).at(path.display())?;
    loop {
        match file.read(buffer).at(path.display())? {
            0 => return Ok(crc),
            read => crc = Crc32c::fastest().extend(crc, &buffer[..read]),
        }
    }
}
