//! The rules of Go, and game records.

mod counting;
mod gnugo;
mod rules;
mod sgf;
#[path = "../support/mod.rs"]
mod support;

use keepfed::go::Game;

fn after(size: usize, moves: &str) -> Game {
    let mut game = Game::new(size, 7.5).unwrap();
    for name in moves.split_whitespace() {
        game.play(game.position().parse_move(name).unwrap()).unwrap();
    }
    game
}
