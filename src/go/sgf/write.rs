//! A record as text, and how its game ended.

use std::fmt;

use super::Record;
use crate::go::{Color, Game, Position};

/// How a game ended. It prints as SGF and GTP spell it, such as `B+3.5` or `W+R`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was counted, with this lead for Black. 0 is a draw.
    Score(f32),
    /// This colour won, because the other resigned.
    Resignation(Color),
    /// This colour won in another way, as on time or after an illegal move.
    Forfeit(Color),
}

impl Outcome {
    /// The count of `game` as it stands.
    pub fn of(game: &Game) -> Self {
        Self::Score(game.score())
    }

    /// 1 if `color` won, -1 if it lost, and 0 for a draw.
    pub fn result(self, color: Color) -> f32 {
        let winner = match self {
            Self::Score(0.0) => return 0.0,
            Self::Score(lead) if lead > 0.0 => Color::Black,
            Self::Score(_) => Color::White,
            Self::Resignation(winner) | Self::Forfeit(winner) => winner,
        };
        if winner == color { 1.0 } else { -1.0 }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase();
        let (winner, how) = text.split_once('+').unwrap_or((&text, ""));
        let (winner, sign) = match winner.trim() {
            "0" | "DRAW" | "JIGO" => return Some(Self::Score(0.0)),
            "B" | "BLACK" => (Color::Black, 1.0),
            "W" | "WHITE" => (Color::White, -1.0),
            _ => return None,
        };
        Some(match how.trim().replace(',', ".").parse::<f32>() {
            Ok(lead) if lead > 0.0 && lead.is_finite() => Self::Score(sign * lead),
            _ if how.trim().starts_with('R') => Self::Resignation(winner),
            _ => Self::Forfeit(winner),
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let winner = if self.result(Color::Black) > 0.0 { 'B' } else { 'W' };
        match self {
            Self::Score(0.0) => formatter.write_str("0"),
            Self::Score(lead) => write!(formatter, "{winner}+{}", lead.abs()),
            Self::Resignation(_) => write!(formatter, "{winner}+R"),
            Self::Forfeit(_) => write!(formatter, "{winner}+F"),
        }
    }
}

/// The record in SGF.
impl fmt::Display for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.start.size();
        write!(formatter, "(;GM[1]FF[4]CA[UTF-8]SZ[{size}]")?;
        let [black, white] =
            self.players.each_ref().map(|name| Some(name.clone()).filter(|it| !it.is_empty()));
        let komi = self.komi.map(|it| it.to_string());
        let outcome = self.outcome.map(|it| it.to_string());
        let rules = self.rules.map(|it| it.to_string());
        let handicap = (self.handicap > 0).then(|| self.handicap.to_string());
        for (name, text) in [
            ("RU", rules),
            ("HA", handicap),
            ("KM", komi),
            ("PB", black),
            ("PW", white),
            ("RE", outcome),
        ] {
            if let Some(text) = text {
                write!(formatter, "{name}[{}]", text.replace('\\', "\\\\").replace(']', "\\]"))?;
            }
        }
        let name = |point: usize| match point < size * size {
            true => [point % size, size - 1 - point / size]
                .map(|line| char::from(b'a' + line as u8))
                .iter()
                .collect(),
            false => String::new(),
        };
        let set_up = |formatter: &mut fmt::Formatter<'_>, position: &Position, clears: bool| {
            for (property, stone) in
                [("AB", Some(Color::Black)), ("AW", Some(Color::White)), ("AE", None)]
            {
                let points = (0..size * size).filter(|&point| position.stone(point) == stone);
                for (number, point) in points.filter(|_| clears || stone.is_some()).enumerate() {
                    let property = if number == 0 { property } else { "" };
                    write!(formatter, "{property}[{}]", name(point))?;
                }
            }
            Ok(())
        };
        set_up(formatter, &self.start, false)?;
        let mut edits = self.edits.iter().peekable();
        for (number, &(color, action)) in self.moves.iter().enumerate() {
            let gap = if number % 16 == 0 { "\n" } else { "" };
            write!(formatter, "{gap};{}[{}]", ["B", "W"][color as usize], name(action))?;
            if let Some((_, position)) = edits.next_if(|edit| edit.0 == number + 1) {
                formatter.write_str(";")?;
                set_up(formatter, position, true)?;
            }
        }
        let first = if self.handicap > 0 { Color::White } else { Color::Black };
        if self.next != self.moves.last().map_or(first, |(color, _)| color.opponent()) {
            let node = if self.moves.is_empty() { "" } else { ";" };
            write!(formatter, "{node}PL[{}]", ["B", "W"][self.next as usize])?;
        }
        formatter.write_str(")")
    }
}
