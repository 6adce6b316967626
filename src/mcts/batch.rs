//! Leaves on their way to an evaluation.

use std::sync::Arc;

use super::Cache;

/// The leaves of one [`Tree::select`](super::Tree::select). Use it again and again: it keeps its
/// memory. Its leaves must be completed or cancelled before it is dropped.
pub struct Batch<G> {
    /// The first `path_ends.len()` are the leaves. All follow from the root with `root_id`.
    pub(super) games: Vec<G>,
    pub(super) root_id: Option<u64>,
    /// The nodes' addresses from the root to each leaf, one path after another.
    pub(super) paths: Vec<u32>,
    pub(super) path_ends: Vec<usize>,
    /// The nodes of paths that met a pending leaf. Their virtual loss steers the next tries away.
    pub(super) collided: Vec<u32>,
    /// Room for one leaf's legal actions, and for their priors.
    pub(super) actions: Vec<usize>,
    pub(super) priors: Vec<f32>,
    pub(super) cache: Option<Arc<Cache>>,
    pub(super) collisions: u64,
}

impl<G> Batch<G> {
    /// A batch with no cache.
    pub fn new() -> Self {
        Self {
            games: Vec::new(),
            root_id: None,
            paths: Vec::new(),
            path_ends: Vec::new(),
            collided: Vec::new(),
            actions: Vec::new(),
            priors: Vec::new(),
            cache: None,
            collisions: 0,
        }
    }

    /// A batch that takes no leaf which `cache` knows, and adds its own to it.
    pub fn with_cache(cache: Arc<Cache>) -> Self {
        Self { cache: Some(cache), ..Self::new() }
    }

    /// The states that wait for an evaluation.
    pub fn leaves(&self) -> &[G] {
        &self.games[..self.path_ends.len()]
    }

    /// How many selections so far met a leaf that was already waiting, and were discarded.
    pub fn duplicates(&self) -> u64 {
        self.collisions
    }

    pub(super) fn path(&self, leaf: usize) -> &[u32] {
        let start = leaf.checked_sub(1).map_or(0, |previous| self.path_ends[previous]);
        &self.paths[start..self.path_ends[leaf]]
    }
}

impl<G> Default for Batch<G> {
    fn default() -> Self {
        Self::new()
    }
}
