//! Locks on single bytes of a file, which last exactly as long as their process.
//!
//! They are open-file-description locks: the kernel frees them on death, keeps them through
//! SIGSTOP, and needs no process ids. The bytes are only names, and need not exist.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::fork::PrivateFile;
use super::{check, reopen};

/// An exclusive lock that a forked child can neither keep nor release.
///
/// A descriptor holds it. A mapping would not: on overlayfs it keeps only the file beneath open.
#[derive(Debug)]
pub(crate) struct Claim {
    holder: PrivateFile,
    byte: u64,
}

impl Claim {
    /// Locks the first of `bytes` that is free. Where locks do not hold, the error is of the kind
    /// [`io::ErrorKind::Unsupported`].
    pub(crate) fn first_free(
        file: &File,
        bytes: impl IntoIterator<Item = u64>,
    ) -> io::Result<Option<(u64, Self)>> {
        let holder = PrivateFile::reopen(file)?;
        for byte in bytes {
            let Err(error) = control(holder.file(), libc::F_OFD_SETLK, libc::F_WRLCK, byte) else {
                let claim = Self { holder, byte };
                claim.check_that_it_holds(file)?;
                return Ok(Some((byte, claim)));
            };
            match error.raw_os_error() {
                Some(libc::EAGAIN | libc::EACCES) => {}
                Some(libc::ENOLCK | libc::EINVAL | libc::ENOSYS | libc::EOPNOTSUPP) => {
                    return Err(io::ErrorKind::Unsupported.into());
                }
                _ => return Err(error),
            }
        }
        Ok(None)
    }

    /// Some file systems grant every lock, and some drop all of a process's locks when it closes
    /// any descriptor of the file. So this closes one, and then looks from outside.
    fn check_that_it_holds(&self, file: &File) -> io::Result<()> {
        drop(reopen(file)?);
        if is_locked(file, self.byte)? { Ok(()) } else { Err(io::ErrorKind::Unsupported.into()) }
    }

    /// Whether this is a forked child's copy, which holds nothing.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.holder.is_inherited()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // Closing frees it too, but only once a child that is just starting has closed its copy.
            let _ = control(self.holder.file(), libc::F_OFD_SETLK, libc::F_UNLCK, self.byte);
        }
    }
}

/// A shared lock, as a hint to others that something is in use.
pub(crate) struct Mark<'a> {
    file: &'a File,
    byte: u64,
}

impl<'a> Mark<'a> {
    pub(crate) fn set(file: &'a File, byte: u64) -> io::Result<Self> {
        control(file, libc::F_OFD_SETLK, libc::F_RDLCK, byte).map(|_| Self { file, byte })
    }
}

impl Drop for Mark<'_> {
    fn drop(&mut self) {
        // A hint that stays is harmless, and goes with the file.
        let _ = control(self.file, libc::F_OFD_SETLK, libc::F_UNLCK, self.byte);
    }
}

/// Whether anyone but `file` itself has a [`Claim`] or a [`Mark`] on `byte`.
pub(crate) fn is_locked(file: &File, byte: u64) -> io::Result<bool> {
    Ok(control(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte)? != libc::F_UNLCK)
}

/// Runs a lock command on one byte, and returns the kind of lock that the kernel reports.
fn control(file: &File, command: i32, kind: i32, byte: u64) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: byte as i64,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: `lock` is the argument that the lock commands take, and outlives the call.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) })?;
    Ok(lock.l_type.into())
}
