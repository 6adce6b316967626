//! A match between two networks of a run, with many of its games at once.

use super::Settings;
use super::search_batcher::{GameSearch, SearchBatcher};
use super::self_play::most_moves;
use crate::error::Result;
use crate::go::{Color, Game};
use crate::model::tower::Prepared;

struct RatingGame {
    game: Game,
    candidate: Color,
    moves: usize,
}

/// The candidate's points. `networks` are the candidate, which has Black in every other game, and
/// the reference.
pub(super) fn play(
    batcher: &mut SearchBatcher,
    settings: &Settings,
    networks: &[Prepared; 2],
    mut after_round: impl FnMut(),
) -> Result<f64> {
    let size = settings.network.size;
    let start = Game::new(size, settings.komi as f32)?;
    let colors = [Color::Black, Color::White].into_iter().cycle().take(settings.rating.games);
    let mut waiting =
        colors.map(|candidate| RatingGame { game: start.clone(), candidate, moves: 0 });
    let mut open = Vec::new();
    let mut points = 0.0;
    for (network, is_candidate) in networks.iter().zip([true, false]).cycle() {
        open.extend(waiting.by_ref().take(settings.workers.games - open.len()));
        if open.is_empty() {
            break;
        }
        let is_due = |&at: &usize| (open[at].game.to_move() == open[at].candidate) == is_candidate;
        let due = Vec::from_iter((0..open.len()).filter(is_due));
        let mut searches = Vec::new();
        for RatingGame { game, moves, .. } in due.iter().map(|&at| &open[at]) {
            // An opening that is drawn by chance keeps the games apart.
            let temperature_moves = usize::from(*moves < size / 2);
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
            let RatingGame { game, candidate, moves } = &mut open[at];
            game.play(search.tree.choose().expect("a root that has been searched"))?;
            *moves += 1;
            let value = search.tree.edges()[0].value;
            let result = if value.is_some_and(|it| f64::from(it) < settings.resign.threshold) {
                if is_candidate { -1.0 } else { 1.0 }
            } else if game.is_over() || *moves >= most_moves(size) {
                game.result(*candidate)
            } else {
                continue;
            };
            points += f64::from(result + 1.0) / 2.0;
            open.swap_remove(at);
        }
    }
    Ok(points)
}
