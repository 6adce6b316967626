//! Many searches on one thread, whose leaves fill a device together.

use std::mem::take;

use super::Settings;
use super::messages::Effort;
use super::scored::{self, ScoredGame};
use crate::error::Result;
use crate::go::Game;
use crate::mcts::{self, Batch, FirstPlay, Tree};
use crate::model::tower::{Evaluations, Evaluator, Prepared};
use crate::random::Random;

/// A search for one move after another.
pub(super) struct GameSearch {
    pub(super) tree: Tree<ScoredGame>,
    /// The simulations at which this move has been searched enough.
    pub(super) target: u32,
    batch: Batch<ScoredGame>,
}

impl GameSearch {
    pub(super) fn new(
        game: Game,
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
            memory_bytes: (1 << 20) + 16 * nodes * (network.points() + 8),
            seed,
            ..mcts::Settings::default()
        };
        let game = ScoredGame::new(game, network, search.score_weight as f32).played_for_points();
        Ok(Self { tree: Tree::new(game, tree_settings)?, target: 0, batch: Batch::new() })
    }

    pub(super) fn game(&self) -> &Game {
        &self.tree.game().game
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
    pub(super) fn round(
        &mut self,
        prepared: &Prepared,
        mut searches: Vec<&mut GameSearch>,
    ) -> Result<()> {
        for GameSearch { tree, batch, target } in &mut searches {
            tree.select(batch, self.leaves, *target);
        }
        let leaves = searches.iter().flat_map(|search| search.batch.leaves());
        if leaves.clone().next().is_none() {
            return Ok(());
        }
        let seed = self.random.next_u64();
        let compute = |found: &mut Evaluations| self.evaluator.compute(prepared, found);
        scored::evaluate(self.evaluator.shape(), leaves, seed, &mut self.found, compute)?;
        self.effort.evaluations += self.found.values.len() as u64;
        self.effort.device_seconds += take(&mut self.found.device_time).as_secs_f64();
        let actions = self.evaluator.shape().points() + 1;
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
