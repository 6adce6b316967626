//! Who will own each point, and so which stones are dead.

use std::time::Instant;

use super::{Engine, Tally};
use crate::error::Result;
use crate::go::{Color, Count, Game};
use crate::random::Random;
use crate::zero::go::ScoredGame;
use crate::zero::go::self_play::max_moves;

/// The search of a survey. KataGo's networks see at a glance what ours must read out.
const SIMULATIONS: u32 = 200;
const KATAGO_SIMULATIONS: u32 = 24;
/// The games that are played out for a network that predicts no ownership.
const PLAYOUTS: usize = 8;
/// Those games put no more stones than this in atari, so a seki stands and a false eye falls.
const MAX_SACRIFICE: usize = 3;

pub(super) struct Survey {
    /// From 1 for Black to -1 for White.
    pub(super) ownership: Vec<f32>,
    /// The position's worth to the player to move, if it was searched.
    pub(super) value: Option<f32>,
}

/// What a count goes by, since a dead stone is dead whoever moves first.
pub(super) fn mean_ownership([own_turn, after_pass]: &[Survey; 2]) -> Vec<f32> {
    let pairs = own_turn.ownership.iter().zip(&after_pass.ownership);
    pairs.map(|(one, other)| (one + other) / 2.0).collect()
}

impl Engine {
    /// Counts `game` by its rules, without the stones that the network takes for dead.
    pub fn count(&mut self, game: &Game) -> Result<Count> {
        if !game.rules().removes_dead_stones() {
            return Ok(game.count(&[]));
        }
        self.set_size(game.position().size())?;
        let ownership = mean_ownership(&self.survey_both(game, None)?);
        Ok(game.count(&game.position().dead_stones(&ownership)))
    }

    /// With the player to move, and after a pass of that player's. Both end by the `deadline`.
    pub(super) fn survey_both(
        &self,
        game: &Game,
        deadline: Option<Instant>,
    ) -> Result<[Survey; 2]> {
        let halfway = deadline.map(|end| end - end.saturating_duration_since(Instant::now()) / 2);
        let mut passed = game.clone();
        passed.play(game.position().pass())?;
        Ok([self.survey(game, halfway)?, self.survey(&passed, deadline)?])
    }

    fn survey(&self, game: &Game, deadline: Option<Instant>) -> Result<Survey> {
        let has_time = || deadline.is_none_or(|it| Instant::now() + self.delay() < it);
        let mut survey = if self.shape.ownership {
            let tree = self.plant(self.scored(game))?;
            let tally = Tally::default();
            let limit = if self.network.is_katagos() { KATAGO_SIMULATIONS } else { SIMULATIONS };
            self.search(&tree, limit, Some(&tally), |_| has_time())?;
            Survey { ownership: tally.ownership(), value: tree.value() }
        } else {
            Survey { ownership: self.play_out(game, has_time)?, value: None }
        };
        game.position().correct(&mut survey.ownership);
        Ok(survey)
    }

    /// The mean ownership at the end of games that the policy plays for as long as it can.
    fn play_out(&self, game: &Game, has_time: impl Fn() -> bool) -> Result<Vec<f32>> {
        let position = game.position();
        let mut random = Random::new(self.settings().seed);
        let mut resumed = game.clone();
        resumed.set_to_move(game.to_move());
        let mut open = vec![self.scored(&resumed); PLAYOUTS];
        let mut ended = Vec::new();
        for _ in (0..max_moves(position.size())).take_while(|_| has_time()) {
            for games in open.chunks_mut(self.settings().batch) {
                let found = self.searcher.evaluate_all(games, Some(random.next_u64()))?;
                for (it, logits) in games.iter_mut().zip(found.logits.chunks(position.pass() + 1)) {
                    it.game.play(draw_move(&it.game, logits, &mut random))?;
                }
            }
            // The first of these passes may have been the game's own.
            ended.extend(open.extract_if(.., |it| it.game.passes() > 2));
        }
        let mut ownership = vec![0.0; position.pass()];
        for ScoredGame { game, .. } in ended.iter().chain(&open) {
            for (mean, owner) in ownership.iter_mut().zip(game.position().ownership(Color::Black)) {
                *mean += f32::from(owner) / PLAYOUTS as f32;
            }
        }
        Ok(ownership)
    }
}

/// By its logit, a move that neither fills an eye nor gives up many stones. Or else the pass.
fn draw_move(game: &Game, logits: &[f32], random: &mut Random) -> usize {
    let position = game.position();
    let mover = game.to_move();
    let is_sound = |&point: &usize| {
        point < position.pass()
            && !position.is_eye(point, mover)
            && position.self_atari(mover, point) <= MAX_SACRIFICE
    };
    let moves = game.legal_moves().into_iter().filter(is_sound);
    let drawn = moves.map(|point| (f64::from(logits[point]) + random.gumbel(), point));
    drawn.max_by(|one, other| one.0.total_cmp(&other.0)).map_or(position.pass(), |it| it.1)
}
