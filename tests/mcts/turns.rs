//! Games in which the players do not alternate, and what the search can prove.

use std::collections::HashMap;

use keepfed::mcts::{Exploration, FirstPlay, Game, Settings, Tree};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::kalah::{Kalah, PITS};
use crate::{minimax, search, value_of};

/// One player picks three bits, and only three ones win.
#[derive(Clone, Default)]
struct Puzzle(Vec<usize>);

impl Game for Puzzle {
    fn actions(&self) -> usize {
        2
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        actions.extend([0, 1]);
    }

    fn play(&mut self, action: usize) {
        self.0.push(action);
    }

    fn player(&self) -> Option<usize> {
        Some(0)
    }

    fn outcome(&self) -> Option<f32> {
        (self.0.len() == 3).then(|| if self.0 == [1, 1, 1] { 1.0 } else { -1.0 })
    }
}

#[test]
fn one_player_solves_a_puzzle_under_every_exploration() {
    let noise = Exploration::Noise { alpha: 0.3, share: 0.25 };
    for exploration in [Exploration::None, noise, Exploration::Gumbel { moves: 2, simulations: 50 }]
    {
        let mut settings = Settings::default();
        settings.exploration = exploration;
        settings.temperature_moves = 3;
        let mut tree = Tree::new(Puzzle::default(), settings).unwrap();
        while tree.game().outcome().is_none() {
            search(&tree, 4, tree.simulations() + 50, 0.0);
            assert_eq!(tree.policy(), [0.0, 1.0]);
            tree.play(tree.choose().unwrap()).unwrap();
        }
        assert_eq!(tree.game().0, [1, 1, 1]);
    }
}

#[test]
fn a_value_keeps_its_sign_for_as_long_as_the_player_keeps_the_turn() {
    let mut settings = Settings::default();
    settings.first_play = FirstPlay::GrowingReduction(0.2);
    let tree = Tree::new(Kalah::default(), settings).unwrap();
    // Every position is worth a half to the first player.
    let evaluate = |leaves: &[Kalah], logits: &mut [f32], values: &mut [f32]| {
        logits.fill(0.0);
        values.iter_mut().zip(leaves).for_each(|(value, it)| *value = 0.5 - it.mover as f32);
        Ok(())
    };
    tree.search(&mut Default::default(), 8, 300, evaluate).unwrap();
    assert!(tree.edges().iter().all(|edge| edge.value == Some(0.5)), "{:?}", tree.edges());
    for pit in 0..PITS {
        let mut tree = Tree::new(Kalah::default(), Settings::default()).unwrap();
        tree.search(&mut Default::default(), 8, 100, evaluate).unwrap();
        tree.play(pit).unwrap();
        tree.search(&mut Default::default(), 8, 200, evaluate).unwrap();
        assert_eq!(tree.value(), Some(if pit == 2 { 0.5 } else { -0.5 }));
    }
}

#[test]
fn kalah_keeps_the_win_in_200_solved_positions_and_proves_nothing_false() {
    let sides = prop::array::uniform2((prop::array::uniform6(0..3u8), 0..4u8));
    let mut runner = TestRunner::deterministic();
    let mut known = HashMap::new();
    let mut tried = 0;
    while tried < 200 {
        let drawn = sides.new_tree(&mut runner).unwrap().current();
        let sides =
            drawn.map(|(pits, store)| std::array::from_fn(|at| *pits.get(at).unwrap_or(&store)));
        let game = Kalah { sides, mover: tried % 2 };
        let seeds: u8 = drawn.iter().flat_map(|(pits, _)| pits).sum();
        if seeds > 10 || game.outcome().is_some() || minimax(game, &mut known) < 1.0 {
            continue;
        }
        let mut legal = Vec::new();
        game.legal_actions(&mut legal);
        if legal.iter().all(|&pit| value_of(game, pit, &mut known) == 1.0) {
            continue;
        }
        tried += 1;
        let tree = Tree::new(game, Settings::default()).unwrap();
        search(&tree, 8, 20_000, 0.0);
        assert_eq!(value_of(game, tree.choose().unwrap(), &mut known), 1.0, "{game:?}");
        for edge in tree.edges().iter().filter(|edge| edge.is_proven) {
            assert_eq!(edge.value, Some(value_of(game, edge.action, &mut known)), "{game:?}");
        }
    }
}
