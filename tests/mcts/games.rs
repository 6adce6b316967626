//! Connect Four, and the contract of a game that is to be trained.

use keepfed::games::{self, ConnectFour, Symmetry, Trainable};
use keepfed::mcts::{Game, outcome_of};

use crate::kalah::Kalah;
use crate::support::assert_fails;

#[test]
fn connect_four_has_the_known_numbers_of_positions_and_of_wins() {
    // Tromp's table, and OEIS A212693.
    let expected = [
        (7, 0),
        (49, 0),
        (238, 0),
        (1120, 0),
        (4263, 0),
        (16422, 0),
        (54859, 728),
        (184_275, 1892),
    ];
    let mut states = std::collections::HashSet::from([ConnectFour::default()]);
    for counts in expected {
        let mut next = std::collections::HashSet::new();
        for state in states.iter().filter(|state| state.outcome().is_none()) {
            let mut legal = Vec::new();
            state.legal_actions(&mut legal);
            let wins = |&column: &usize| outcome_of(&mut state.clone(), column) == Some(1.0);
            assert_eq!(state.winning_action(), legal.iter().copied().find(wins));
            next.extend(legal.into_iter().map(|column| {
                let mut state = *state;
                state.play(column);
                state
            }));
        }
        states = next;
        assert_eq!((states.len(), states.iter().filter_map(Game::outcome).count()), counts);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Name,
    Planes,
    Permutation,
    Mirror,
    Endless,
    Stuck,
    Twice,
    Outcome,
    Player,
}

/// Connect Four with a fault, which shows only some moves into the game.
#[derive(Clone)]
struct Broken {
    game: ConnectFour,
    moves: usize,
    fault: Fault,
}

impl Broken {
    fn shows(&self, fault: Fault) -> bool {
        self.fault == fault && self.moves >= 5
    }
}

impl Game for Broken {
    fn actions(&self) -> usize {
        7
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        if !self.shows(Fault::Stuck) {
            self.game.legal_actions(actions);
        }
        actions.extend(self.shows(Fault::Twice).then_some(3));
    }

    fn play(&mut self, action: usize) {
        if !self.shows(Fault::Endless) {
            self.game.play(action);
        }
        self.moves += 1;
    }

    fn player(&self) -> Option<usize> {
        self.shows(Fault::Player).then_some(2)
    }

    fn outcome(&self) -> Option<f32> {
        if self.shows(Fault::Outcome) { Some(7.0) } else { self.game.outcome() }
    }
}

impl Trainable for Broken {
    fn name(&self) -> String {
        if self.fault == Fault::Name { "../up" } else { "broken" }.into()
    }

    fn shape(&self) -> [usize; 3] {
        self.game.shape()
    }

    fn write_planes(&self, planes: &mut [f32]) {
        self.game.write_planes(planes);
        if self.shows(Fault::Planes) {
            planes[100] = f32::NAN;
        }
    }

    fn symmetries(&self) -> Vec<Symmetry> {
        let mut all = self.game.symmetries();
        match self.fault {
            Fault::Permutation => all[0].points[0] = 0,
            Fault::Mirror => all[0].actions.reverse(),
            _ => {}
        }
        all
    }
}

#[test]
fn a_broken_promise_is_named() {
    games::check(&ConnectFour::default()).unwrap();
    games::check(&Kalah::default()).unwrap();
    for (fault, cause) in [
        (Fault::Name, "a name is 1 to 64 letters"),
        (Fault::Planes, "]: its plane 2 holds NaN"),
        (Fault::Permutation, "symmetry 0 is no permutation of the 42 points"),
        (Fault::Mirror, "symmetry 0: after the actions ["),
        (Fault::Endless, "has not ended after 1000 moves"),
        (Fault::Stuck, "has no legal action"),
        (Fault::Twice, "must differ"),
        (Fault::Outcome, "its outcome is 7"),
        (Fault::Player, "its player is Some(2)"),
    ] {
        let game = Broken { game: ConnectFour::default(), moves: 0, fault };
        assert_fails(games::check(&game), &["is broken", cause]);
    }
}
