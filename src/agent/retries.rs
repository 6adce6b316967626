//! Which lost groups are played again, and which of them on an actor of their own.
//!
//! A crash costs every group in flight, and only one of them may be its cause. So the last try of
//! such a group is made alone, and only the one at fault runs out of tries.

use std::collections::{BTreeMap, BTreeSet};

use super::assembly::Purpose;

const TRIES: u32 = 3;

/// Whose fault a loss may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
    /// Nothing else was lost with it.
    Own,
    /// A process has ended, with all that it was playing.
    Shared,
}

struct Losses {
    count: u32,
    last: Blame,
}

#[derive(Default)]
pub(super) struct Retries {
    losses: BTreeMap<Purpose, Losses>,
    /// The actors whose last order has them to itself.
    alone: BTreeSet<usize>,
}

impl Retries {
    /// Counts a loss, and returns whether there is another try.
    pub(super) fn grant(&mut self, purpose: Purpose, blame: Blame) -> bool {
        let losses = self.losses.entry(purpose).or_insert(Losses { count: 0, last: blame });
        losses.count += 1;
        losses.last = blame;
        losses.count < TRIES
    }

    /// Whether `actor`, which has `load` episodes, may be given this group.
    pub(super) fn may_play(&self, purpose: Purpose, actor: usize, load: usize) -> bool {
        load == 0 || !self.is_suspect(purpose) && !self.alone.contains(&actor)
    }

    pub(super) fn ordered(&mut self, purpose: Purpose, actor: usize) {
        match self.is_suspect(purpose) {
            true => self.alone.insert(actor),
            false => self.alone.remove(&actor),
        };
    }

    /// The group has had its verdict.
    pub(super) fn forget(&mut self, purpose: Purpose) {
        self.losses.remove(&purpose);
    }

    fn is_suspect(&self, purpose: Purpose) -> bool {
        self.losses
            .get(&purpose)
            .is_some_and(|it| it.count + 1 == TRIES && it.last == Blame::Shared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_try_after_a_crash_is_made_alone() {
        let [crashed, refused, fresh] = [0, 1, 2].map(Purpose::Train);
        let mut retries = Retries::default();
        assert!(retries.grant(crashed, Blame::Shared) && retries.may_play(crashed, 0, 8));
        assert!(retries.grant(crashed, Blame::Shared) && !retries.may_play(crashed, 0, 8));
        assert!(retries.grant(refused, Blame::Own) && retries.grant(refused, Blame::Own));
        assert!(retries.may_play(refused, 0, 8));

        retries.ordered(crashed, 0);
        assert!(!retries.may_play(fresh, 0, 8) && retries.may_play(fresh, 1, 8));
        assert!(!retries.grant(crashed, Blame::Shared));
        retries.ordered(fresh, 0);
        assert!(retries.may_play(refused, 0, 8));
    }
}
