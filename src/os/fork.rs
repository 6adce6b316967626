//! Descriptors that a forked child does not keep.

use std::cell::UnsafeCell;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// How many forks lie between the first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

static REGISTRY: Registry =
    Registry { is_busy: AtomicBool::new(false), descriptors: UnsafeCell::new(Vec::new()) };

/// The descriptor of every [`PrivateFile`]. It has a lock of its own making, because a fork takes
/// that in one handler and frees it in another.
struct Registry {
    is_busy: AtomicBool,
    descriptors: UnsafeCell<Vec<RawFd>>,
}

// SAFETY: only the one `NoFork` that exists at a time reaches `descriptors`.
unsafe impl Sync for Registry {}

/// Holds back `fork` in other threads, whose child would find the registry out of date.
struct NoFork;

impl NoFork {
    fn begin() -> Self {
        extern "C" fn enter() {
            while REGISTRY.is_busy.swap(true, Ordering::Acquire) {
                std::thread::yield_now();
            }
        }
        extern "C" fn leave() {
            drop(NoFork);
        }
        extern "C" fn leave_in_child() {
            let mut entered = NoFork;
            FORKS.fetch_add(1, Ordering::Relaxed);
            for descriptor in entered.descriptors().drain(..) {
                // SAFETY: its owner sees the new count of forks, and never uses or closes it again.
                unsafe { libc::close(descriptor) };
            }
        }
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers neither allocate nor free, and `close` is safe around a fork.
            unsafe { libc::pthread_atfork(Some(enter), Some(leave), Some(leave_in_child)) };
        });
        enter();
        Self
    }

    fn descriptors(&mut self) -> &mut Vec<RawFd> {
        // SAFETY: there is no other `NoFork`, and this one stays borrowed.
        unsafe { &mut *REGISTRY.descriptors.get() }
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        REGISTRY.is_busy.store(false, Ordering::Release);
    }
}

/// A file that only this process has open: a fork closes it in the child, and so does an exec.
#[derive(Debug)]
pub(super) struct PrivateFile {
    file: ManuallyDrop<File>,
    forks: u64,
}

impl PrivateFile {
    /// Opens `file` again, with locks of its own.
    pub(super) fn reopen(file: &File) -> io::Result<Self> {
        let mut no_fork = NoFork::begin();
        let file = super::reopen(file)?;
        no_fork.descriptors().push(file.as_raw_fd());
        Ok(Self { file: ManuallyDrop::new(file), forks: FORKS.load(Ordering::Relaxed) })
    }

    /// Whether this is a forked child's copy, whose descriptor is closed.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Ordering::Relaxed)
    }

    pub(super) fn file(&self) -> &File {
        assert!(!self.is_inherited(), "the descriptor's number may be another file's by now");
        &self.file
    }
}

impl Drop for PrivateFile {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        let mut no_fork = NoFork::begin();
        let own = self.file.as_raw_fd();
        no_fork.descriptors().retain(|&descriptor| descriptor != own);
        // SAFETY: nothing uses the file after this.
        unsafe { ManuallyDrop::drop(&mut self.file) };
    }
}
