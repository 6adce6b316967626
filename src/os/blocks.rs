//! Large blocks of memory, which are kept when they are freed.
//!
//! The CPU plugin allocates a program's results and temporary arrays anew for each execution. The C
//! library maps and unmaps blocks of that size, so every step would pay a page fault for every page.
//! Telling glibc to keep freed memory is no cure: its aligned blocks do not fit their own holes, and a
//! learner's heap grows to nearly twice what it uses.

use std::ffi::{CStr, c_int, c_void};
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use super::library::are_of_one_library;
use super::{Library, lock, small_blocks};

/// A huge page. It is the least size of a block, and each one's alignment.
const LARGE: usize = 2 << 20;
/// What the CPU plugin needs of an array that it does not copy.
pub(super) const ALIGNMENT: usize = 64;
/// A kept block serves a request that is down to this many times smaller.
const MOST_WASTE: usize = 2;
/// So much is kept in any case, so that programs that take turns do not drive each other's blocks out.
const SLACK: usize = 64 << 20;
/// The plugin reports an execution's end before it frees that one's arrays, perhaps on a thread that
/// has yet to get a core. So a request above the slack waits this long before it adds to the peak.
const PATIENCE: Duration = Duration::from_millis(30);

/// C++'s `operator new` and `operator delete` for types with a large alignment.
const ALIGNED_NEW: &CStr = c"_ZnwmSt11align_val_t";
const ALIGNED_DELETE: &CStr = c"_ZdlPvSt11align_val_t";

static KEPT: Mutex<Kept> = Mutex::new(Kept::NONE);
static RELEASED: Condvar = Condvar::new();

struct Kept {
    /// Oldest first. Each is from `posix_memalign`, so one that never comes back here is freed as usual.
    spares: Vec<Spare>,
    /// Of the largest block that has ever come back.
    most_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Spare {
    address: usize,
    bytes: usize,
}

impl Kept {
    const NONE: Self = Self { spares: Vec::new(), most_bytes: 0 };

    fn add(&mut self, spare: Spare) {
        self.most_bytes = self.most_bytes.max(spare.bytes);
        self.spares.push(spare);
    }

    /// Whether a block for `bytes` is missing now, but may be about to come back.
    fn awaits(&self, bytes: usize) -> bool {
        (SLACK..=self.most_bytes).contains(&bytes) && self.best_for(bytes).is_none()
    }

    fn best_for(&self, bytes: usize) -> Option<usize> {
        let sizes = bytes..=bytes.saturating_mul(MOST_WASTE);
        let fitting = self.spares.iter().enumerate().filter(|(_, it)| sizes.contains(&it.bytes));
        // Of equals, the newest may still be in a cache.
        fitting.rev().min_by_key(|(_, it)| it.bytes).map(|(at, _)| at)
    }

