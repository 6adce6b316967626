//! Naming a finished file, so that a reader, or a crash, sees the old one or the new one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::error::{At, Error, Result};
use crate::os::{self, NewFile};

/// Puts what `write` writes at `path`, durably, unless that fails.
pub(crate) fn replace<T>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    let (new, written) = draft(path, write)?;
    new.replace(path).at(path.display())?;
    Ok(written)
}

/// As [`replace`], but whatever has that name stays, even if it appears while `write` runs.
pub(crate) fn create<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let taken =
        || Error::invalid("it exists; remove it, or choose another name").at(path.display());
    if is_taken(path) {
        return Err(taken());
    }
    let (new, written) = draft(path, write)?;
    new.file().sync_all().at(path.display())?;
    match new.link(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(taken()),
        linked => linked.and_then(|_| os::sync_name(path)).map(|()| written).at(path.display()),
    }
}

fn draft<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<(NewFile, T)> {
    let new = NewFile::beside(path, 0o644).at(path.display())?;
    let mut out = BufWriter::new(new.file());
    let written = write(&mut out)?;
    out.flush().at(path.display())?;
    drop(out);
    Ok((new, written))
}

/// Gives the finished `file`, now at `from`, its final name, durably. A folder takes the place of
/// nothing but an empty one.
pub(crate) fn publish(file: &File, from: &Path, to: &Path) -> Result<()> {
    file.sync_all()?;
    fs::rename(from, to)?;
    Ok(os::sync_name(to)?)
}

/// Syncs the files in the folder `draft` and [`publish`]es it, if it was `written` well. After any
/// failure it is gone.
pub(crate) fn finish_folder(written: Result<()>, draft: &Path, to: &Path) -> Result<()> {
    let published = written.and_then(|()| {
        fs::read_dir(draft)?.try_for_each(|entry| File::open(entry?.path())?.sync_all())?;
        publish(&File::open(draft)?, draft, to)
    });
    published.inspect_err(|_| drop(fs::remove_dir_all(draft)))
}

/// Whether anything has this name, be it a link that leads nowhere.
pub(crate) fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Moves what is at `path` to the first free one of the names that `numbered` gives, from 1 on.
pub(crate) fn set_aside(path: &Path, numbered: impl Fn(u32) -> PathBuf) -> Result<PathBuf> {
    let aside = (1..).map(numbered).find(|it| !is_taken(it)).expect("an endless range");
    fs::rename(path, &aside).at(path.display())?;
    Ok(aside)
}

/// Gives the file at `from` a second name, or else a durable copy: not every file system has links,
/// and the two may lie on different ones.
pub(crate) fn link(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    if fs::hard_link(from.canonicalize()?, to).is_err() {
        fs::copy(from, to)?;
        File::open(to)?.sync_all()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_appears_meanwhile_stays() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let outcome = create(&path, |out| {
            fs::write(&path, "the user's")?;
            Ok(out.write_all(b"ours")?)
        });
        assert!(outcome.unwrap_err().to_string().contains("it exists"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "the user's");
    }
}
