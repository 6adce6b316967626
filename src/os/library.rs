//! Shared libraries, loaded at run time.

use std::ffi::{CStr, CString, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

/// A shared library. It is never closed: its threads and exit handlers outlive every handle.
#[derive(Debug)]
pub(crate) struct Library(NonNull<c_void>);

impl Library {
    /// Loads the library at `path` and runs its initialisers.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        // `dlopen` would look a bare file name up in the system's folders.
        Self::find(std::path::absolute(path)?)
    }

    /// As [`Library::open`], but a bare `name` is looked up where the system keeps libraries.
    pub(crate) fn find(name: impl AsRef<Path>) -> io::Result<Self> {
        let path = CString::new(name.as_ref().as_os_str().as_bytes())?;
        // SAFETY: `path` is a C string that outlives the call.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        NonNull::new(handle).map(Self).ok_or_else(loader_error)
    }

    /// The address of the symbol `name`.
    pub(crate) fn symbol(&self, name: &CStr) -> io::Result<NonNull<c_void>> {
        // SAFETY: the handle stays open for ever, and `name` is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
            .ok_or_else(loader_error)
    }
}

fn loader_error() -> io::Error {
    // SAFETY: `dlerror` has no preconditions, and its state belongs to this thread.
    let text = unsafe { libc::dlerror() };
    if text.is_null() {
        return io::Error::other("the loader returned a null address");
    }
    // SAFETY: `text` is a C string until this thread's next call to the loader.
    io::Error::other(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
