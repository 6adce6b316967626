//! Words that any thread can allocate without a lock, up to a cap.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// Memory is taken a chunk at a time, and no allocation crosses from one into the next.
const CHUNK_WORDS: usize = 1 << 14;

pub(super) struct Arena {
    chunks: Box<[OnceLock<Box<[AtomicU64]>>]>,
    used: AtomicUsize,
}

impl Arena {
    pub(super) fn new(bytes: usize) -> Self {
        let chunks = (0..bytes / 8 / CHUNK_WORDS).map(|_| OnceLock::new()).collect();
        Self { chunks, used: AtomicUsize::new(1) }
    }

    /// The address of `words` that hold leftovers. It is never 0.
    pub(super) fn allocate(&self, words: usize) -> Option<u32> {
        let start = |used: usize| {
            let fits = used % CHUNK_WORDS + words <= CHUNK_WORDS;
            if fits { used } else { used.next_multiple_of(CHUNK_WORDS) }
        };
        let capacity = self.chunks.len() * CHUNK_WORDS;
        let end = |used| Some(start(used) + words).filter(|&end| end <= capacity);
        let address = start(self.used.fetch_update(Relaxed, Relaxed, end).ok()?);
        self.chunks[address / CHUNK_WORDS]
            .get_or_init(|| (0..CHUNK_WORDS).map(|_| AtomicU64::new(0)).collect());
        Some(address as u32)
    }

    pub(super) fn words(&self, address: u32, count: usize) -> &[AtomicU64] {
        let chunk =
            self.chunks[address as usize / CHUNK_WORDS].get().expect("an allocated address");
        &chunk[address as usize % CHUNK_WORDS..][..count]
    }

    /// Frees every allocation, and keeps the memory.
    pub(super) fn clear(&mut self) {
        *self.used.get_mut() = 1;
    }
}
