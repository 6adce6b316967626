//! Files that appear whole or not at all.

use std::ffi::CString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::check;

/// A file that has no name yet. Dropping it leaves nothing behind.
pub(crate) struct NewFile {
    file: File,
    /// Only on file systems that have no unnamed files.
    stand_in: Option<StandIn>,
}

/// A temporary name.
struct StandIn(PathBuf);

impl StandIn {
    /// Has `create` try names in `folder` until one is free.
    fn make<T>(folder: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        loop {
            let number = NEXT.fetch_add(1, Ordering::Relaxed);
            let path = folder.join(format!(".keepfed-{}-{number}", std::process::id()));
            match create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return Ok((created?, Self(path))),
            }
        }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        // A name that cannot be removed harms nothing, and there is nobody to tell.
        let _ = fs::remove_file(&self.0);
    }
}

impl NewFile {
    /// An empty file in `folder` with exactly the permissions `mode`.
    pub(crate) fn create(folder: &Path, mode: u32) -> io::Result<Self> {
        let new = match private().custom_flags(libc::O_TMPFILE).open(folder) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EISDIR)) => {
                Self::with_stand_in(folder)?
            }
            opened => Self { file: opened?, stand_in: None },
        };
        new.file.set_permissions(Permissions::from_mode(mode))?;
        Ok(new)
    }

    fn with_stand_in(folder: &Path) -> io::Result<Self> {
        let (file, name) = StandIn::make(folder, |path| private().create_new(true).open(path))?;
        Ok(Self { file, stand_in: Some(name) })
    }

    /// [`Self::create`] in the folder of `path`.
    pub(crate) fn beside(path: &Path, mode: u32) -> io::Result<Self> {
        Self::create(folder_of(path), mode)
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Names the file `path`, unless something else has that name.
    pub(crate) fn link(self, path: &Path) -> io::Result<File> {
        match (self.add_name(path), &self.stand_in) {
            // FAT and mounted buckets have no hard links. There an empty file claims the name.
            (Err(error), Some(name)) if error.kind() != io::ErrorKind::AlreadyExists => {
                File::create_new(path)?;
                fs::rename(&name.0, path)?;
            }
            (linked, _) => linked?,
        }
        Ok(self.file)
    }

    /// Names the file `path` in place of any other, so that even a power cut leaves one of the two.
    pub(crate) fn replace(mut self, path: &Path) -> io::Result<File> {
        self.file.sync_all()?;
        let name = match self.stand_in.take() {
            Some(name) => name,
            None => StandIn::make(folder_of(path), |path| self.add_name(path))?.1,
        };
        fs::rename(&name.0, path)?;
        sync_name(path)?;
        Ok(self.file)
    }

    fn add_name(&self, path: &Path) -> io::Result<()> {
        let source = self.stand_in.as_ref().map_or_else(|| own_path(&self.file), |s| s.0.clone());
        let source = CString::new(source.as_os_str().as_bytes())?;
        let target = CString::new(path.as_os_str().as_bytes())?;
        let (here, follow) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
        // SAFETY: both paths are C strings that outlive the call.
        check(unsafe { libc::linkat(here, source.as_ptr(), here, target.as_ptr(), follow) })
    }

    /// Leaves the file without a name: it is freed when its last user goes.
    pub(crate) fn unnamed(self) -> File {
        self.file
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the name `path` survive a power cut.
pub(crate) fn sync_name(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// A value that changes whenever the machine starts, or nothing where the kernel hides it.
pub(crate) fn boot_id() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// Gives `file` `len` bytes of real storage. A sparse file would fail later, with SIGBUS.
pub(crate) fn allocate(file: &File, len: u64) -> io::Result<()> {
    let mut usage = std::mem::MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the call fills `usage` when it succeeds.
    let usage = unsafe {
        check(libc::fstatvfs(file.as_raw_fd(), usage.as_mut_ptr()))?;
        usage.assume_init()
    };
    // Asking first spares everyone else a file system that is full for a moment.
    if usage.f_blocks > 0 && len > usage.f_bavail.saturating_mul(usage.f_frsize) {
        return Err(io::ErrorKind::StorageFull.into());
    }
    // In steps, because tmpfs undoes the whole call when a signal interrupts it.
    const STEP_BYTES: u64 = 4 << 20;
    let mut done = 0;
    while done < len {
        let step = STEP_BYTES.min(len - done);
        // SAFETY: the call takes no pointers.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), done as i64, step as i64) } {
            0 => done += step,
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
    Ok(())
}

/// The path by which the user's other processes can open `file` while this one keeps it open.
pub(crate) fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

fn own_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens `file` again. Unlike a duplicate, the result has locks of its own.
pub(crate) fn reopen(file: &File) -> io::Result<File> {
    private().open(own_path(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_name_never_outlives_the_creation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let new = || NewFile::with_stand_in(folder.path()).unwrap();
        drop(new());
        reopen(&new().unnamed()).unwrap();
        new().link(&path).unwrap();
        assert_eq!(new().link(&path).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        new().replace(&path).unwrap();
        let left: Vec<_> = fs::read_dir(&folder).unwrap().map(|e| e.unwrap().path()).collect();
        assert_eq!(left, [path]);
    }
}
