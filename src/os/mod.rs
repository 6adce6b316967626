//! The operating system: files, mappings, locks, futexes and shared libraries.

#[cfg(feature = "pjrt")]
mod blocks;
#[cfg(feature = "pjrt")]
mod exchange;
mod file;
mod fork;
pub(crate) mod futex;
#[cfg(feature = "serve")]
mod guard;
#[cfg(feature = "pjrt")]
mod library;
mod lock;
mod mapping;
#[cfg(feature = "pjrt")]
mod memory;
#[cfg(feature = "cli")]
mod outlet;
#[cfg(feature = "pjrt")]
mod passing;
#[cfg(feature = "pjrt")]
mod process;
#[cfg(feature = "pjrt")]
mod scheduling;
#[cfg(feature = "pjrt")]
mod small_blocks;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use file::{NewFile, allocate, boot_id, descriptor_path, reopen, sync_name};
#[cfg(feature = "serve")]
pub(crate) use guard::{Guard, Lifeline};
pub(crate) use lock::{Claim, Mark, is_locked};
pub(crate) use mapping::{Access, Mapping, page_bytes};
#[cfg(feature = "cli")]
pub use outlet::Outlet;
#[cfg(feature = "pjrt")]
pub(crate) use {
    blocks::{Block, keep_blocks_of},
    exchange::exchange,
    library::Library,
    memory::{cores, has_one_thread, memory_limit},
    passing::{receive_files, send_files},
    process::Family,
    scheduling::stop_preempting,
};

/// Locks `mutex`, even if a thread has panicked with it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error of a call that reports failure by returning -1.
fn check(status: libc::c_int) -> std::io::Result<()> {
    if status == -1 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}
