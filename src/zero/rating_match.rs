//! A match between two networks of a run, with many of its games at once.

use super::Settings;
use super::search_batcher::{GameSearch, SearchBatcher};
use super::self_play::most_moves;
use crate::error::Result;
use crate::go::{Color, Game};
use crate::model::tower::Prepared;

/// The points of the first of `networks`, which has Black in every other game.
pub(super) fn play(
    batcher: &mut SearchBatcher,
    settings: &Settings,
    networks: &[Prepared; 2],
    mut after_round: impl FnMut(),
) -> Result<f64> {
    let size = settings.network.size;
    let start = Game::new(settings.network.size, settings.komi as f32)?;
    // Each game's colour of the first network, and its moves so far.
    let mut waiting = (0..settings.rating.games).map(|it| [Color::Black, Color::White][it % 2]);
    let mut open = Vec::<(Game, Color, usize)>::new();
    let mut points = 0.0;
    for turn in [0, 1].into_iter().cycle() {
        let free = settings.workers.games - open.len();
        open.extend(waiting.by_ref().take(free).map(|color| (start.clone(), color, 0)));
        if open.is_empty() {
            break;
        }
        let mut searches = Vec::new();
        for (at, (game, color, moves)) in open.iter().enumerate() {
            if (game.to_move() == *color) == (turn == 0) {
                // A drawn opening keeps the games apart.
                let drawn = usize::from(*moves < size / 2);
                let mut search =
                    GameSearch::new(game.clone(), settings, drawn, batcher.random.next_u64())?;
                search.target = settings.rating.simulations;
                searches.push((at, search));
            }
        }
        while searches.iter().any(|it| !it.1.is_done()) {
            batcher.round(&networks[turn], searches.iter_mut().map(|it| &mut it.1).collect())?;
            after_round();
        }
        for (at, search) in searches.into_iter().rev() {
            let (game, color, moves) = &mut open[at];
            let mover = game.to_move();
            game.play(search.tree.choose().expect("a root that has been searched"))?;
            *moves += 1;
            let result =
                match search.tree.edges()[0].value {
                    Some(value) if f64::from(value) < settings.resign.threshold => {
                        if mover == *color { -1.0 } else { 1.0 }
                    }
                    _ if game.is_over() || *moves >= most_moves(size) => game.result(*color),
                    _ => continue,
                };
            points += f64::from(result + 1.0) / 2.0;
            open.swap_remove(at);
        }
    }
    Ok(points)
}
