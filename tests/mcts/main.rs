//! The search, on Go and on the examples' games.

mod batches;
mod games;
#[path = "../../examples/kalah/rules.rs"]
mod kalah;
mod root;
#[path = "../support/mod.rs"]
mod support;
#[path = "../../examples/tic_tac_toe.rs"]
#[expect(dead_code, reason = "its main function")]
mod tic_tac_toe;
mod turns;

use std::collections::HashMap;
use std::hash::Hash;

use keepfed::go;
use keepfed::mcts::{Batch, Game, Settings, Tree};
use tic_tac_toe::TicTacToe;

fn tree_after(moves: &str, change: impl FnOnce(&mut Settings)) -> Tree<go::Game> {
    let (mut game, mut settings) = (go::Game::new(9, 7.5).unwrap(), Settings::default());
    for name in moves.split_whitespace() {
        game.play(game.position().parse_move(name).unwrap()).unwrap();
    }
    change(&mut settings);
    Tree::new(game, settings).unwrap()
}

/// With the value 0, and logits that fall with the action's number by `slope`.
fn search<G: Game>(tree: &Tree<G>, batch_size: usize, simulations: u32, slope: f32) {
    let evaluate = |leaves: &[G], logits: &mut [f32], values: &mut [f32]| {
        for (at, logit) in logits.iter_mut().enumerate() {
            *logit = -slope * (at % leaves[0].actions()) as f32;
        }
        values.fill(0.0);
        Ok(())
    };
    tree.search(&mut Batch::new(), batch_size, simulations, evaluate).unwrap();
}

/// The value under perfect play, which `known` gathers for every state that can follow.
fn minimax<G: Game + Copy + Eq + Hash>(game: G, known: &mut HashMap<G, f32>) -> f32 {
    if let Some(value) = game.outcome().or(known.get(&game).copied()) {
        return value;
    }
    let mut actions = Vec::new();
    game.legal_actions(&mut actions);
    let value = actions.into_iter().map(|it| value_of(game, it, known)).fold(-1.0, f32::max);
    known.insert(game, value);
    value
}

fn value_of<G: Game + Copy + Eq + Hash>(
    game: G,
    action: usize,
    known: &mut HashMap<G, f32>,
) -> f32 {
    let mut next = game;
    next.play(action);
    let moves_again = game.player().is_some() && game.player() == next.player();
    minimax(next, known) * if moves_again { 1.0 } else { -1.0 }
}

#[test]
fn the_example_plays_perfectly_from_every_position() {
    let mut known = HashMap::new();
    minimax(TicTacToe::default(), &mut known);
    assert_eq!(known.len(), 4520);
    for (game, value) in known.clone() {
        let action = tic_tac_toe::think(&Tree::new(game, Settings::default()).unwrap()).unwrap();
        assert_eq!(value_of(game, action.unwrap(), &mut known), value, "{game:?}");
    }
}
