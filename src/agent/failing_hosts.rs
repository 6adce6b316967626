//! Actors on other hosts whose environment has lost their last group.
//!
//! A host with a broken tool answers fastest, so it would get most prompts, and lose them.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::run::back_off;

#[derive(Default)]
pub(super) struct FailingActors {
    by_actor: BTreeMap<usize, BackOff>,
}

struct BackOff {
    /// The groups that the actor has lost in a row.
    losses: u32,
    until: Instant,
}

impl FailingActors {
    pub(super) fn has(&self, actor: usize) -> bool {
        self.by_actor.contains_key(&actor)
    }

    /// Returns how many groups `actor` has lost in a row.
    pub(super) fn add_loss(&mut self, actor: usize, now: Instant) -> u32 {
        let losses =
            self.by_actor.get(&actor).map_or(1, |earlier| earlier.losses.saturating_add(1));
        self.by_actor.insert(actor, BackOff { losses, until: now + back_off(losses) });
        losses
    }

    pub(super) fn forget(&mut self, actor: usize) {
        self.by_actor.remove(&actor);
    }

    /// A failing actor gets one group at a time, with back-off, until one succeeds.
    pub(super) fn may_play(&self, actor: usize, load: usize) -> bool {
        self.by_actor.get(&actor).is_none_or(|wait| load == 0 && wait.until <= Instant::now())
    }
}
