//! What a main line's properties mean.

use super::Outcome;
use super::syntax::Property;
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::go::points::Points;
use crate::go::{Color, Game, Position, Rules};

/// A game's main line.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// The stones that were set up before the first move.
    pub start: Position,
    /// Each move, passes included. Colours need not alternate.
    pub moves: Vec<(Color, usize)>,
    /// The stones at the end. The game's own rules count, so ko and suicide are not checked.
    pub end: Position,
    /// `KM`.
    pub komi: Option<f32>,
    /// `RU`, if it names rules that are known here.
    pub rules: Option<Rules>,
    /// `HA`, or 0 in an even game. It places no stones.
    pub handicap: usize,
    /// `RE`, if it names a winner or a draw.
    pub outcome: Option<Outcome>,
    /// `PB` and `PW`. Bytes that are not UTF-8 are replaced.
    pub players: [String; 2],
    /// Stones that were set up later: after how many moves, and the board then.
    pub(super) edits: Vec<(usize, Position)>,
    /// Who is to move at the end.
    pub(super) next: Color,
}

impl Record {
    /// The record of `moves` from the first position of `game`, in which they have been played.
    pub fn new(game: &Game, moves: Vec<(Color, usize)>) -> Self {
        Self {
            start: game.plies[0].position,
            moves,
            end: *game.position(),
            komi: Some(game.komi()),
            rules: Some(game.rules()).filter(|&it| it != Rules::default()),
            handicap: game.handicap(),
            outcome: None,
            players: Default::default(),
            edits: Vec::new(),
            next: game.to_move(),
        }
    }

    /// The game after the first `moves`, under the record's rules, and its komi or else `komi`.
    /// `visit` sees each move, with the game before it.
    pub fn replay(
        &self,
        moves: usize,
        komi: f32,
        mut visit: impl FnMut(&Game, usize),
    ) -> Result<Game> {
        let mut game = Game::from_position(self.start, self.next, self.komi.unwrap_or(komi))?;
        game.set_rules(self.rules.unwrap_or_default());
        game.handicap = self.handicap;
        let mut edits = self.edits.iter().peekable();
        for number in 0..=moves.min(self.moves.len()) {
            while let Some(&(_, position)) = edits.next_if(|edit| edit.0 == number) {
                game.follow(position, None);
            }
            let Some(&(color, action)) = self.moves.get(number) else {
                if game.to_move() != self.next {
                    game.set_to_move(self.next);
                }
                break;
            };
            game.set_to_move(color);
            if number < moves {
                visit(&game, action);
                let mut position = *game.position();
                if action < position.pass() {
                    position.place(color, Points::one(action, position.size()));
                }
                game.follow(position, Some(action.min(position.pass())));
            }
        }
        Ok(game)
    }

    /// Whether it names a handicap, and White then moves on an empty board.
    pub fn lacks_handicap_stones(&self) -> bool {
        let white_begins = self.moves.first().is_some_and(|&(color, _)| color == Color::White);
        self.handicap > 0 && white_begins && self.start.count(Color::Black) == 0
    }

