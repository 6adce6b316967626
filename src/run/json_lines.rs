//! A run's files of JSON Lines, which grow with each step and which a crash may cut anywhere.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{At, Result};

/// The format of the lines of `samples.jsonl`, `episodes.jsonl` and `timeline.jsonl`.
const LINE_FORMAT: u64 = 1;

/// Each line has its own format, since a later release may resume the run and append to the file.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u64,
    #[serde(flatten)]
    line: T,
}

/// Opens a file of lines. A crash may have cut its last line, and the next line must not run into that.
pub(super) fn append_to(path: &Path) -> Result<File> {
    let open = || -> io::Result<File> {
        let mut file = File::options().create(true).read(true).append(true).open(path)?;
        let mut last = [b'\n'];
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        if last != [b'\n'] {
            writeln!(file)?;
        }
        Ok(file)
    };
    open().at(path.display())
}

pub(super) fn write_line(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    // Not through a `Value`, which would sort the fields and print floats at double width.
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}

pub(super) fn write_versioned_line(file: &File, line: &impl Serialize) -> io::Result<()> {
    write_line(file, &Versioned { format: LINE_FORMAT, line })
}

/// As [`read_lines`], for those of [`write_versioned_line`]. A newer format is an error.
pub(super) fn read_versioned_lines<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(T),
) -> Result<()> {
    let mut newest = 0;
    read_lines(path, |Versioned::<serde_json::Value> { format, line }| {
        newest = newest.max(format);
        T::deserialize(line).into_iter().for_each(&mut visit);
    })?;
    crate::files::check_format(path.display(), newest, LINE_FORMAT)
}

/// Visits the lines of a file that may be absent, and returns how many it could not read. A crash
/// leaves such lines.
pub(super) fn read_lines<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(T),
) -> Result<usize> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        file => file.at(path.display())?,
    };
    let mut unreadable = 0;
    for line in BufReader::new(file).split(b'\n') {
        let line = line.at(path.display())?;
        match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
            Ok(value) => visit(value),
            Err(_) => unreadable += usize::from(!line.trim_ascii().is_empty()),
        }
    }
    Ok(unreadable)
}
