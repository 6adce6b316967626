//! Text in UTF-8 or UTF-16, with the line ends of any system.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use crate::error::{At, ensure};
use crate::{Error, Result};

/// The most that is held in memory at once: one line, or a file that is read whole.
pub(super) const MAX_TEXT_BYTES: usize = 256 << 20;

/// How the files start that people most often give in place of text.
const NOT_TEXT: [(&[u8], &str); 6] = [
    (b"\x1f\x8b", "it is compressed with gzip; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it first"),
    (b"PK\x03\x04", "it is a zip archive or a spreadsheet; unpack it, or export it as text"),
    (b"PAR1\x15", "it is Parquet, which serves only as a file of prompts, and not through a pipe"),
    (b"ARROW1", "it is an Arrow file; write it as Parquet or JSON Lines"),
    (b"\xff\xff\xff\xff", "it is an Arrow stream; write it as Parquet or JSON Lines"),
];

/// Reads a whole text file of at most 256 MiB, in any form that [`Lines`] takes.
///
/// Blank lines stay, and every line end becomes `\n`.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let mut lines = Lines::open(path)?;
    let mut text = String::new();
    lines.append_rest(&mut text)?;
    Ok(text)
}

/// A line of a text file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// The number that an editor shows, from 1.
    pub number: usize,
    /// The line without its end.
    pub text: String,
}

/// The lines of a text file that are not blank, each as soon as it has arrived.
///
/// The file is UTF-8, or UTF-16 with a byte order mark. Lines end in LF, CRLF or CR, and hold at
/// most 256 MiB. Nothing follows an error.
pub struct Lines {
    reader: Box<dyn BufRead + Send>,
    name: String,
    number: usize,
    /// The byte that ended the last line, if one did.
    line_end: Option<u8>,
    failed: bool,
}

impl Lines {
    /// Opens `path`, or standard input for `-`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path == Path::new("-") {
            return Self::new(io::stdin(), "standard input");
        }
        Self::new(File::open(path).at(path.display())?, path.display().to_string())
    }

    /// Reads from `source`, which errors call `name`.
    pub fn new(source: impl Read + Send + 'static, name: impl Into<String>) -> Result<Self> {
        let name = name.into();
        let reader = as_utf8(BufReader::with_capacity(1 << 16, source)).at(&name)?;
        Ok(Self { reader, name, number: 0, line_end: None, failed: false })
    }

    /// What errors call the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file and a line of it, for [`Error::at`].
    pub fn place(&self, number: usize) -> String {
        place(&self.name, number)
    }

    /// Adds all remaining lines to `text`, blank ones too.
    pub(super) fn append_rest(&mut self, text: &mut String) -> Result<()> {
        while let Some(line) = self.next_line()? {
            ensure!(
                text.len() + line.len() < MAX_TEXT_BYTES,
                "{}: the file is larger than the limit of {} MiB",
                self.name,
                MAX_TEXT_BYTES >> 20
            );
            text.push_str(&line);
            text.extend(self.line_end.map(|_| '\n'));
        }
        Ok(())
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        if self.failed {
            return Ok(None);
        }
        self.number += 1;
        let line = self.next_bytes().and_then(|bytes| bytes.map(decode).transpose());
        self.failed = line.is_err();
        line.map_err(|error| error.at(self.place(self.number)))
    }

    fn next_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        // The LF of a CRLF is skipped only now, so that a line never waits for the next byte.
        if self.line_end.take() == Some(b'\r') && fill(&mut self.reader)?.starts_with(b"\n") {
            self.reader.consume(1);
        }
        let mut line = Vec::new();
        loop {
            let buffer = fill(&mut self.reader)?;
            if buffer.is_empty() {
                return Ok((!line.is_empty()).then_some(line));
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r' | 0));
            let length = end.unwrap_or(buffer.len());
            ensure!(
                line.len() + length <= MAX_TEXT_BYTES,
                "the line is longer than the limit of {} MiB",
                MAX_TEXT_BYTES >> 20
            );
            line.extend_from_slice(&buffer[..length]);
            self.line_end = end.map(|end| buffer[end]);
            self.reader.consume(length + usize::from(end.is_some()));
            ensure!(
                self.line_end != Some(0),
                "a zero byte: this is not text, or is UTF-16 without a byte order mark; \
                 save it as UTF-8"
            );
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}

impl Iterator for Lines {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Result<Line>> {
        loop {
            match self.next_line().transpose()? {
                Ok(text) if text.trim().is_empty() => {}
                line => return Some(line.map(|text| Line { number: self.number, text })),
            }
        }
    }
}

/// How every message names a line of a file.
pub(crate) fn place(file: impl std::fmt::Display, line: usize) -> String {
    format!("{file}, line {line}")
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let byte = error.utf8_error().valid_up_to() + 1;
        Error::invalid(format!("byte {byte} is not valid text; save the file as UTF-8"))
    })?;
    // Files joined with `cat` have a byte order mark at the start of each part.
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// `fill_buf`, tried again after a signal.
fn fill(reader: &mut impl BufRead) -> io::Result<&[u8]> {
    loop {
        match reader.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
            // A terminal reports the end of input only once.
            Ok([]) => return Ok(&[]),
            Ok(_) => return reader.fill_buf(),
        }
    }
}

fn as_utf8(mut reader: impl BufRead + Send + 'static) -> Result<Box<dyn BufRead + Send>> {
    let start = fill(&mut reader)?;
    if let Some((_, advice)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(Error::invalid(format!("not a text file: {advice}")));
    }
    match start.first() {
        None => return Ok(Box::new(io::empty())),
        Some(0xfe | 0xff) => {}
        Some(_) => return Ok(Box::new(reader)),
    }
    let mut mark = Vec::new();
    reader.by_ref().take(2).read_to_end(&mut mark)?;
    let unit_from = match mark[..] {
        [0xff, 0xfe] => u16::from_le_bytes,
        [0xfe, 0xff] => u16::from_be_bytes,
        _ => return Ok(Box::new(Cursor::new(mark).chain(reader))),
    };
    Ok(Box::new(BufReader::with_capacity(4, Utf16 { reader, unit_from })))
}

/// UTF-16 as UTF-8, one character a read. What is broken becomes a byte that UTF-8 never has.
struct Utf16<R> {
    reader: R,
    unit_from: fn([u8; 2]) -> u16,
}

impl<R: BufRead> Utf16<R> {
    fn unit(&mut self) -> io::Result<u16> {
        let mut bytes = [0; 2];
        self.reader.read_exact(&mut bytes)?;
        Ok((self.unit_from)(bytes))
    }

    fn character(&mut self) -> io::Result<Option<char>> {
        let first = self.unit()?;
        let second = if (0xd800..0xdc00).contains(&first) { self.unit()? } else { 0 };
        Ok(char::decode_utf16([first, second]).next().and_then(Result::ok))
    }
}

impl<R: BufRead> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if fill(&mut self.reader)?.is_empty() {
            return Ok(0);
        }
        match self.character() {
            Ok(Some(character)) => Ok(character.encode_utf8(buffer).len()),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => [0xff].as_slice().read(buffer),
        }
    }
}
