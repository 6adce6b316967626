//! Actors on other hosts whose environment has lost their last group.
//!
//! A host with a broken tool answers fastest, so it would get most prompts, and lose them.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::run::back_off;

/// By actor: the groups that it has lost in a row, and when it may try again.
#[derive(Default)]
pub(super) struct Ailing(BTreeMap<usize, (u32, Instant)>);

impl Ailing {
    pub(super) fn has(&self, actor: usize) -> bool {
        self.0.contains_key(&actor)
    }

    /// Returns how many it has lost in a row.
    pub(super) fn add_loss(&mut self, actor: usize, now: Instant) -> u32 {
        let losses = self.0.get(&actor).map_or(1, |it| it.0.saturating_add(1));
        self.0.insert(actor, (losses, now + back_off(losses)));
        losses
    }

    pub(super) fn forget(&mut self, actor: usize) {
        self.0.remove(&actor);
    }

    /// An ailing actor gets one group at a time, with back-off, until one succeeds.
    pub(super) fn may_play(&self, actor: usize, load: usize) -> bool {
        self.0.get(&actor).is_none_or(|&(_, next)| load == 0 && next <= Instant::now())
    }
}
