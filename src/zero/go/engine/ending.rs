//! The end of a game under people's rules: which moves are still worth playing, and when to pass.

use super::survey::{Survey, mean_ownership};
use super::{Engine, Tally, Turn};
use crate::error::Result;
use crate::go::{Color, Game, Rules};
use crate::zero::Choice;
use crate::zero::go::ScoredGame;

/// A point or a region is settled once the network is this sure of its owner,
const SURE: f32 = 0.5;
/// or this sure, if the opponent has passed and so thinks the game over too.
const SURE_AFTER_A_PASS: f32 = 0.1;
/// A game nears its end once no more than this share of its points is unsettled.
const OPEN_SHARE: f32 = 0.25;
/// The share of a move's time that the surveys may take.
const SURVEY_SHARE: f64 = 0.4;
/// One of the last open points is played unless that is worse than the pass by so much, as in a seki.
const PASS_MARGIN: f32 = 0.15;

/// How the engine treats dead stones.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::zero::go) enum Manner {
    /// As the game's rules do.
    #[default]
    Usual,
    /// It captures all of the opponent's before it passes, to settle a dispute.
    CleanUp,
}

/// What is left to search near the end of a game.
pub(super) struct Options {
    pub(super) root: ScoredGame,
    /// The worth of the pass, if that is not among the root's moves but may be played.
    pub(super) pass_value: Option<f32>,
}

pub(super) fn or_pass(choice: Choice, pass: usize, pass_value: Option<f32>) -> Choice {
    let better = pass_value.filter(|value| choice.value < value - PASS_MARGIN);
    better.map_or(choice, |value| Choice { action: pass, value })
}

impl Engine {
    /// `None` if all moves are to be searched.
    pub(super) fn options(&self, game: &Game, turn: Turn<'_>) -> Result<Option<Options>> {
        let cleans_up = turn.manner == Manner::CleanUp;
        let may_end = cleans_up || game.passes() > 0;
        let budget = turn.budget.map(|it| if may_end { it.for_ending() } else { it });
        // Each survey evaluates its root, however late it is.
        if budget.is_some_and(|it| !it.affords(3 * self.delay())) {
            return Ok(None);
        }
        if !(cleans_up || game.rules().removes_dead_stones() && self.nears_its_end(game)?) {
            return Ok(None);
        }
        let mut surveyed = game.clone();
        if !game.rules().removes_dead_stones() {
            surveyed.set_rules(Rules::Chinese);
        }
        let surveys = self.survey_both(&surveyed, budget.map(|it| it.end_of(SURVEY_SHARE)))?;
        if cleans_up && let Some(root) = self.capture_of_dead_stones(game, &surveys[0])? {
            return Ok(Some(Options { root, pass_value: None }));
        }
        Ok(game.rules().removes_dead_stones().then(|| self.outside_territory(game, &surveys)))
    }

    fn nears_its_end(&self, game: &Game) -> Result<bool> {
        let position = game.position();
        // Fewer stones than make two walls have settled nothing, however large a handicap they are.
        let is_bare = position.stone_count() < 2 * position.size();
        if is_bare || game.passes() > 0 {
            return Ok(!is_bare);
        }
        let ownership = if self.shape.ownership {
            let root = [self.scored(game)];
            let tally = Tally::default();
            tally.add(game, &root, &self.searcher.evaluate_all(&root, None)?);
            tally.ownership()
        } else {
            position.ownership(Color::Black).into_iter().map(f32::from).collect()
        };
        let open = ownership.iter().filter(|owner| owner.abs() < SURE).count();
        Ok(open as f32 <= OPEN_SHARE * ownership.len() as f32)
    }

    fn outside_territory(&self, game: &Game, surveys: &[Survey; 2]) -> Options {
        let position = game.position();
        let mover = game.to_move();
        let [own_turn, after_pass] = surveys;
        let counted = mean_ownership(surveys);
        let has_passed = game.passes() > 0;
        let outside = |least: f32| {
            // Territory must stand even if the other side moves first. But once the opponent has
            // passed, it gets no further move, and the count decides.
            let own = position.territory(
                mover,
                if has_passed { &counted } else { &after_pass.ownership },
                least,
            );
            let other = position.territory(mover.opponent(), &own_turn.ownership, least);
            let mut moves = game.legal_moves();
            moves.retain(|it| *it < position.pass() && !own.contains(it) && !other.contains(it));
            moves
        };
        let mut moves = outside(if has_passed { SURE_AFTER_A_PASS } else { SURE });
        let is_dame = |&point: &usize| position.is_dame(point, &counted);
        let is_settled =
            position.dead_stones(&own_turn.ownership) == position.dead_stones(&counted);
        if has_passed && game.rules() == Rules::Japanese && is_settled && moves.iter().all(is_dame)
        {
            moves.clear();
        }
        // The network barely tells a neutral point from a pass, and an open border spoils the count.
        let neutral = outside(f32::MIN);
        let is_open = |&&it: &&usize| neutral.contains(&it) && position.self_atari(mover, it) == 0;
        let open = moves.iter().filter(is_open).count();
        let may_be_seki = (1..=position.size()).contains(&open);
        let pass_value = after_pass.value.filter(|_| may_be_seki).map(|it| -it);
        if open == 0 || may_be_seki && pass_value.is_none() {
            moves.push(position.pass());
        }
        Options { root: self.scored(game).restricted_to(moves), pass_value }
    }

    /// The game by Tromp and Taylor's rules, which reward the capture, with no pass and no move in
    /// territory that is free of dead stones. `None` if nothing is left to capture.
    fn capture_of_dead_stones(&self, game: &Game, survey: &Survey) -> Result<Option<ScoredGame>> {
        let position = game.position();
        let mover = game.to_move();
        let around = position.around_dead_stones(mover, &survey.ownership);
        let mut moves = game.legal_moves();
        moves.retain(|&point| around.contains(&point) && !position.is_eye(point, mover));
        let mut strict = game.clone();
        strict.set_komi(game.komi() + game.bonus())?;
        strict.set_rules(Rules::TrompTaylor);
        let root = self.scored(&strict).played_for_points();
        Ok((!moves.is_empty()).then(|| root.restricted_to(moves)))
    }
}