    /// The best block for `bytes`. Failing that, as many bytes are given up, so that what is in use
    /// and what is kept never pass what was once in use by more than the `slack`.
    fn take(&mut self, bytes: usize, slack: usize) -> Result<Spare, Vec<Spare>> {
        if let Some(at) = self.best_for(bytes) {
            return Ok(self.spares.remove(at));
        }
        let kept: usize = self.spares.iter().map(|it| it.bytes).sum();
        let mut missing = bytes.min(kept.saturating_sub(slack));
        let given_up = self.spares.iter().take_while(|it| {
            let is_needed = missing > 0;
            missing = missing.saturating_sub(it.bytes);
            is_needed
        });
        let count = given_up.count();
        Err(self.spares.drain(..count).collect())
    }
}

/// The size of `block`. It is zero, so that nothing is kept, in a program that has replaced `malloc`
/// and left the function that tells sizes.
///
/// # Safety
/// It is null, or from the C library.
pub(super) unsafe fn usable_bytes(block: *mut c_void) -> usize {
    static IS_TOLD: LazyLock<bool> = LazyLock::new(|| {
        are_of_one_library([libc::malloc as *const _, libc::malloc_usable_size as *const _])
    });
    // SAFETY: the caller's promise.
    if *IS_TOLD { unsafe { libc::malloc_usable_size(block) } } else { 0 }
}

/// # Safety
/// As for `posix_memalign`.
unsafe extern "C" fn allocate(place: *mut *mut c_void, alignment: usize, bytes: usize) -> c_int {
    // SAFETY: the caller's promise. A kept block is nobody else's, and the advice changes no contents.
    unsafe {
        if bytes <= small_blocks::BYTES && alignment <= ALIGNMENT {
            let Some(block) = small_blocks::take() else {
                return libc::posix_memalign(place, ALIGNMENT, small_blocks::BYTES);
            };
            *place = block;
            return 0;
        }
        if bytes < LARGE || alignment > LARGE {
            return libc::posix_memalign(place, alignment, bytes);
        }
        let waited = RELEASED.wait_timeout_while(lock(&KEPT), PATIENCE, |kept| kept.awaits(bytes));
        let found = waited.unwrap_or_else(PoisonError::into_inner).0.take(bytes, SLACK);
        match found {
            Ok(spare) => *place = spare.address as *mut c_void,
            Err(given_up) => {
                given_up.into_iter().for_each(|spare| libc::free(spare.address as *mut c_void));
                if let error @ 1.. = libc::posix_memalign(place, LARGE, bytes) {
                    return error;
                }
                libc::madvise(*place, bytes, libc::MADV_HUGEPAGE);
            }
        }
    }
    0
}

/// # Safety
/// As for `free`.
unsafe extern "C" fn release(block: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe {
        if block.addr().is_multiple_of(LARGE)
            && let bytes @ LARGE.. = usable_bytes(block)
        {
            lock(&KEPT).add(Spare { address: block.expose_provenance(), bytes });
            RELEASED.notify_all();
        } else if !small_blocks::keep(block) {
            libc::free(block);
        }
    }
}

/// It cannot throw, and XLA would not catch that either.
extern "C" fn aligned_new(bytes: usize, alignment: usize) -> *mut c_void {
    let mut block = null_mut();
    // SAFETY: the place is ours, and C++'s alignments are powers of two.
    if unsafe { allocate(&mut block, alignment.max(ALIGNMENT), bytes) } != 0 {
        eprintln!("error: the CPU plugin has run out of memory");
        std::process::abort();
    }
    block
}

/// # Safety
/// As for `free`.
unsafe extern "C" fn aligned_delete(block: *mut c_void, _alignment: usize) {
    // SAFETY: the caller's promise.
    unsafe { release(block) }
}

/// From now on the large and the small aligned blocks of `library` are kept. No other part of the process changes.
pub(crate) fn keep_blocks_of(library: &Library) {
    // SAFETY: each does what the function of that name does, and takes what that one has made. C++'s
    // own operators call the C library, but a program may have replaced them with any others.
    unsafe {
        if library.redirect(c"free", release as *const c_void) {
            library.redirect(c"posix_memalign", allocate as *const c_void);
        }
        if !library.is_replaced(ALIGNED_NEW)
            && library.redirect(ALIGNED_DELETE, aligned_delete as *const c_void)
        {
            library.redirect(ALIGNED_NEW, aligned_new as *const c_void);
        }
    }
}

/// Bytes that start as zeros, in memory that is kept if it is large.
pub(crate) struct Block {
    start: *mut c_void,
    bytes: usize,
}

// SAFETY: it owns its memory, which any thread may free.
unsafe impl Send for Block {}

impl Block {
    pub(crate) fn zeroed(bytes: usize) -> std::io::Result<Self> {
        let mut start = null_mut();
        // SAFETY: the alignment is a valid one, and the block has the bytes that are cleared.
        unsafe {
            if let error @ 1.. = allocate(&mut start, ALIGNMENT, bytes.max(1)) {
                return Err(std::io::Error::from_raw_os_error(error));
            }
            start.write_bytes(0, bytes);
        }
        Ok(Self { start, bytes })
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block is ours, and was cleared.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.bytes) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it is from `allocate`.
        unsafe { release(self.start) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn kept_blocks_never_raise_the_peak_and_a_repeated_round_takes_no_new_one() {
        let mut random = Random::new(1);
        let mut kept = Kept::NONE;
        let mut peak = 0;
        for _ in 0..200 {
            let sizes = Vec::from_iter((0..1 + random.below(9)).map(|_| 1 << random.below(12)));
            let mut made = 0;
            for _ in 0..20 {
                made = 0;
                let mut used = Vec::new();
                for &bytes in &sizes {
                    let block = kept.take(bytes, 5).unwrap_or_else(|_| {
                        made += 1;
                        Spare { address: 0, bytes }
                    });
                    assert!(block.bytes >= bytes);
                    used.push(block);
                    let total = |blocks: &[Spare]| blocks.iter().map(|it| it.bytes).sum::<usize>();
                    peak = total(&used).max(peak);
                    assert!(total(&used) + total(&kept.spares) <= peak + 5);
                }
                kept.spares.extend(used);
            }
            assert_eq!(made, 0, "{sizes:?}");
        }
    }

    #[test]
    fn a_block_that_was_written_to_comes_back_as_zeros() {
        for _ in 0..3 {
            let mut block = Block::zeroed(LARGE + 5).unwrap();
            assert!(block.len() == LARGE + 5 && block.iter().all(|&byte| byte == 0));
            block.fill(7);
        }
    }
}
