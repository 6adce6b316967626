//! One game of self-play, and the examples that it leaves.

use std::time::SystemTime;

use super::Settings;
use super::game::{FinishedGame, MAX_EXAMPLES, SelfPlayGame, ValueTargets};
use super::messages::Played;
use super::search_batcher::GameSearch;
use crate::error::Result;
use crate::mcts::{Exploration, Game};
use crate::random::Random;

/// What `search.full_share` is multiplied by once a player would have resigned.
const DECIDED_SHARE: f64 = 0.25;
/// The random game of an opening stops here, since some games need never end.
const MAX_RANDOM_MOVES: usize = 200;

/// 1 if the player to move in `game` is the one who began at `start`, so many `moves` ago. Else -1.
pub(super) fn side<G: Game>(game: &G, start: &G, moves: usize) -> f32 {
    let is_first = game.player().map_or(moves.is_multiple_of(2), |it| Some(it) == start.player());
    if is_first { 1.0 } else { -1.0 }
}

#[derive(Clone)]
struct SearchedMove<E> {
    /// That of the player who made the move, as [`side`] gives it.
    side: f32,
    /// For that player.
    value: f32,
    /// Only a full search leaves one.
    example: Option<E>,
}

pub(super) struct SelfPlay<G: SelfPlayGame> {
    pub(super) search: GameSearch<G>,
    start: G,
    random: Random,
    is_full_search: bool,
    may_resign: bool,
    /// The side of the first player whose value fell below the threshold.
    would_resign: Option<f32>,
    /// Its result is set once it is over.
    game: FinishedGame,
    searched: Vec<SearchedMove<G::Example>>,
    begun: SystemTime,
}

impl<G: SelfPlayGame> SelfPlay<G> {
    pub(super) fn new(start: &G, settings: &Settings, version: u64, seed: u64) -> Result<Self> {
        let mut random = Random::new(seed);
        let start = start.varied(settings, &mut random)?;
        let moves = random_opening(&start, settings.search.random_opening, &mut random);
        let mut game = start.clone();
        moves.iter().for_each(|&action| game.play(action));
        let search =
            GameSearch::new(game, settings, settings.search.temperature_moves, random.next_u64())?;
        let mut play = Self {
            search,
            start,
            may_resign: random.uniform() >= settings.resign.played_out_share,
            random,
            is_full_search: false,
            would_resign: None,
            game: FinishedGame { moves, result: 0.0, resigned: false, version },
            searched: Vec::new(),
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

    fn side(&self) -> f32 {
        side(self.search.tree.game(), &self.start, self.game.moves.len())
    }

    /// Makes the move that the search has found, and returns whether the game has ended.
    pub(super) fn play(&mut self, settings: &Settings) -> Result<bool> {
        let tree = &self.search.tree;
        let side = self.side();
        let action = self.search.choose()?;
        let [value, best] = self.search.values(action);
        let example =
            self.is_full_search.then(|| tree.game().example(tree.policy())).transpose()?;
        self.searched.push(SearchedMove { side, value, example });

        if f64::from(best) < settings.resign.threshold {
            self.would_resign.get_or_insert(side);
            if self.may_resign {
                self.game.resigned = true;
                self.game.result = -side;
                return Ok(true);
            }
        }
        self.game.moves.push(action);
        self.search.tree.set_exploration(Exploration::None)?;
        let played = self.search.tree.play(action);
        let game = self.search.tree.game();
        // Rules that have failed allow no move, and know why.
        played.or_else(|error| game.result().and(Err(error)))?;
        if game.outcome().is_some() || self.game.moves.len() >= game.max_moves() {
            self.game.result = self.side() * game.result()?;
            return Ok(true);
        }
        self.begin_move(settings).map(|()| false)
    }

    /// What to tell the learner, and the examples.
    pub(super) fn finish(self) -> (Played, Vec<u8>) {
        let Self { search, game, searched, would_resign, begun, .. } = self;
        let end = search.tree.game();
        let played_out = would_resign.filter(|_| !game.resigned);
        let played = Played {
            record: end.record(&game),
            moves: game.moves.len(),
            first_player_won: game.result > 0.0,
            resigned: game.resigned,
            resignation_was_false: played_out.map(|side| side * game.result >= 0.0),
            version: game.version,
            begun,
            ended: SystemTime::now(),
        };
        let labelled = label(searched, &game, end.horizon());
        let stride = labelled.len().div_ceil(MAX_EXAMPLES).max(1);
        let mut examples = Vec::new();
        for (example, targets) in labelled.into_iter().step_by(stride) {
            end.encode(example, targets, &mut examples);
        }
        (played, examples)
    }
}

/// The first moves of a random game, up to this `share` of them. That game is as long as it can
/// easily be: it stops where every move would end it, or hand the next player a win.
fn random_opening<G: SelfPlayGame>(start: &G, share: f64, random: &mut Random) -> Vec<usize> {
    let mut game = start.clone();
    let mut moves = Vec::new();
    let mut untried = Vec::new();
    if share > 0.0 {
        game.legal_actions(&mut untried);
    }
    while !untried.is_empty() && moves.len() < start.max_moves().min(MAX_RANDOM_MOVES) {
        let action = untried.swap_remove(random.below(untried.len()));
        let mut next = game.clone();
        next.play(action);
        if next.outcome().is_none() && next.winning_action().is_none() {
            game = next;
            moves.push(action);
            untried.clear();
            game.legal_actions(&mut untried);
        }
    }
    moves.truncate((share * random.uniform() * moves.len() as f64) as usize);
    moves
}

/// Gives each example its result, and the value of the searches after it.
fn label<E>(
    searched: Vec<SearchedMove<E>>,
    game: &FinishedGame,
    horizon: f32,
) -> Vec<(E, ValueTargets)> {
    let fading = (1.0 / horizon).min(1.0);
    let mut for_first = game.result;
    let mut examples = Vec::new();
    for SearchedMove { side, value, example } in searched.into_iter().rev() {
        for_first += fading * (side * value - for_first);
        let targets = ValueTargets {
            result: side * game.result,
            search_value: side * for_first,
            is_counted: !game.resigned,
        };
        examples.extend(example.map(|example| (example, targets)));
    }
    examples.reverse();
    examples
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_for_the_player_to_move_also_after_an_extra_turn() {
        let searched = [(1.0, 0.0), (1.0, 0.5), (-1.0, -1.0), (1.0, 1.0)]
            .map(|(side, value)| SearchedMove { side, value, example: Some(()) });
        let targets = |result, resigned| {
            let game = FinishedGame { moves: Vec::new(), result, resigned, version: 0 };
            let labelled = label(searched.to_vec(), &game, 2.0).into_iter();
            Vec::from_iter(labelled.map(|(_, it)| (it.result, it.search_value, it.is_counted)))
        };
        assert_eq!(
            targets(1.0, false),
            [(1.0, 0.375, true), (1.0, 0.75, true), (-1.0, -1.0, true), (1.0, 1.0, true)]
        );
        assert_eq!(targets(-1.0, true)[2..], [(1.0, -0.5, false), (-1.0, 0.0, false)]);
    }
}
