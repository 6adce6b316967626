//! The SGF file that a match adds its games to.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::error::{At, Result, ensure};

/// A file that games are only ever added to.
#[derive(Debug)]
pub struct GamesFile {
    path: PathBuf,
    file: File,
}

impl GamesFile {
    /// Opens the file at `path`, which is new or holds SGF already.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let open = || -> Result<File> {
            fs::create_dir_all(path.with_file_name(""))?;
            let mut head = Vec::new();
            if path.is_file() {
                File::open(&path)?.take(4096).read_to_end(&mut head)?;
            }
            let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
            ensure!(
                text.trim_ascii_start().first().is_none_or(|&first| first == b'('),
                "it holds something other than SGF, which added games would spoil"
            );
            Ok(File::options().create(true).append(true).open(&path)?)
        };
        Ok(Self { file: open().at(path.display())?, path })
    }

    /// Makes the first `match-N.sgf` that `folder` does not have yet.
    pub fn create_in(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).at(folder.display())?;
        let mut number = 0;
        loop {
            number += 1;
            let path = folder.join(format!("match-{number}.sgf"));
            match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                file => return Ok(Self { file: file.at(path.display())?, path }),
            }
        }
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds one game's `record`.
    pub fn add(&mut self, record: impl std::fmt::Display) -> Result<()> {
        self.file.write_all(format!("{record}\n").as_bytes()).at(self.path.display())
    }
}
