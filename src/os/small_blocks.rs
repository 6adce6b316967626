//! Small aligned blocks, which each thread keeps when it frees them.
//!
//! The CPU plugin makes five for the least execution. glibc's own thread cache does not serve aligned
//! requests: it splits a larger chunk for each, and merges the rest again, for a third of such a call.

use std::cell::RefCell;
use std::ffi::c_void;

use super::blocks::{ALIGNMENT, usable_bytes};

/// The size of a block. The plugin's events have this size.
pub(super) const BYTES: usize = 128;
/// An array holds the events of up to 1,024 executions that read it, and then frees them at once.
const MOST_KEPT: usize = 2048;

/// Each is from the C library, so one that never comes back here is freed as usual.
struct Kept(Vec<*mut c_void>);

thread_local! {
    static KEPT: RefCell<Kept> = const { RefCell::new(Kept(Vec::new())) };
}

/// A block that this thread has kept, if it has any.
pub(super) fn take() -> Option<*mut c_void> {
    KEPT.try_with(|kept| kept.borrow_mut().0.pop()).ok()?
}

/// Says whether `block` was kept. If not, it is still the caller's.
///
/// # Safety
/// It is null, or from the C library and no longer used.
pub(super) unsafe fn keep(block: *mut c_void) -> bool {
    // SAFETY: the caller's promise.
    let bytes = || unsafe { usable_bytes(block) };
    let push = |kept: &RefCell<Kept>| {
        let blocks = &mut kept.borrow_mut().0;
        let has_room = blocks.len() < MOST_KEPT;
        blocks.extend(has_room.then_some(block));
        has_room
    };
    block.addr().is_multiple_of(ALIGNMENT)
        && (BYTES..2 * BYTES).contains(&bytes())
        && KEPT.try_with(push) == Ok(true)
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: they are from the C library, and nobody else's.
        self.0.iter().for_each(|&block| unsafe { libc::free(block) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_keeps_only_blocks_that_can_serve_any_request_and_only_so_many() {
        let sizes = (0..4 * BYTES).cycle().take(100_000);
        // SAFETY: each block is new, and is freed once.
        unsafe {
            let mut blocks = Vec::from_iter(sizes.map(|bytes| libc::malloc(bytes)));
            blocks.retain(|&block| !keep(block));
            let kept = Vec::from_iter(std::iter::from_fn(take));
            assert_eq!([kept.len(), blocks.len()], [MOST_KEPT, 100_000 - MOST_KEPT]);
            for &block in &kept {
                assert!(block.addr().is_multiple_of(ALIGNMENT));
                assert!(libc::malloc_usable_size(block) >= BYTES);
            }
            kept.into_iter().chain(blocks).for_each(|block| libc::free(block));
        }
    }
}
