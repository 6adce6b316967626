//! A game in progress: whose turn it is, and which moves its history allows.

use super::points::Points;
use super::{Color, Position, handicap};
use crate::error::{Error, Result, ensure};
use crate::mcts;

/// The state after a move.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Ply {
    pub(super) position: Position,
    hash: u64,
    to_move: Color,
    /// The passes in a row that led here.
    passes: u32,
    /// Where each colour has ever had a stone. Only a move there can bring a position back.
    used: [Points; 2],
}

/// A game, from its first position on.
#[derive(Clone, Debug, PartialEq)]
pub struct Game {
    komi: f32,
    pub(super) plies: Vec<Ply>,
}

impl Game {
    /// An even game, in which White gets `komi` points.
    pub fn new(size: usize, komi: f32) -> Result<Self> {
        Self::from_position(Position::new(size)?, Color::Black, komi)
    }

    /// A game in which Black has `stones` on the points that GTP fixes, and White moves first.
    pub fn with_handicap(size: usize, komi: f32, stones: usize) -> Result<Self> {
        Position::new(size)?;
        Self::with_free_handicap(size, komi, &handicap::points(size, stones)?)
    }

    /// A game in which Black has stones on `points`, and White moves first.
    pub fn with_free_handicap(size: usize, komi: f32, points: &[usize]) -> Result<Self> {
        let mut position = Position::new(size)?;
        let most = position.pass() - 1;
        ensure!((2..=most).contains(&points.len()), "a handicap is 2 to {most} stones");
        for &point in points {
            let is_free = point <= most && position.stone(point).is_none();
            ensure!(is_free, "no handicap stone can go on {}", position.move_name(point));
            position.set(Points::one(point, size), Some(Color::Black));
        }
        Self::from_position(position, Color::White, komi)
    }

    /// A game that starts from `position`.
    pub fn from_position(position: Position, to_move: Color, komi: f32) -> Result<Self> {
        ensure!(komi.is_finite(), "the komi cannot be {komi}");
        let used = [Color::Black, Color::White].map(|color| position.stones(color));
        Ok(Self {
            komi,
            plies: vec![Ply { position, hash: position.hash(), to_move, passes: 0, used }],
        })
    }

    /// The stones now.
    pub fn position(&self) -> &Position {
        &self.now().position
    }

    /// Whose turn it is.
    pub fn to_move(&self) -> Color {
        self.now().to_move
    }

    /// What White adds to its area.
    pub fn komi(&self) -> f32 {
        self.komi
    }

    /// Changes the komi.
    pub fn set_komi(&mut self, komi: f32) -> Result<()> {
        ensure!(komi.is_finite(), "the komi cannot be {komi}");
        self.komi = komi;
        Ok(())
    }

    /// Gives `color` the turn, and lets a game that two passes have ended go on.
    pub fn set_to_move(&mut self, color: Color) {
        let now = self.plies.last_mut().expect("a first position");
        now.passes = now.passes.min(u32::from(now.to_move == color));
        now.to_move = color;
    }

    /// What the komi adds to the lead of `color`.
    #[cfg(feature = "pjrt")]
    pub(crate) fn komi_for(&self, color: Color) -> f32 {
        if color == Color::White { self.komi } else { -self.komi }
    }

    /// Whether the last two moves were passes. Play may still go on, as GTP allows.
    pub fn is_over(&self) -> bool {
        self.now().passes >= 2
    }

    /// Black's lead if the game ended now, after komi.
    pub fn score(&self) -> f32 {
        self.position().area() as f32 - self.komi
    }

    /// 1 if `color` wins by [`Game::score`], -1 if it loses, and 0 for a draw.
    pub fn result(&self, color: Color) -> f32 {
        let lead = if color == Color::Black { self.score() } else { -self.score() };
        f32::from(lead > 0.0) - f32::from(lead < 0.0)
    }

    /// Plays for the side to move. An illegal move is an error, and changes nothing.
    pub fn play(&mut self, action: usize) -> Result<()> {
        let (position, color) = (self.position(), self.to_move());
        ensure!(action <= position.pass(), "there is no move {action} on this board");
        let next = if action == position.pass() {
            Ply { to_move: color.opponent(), passes: self.now().passes + 1, ..*self.now() }
        } else {
            self.after(Points::one(action, position.size())).map_err(|reason| {
                Error::invalid(format!("{} is illegal: {reason}", position.move_name(action)))
            })?
        };
        self.plies.push(next);
        Ok(())
    }

    /// As [`Game::play`], even if it is the other side's turn.
    pub fn play_as(&mut self, color: Color, action: usize) -> Result<()> {
        let (at, before) = (self.plies.len() - 1, self.now().clone());
        if color != before.to_move {
            self.set_to_move(color);
        }
        let played = self.play(action);
        self.plies[at] = before;
        played
    }

