//! Evaluations that need not be made again.

use std::sync::{Mutex, MutexGuard};

use crate::os::lock;

#[derive(Default)]
struct CacheEntry {
    key: Option<u64>,
    value: f32,
    logits: Vec<f32>,
}

/// The latest evaluations by [`Game::key`](super::Game::key), for any number of trees and threads.
/// It belongs to one network: when the weights change, start another.
pub struct Cache(Box<[Mutex<CacheEntry>]>);

impl Cache {
    /// Room for `entries`, each of one policy. A new one takes the place that its key names.
    pub fn new(entries: usize) -> Self {
        Self((0..entries.max(1)).map(|_| Mutex::default()).collect())
    }

    /// The value under `key`, after `read` has seen its logits.
    pub(super) fn find(&self, key: u64, actions: usize, read: impl FnOnce(&[f32])) -> Option<f32> {
        let entry = self.entry(key);
        (entry.key == Some(key) && entry.logits.len() == actions).then(|| {
            read(&entry.logits);
            entry.value
        })
    }

    pub(super) fn insert(&self, key: u64, logits: &[f32], value: f32) {
        let mut entry = self.entry(key);
        entry.key = Some(key);
        entry.value = value;
        logits.clone_into(&mut entry.logits);
    }

    fn entry(&self, key: u64) -> MutexGuard<'_, CacheEntry> {
        lock(&self.0[(key % self.0.len() as u64) as usize])
    }
}
