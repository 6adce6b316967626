//! A match between two networks of a run, with many of its games at once.

use super::Settings;
use super::game::SelfPlayGame;
use super::search_batcher::{GameSearch, SearchBatcher};
use super::self_play::side;
use crate::error::Result;
use crate::model::evaluator::Prepared;

struct RatingGame<G> {
    game: G,
    /// As [`side`] gives it.
    candidate: f32,
    moves: usize,
}

/// The candidate's points. `networks` are the candidate, which begins every other game, and the
/// reference. In a game for one player, each network therefore plays half of the games.
pub(super) fn play<G: SelfPlayGame>(
    start: &G,
    batcher: &mut SearchBatcher,
    settings: &Settings,
    networks: &[Prepared; 2],
    mut after_round: impl FnMut(),
) -> Result<f64> {
    // An opening that is drawn by chance keeps the games apart.
    let drawn_moves = (settings.network.size / 2).max(4);
    let sides = [1.0, -1.0].into_iter().cycle().take(settings.rating.games);
    let mut waiting =
        sides.map(|candidate| RatingGame { game: start.clone(), candidate, moves: 0 });
    let mut open = Vec::new();
    let mut points = 0.0;
    // 1 if the candidate is to move, and -1 if the reference is.
    let mover = |it: &RatingGame<G>| it.candidate * side(&it.game, start, it.moves);
    for (network, turn) in networks.iter().zip([1.0, -1.0]).cycle() {
        open.extend(waiting.by_ref().take(settings.workers.games - open.len()));
        if open.is_empty() {
            break;
        }
        let due = Vec::from_iter((0..open.len()).filter(|&at| mover(&open[at]) == turn));
        let mut searches = Vec::new();
        for RatingGame { game, moves, .. } in due.iter().map(|&at| &open[at]) {
            let temperature_moves = usize::from(*moves < drawn_moves);
            let seed = batcher.random.next_u64();
            let mut search = GameSearch::new(game.clone(), settings, temperature_moves, seed)?;
            search.target = settings.rating.simulations;
            searches.push(search);
        }
        while !searches.iter().all(GameSearch::is_done) {
            batcher.round(network, searches.iter_mut().collect())?;
            after_round();
        }
        for (at, search) in due.into_iter().zip(searches).rev() {
            let rated = &mut open[at];
            let action = search.choose()?;
            rated.game.play(action);
            rated.moves += 1;
            let [_, value] = search.values(action);
            let result = if rated.game.outcome().is_some() || rated.moves >= start.max_moves() {
                mover(rated) * rated.game.result()?
            } else if f64::from(value) < settings.resign.threshold {
                -turn
            } else {
                continue;
            };
            points += f64::from(result + 1.0) / 2.0;
            open.swap_remove(at);
        }
    }
    Ok(points)
}
