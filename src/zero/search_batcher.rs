//! Many searches on one thread, whose leaves fill a device together.

use std::mem::take;

use super::game::SelfPlayGame;
use super::leaf::Evaluations;
use super::messages::Effort;
use super::{Choice, Settings};
use crate::error::Result;
use crate::mcts::{self, Batch, FirstPlay, Tree};
use crate::model::evaluator::{Evaluator, Prepared};
use crate::random::Random;

/// A search for one move after another.
pub(super) struct GameSearch<G> {
    pub(super) tree: Tree<G>,
    /// The simulations at which this move has been searched enough.
    pub(super) target: u32,
    batch: Batch<G>,
}

impl<G: SelfPlayGame> GameSearch<G> {
    pub(super) fn new(
        game: G,
        settings: &Settings,
        temperature_moves: usize,
        seed: u64,
    ) -> Result<Self> {
        let Settings { search, network, rating, .. } = settings;
        let first_play = match search.first_play_is_relative {
            true => FirstPlay::Reduction(-search.first_play as f32),
            false => FirstPlay::Value(search.first_play as f32),
        };
        // Room for what piles up over a long forced sequence.
        let nodes =
            16 * search.simulations.max(search.fast_simulations).max(rating.simulations) as usize;
        let tree_settings = mcts::Settings {
            c_puct: search.c_puct as f32,
            first_play,
            temperature_moves,
            memory_bytes: (1 << 20) + 16 * nodes * (network.actions() + 8),
            seed,
            ..mcts::Settings::default()
        };
        Ok(Self { tree: Tree::new(game, tree_settings)?, target: 0, batch: Batch::new() })
    }

    /// The move of a search that is done.
    pub(super) fn choose(&self) -> Result<usize> {
        match self.tree.choose() {
            Some(action) => Ok(action),
            // Only rules that have failed end a game in the middle of its search.
            None => self.tree.game().result().map(|_| unreachable!("a root that was searched")),
        }
    }

    /// The worth of `action` to its player, and of the position. A move that was drawn by chance may
    /// be hopeless while the game is not, and so may the most visited one once it is refuted.
    pub(super) fn values(&self, action: usize) -> [f32; 2] {
        let edges = self.tree.edges();
        let value = Choice::among(&edges, &self.tree, action).value;
        [value, edges[0].value.map_or(value, |it| it.max(value))]
    }

    pub(super) fn is_done(&self) -> bool {
        self.tree.simulations() >= self.target || self.tree.is_full()
    }
}

pub(super) struct SearchBatcher {
    pub(super) evaluator: Evaluator,
    found: Evaluations,
    pub(super) random: Random,
    /// The leaves that each search gives to a batch.
    leaves: usize,
    pub(super) effort: Effort,
}

impl SearchBatcher {
    pub(super) fn new(evaluator: Evaluator, leaves: usize) -> Self {
        let found = Evaluations::default();
        Self { evaluator, found, random: Random::new(0), leaves, effort: Effort::default() }
    }

    /// Advances all `searches` by one batch.
    pub(super) fn round<G: SelfPlayGame>(
        &mut self,
        prepared: &Prepared,
        mut searches: Vec<&mut GameSearch<G>>,
    ) -> Result<()> {
        for GameSearch { tree, batch, target } in &mut searches {
            tree.select(batch, self.leaves, *target);
        }
        let leaves = searches.iter().flat_map(|search| search.batch.leaves());
        if leaves.clone().next().is_none() {
            return Ok(());
        }
        let seed = self.random.next_u64();
        let widths = self.evaluator.widths;
        self.found
            .evaluate(widths, leaves, Some(seed), |it| self.evaluator.compute(prepared, it))?;
        self.effort.evaluations += self.found.values.len() as u64;
        self.effort.device_seconds += take(&mut self.found.batch.device_time).as_secs_f64();
        let actions = widths.actions;
        let mut start = 0;
        for GameSearch { tree, batch, .. } in searches {
            let end = start + batch.leaves().len();
            let logits = &self.found.logits[start * actions..end * actions];
            tree.complete(batch, logits, &self.found.values[start..end])?;
            start = end;
        }
        Ok(())
    }
}
