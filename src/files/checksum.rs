//! Checksums of whole files.

use std::fs::{self, File};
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
    if !path.is_dir() {
        return path.is_file().then(|| checksum(path).ok())?;
    }
    let mut files = Vec::new();
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).ok()?.flatten() {
            // A link to a folder is not followed, since it may lead in a circle.
            if entry.file_type().ok()?.is_dir() {
                folders.push(entry.path());
            } else if entry.path().is_file() {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    of_all(&files)
}

/// As [`input_checksum`], of the files that a data set's `path` stands for.
pub(crate) fn data_checksum(path: &Path) -> Option<u32> {
    let files = super::data_set::shards(path).ok()?;
    files.iter().all(|file| file.is_file()).then(|| of_all(&files))?
}

fn of_all(files: &[PathBuf]) -> Option<u32> {
    let mut buffer = vec![0; 1 << 20];
    files.iter().try_fold(0, |crc, file| extend(crc, file, &mut buffer)).ok()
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
