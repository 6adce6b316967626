//! From bytes to the properties of each game's main line. It needs no stack, however deep a tree.

use super::Record;
use crate::error::{Error, Result};

/// Some servers nest each move in the one before.
const MAX_DEPTH: usize = 100_000;
const MAX_MAIN_LINE_VALUES: usize = 1_000_000;
const MAX_GAMES: usize = 1_000_000;

/// Which bytes begin a character of two. Only the markup matters, so nothing is decoded.
#[derive(Clone, Copy)]
pub(super) enum LeadBytes {
    Never,
    ShiftJis,
    /// GBK, Big5, and the Korean and EUC encodings.
    Chinese,
}

/// One value of a property.
pub(super) struct Property<'a> {
    /// The property's capital letters, since old files spell `B` as `Black`. A third spoils it.
    pub(super) name: [u8; 3],
    pub(super) text: &'a [u8],
    pub(super) line: usize,
    /// Counts the main line's nodes.
    pub(super) node: usize,
}

struct Scanner<'a> {
    rest: &'a [u8],
    lead_bytes: LeadBytes,
    line: usize,
    values: usize,
}

/// One reading of a file.
pub(super) struct Reading {
    pub(super) games: Vec<Result<Record>>,
    /// The values in all games, variations included.
    pub(super) values: usize,
}

pub(super) fn scan(bytes: &[u8], lead_bytes: LeadBytes) -> Reading {
    let mut scanner = Scanner { rest: bytes, lead_bytes, line: 1, values: 0 };
    let mut games = Vec::new();
    while scanner.find_game() {
        if games.len() == MAX_GAMES {
            games.push(Err(scanner.error("a file holds at most 1,000,000 games")));
            break;
        }
        games.push(scanner.main_line().and_then(|values| Record::from_nodes(&values)));
    }
    Reading { games, values: scanner.values }
}

impl<'a> Scanner<'a> {
    fn next(&mut self) -> Option<u8> {
        let byte = *self.rest.split_off_first()?;
        self.line += usize::from(byte == b'\n' || byte == b'\r' && !self.rest.starts_with(b"\n"));
        Some(byte)
    }

    fn error(&self, message: &str) -> Error {
        Error::invalid(message).at(format_args!("line {}", self.line))
    }

    /// Moves past the `(` of the next game. The text around games may have parentheses too.
    fn find_game(&mut self) -> bool {
        while let Some(byte) = self.next() {
            if byte == b'(' {
                let after = self.rest.trim_ascii_start();
                let letters = after.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
                // Some files leave out the first `;`.
                if after.starts_with(b";") || letters > 0 && after[letters..].starts_with(b"[") {
                    return true;
                }
            }
        }
        false
    }

    /// Reads on to the end of the game even after a fault, so that the next one can be found.
    fn main_line(&mut self) -> Result<Vec<Property<'a>>> {
        let mut values = Vec::new();
        let mut fault = None;
        let mut depth = 1;
        let mut is_main = true;
        let mut node = 0;
        let mut name = None::<[u8; 3]>;
        let mut has_value = false;
        while depth > 0 {
            let Some(byte) = self.next() else {
                return Err(fault.unwrap_or_else(|| self.error("the file ends inside a game")));
            };
            let mut problem = None;
            match byte {
                b'(' | b')' | b';' => {
                    if name.take().is_some() && !has_value {
                        problem = Some("a property has no value");
                    }
                    depth = depth + usize::from(byte == b'(') - usize::from(byte == b')');
                    node += usize::from(byte == b';');
                    // The first variation at each fork comes first, so the first `)` ends them all.
                    is_main &= byte != b')';
                }
                b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9'
                    if byte.is_ascii_alphabetic() || name.is_some() && !has_value =>
                {
                    name.take_if(|_| has_value);
                    has_value = false;
                    let letters = name.get_or_insert_default();
                    let free = letters.iter_mut().find(|it| **it == 0);
                    if let Some(free) = free.filter(|_| !byte.is_ascii_lowercase()) {
                        *free = byte;
                    }
                }
                b'[' => {
                    let line = self.line;
                    let text = self.value()?;
                    match name {
                        Some(name) if is_main => values.push(Property { name, text, line, node }),
                        Some(_) => {}
                        None => problem = Some("a value has no property"),
                    }
                    has_value = true;
                    self.values += 1;
                }
                _ if byte.is_ascii_whitespace() => {}
                _ => {
                    problem = Some("there is text outside a value; a `]` inside one must be `\\]`")
                }
            }
            if depth > MAX_DEPTH || values.len() > MAX_MAIN_LINE_VALUES {
                self.rest = &[];
                return Err(self.error(
                    "a game nests at most 100,000 deep, with 1,000,000 values in its main line",
                ));
            }
            fault = fault.or_else(|| problem.map(|problem| self.error(problem)));
        }
        fault.map_or(Ok(values), Err)
    }

    /// The bytes up to the closing `]`.
    fn value(&mut self) -> Result<&'a [u8]> {
        let Self { rest: start, line, .. } = *self;
        let mut is_escaped = false;
        while let Some(byte) = self.next() {
            if byte == b']' && !is_escaped {
                return Ok(&start[..start.len() - self.rest.len() - 1]);
            }
            is_escaped = byte == b'\\' && !is_escaped;
            if let (LeadBytes::ShiftJis, 0x81..=0x9f | 0xe0..=0xfc)
            | (LeadBytes::Chinese, 0x81..=0xfe) = (self.lead_bytes, byte)
            {
                self.next();
            }
        }
        Err(Error::invalid("a value has no closing `]`").at(format_args!("line {line}")))
    }
}
