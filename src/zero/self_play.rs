//! One game of self-play, and the examples that it leaves.

use std::time::SystemTime;

use super::Settings;
use super::example::Example;
use super::messages::Played;
use super::search_batcher::GameSearch;
use crate::error::Result;
use crate::go::sgf::{Outcome, Record};
use crate::go::{Color, Game};
use crate::mcts::Exploration;
use crate::random::Random;

/// The searches' value looks ahead by about this share of the board's points, in moves.
const HORIZON: f32 = 0.15;
/// What `search.full_share` is multiplied by once a player would have resigned.
const DECIDED_SHARE: f64 = 0.25;

/// The number of moves after which a game is counted as it stands.
pub(super) fn most_moves(size: usize) -> usize {
    (2 * size * size).max(20)
}

#[derive(Clone)]
struct SearchedMove {
    /// For the player who made the move.
    value: f32,
    /// Only a full search leaves one.
    example: Option<Example>,
}

pub(super) struct SelfPlay {
    pub(super) search: GameSearch,
    random: Random,
    is_full_search: bool,
    may_resign: bool,
    /// The first player whose value fell below the threshold.
    would_resign: Option<Color>,
    moves: Vec<(Color, usize)>,
    searched: Vec<SearchedMove>,
    /// The version of the weights that the game began with.
    version: u64,
    begun: SystemTime,
}

impl SelfPlay {
    pub(super) fn new(settings: &Settings, version: u64, seed: u64) -> Result<Self> {
        let mut random = Random::new(seed);
        let size = settings.network.size;
        let shift = settings.komi_spread * size as f64 * random.normal();
        let game = Game::new(size, (settings.komi + (2.0 * shift).round() / 2.0) as f32)?;
        let search =
            GameSearch::new(game, settings, settings.search.temperature_moves, random.next_u64())?;
        let mut play = Self {
            search,
            may_resign: random.uniform() >= settings.resign.played_out_share,
            random,
            is_full_search: false,
            would_resign: None,
            moves: Vec::new(),
            searched: Vec::new(),
            version,
            begun: SystemTime::now(),
        };
        play.begin_move(settings)?;
        Ok(play)
    }

    fn begin_move(&mut self, Settings { search, .. }: &Settings) -> Result<()> {
        let is_thinned = self.would_resign.is_some() && search.full_share < 1.0;
        let share = search.full_share * if is_thinned { DECIDED_SHARE } else { 1.0 };
        self.is_full_search = self.random.uniform() < share;
        let moves = search.gumbel_moves;
        let simulations = search.simulations;
        self.search.target = match self.is_full_search {
            true => self.search.tree.simulations().max(1) + simulations,
            false => search.fast_simulations,
        };
        self.search.tree.set_exploration(match (self.is_full_search, moves) {
            (false, _) => Exploration::None,
            (true, 0) => Exploration::Noise {
                alpha: search.noise_alpha as f32,
                share: search.noise_share as f32,
            },
            (true, _) => Exploration::Gumbel { moves, simulations },
        })
    }

    /// Makes the move that the search has found, and returns how the game ended if it has.
    pub(super) fn play(&mut self, settings: &Settings) -> Result<Option<Outcome>> {
        let tree = &self.search.tree;
        let mover = self.search.game().to_move();
        let action = tree.choose().expect("a root that has been searched");
        let edges = tree.edges();
        let chosen = edges.iter().find(|edge| edge.action == action).and_then(|edge| edge.value);
        let value = chosen.or(tree.value()).unwrap_or(0.0);
        let example =
            self.is_full_search.then(|| Example::new(self.search.game(), tree.policy(), 0.0));
        self.searched.push(SearchedMove { value, example });

        // A move that was only drawn by chance may be hopeless, while the game is not.
        let best = edges[0].value.map_or(value, |best| best.max(value));
        if f64::from(best) < settings.resign.threshold {
            self.would_resign.get_or_insert(mover);
            if self.may_resign {
                return Ok(Some(Outcome::Resignation(mover.opponent())));
            }
        }
        self.moves.push((mover, action));
        self.search.tree.set_exploration(Exploration::None)?;
        self.search.tree.play(action)?;
        let game = self.search.game();
        if game.is_over() || self.moves.len() >= most_moves(settings.network.size) {
            return Ok(Some(Outcome::of(game)));
        }
        self.begin_move(settings).map(|()| None)
    }

    /// What to tell the learner, and the examples.
    pub(super) fn finish(self, outcome: Outcome) -> (Played, Vec<Example>) {
        let game = self.search.game();
        let is_counted = matches!(outcome, Outcome::Score(_));
        let mut record = Record::new(game, self.moves);
        record.outcome = Some(outcome);
        record.players = [(); 2].map(|()| format!("keepfed step {}", self.version));
        let played_out = self.would_resign.filter(|_| is_counted);
        let played = Played {
            sgf: record.to_string(),
            moves: record.moves.len(),
            black_won: outcome.result(Color::Black) > 0.0,
            resigned: !is_counted,
            resignation_was_false: played_out.map(|color| outcome.result(color) >= 0.0),
            version: self.version,
            begun: self.begun,
            ended: SystemTime::now(),
        };
        (played, label(self.searched, game, outcome))
    }
}

/// Gives each example its result, the value of the searches after it, and its ownership.
fn label(searched: Vec<SearchedMove>, end: &Game, outcome: Outcome) -> Vec<Example> {
    let fading = (1.0 / (HORIZON * end.position().pass() as f32)).min(1.0);
    let is_counted = matches!(outcome, Outcome::Score(_));
    let mut for_black = outcome.result(Color::Black);
    let mut examples = Vec::new();
    for (ply, SearchedMove { value, example }) in searched.into_iter().enumerate().rev() {
        let (mover, sign) = [(Color::Black, 1.0), (Color::White, -1.0)][ply % 2];
        for_black += fading * (sign * value - for_black);
        examples.extend(example.map(|example| Example {
            result: outcome.result(mover),
            search_value: sign * for_black,
            ownership: is_counted.then(|| end.position().ownership(mover)),
            ..example
        }));
    }
    examples.reverse();
    examples
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_for_the_player_to_move() {
        let mut game = Game::new(9, 7.5).unwrap();
        let mut found = Vec::new();
        for (action, value) in [(40, 0.0), (81, -1.0), (81, 1.0)] {
            let example = Some(Example::new(&game, vec![0.0; 82], 0.0));
            found.push(SearchedMove { value, example });
            game.play(action).unwrap();
        }
        assert_eq!(Outcome::of(&game).to_string(), "B+73.5");
        let examples = label(found.clone(), &game, Outcome::of(&game));
        for (example, (sign, value)) in
            examples.iter().zip([(1, 1.0 - 1.0 / 12.15), (-1, -1.0), (1, 1.0)])
        {
            assert_eq!((example.result, example.komi), (sign.into(), -7.5 * f32::from(sign)));
            assert_eq!(example.ownership, Some(vec![sign; 81]));
            assert!((example.search_value - value).abs() < 1e-6);
        }
        let resigned = label(found, &game, Outcome::Resignation(Color::White));
        let targets: Vec<_> =
            resigned.iter().map(|it| (it.result, it.ownership.is_some())).collect();
        assert_eq!(targets, [(-1.0, false), (1.0, false), (-1.0, false)]);
    }
}