    pub(super) fn from_nodes(values: &[Property<'_>]) -> Result<Self> {
        let first = |name: &[u8; 3]| {
            values.iter().find(|it| it.name == *name && !it.text.trim_ascii().is_empty())
        };
        if let Some(kind) = first(b"GM\0").filter(|it| it.text.trim_ascii() != b"1") {
            let message = format!("GM[{}] is another game than Go", kind.shown());
            return Err(Error::new(ErrorKind::Unsupported, message).at(kind.place()));
        }
        let empty = first(b"SZ\0").map_or(Position::new(19), |it| it.board().at(it.place()))?;
        let text = |name| first(name).map(Property::unescaped).unwrap_or_default();
        let handicap = text(b"HA\0").parse().ok().filter(|&stones| stones >= 2).unwrap_or(0);
        let is_foxs = |it: &Property<'_>| it.name == *b"AP\0" && it.unescaped().starts_with("fox");
        let mut record = Self {
            start: empty,
            moves: Vec::new(),
            end: empty,
            komi: komi(&text(b"KM\0"), values.iter().any(is_foxs), empty.pass()),
            rules: text(b"RU\0").parse().ok(),
            handicap,
            outcome: Outcome::parse(&text(b"RE\0")),
            players: [b"PB\0", b"PW\0"].map(text),
            edits: Vec::new(),
            next: if handicap > 0 { Color::White } else { Color::Black },
        };
        for node in values.chunk_by(|one, next| one.node == next.node) {
            // Within a node, stones are set up before its move.
            node.iter().try_for_each(|value| record.set_up(value).at(value.place()))?;
            node.iter().try_for_each(|value| record.play(value).at(value.place()))?;
        }
        Ok(record)
    }

    fn set_up(&mut self, value: &Property<'_>) -> Result<()> {
        let color = match &value.name {
            _ if value.text.trim_ascii().is_empty() => return Ok(()),
            b"AB\0" => Some(Color::Black),
            b"AW\0" => Some(Color::White),
            b"AE\0" => None,
            b"PL\0" => {
                let is_white = matches!(value.text.trim_ascii(), b"W" | b"w" | b"2");
                self.next = if is_white { Color::White } else { Color::Black };
                return Ok(());
            }
            _ => return Ok(()),
        };
        // `aa:cc` is a rectangle.
        let size = self.end.size();
        let mut corners = value.text.splitn(2, |&byte| byte == b':');
        let first = value.point(corners.next().unwrap_or_default(), size)?;
        let last = corners.next().map_or(Ok(first), |corner| value.point(corner, size))?;
        let between = |one: usize, other: usize| one.min(other)..=one.max(other);
        for row in between(first / size, last / size) {
            for column in between(first % size, last % size) {
                self.end.set(Points::one(row * size + column, size), color);
            }
        }
        if self.moves.is_empty() {
            self.start = self.end;
        } else {
            self.edits.pop_if(|edit| edit.0 == self.moves.len());
            self.edits.push((self.moves.len(), self.end));
        }
        Ok(())
    }

    fn play(&mut self, value: &Property<'_>) -> Result<()> {
        let color = match &value.name {
            b"B\0\0" => Color::Black,
            b"W\0\0" => Color::White,
            _ => return Ok(()),
        };
        let size = self.end.size();
        let mut action = self.end.pass();
        if !matches!(value.text.trim_ascii(), b"" | b"tt" | b"pass") {
            action = value.point(value.text, size)?;
            let number = self.moves.len() + 1;
            ensure!(
                self.end.stone(action).is_none(),
                "move {number} is on {}, which is taken",
                self.end.move_name(action)
            );
            self.end.place(color, Points::one(action, size));
        }
        self.moves.push((color, action));
        self.next = color.opponent();
        Ok(())
    }
}

/// Some locales write a decimal comma. The Fox server writes hundredths: of points, or for the
/// Chinese komi of stones, which are two points each. Any other komi above the board's points is
/// taken for none.
fn komi(text: &str, is_from_fox: bool, points: usize) -> Option<f32> {
    let komi: f32 = text.replace(',', ".").parse().ok()?;
    let is_fox = is_from_fox && komi.abs() >= 25.0;
    let limit = points.max(20) as f32;
    let komi = match komi.abs() {
        275.0 | 325.0 | 375.0 => komi / 50.0,
        _ if is_fox || komi.abs() > limit && komi % 50.0 == 0.0 => komi / 100.0,
        _ => komi,
    };
    (komi.abs() <= limit).then_some(komi)
}

impl Property<'_> {
    fn unescaped(&self) -> String {
        let text = String::from_utf8_lossy(self.text);
        let mut is_escaped = false;
        let is_text = |&letter: &char| {
            is_escaped = letter == '\\' && !is_escaped;
            !is_escaped
        };
        text.trim().chars().filter(is_text).collect()
    }

    fn place(&self) -> impl std::fmt::Display {
        std::fmt::from_fn(|formatter| write!(formatter, "line {}", self.line))
    }

    fn shown(&self) -> String {
        self.text[..self.text.len().min(20)].escape_ascii().to_string()
    }

    fn board(&self) -> Result<Position> {
        let side = |text: &[u8]| str::from_utf8(text).ok()?.trim().parse::<usize>().ok();
        match self.text.splitn(2, |&byte| byte == b':').map(side).collect::<Vec<_>>()[..] {
            [Some(size)] => Position::new(size),
            [Some(columns), Some(rows)] if columns == rows => Position::new(rows),
            _ => Err(Error::invalid(format!("SZ[{}] is not a square board", self.shown()))),
        }
    }

    /// SGF counts rows from the top.
    fn point(&self, letters: &[u8], size: usize) -> Result<usize> {
        let line =
            |letter: u8| Some(usize::from(letter.checked_sub(b'a')?)).filter(|&line| line < size);
        let point = || {
            let [column, row] = letters.trim_ascii().try_into().ok()?;
            Some((size - 1 - line(row)?) * size + line(column)?)
        };
        point().ok_or_else(|| {
            Error::invalid(format!("[{}] is no point on a {size}x{size} board", self.shown()))
        })
    }
}
