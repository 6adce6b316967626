//! Go as the search sees it: a win counts most, and a wider margin a little more.
//!
//! Without that, all moves of a decided game are equally good, and teach nothing.

use std::sync::Arc;

use crate::error::Result;
use crate::go::{Game, Symmetry};
use crate::mcts;
use crate::model::evaluator::Prediction;
use crate::model::{TowerShape, katago};
use crate::zero::leaf::Leaf;

pub(crate) const SCORE_WEIGHT: f32 = 0.3;

#[derive(Clone)]
pub(crate) struct ScoredGame {
    pub(super) game: Game,
    score_weight: f32,
    ends_when_ahead: bool,
    has_katagos_inputs: bool,
    /// The only moves that the next turn may take.
    allowed: Option<Arc<[usize]>>,
}

impl ScoredGame {
    /// Only a network with ownership can tell a lead.
    pub(super) fn new(game: Game, shape: &TowerShape, score_weight: f32) -> Self {
        Self {
            game,
            score_weight: if shape.ownership { score_weight } else { 0.0 },
            ends_when_ahead: true,
            has_katagos_inputs: shape.planes == katago::PLANES,
            allowed: None,
        }
    }

    /// With a margin, the winner goes on for a wider one. So self-play captures the dead stones,
    /// and its last position tells who owns each point.
    pub(super) fn played_for_points(self) -> Self {
        Self { ends_when_ahead: self.score_weight == 0.0, ..self }
    }

    /// With only these legal `moves` in this turn, of which there is at least one.
    pub(super) fn restricted_to(self, moves: Vec<usize>) -> Self {
        Self { allowed: Some(moves.into()), ..self }
    }

    /// The chance to win that `utility` stands for, were the game close.
    pub(super) fn win_rate(&self, utility: f32) -> f32 {
        ((utility / (1.0 - self.score_weight)).clamp(-1.0, 1.0) + 1.0) / 2.0
    }

    fn utility(&self, value: f32, lead: f32) -> f32 {
        let margin = lead / (lead.abs() + 2.0 * self.game.position().size() as f32);
        value + self.score_weight * (margin - value)
    }

    /// The rules alone cannot count a game with dead stones, so the network judges it after two
    /// passes, as if play went on.
    fn can_end(&self) -> bool {
        !self.game.rules().removes_dead_stones()
    }
}

impl Leaf for ScoredGame {
    fn symmetries(&self) -> usize {
        Symmetry::all().len()
    }

    fn write_input(&self, symmetry: usize, words: &mut [u32], scalars: &mut [f32]) -> Result<()> {
        let symmetry = Symmetry::all()[symmetry];
        if self.has_katagos_inputs {
            self.game.write_katago_inputs(symmetry, words, scalars);
        } else {
            self.game.view().write_words(symmetry, words);
            scalars[0] = self.game.komi_for(self.game.to_move());
        }
        Ok(())
    }

    fn read_output(&self, symmetry: usize, found: &Prediction<'_>, logits: &mut [f32]) -> f32 {
        let position = self.game.position();
        let symmetry = Symmetry::all()[symmetry];
        symmetry.for_each(position.size(), |point, seen| logits[point] = found.logits[seen]);
        logits[position.pass()] = found.logits[position.pass()];
        self.utility(found.value, found.lead)
    }
}

impl mcts::Game for ScoredGame {
    fn actions(&self) -> usize {
        self.game.actions()
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        match &self.allowed {
            Some(allowed) => actions.extend_from_slice(allowed),
            None => self.game.legal_actions(actions),
        }
    }

    fn play(&mut self, action: usize) {
        self.allowed = None;
        mcts::Game::play(&mut self.game, action);
    }

    fn outcome(&self) -> Option<f32> {
        let result = self.can_end().then(|| self.game.outcome())??;
        Some(self.utility(result, result * self.game.score().abs()))
    }

    fn winning_action(&self) -> Option<usize> {
        let may_end = self.ends_when_ahead && self.can_end() && self.allowed.is_none();
        may_end.then(|| self.game.winning_action())?
    }

    fn rewind(&mut self, earlier: &Self) {
        self.allowed.clone_from(&earlier.allowed);
        self.game.rewind(&earlier.game);
    }

    fn key(&self) -> Option<u64> {
        self.game.key()
    }
}
