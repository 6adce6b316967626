//! A line of GTP, and its arguments.

use std::io::{self, BufRead, Read};
use std::str::FromStr;
use std::time::Instant;

use crate::error::{Error, Result};
use crate::go::{Color, Position};

/// The longest real line, a handicap on every point, has 1.5 kB.
const MAX_LINE_BYTES: u64 = 1 << 16;

pub(super) struct GtpRequest {
    /// Empty, or digits.
    pub(super) id: String,
    /// In lower case.
    pub(super) name: String,
    /// `None` if the line is too long.
    pub(super) arguments: Option<Vec<String>>,
    pub(super) arrived: Instant,
}

impl GtpRequest {
    /// The next line, or `None` at the end. A line without a command has no name and no id.
    pub(super) fn read(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut line = Vec::new();
        if input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        let is_cut = line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n");
        if is_cut {
            input.skip_until(b'\n')?;
        }
        let text = String::from_utf8_lossy(&line).replace('\t', " ");
        let text = text.replace(|letter: char| letter.is_control() || letter == '\u{feff}', "");
        let command = text.split('#').next().unwrap_or_default();
        let is_whole = !is_cut || text.contains('#');
        let mut words = command.split_whitespace().map(str::to_owned).peekable();
        let is_number = |word: &String| word.bytes().all(|byte| byte.is_ascii_digit());
        let id = words.next_if(is_number).unwrap_or_default();
        let name = words.next().unwrap_or_default().to_lowercase();
        let arguments = is_whole.then(|| words.collect());
        Ok(Some(Self { id, name, arguments, arrived: Instant::now() }))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.id.is_empty() && self.name.is_empty() && self.arguments.is_some()
    }
}

pub(super) fn syntax_error() -> Error {
    Error::invalid("syntax error")
}

pub(super) fn color(word: &str) -> Result<Color> {
    match word.to_ascii_lowercase().as_str() {
        "b" | "black" => Ok(Color::Black),
        "w" | "white" => Ok(Color::White),
        _ => Err(syntax_error()),
    }
}

pub(super) fn number<T: FromStr>(word: &str) -> Result<T> {
    word.parse().map_err(|_| syntax_error())
}

/// GTP has whole seconds, and some servers send fractions.
pub(super) fn seconds(word: &str) -> Result<f64> {
    Some(number(word)?).filter(|it| (0.0..1e10).contains(it)).ok_or_else(syntax_error)
}

/// A move as GTP spells it. A point that only a larger board has is `off_board`.
pub(super) fn vertex(word: &str, position: &Position, off_board: &str) -> Result<usize> {
    let fits_19x19 = || Position::new(19).and_then(|it| it.parse_move(word)).is_ok();
    let refusal = |_| if fits_19x19() { Error::invalid(off_board) } else { syntax_error() };
    position.parse_move(word).map_err(refusal)
}
