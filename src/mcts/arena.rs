//! Words that any thread can allocate without a lock, up to a cap.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The first address, which is also the size of the first chunk.
const FIRST: usize = 1 << 8;

/// Memory is taken a chunk at a time, so that a small tree is small whatever its cap. Chunk `k` has
/// the addresses from `2^k` to `2^(k+1)`, and no allocation crosses from one into the next.
pub(super) struct Arena {
    chunks: Box<[OnceLock<Box<[AtomicU64]>>; 32]>,
    used: AtomicUsize,
    capacity: usize,
}

impl Arena {
    pub(super) fn new(bytes: usize) -> Self {
        Self { chunks: Box::default(), used: AtomicUsize::new(FIRST), capacity: bytes / 8 }
    }

    /// The address of `words` that hold leftovers. It is never 0.
    pub(super) fn allocate(&self, words: usize) -> Option<u32> {
        let start = |used: usize| {
            let next_chunk = 2 << used.ilog2();
            if used + words <= next_chunk {
                used
            } else {
                words.next_power_of_two().max(next_chunk)
            }
        };
        let end = |used| Some(start(used) + words).filter(|&end| end <= self.capacity);
        let address = start(self.used.fetch_update(Relaxed, Relaxed, end).ok()?);
        let chunk = address.ilog2() as usize;
        self.chunks[chunk].get_or_init(|| {
            // The system zeroes these pages as they are touched, and they are collected in place.
            let zeros = vec![0; (self.capacity - (1 << chunk)).min(1 << chunk)];
            zeros.into_iter().map(AtomicU64::new).collect()
        });
        Some(address as u32)
    }

    pub(super) fn words(&self, address: u32, count: usize) -> &[AtomicU64] {
        let number = (address | 1).ilog2();
        let chunk = self.chunks[number as usize].get().expect("an allocated address");
        &chunk[(address ^ 1 << number) as usize..][..count]
    }

    /// Frees every allocation, and keeps the memory.
    pub(super) fn clear(&mut self) {
        *self.used.get_mut() = FIRST;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_follows_the_use_and_stops_at_the_cap() {
        let taken = |arena: &Arena| -> usize {
            arena.chunks.iter().filter_map(OnceLock::get).map(|chunk| 8 * chunk.len()).sum()
        };
        let large = Arena::new(450 << 20);
        (0..32).for_each(|_| assert!(large.allocate(16).is_some()));
        assert_eq!(taken(&large), 6144);

        let small = Arena::new(600_000);
        let mut end = 0;
        for words in [7, 16_000, 1, 362].into_iter().cycle() {
            let Some(address) = small.allocate(words) else { break };
            assert!(address as usize >= end && small.words(address, words).len() == words);
            end = address as usize + words;
        }
        assert!(end > 40_000 && taken(&small) <= 600_000);
    }
}
