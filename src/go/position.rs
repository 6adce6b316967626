//! Stones on a board, with no history.

use std::fmt;

use super::points::{MAX_SIZE, Points};
use crate::error::{Error, Result, ensure};

/// The columns' letters. There is no I.
const COLUMNS: &[u8; MAX_SIZE] = b"ABCDEFGHJKLMNOPQRST";

/// A player, or a stone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Color {
    /// Moves first, unless there is a handicap.
    Black,
    /// Gets the komi.
    White,
}

impl Color {
    pub(crate) const BOTH: [Self; 2] = [Self::Black, Self::White];

    /// What turns a value for this colour into one for Black, or back.
    pub(crate) fn sign(self) -> f32 {
        if self == Self::Black { 1.0 } else { -1.0 }
    }

    /// The other one.
    pub fn opponent(self) -> Self {
        if self == Self::Black { Self::White } else { Self::Black }
    }
}

/// The stones on a board. A move is the number `size × row + column`, with A1 as 0, and
/// `size × size` is the pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    size: usize,
    /// Black's, then White's.
    stones: [Points; 2],
}

impl Position {
    /// An empty board.
    pub fn new(size: usize) -> Result<Self> {
        ensure!((2..=MAX_SIZE).contains(&size), "a board's size is 2 to {MAX_SIZE}, not {size}");
        Ok(Self { size, stones: Default::default() })
    }

    /// The points along one side.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The move that passes, which is also the number of points.
    pub fn pass(&self) -> usize {
        self.size * self.size
    }

    /// The stone on `point`, if there is one.
    pub fn stone(&self, point: usize) -> Option<Color> {
        let holds =
            |&color: &Color| !(self.stones(color) & Points::one(point, self.size)).is_empty();
        [Color::Black, Color::White].into_iter().filter(|_| point < self.pass()).find(holds)
    }

    /// How many stones `color` has on the board.
    pub fn count(&self, color: Color) -> usize {
        self.stones(color).count()
    }

    /// How many stones are on the board.
    pub fn stone_count(&self) -> usize {
        self.count(Color::Black) + self.count(Color::White)
    }

    /// Black's area minus White's, as Tromp and Taylor count it: stones, and the empty points
    /// that reach only one colour. No stone is taken for dead.
    pub fn area(&self) -> i32 {
        // A point that reaches both is on both sides of the difference.
        let [black, white] = self.stones.map(|stones| stones.spread(self.empty()).count() as i32);
        black - white
    }

    /// Whose [`Position::area`] each point is: 1 for `color`, -1 for the other, or else 0.
    pub fn ownership(&self, color: Color) -> Vec<i8> {
        let mut owners = vec![0; self.pass()];
        for (color, sign) in [(color, 1), (color.opponent(), -1)] {
            self.stones(color)
                .spread(self.empty())
                .for_each(self.size, |point| owners[point] += sign);
        }
        owners
    }

    /// Whether `color` has all the neighbours of `point`, and its opponent too few of the diagonals
    /// to make it false: at most one, and none at the edge.
    #[cfg(feature = "pjrt")]
    pub(crate) fn is_eye(&self, point: usize, color: Color) -> bool {
        let (size, row, column) = (self.size, point / self.size, point % self.size);
        let diagonals = [(1, 1), (1, -1), (-1, 1), (-1, -1)].map(|(up, right)| {
            let line = |line: usize, step| line.checked_add_signed(step).filter(|&it| it < size);
            Some(self.stone(line(row, up)? * size + line(column, right)?))
        });
        let theirs = diagonals.iter().filter(|&&it| it == Some(Some(color.opponent()))).count();
        let around = Points::one(point, size).neighbours() & Points::board(size);
        (around - self.stones(color)).is_empty()
            && theirs + usize::from(diagonals.contains(&None)) < 2
    }

    /// The move that GTP spells `text`, such as `D4` or `pass`, in any letter case.
    pub fn parse_move(&self, text: &str) -> Result<usize> {
        let (size, upper) = (self.size, text.to_ascii_uppercase());
        let point = || {
            let (letter, digits) = upper.split_at_checked(1)?;
            let column = COLUMNS[..size].iter().position(|&it| [it] == letter.as_bytes())?;
            let row = digits.parse::<usize>().ok().filter(|row| (1..=size).contains(row))?;
            (!digits.starts_with('+')).then_some((row - 1) * size + column)
        };
        (upper == "PASS")
            .then_some(self.pass())
            .or_else(point)
            .ok_or_else(|| Error::invalid(format!("{text:?} is no move on a {size}x{size} board")))
    }

    /// GTP's spelling of a move.
    pub fn move_name(&self, action: usize) -> String {
        if action >= self.pass() {
            return "pass".to_owned();
        }
        format!("{}{}", char::from(COLUMNS[action % self.size]), action / self.size + 1)
    }

    pub(super) fn stones(&self, color: Color) -> Points {
        self.stones[color as usize]
    }

    pub(super) fn empty(&self) -> Points {
        Points::board(self.size) - self.stones[0] - self.stones[1]
    }

    #[cfg(feature = "pjrt")]
    pub(super) fn liberties(&self, chain: Points) -> Points {
        chain.neighbours() & self.empty()
    }

    /// Puts stones on `points`, or clears them, without capturing.
    pub(super) fn set(&mut self, points: Points, color: Option<Color>) {
        self.stones = self.stones.map(|stones| stones - points);
        if let Some(color) = color {
            self.stones[color as usize] = self.stones(color) | points;
        }
    }

    /// Plays on the empty point `stone`, and removes what that captures. If the stone's own chain
    /// is then without a liberty, that is removed too, and the result is false.
    pub(super) fn place(&mut self, color: Color, stone: Points) -> bool {
        self.set(stone, Some(color));
        let (theirs, liberties) = (self.stones(color.opponent()), self.empty());
        let mut touched = stone.neighbours() & theirs;
        while let Some(neighbour) = touched.first() {
            let captured = neighbour.enclosed(theirs, liberties).unwrap_or_default();
            self.set(captured, None);
            touched = touched - neighbour - captured;
        }
        let own = stone.enclosed(self.stones(color), self.empty());
        own.inspect(|&chain| self.set(chain, None)).is_none()
    }

    pub(super) fn hash(&self) -> u64 {
        self.stones[1].hash(self.stones[0].hash(0x2545_f491_4f6c_dd1d))
    }
}

/// A diagram, with `X` for Black and `O` for White.
impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in (0..self.size).rev() {
            write!(formatter, "{:2}", row + 1)?;
            for column in 0..self.size {
                let stone = self.stone(row * self.size + column);
                formatter.write_str(stone.map_or(" .", |color| [" X", " O"][color as usize]))?;
            }
            writeln!(formatter)?;
        }
        formatter.write_str("  ")?;
        COLUMNS[..self.size].iter().try_for_each(|&it| write!(formatter, " {}", char::from(it)))
    }
}
