//! A game in progress: whose turn it is, and which moves its history allows.

use super::points::Points;
use super::{Color, Position, Rules, handicap};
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
    /// There is none at the start, or after stones were set up.
    pub(super) last_move: Option<Move>,
    /// The stones that Black has put on the board so far, less White's.
    stone_lead: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Move {
    pub(super) color: Color,
    pub(super) action: u16,
}

fn stone_lead(position: &Position) -> i32 {
    position.count(Color::Black) as i32 - position.count(Color::White) as i32
}

/// Which earlier positions a move may not bring back.
#[derive(Clone, Copy)]
enum Ko {
    Simple,
    Superko,
}

/// A game, from its first position on.
#[derive(Clone, Debug, PartialEq)]
pub struct Game {
    komi: f32,
    rules: Rules,
    /// The handicap that was named, if any.
    pub(super) handicap: usize,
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
        Ok(Self { handicap: points.len(), ..Self::from_position(position, Color::White, komi)? })
    }

    /// A game that starts from `position`.
    pub fn from_position(position: Position, to_move: Color, komi: f32) -> Result<Self> {
        ensure!(komi.is_finite(), "the komi cannot be {komi}");
        let used = [Color::Black, Color::White].map(|color| position.stones(color));
        let hash = position.hash();
        let stone_lead = stone_lead(&position);
        let first = Ply { position, hash, to_move, passes: 0, used, last_move: None, stone_lead };
        Ok(Self { komi, rules: Rules::default(), handicap: 0, plies: vec![first] })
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

    /// How it is counted. A new game has Tromp and Taylor's rules.
    pub fn rules(&self) -> Rules {
        self.rules
    }

    /// Changes the rules.
    pub fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    /// Black's handicap stones. Some servers place them as moves on an empty board: in a row, or
    /// in a record that names their number, with White's passes between.
    pub fn handicap(&self) -> usize {
        let start = &self.plies[0].position;
        if start.empty() != Points::board(start.size()) {
            return self.handicap.min(start.count(Color::Black));
        }
        let placers = self.plies[1..].iter().map(|ply| {
            ply.last_move.filter(|it| usize::from(it.action) < start.pass()).map(|it| it.color)
        });
        if self.handicap > 0 {
            return placers
                .flatten()
                .take(self.handicap)
                .take_while(|&it| it == Color::Black)
                .count();
        }
        let in_a_row = |from: usize, color| {
            placers.clone().skip(from).take_while(|&it| it == Some(color)).count()
        };
        let black = in_a_row(0, Color::Black);
        // If White's come in a row too, a position is being set up.
        if black >= 2 && in_a_row(black, Color::White) < 2 { black } else { 0 }
    }

    /// What the rules add to the komi, in a count by area. Territory and prisoners come to the
    /// area, less the stones that were put on the board.
    pub(crate) fn bonus(&self) -> f32 {
        match self.rules {
            Rules::TrompTaylor => 0.0,
            Rules::Chinese => self.handicap() as f32,
            Rules::Japanese => self.now().stone_lead as f32,
        }
    }

    /// The passes in a row that led here.
    pub(crate) fn passes(&self) -> u32 {
        self.now().passes
    }

    /// Gives `color` the turn, and lets a game that two passes have ended go on.
    pub fn set_to_move(&mut self, color: Color) {
        let now = self.plies.last_mut().expect("a first position");
        now.passes = now.passes.min(u32::from(now.to_move == color));
        now.to_move = color;
    }

    /// What the komi and the rules add to the area of `color`.
    #[cfg(feature = "pjrt")]
    pub(crate) fn komi_for(&self, color: Color) -> f32 {
        -color.sign() * (self.komi + self.bonus())
    }

    /// Whether the last two moves were passes. Play may still go on, as GTP allows.
    pub fn is_over(&self) -> bool {
        self.passes() >= 2
    }

    /// Black's lead if the game ended now, after komi and with no stone dead. [`Game::count`] takes
    /// dead stones off.
    pub fn score(&self) -> f32 {
        match self.rules {
            Rules::TrompTaylor => self.position().area() as f32 - self.komi,
            _ => self.count(&[]).score,
        }
    }

    /// 1 if `color` wins by [`Game::score`], -1 if it loses, and 0 for a draw.
    pub fn result(&self, color: Color) -> f32 {
        let lead = color.sign() * self.score();
        f32::from(lead > 0.0) - f32::from(lead < 0.0)
    }

    /// Plays for the side to move. An illegal move is an error, and changes nothing.
    pub fn play(&mut self, action: usize) -> Result<()> {
        self.play_under(Ko::Superko, action)
    }

    fn play_under(&mut self, ko: Ko, action: usize) -> Result<()> {
        let (position, color) = (self.position(), self.to_move());
        ensure!(action <= position.pass(), "there is no move {action} on this board");
        let next = if action == position.pass() {
            Ply { to_move: color.opponent(), passes: self.now().passes + 1, ..*self.now() }
        } else {
            self.after(Points::one(action, position.size()), ko).map_err(|reason| {
                Error::invalid(format!("{} is illegal: {reason}", position.move_name(action)))
            })?
        };
        self.plies.push(Ply { last_move: Some(Move { color, action: action as u16 }), ..next });
        Ok(())
    }

    /// As [`Game::play`], even if it is the other side's turn. Under people's rules it also takes a
    /// move that repeats an earlier position, unless that retakes a ko at once.
    pub fn play_as(&mut self, color: Color, action: usize) -> Result<()> {
        let (at, before) = (self.plies.len() - 1, self.now().clone());
        if color != before.to_move {
            self.set_to_move(color);
        }
        let ko = if self.rules == Rules::TrompTaylor { Ko::Superko } else { Ko::Simple };
        let played = self.play_under(ko, action);
        self.plies[at] = before;
        played
    }

    /// The moves that would lead here from `earlier`, if it is this game some plies ago.
    #[cfg(feature = "pjrt")]
    pub(crate) fn moves_since(&self, earlier: &Self) -> Option<Vec<usize>> {
        let later = self.plies.strip_prefix(&*earlier.plies)?;
        later.iter().map(|ply| Some(ply.last_move?.action.into())).collect()
    }

    /// Goes on to `position`, which a record says came next, whatever these rules say. It came of
    /// an `action` of the side to move, or else was set up.
    pub(super) fn follow(&mut self, position: Position, action: Option<usize>) {
        let Ply { used, passes, to_move: color, .. } = *self.now();
        let used = [Color::Black, Color::White].map(|it| used[it as usize] | position.stones(it));
        let is_pass = action == Some(position.pass());
        let added = match action {
            Some(_) if is_pass => 0,
            Some(_) => color.sign() as i32,
            None => stone_lead(&position) - stone_lead(self.position()),
        };
        self.plies.push(Ply {
            position,
            hash: position.hash(),
            to_move: if action.is_some() { color.opponent() } else { color },
            passes: if is_pass { passes + 1 } else { 0 },
            used,
            last_move: action.map(|action| Move { color, action: action as u16 }),
            stone_lead: self.now().stone_lead + added,
        });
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
        let empty = position.empty();
        // A new point with an empty neighbour is neither suicide nor a repetition.
        let doubtful = (empty - empty.neighbours()) | (empty & used[*to_move as usize]);
        empty - Points::union(doubtful.each().filter(|&it| self.after(it, Ko::Superko).is_err()))
    }

    /// The points on which only superko forbids a move.
    #[cfg(feature = "pjrt")]
    pub(super) fn repetitions(&self) -> Points {
        let illegal = self.position().empty() - self.legal_points();
        Points::union(
            illegal.each().filter(|&it| self.position().clone().place(self.to_move(), it)),
        )
    }

    fn after(&self, stone: Points, ko: Ko) -> Result<Ply, &'static str> {
        let Ply { mut position, to_move: color, mut used, stone_lead, .. } = *self.now();
        if (stone & position.empty()).is_empty() {
            return Err("the point is taken");
        } else if !position.place(color, stone) {
            return Err("it is suicide");
        }
        let (hash, used_by_mover) = (position.hash(), &mut used[color as usize]);
        let is_same = |ply: &Ply| ply.hash == hash && ply.position == position;
        let mut earlier =
            self.plies.iter().rev().take(if let Ko::Simple = ko { 2 } else { usize::MAX });
        if !(*used_by_mover & stone).is_empty() && earlier.any(is_same) {
            return Err("it repeats an earlier position");
        }
        *used_by_mover = *used_by_mover | stone;
        let stone_lead = stone_lead + color.sign() as i32;
        Ok(Ply {
            position,
            hash,
            to_move: color.opponent(),
            passes: 0,
            used,
            last_move: None,
            stone_lead,
        })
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
        let start = u64::from((self.komi + self.bonus()).to_bits()) << 32
            | (self.rules as u64) << 16
            | (self.actions() << 1) as u64
            | self.to_move() as u64;
        let seen = self.plies.iter().rev().take(super::features::HISTORY);
        Some(seen.fold(start, |key, ply| crate::random::Random::new(key ^ ply.hash).next_u64()))
    }
}
