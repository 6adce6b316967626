//! Go as the search sees it: a win counts most, and a wider margin a little more.
//!
//! Without that, all moves of a decided game are equally good, and teach nothing.

use crate::error::Result;
use crate::go::{Game, Symmetry};
use crate::mcts;
use crate::model::TowerShape;
use crate::model::tower::Evaluations;
use crate::random::Random;

pub(super) const SCORE_WEIGHT: f32 = 0.3;

#[derive(Clone)]
pub(super) struct ScoredGame {
    pub(super) game: Game,
    score_weight: f32,
    ends_when_ahead: bool,
}

impl ScoredGame {
    /// Only a network with ownership can tell a lead.
    pub(super) fn new(game: Game, shape: &TowerShape, score_weight: f32) -> Self {
        let score_weight = if shape.ownership { score_weight } else { 0.0 };
        Self { game, score_weight, ends_when_ahead: true }
    }

    /// With a margin, the winner goes on for a wider one. So self-play captures the dead stones,
    /// and its last position tells who owns each point.
    pub(super) fn played_for_points(self) -> Self {
        Self { ends_when_ahead: self.score_weight == 0.0, ..self }
    }

    /// The chance to win that `utility` stands for, were the game close.
    pub(super) fn win_rate(&self, utility: f32) -> f32 {
        ((utility / (1.0 - self.score_weight)).clamp(-1.0, 1.0) + 1.0) / 2.0
    }

    fn utility(&self, value: f32, lead: f32) -> f32 {
        let margin = lead / (lead.abs() + 2.0 * self.game.position().size() as f32);
        value + self.score_weight * (margin - value)
    }
}

/// Leaves the logits and the utility of `leaves` in `found`. `seed` picks their symmetries.
pub(super) fn evaluate<'a>(
    shape: &TowerShape,
    leaves: impl Iterator<Item = &'a ScoredGame> + Clone,
    seed: u64,
    found: &mut Evaluations,
    compute: impl FnOnce(&mut Evaluations) -> Result<()>,
) -> Result<()> {
    let symmetry = |leaf: &ScoredGame| {
        Symmetry::all()[Random::new(seed ^ mcts::Game::key(leaf).unwrap_or(0)).below(8)]
    };
    found.evaluate(shape, leaves.clone().map(|leaf| (&leaf.game, symmetry(leaf))), compute)?;
    for ((leaf, value), &lead) in leaves.zip(&mut found.values).zip(&found.leads) {
        *value = leaf.utility(*value, lead);
    }
    Ok(())
}

impl mcts::Game for ScoredGame {
    fn actions(&self) -> usize {
        self.game.actions()
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        self.game.legal_actions(actions);
    }

    fn play(&mut self, action: usize) {
        mcts::Game::play(&mut self.game, action);
    }

    fn outcome(&self) -> Option<f32> {
        let result = self.game.outcome()?;
        Some(self.utility(result, result * self.game.score().abs()))
    }

    fn winning_action(&self) -> Option<usize> {
        self.ends_when_ahead.then(|| self.game.winning_action()).flatten()
    }

    fn rewind(&mut self, earlier: &Self) {
        self.game.rewind(&earlier.game);
    }

    fn key(&self) -> Option<u64> {
        self.game.key()
    }
}
