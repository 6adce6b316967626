//! Connect Four, on seven columns of six.

use std::fmt;

use super::{Symmetry, Trainable};
use crate::mcts::Game;
use crate::random::Random;

const HEIGHT: usize = 6;
const WIDTH: usize = 7;
/// The bits of a column, from the bottom up. The spare one keeps a line from going on in the next.
const STRIDE: usize = HEIGHT + 1;
const BOTTOM_ROW: u64 = ((1 << (STRIDE * WIDTH)) - 1) / ((1 << STRIDE) - 1);
const FIRST_COLUMN: u64 = (1 << HEIGHT) - 1;
const BOARD: u64 = BOTTOM_ROW * FIRST_COLUMN;
/// Up, across, and the two diagonals.
const STEPS: [usize; 4] = [1, STRIDE, STRIDE - 1, STRIDE + 1];

/// A state of Connect Four. An action is a column, 0 to 6.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConnectFour {
    /// The discs of the player to move, and of the other one.
    own: u64,
    other: u64,
}

impl ConnectFour {
    pub(crate) const NAME: &str = "connect_four";

    fn empty(&self) -> u64 {
        BOARD & !(self.own | self.other)
    }

    /// The lowest empty point of each column.
    fn playable(&self) -> u64 {
        ((self.own | self.other) + BOTTOM_ROW) & BOARD
    }

    /// The empty points on which one more of these `discs` would make four.
    fn threats(&self, discs: u64) -> u64 {
        let along = |step: usize| {
            let two_behind = discs << step & discs << (2 * step);
            let two_ahead = discs >> step & discs >> (2 * step);
            two_behind & (discs << (3 * step) | discs >> step)
                | two_ahead & (discs >> (3 * step) | discs << step)
        };
        STEPS.into_iter().fold(0, |all, step| all | along(step)) & self.empty()
    }

    fn is_first_players_turn(&self) -> bool {
        self.own.count_ones() == self.other.count_ones()
    }
}

impl Game for ConnectFour {
    fn actions(&self) -> usize {
        WIDTH
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        let empty = self.empty();
        actions.extend((0..WIDTH).filter(|column| empty & FIRST_COLUMN << (STRIDE * column) != 0));
    }

    fn play(&mut self, column: usize) {
        let disc = self.playable() & FIRST_COLUMN << (STRIDE * column);
        *self = Self { own: self.other, other: self.own | disc };
    }

    fn outcome(&self) -> Option<f32> {
        let has_four = |step: usize| {
            let pairs = self.other & self.other >> step;
            pairs & pairs >> (2 * step) != 0
        };
        if STEPS.into_iter().any(has_four) {
            Some(-1.0)
        } else {
            (self.empty() == 0).then_some(0.0)
        }
    }

    fn winning_action(&self) -> Option<usize> {
        let wins = self.threats(self.own) & self.playable();
        (wins != 0).then(|| wins.trailing_zeros() as usize / STRIDE)
    }

    fn key(&self) -> Option<u64> {
        // In each column, the sum tells both the height and whose the discs are.
        Some(Random::new(self.own + (self.own | self.other)).next_u64())
    }
}

impl Trainable for ConnectFour {
    fn name(&self) -> String {
        Self::NAME.into()
    }

    fn shape(&self) -> [usize; 3] {
        [8, HEIGHT, WIDTH]
    }

    fn write_planes(&self, planes: &mut [f32]) {
        let first_players_rows = BOTTOM_ROW * 0b01_0101;
        let features = [
            self.own,
            self.other,
            self.empty(),
            self.playable(),
            self.threats(self.own),
            self.threats(self.other),
            if self.is_first_players_turn() { BOARD } else { 0 },
            // The rows that the mover gets when the columns are filled in turns.
            if self.is_first_players_turn() { first_players_rows } else { !first_players_rows },
        ];
        for (plane, points) in planes.chunks_mut(HEIGHT * WIDTH).zip(features) {
            for (point, value) in plane.iter_mut().enumerate() {
                *value = (points >> (point % WIDTH * STRIDE + point / WIDTH) & 1) as f32;
            }
        }
    }

    fn symmetries(&self) -> Vec<Symmetry> {
        let mirror = |point: usize| point / WIDTH * WIDTH + WIDTH - 1 - point % WIDTH;
        let points = (0..HEIGHT * WIDTH).map(mirror).collect();
        vec![Symmetry { points, actions: (0..WIDTH).map(mirror).collect() }]
    }

    fn max_moves(&self) -> usize {
        HEIGHT * WIDTH
    }
}

/// A diagram, with `X` for the first player and `O` for the second, over the columns' numbers.
impl fmt::Display for ConnectFour {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = if self.is_first_players_turn() { self.own } else { self.other };
        for row in (0..HEIGHT).rev() {
            for column in 0..WIDTH {
                let point = 1 << (column * STRIDE + row);
                let disc = if first & point != 0 { " X" } else { " O" };
                formatter.write_str(if self.empty() & point != 0 { " ." } else { disc })?;
            }
            writeln!(formatter)?;
        }
        (0..WIDTH).try_for_each(|column| write!(formatter, " {column}"))
    }
}
