//! The threads that feed one tree's leaves to the devices, and the one that oversees them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::remote::RemoteEvaluators;
use super::{DeviceNetwork, Searcher};
use crate::error::Result;
use crate::mcts::{Batch, Tree};
use crate::model::evaluator::PositionBatch;
use crate::zero::leaf::{Evaluations, Leaf};

/// How often a search is asked whether it goes on.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// How long a thread rests when all that can be selected is in other threads' batches.
const BUSY_POLL: Duration = Duration::from_micros(100);
/// How long a thread rests after another host has failed it.
const RETRY_DELAY: Duration = Duration::from_millis(10);

type Observer<'s, L> = &'s (dyn Fn(&[L], &Evaluations) + Sync);

pub(in crate::zero) struct Search<'s, L> {
    pub(in crate::zero) tree: &'s Tree<L>,
    /// The most simulations that the root is to have.
    pub(in crate::zero) limit: u32,
    /// It sees each batch. No leaf is then taken from the cache.
    pub(in crate::zero) observer: Option<Observer<'s, L>>,
}

impl Searcher {
    /// Searches for as long as `goes_on` says.
    pub(in crate::zero) fn search<L: Leaf>(
        &self,
        search: Search<'_, L>,
        mut goes_on: impl FnMut(&Tree<L>) -> bool,
    ) -> Result<()> {
        let Search { tree, limit, observer } = search;
        let stop = &AtomicBool::new(false);
        let search_on = |device: &DeviceNetwork, limit| {
            let slowest = Some(&self.slowest_batch_micros);
            self.feed(&Search { tree, limit, observer }, stop, slowest, |batch| {
                device.compute(batch)
            })
        };
        // However little time there is, the root is evaluated.
        search_on(&self.devices[0], 1)?;
        if !goes_on(tree) {
            return Ok(());
        }
        // A batch that fails on another host goes back to the tree, for the other threads to take.
        let search_with = |remote: &RemoteEvaluators| {
            let ask =
                |batch: &mut PositionBatch| batch.compute_elsewhere(|it| remote.ask(it, stop));
            // Nothing waits for these batches when the time is up, so their time is not counted.
            while self.feed(&search, stop, None, ask).is_err() && !stop.load(Relaxed) {
                std::thread::sleep(RETRY_DELAY);
            }
        };
        let overseer = &std::thread::current();
        std::thread::scope(|scope| {
            let work = |device| {
                scope.spawn(move || {
                    let searched = search_on(device, limit);
                    stop.store(true, Relaxed);
                    overseer.unpark();
                    searched
                })
            };
            let devices = std::iter::repeat_n(&self.devices, self.threads_per_device).flatten();
            let threads = Vec::from_iter(devices.map(work));
            let mut remote_threads = 0;
            while !stop.load(Relaxed) && !threads.iter().any(|it| it.is_finished()) && goes_on(tree)
            {
                while let Some(remote) = &self.remote
                    && remote.threads() > remote_threads
                {
                    scope.spawn(move || search_with(remote));
                    remote_threads += 1;
                }
                std::thread::park_timeout(CHECK_INTERVAL);
            }
            stop.store(true, Relaxed);
            threads.into_iter().try_for_each(join)
        })
    }

    fn feed<L: Leaf>(
        &self,
        &Search { tree, limit, observer }: &Search<'_, L>,
        stop: &AtomicBool,
        slowest: Option<&AtomicU64>,
        compute: impl Fn(&mut PositionBatch) -> Result<()>,
    ) -> Result<()> {
        let mut batch =
            observer.map_or_else(|| Batch::with_cache(Arc::clone(&self.cache)), |_| Batch::new());
        let mut found = Evaluations::default();
        while tree.simulations() < limit && !stop.load(Relaxed) && !tree.is_full() {
            let started = Instant::now();
            // A young tree has few leaves that are worth a look.
            let count = (1 + tree.simulations() as usize / 4).min(self.settings.batch);
            let leaves = tree.select(&mut batch, count, limit);
            if leaves.is_empty() {
                std::thread::sleep(if tree.in_flight() > 0 { BUSY_POLL } else { Duration::ZERO });
                continue;
            }
            let evaluated =
                found.evaluate(self.widths(), leaves.iter(), Some(self.settings.seed), &compute);
            if let Some(observer) = observer.filter(|_| evaluated.is_ok()) {
                observer(leaves, &found);
            }
            evaluated.inspect_err(|_| tree.cancel(&mut batch))?;
            tree.complete(&mut batch, &found.logits, &found.values)?;
            let took = started.elapsed().as_micros() as u64;
            slowest.map(|it| it.update(Relaxed, Relaxed, |old| took.max(old - old / 16)));
        }
        Ok(())
    }
}

pub(super) fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
