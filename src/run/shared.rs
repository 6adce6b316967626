//! Where a run's rings and weight slots live. They have no name, so no kill leaves one behind.

use std::path::Path;

use crate::error::Result;
use crate::ring::{SlotOptions, WeightSlots};
use crate::{os, ring};

/// Makes a shared file of about `bytes` in memory, or in `fallback` when it does not fit there or
/// would take over a quarter of the host's. A file's pages there can be evicted.
pub(super) fn create<T>(
    fallback: &Path,
    bytes: usize,
    make: impl Fn(&Path) -> Result<T, ring::Error>,
) -> Result<T> {
    if os::memory_limit().is_some_and(|limit| bytes as u64 > limit / 4) {
        return Ok(make(fallback)?);
    }
    Ok(make(Path::new("/dev/shm")).or_else(|_| make(fallback))?)
}

/// Slots for weights of `bytes`.
pub(crate) fn slots(fallback: &Path, bytes: usize) -> Result<WeightSlots> {
    // With two slots, an actor that loads more slowly than the learner steps would never finish.
    let options = SlotOptions::new(bytes).slots(3);
    let make = |folder: &Path| WeightSlots::create_unnamed(folder, &options);
    create(fallback, bytes.saturating_mul(3), make)
}