    /// The moves that would lead here from `earlier`, if it is this game some plies ago.
    #[cfg(feature = "pjrt")]
    pub(crate) fn moves_since(&self, earlier: &Self) -> Option<Vec<usize>> {
        let action = |pair: &[Ply]| {
            let (mover, mut action) = (pair[0].to_move, self.position().pass());
            let added = pair[1].position.stones(mover) - pair[0].position.stones(mover);
            added.for_each(self.position().size(), |point| action = point);
            action
        };
        let later = self.plies.get(earlier.plies.len() - 1..)?;
        self.plies.starts_with(&earlier.plies).then(|| later.windows(2).map(action).collect())
    }

    /// Goes on to `position`, which a record says came next, whatever these rules say.
    pub(super) fn follow(&mut self, position: Position, to_move: Color, is_pass: bool) {
        let Ply { used, passes, .. } = *self.now();
        let used = [Color::Black, Color::White].map(|it| used[it as usize] | position.stones(it));
        let passes = if is_pass { passes + 1 } else { 0 };
        self.plies.push(Ply { position, hash: position.hash(), to_move, passes, used });
    }

    /// Takes back the last move, and returns whether there was one.
    pub fn undo(&mut self) -> bool {
        self.plies.len() > 1 && self.plies.pop().is_some()
    }

    /// The legal moves in rising order, so the pass comes last.
    pub fn legal_moves(&self) -> Vec<usize> {
        let mut moves = Vec::new();
        mcts::Game::legal_actions(self, &mut moves);
        moves
    }

    /// The number of legal sequences of `depth` moves. None goes on after a second pass in a row.
    #[doc(hidden)]
    pub fn perft(&mut self, depth: u32) -> u64 {
        match depth {
            0 => 1,
            1 => self.legal_points().count() as u64 + 1,
            _ => (self.legal_moves().into_iter())
                .map(|action| {
                    mcts::Game::play(self, action);
                    let count = if self.is_over() { 0 } else { self.perft(depth - 1) };
                    self.undo();
                    count
                })
                .sum(),
        }
    }

    fn now(&self) -> &Ply {
        self.plies.last().expect("a first position")
    }

    fn legal_points(&self) -> Points {
        let Ply { position, to_move, used, .. } = self.now();
        let mut legal = position.empty();
        // A new point with an empty neighbour is neither suicide nor a repetition.
        let mut doubtful = (legal - legal.neighbours()) | (legal & used[*to_move as usize]);
        while let Some(stone) = doubtful.first() {
            doubtful = doubtful - stone;
            if self.after(stone).is_err() {
                legal = legal - stone;
            }
        }
        legal
    }

    fn after(&self, stone: Points) -> Result<Ply, &'static str> {
        let Ply { mut position, to_move: color, mut used, .. } = *self.now();
        if (stone & position.empty()).is_empty() {
            return Err("the point is taken");
        } else if !position.place(color, stone) {
            return Err("it is suicide");
        }
        let (hash, used_by_mover) = (position.hash(), &mut used[color as usize]);
        let is_same = |ply: &Ply| ply.hash == hash && ply.position == position;
        if !(*used_by_mover & stone).is_empty() && self.plies.iter().rev().any(is_same) {
            return Err("it repeats an earlier position");
        }
        *used_by_mover = *used_by_mover | stone;
        Ok(Ply { position, hash, to_move: color.opponent(), passes: 0, used })
    }
}

impl mcts::Game for Game {
    fn actions(&self) -> usize {
        self.position().pass() + 1
    }

    fn legal_actions(&self, actions: &mut Vec<usize>) {
        actions.reserve(self.actions());
        self.legal_points().append_to(self.position().size(), actions);
        actions.push(self.position().pass());
    }

    fn play(&mut self, action: usize) {
        Game::play(self, action).expect("a legal move");
    }

    fn outcome(&self) -> Option<f32> {
        self.is_over().then(|| self.result(self.to_move()))
    }

    fn winning_action(&self) -> Option<usize> {
        (self.now().passes == 1 && self.result(self.to_move()) > 0.0)
            .then(|| self.position().pass())
    }

    fn rewind(&mut self, earlier: &Self) {
        self.plies.truncate(earlier.plies.len());
    }

    fn key(&self) -> Option<u64> {
        let start = u64::from(self.komi.to_bits()) << 32
            | (self.actions() << 1) as u64
            | self.to_move() as u64;
        let seen = self.plies.iter().rev().take(super::features::HISTORY);
        Some(seen.fold(start, |key, ply| crate::random::Random::new(key ^ ply.hash).next_u64()))
    }
}
