//! Swapping two names at once.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Gives each of two files or folders the other's name, in one step. It returns false on a file
/// system that cannot, such as NFS.
pub(crate) fn exchange(one: &Path, other: &Path) -> io::Result<bool> {
    let one = CString::new(one.as_os_str().as_bytes())?;
    let other = CString::new(other.as_os_str().as_bytes())?;
    let here = libc::AT_FDCWD;
    // SAFETY: both paths are C strings that outlive the call.
    let status =
        unsafe { libc::renameat2(here, one.as_ptr(), here, other.as_ptr(), libc::RENAME_EXCHANGE) };
    match super::check(status) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS)) => {
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}
