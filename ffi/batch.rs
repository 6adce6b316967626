use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use super::boundary::{free, kf_status};
use super::game::AnyGame;
use super::pointers::{give, list, set};
use super::tree::kf_tree;
use crate::ensure;
use crate::mcts::{Batch, Game, Tree};

/// Leaves of one tree on their way to an evaluation. A tree can have many in flight, and one
/// evaluation can serve the batches of many trees.
pub struct kf_batch {
    tree: kf_tree,
    batch: Batch<AnyGame>,
}

impl kf_batch {
    /// Lets `change` select or settle leaves, and keeps the tree's count of the batches with any.
    fn change<T>(&mut self, change: impl FnOnce(&Tree<AnyGame>, &mut Batch<AnyGame>) -> T) -> T {
        let was_busy = !self.batch.leaves().is_empty();
        let result = change(&self.tree.read(), &mut self.batch);
        self.tree.busy_batches.fetch_add(usize::from(!self.batch.leaves().is_empty()), Relaxed);
        self.tree.busy_batches.fetch_sub(usize::from(was_busy), Relaxed);
        result
    }
}

impl Drop for kf_batch {
    fn drop(&mut self) {
        self.change(Tree::cancel);
    }
}

/// Ownership: gives `batch`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_batch_new(
    tree: Option<&kf_tree>,
    batch: *mut *mut kf_batch,
) -> kf_status {
    with!(|tree| give(output!(batch), kf_batch { tree: tree.clone(), batch: tree.batch() }))
}

/// Cancels any leaves that it holds.
/// Ownership: takes `batch`. Threads: one per batch.
#[unsafe(no_mangle)]
pub extern "C" fn kf_batch_free(batch: Option<Box<kf_batch>>) {
    free(batch);
}

/// Selects up to `capacity` different leaves, without taking the root past `simulations`. There may
/// be none while the search still goes on: ends of the game and cached leaves are scored at once.
/// Ownership: lends the states until the batch is completed or cancelled. Threads: one per batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_batch_select(
    batch: Option<&mut kf_batch>,
    simulations: u32,
    states: *mut *const c_void,
    capacity: usize,
    count: *mut usize,
) -> kf_status {
    with!(|batch| {
        let count = output!(count);
        let states = arg!(array_mut(states, capacity));
        ensure!(capacity > 0, "capacity is 0");
        ensure!(
            batch.batch.leaves().is_empty(),
            "complete or cancel a batch before it is used again"
        );
        batch.change(|tree, batch| {
            tree.select(batch, capacity, simulations);
            tree.game().check().inspect_err(|_| tree.cancel(batch))
        })?;
        set(count, list(states, batch.batch.leaves().iter().map(AnyGame::address))?)
    })
}

/// Takes what a kf_evaluate_fn would write, for all `count` leaves. NaN cancels the batch.
/// Ownership: borrows. Threads: one per batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_batch_complete(
    batch: Option<&mut kf_batch>,
    logits: *const f32,
    values: *const f32,
    count: usize,
) -> kf_status {
    with!(|batch| {
        let actions = batch.tree.read().game().actions();
        let leaves = batch.batch.leaves().len();
        ensure!(count == leaves, "the batch holds {leaves} leaves, not {count}");
        let logits = arg!(array(logits, count * actions));
        let values = arg!(array(values, count));
        Ok(batch.change(|tree, batch| tree.complete(batch, logits, values))?)
    })
}

/// Gives the leaves back unevaluated. None of their virtual loss remains.
/// Ownership: borrows. Threads: one per batch.
#[unsafe(no_mangle)]
pub extern "C" fn kf_batch_cancel(batch: Option<&mut kf_batch>) -> kf_status {
    with!(|batch| {
        batch.change(Tree::cancel);
        Ok(())
    })
}
