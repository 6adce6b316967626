//! The threads that feed one tree's leaves to the devices, and the one that oversees them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::Engine;
use super::helpers::Helpers;
use crate::error::Result;
use crate::mcts::{Batch, Tree};
use crate::model::tower::Evaluations;
use crate::zero::scored::{self, Scored};

/// How often a search is looked in on.
pub(super) const TICK: Duration = Duration::from_millis(2);
/// How long a thread rests when all that can be selected is in other threads' batches.
const NAP: Duration = Duration::from_micros(100);

/// How long a thread rests after another host has failed it.
const SETBACK: Duration = Duration::from_millis(10);

impl Engine {
    /// Searches up to `limit` simulations, for as long as `goes_on` says.
    pub(super) fn search(
        &self,
        limit: u32,
        mut goes_on: impl FnMut(&Self, &Tree<Scored>) -> bool,
    ) -> Result<()> {
        let tree = self.tree.as_ref().expect("a tree");
        let stop = &AtomicBool::new(false);
        // However little time there is, the root is evaluated.
        self.search_on(0, tree, 1, stop)?;
        if !goes_on(self, tree) {
            return Ok(());
        }
        let overseer = &std::thread::current();
        std::thread::scope(|scope| {
            let work = |device| {
                scope.spawn(move || {
                    let searched = self.search_on(device, tree, limit, stop);
                    stop.store(true, Relaxed);
                    overseer.unpark();
                    searched
                })
            };
            let devices =
                (0..self.devices.len()).cycle().take(self.devices.len() * self.threads_per_device);
            let (threads, mut helped): (Vec<_>, _) = (devices.map(work).collect(), 0);
            while !stop.load(Relaxed)
                && !threads.iter().any(|it| it.is_finished())
                && goes_on(self, tree)
            {
                while let Some(helpers) = self.helpers.as_ref().filter(|it| it.threads() > helped) {
                    scope.spawn(move || self.search_with(helpers, tree, limit, stop));
                    helped += 1;
                }
                std::thread::park_timeout(TICK);
            }
            stop.store(true, Relaxed);
            threads.into_iter().try_for_each(join)
        })
    }

    fn search_on(
        &self,
        device: usize,
        tree: &Tree<Scored>,
        limit: u32,
        stop: &AtomicBool,
    ) -> Result<()> {
        let (evaluator, prepared) = &self.devices[device];
        self.feed(tree, limit, stop, Some(&self.slowest_batch), |found| {
            evaluator.compute(prepared, found)
        })
    }

    /// A batch that fails there goes back to the tree, and the other threads take its leaves.
    fn search_with(&self, helpers: &Helpers, tree: &Tree<Scored>, limit: u32, stop: &AtomicBool) {
        let ask = |found: &mut Evaluations| found.compute_elsewhere(|it| helpers.ask(it, stop));
        // Nothing waits for these batches when the time is up, so their time is not counted.
        while self.feed(tree, limit, stop, None, ask).is_err() && !stop.load(Relaxed) {
            std::thread::sleep(SETBACK);
        }
    }

    fn feed(
        &self,
        tree: &Tree<Scored>,
        limit: u32,
        stop: &AtomicBool,
        slowest: Option<&AtomicU64>,
        compute: impl Fn(&mut Evaluations) -> Result<()>,
    ) -> Result<()> {
        let mut batch = Batch::with_cache(Arc::clone(&self.cache));
        let mut found = Evaluations::default();
        while tree.simulations() < limit && !stop.load(Relaxed) && !tree.is_full() {
            let started = Instant::now();
            // A young tree has few leaves that are worth a look.
            let count = (1 + tree.simulations() as usize / 4).min(self.settings.batch);
            let leaves = tree.select(&mut batch, count, limit);
            if leaves.is_empty() {
                std::thread::sleep(if tree.in_flight() > 0 { NAP } else { Duration::ZERO });
                continue;
            }
            scored::evaluate(self.shape(), leaves.iter(), self.settings.seed, &mut found, &compute)
                .inspect_err(|_| tree.cancel(&mut batch))?;
            tree.complete(&mut batch, &found.logits, &found.values)?;
            let took = started.elapsed().as_micros() as u64;
            slowest
                .map(|it| it.update(Relaxed, Relaxed, |slowest| took.max(slowest - slowest / 16)));
        }
        Ok(())
    }
}

pub(super) fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
