//! The means of what a network has said in one search, beside the worth that the tree keeps.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::go::{Game, Symmetry};
use crate::os::lock;
use crate::zero::go::ScoredGame;
use crate::zero::leaf::Evaluations;

/// For Black.
#[derive(Clone, Copy, Default)]
pub(in crate::zero::go) struct Outlook {
    pub(in crate::zero::go) value: f32,
    pub(in crate::zero::go) lead: f32,
}

#[derive(Default)]
struct OutlookSum {
    leaves: f64,
    value: f64,
    lead: f64,
}

#[derive(Default)]
struct Sums {
    all: OutlookSum,
    /// By the root's move.
    moves: BTreeMap<usize, OutlookSum>,
    /// For Black.
    owners: Vec<f64>,
}

/// The threads of a search share it by reference.
#[derive(Default)]
pub(in crate::zero::go) struct Tally(Mutex<Sums>);

impl Tally {
    /// Adds what was `found` of some `leaves` below `root`.
    pub(super) fn add(&self, root: &Game, leaves: &[ScoredGame], found: &Evaluations) {
        let Sums { all, moves, owners } = &mut *lock(&self.0);
        for (leaf, (symmetry, prediction)) in leaves.iter().zip(found.predictions()) {
            let sign = f64::from(leaf.game.to_move().sign());
            let first_move = leaf.game.moves_since(root).and_then(|it| it.first().copied());
            for sum in
                first_move.map(|it| moves.entry(it).or_default()).into_iter().chain([&mut *all])
            {
                sum.leaves += 1.0;
                sum.value += sign * f64::from(prediction.value);
                sum.lead += sign * f64::from(prediction.lead);
            }
            owners.resize(prediction.owners.len(), 0.0);
            if !owners.is_empty() {
                Symmetry::all()[symmetry].for_each(root.position().size(), |point, seen| {
                    owners[point] += sign * f64::from(prediction.owners[seen]);
                });
            }
        }
    }

    /// After this move of the root's. Without one, or without a leaf below it, that of the root.
    pub(in crate::zero::go) fn outlook(&self, action: Option<usize>) -> Outlook {
        let sums = lock(&self.0);
        let sum = action.and_then(|action| sums.moves.get(&action)).unwrap_or(&sums.all);
        let [value, lead] = [sum.value, sum.lead].map(|it| (it / sum.leaves.max(1.0)) as f32);
        Outlook { value, lead }
    }

    /// From 1 for Black to -1 for White. It is empty if the network predicts none.
    pub(in crate::zero::go) fn ownership(&self) -> Vec<f32> {
        let sums = lock(&self.0);
        sums.owners.iter().map(|sum| (sum / sums.all.leaves) as f32).collect()
    }
}
