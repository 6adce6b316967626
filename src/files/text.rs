//! Text files, with the line ends of any system.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use crate::error::{At, ensure};
use crate::{Error, Result};

/// The most that is held in memory at once: one line, or a file that is read whole.
pub(super) const MAX_TEXT_BYTES: usize = 256 << 20;

const UTF_16_NEEDS: &str =
    if cfg!(feature = "encodings") { "a byte order mark" } else { "the feature `encodings`" };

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
///
/// ```
/// assert!(keepfed::files::read_text("Cargo.toml")?.starts_with("[package]\n"));
/// # Ok::<(), keepfed::Error>(())
/// ```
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
/// The file is UTF-8 or, with the feature `encodings`, UTF-16 with a byte order mark. Lines end in
/// LF, CRLF or CR, and hold at most 256 MiB. Nothing follows an error.
///
/// ```
/// let mut lines = keepfed::files::Lines::new(&b"\r\n512\r\n"[..], "lengths")?;
/// let line = lines.next().expect("one line")?;
/// assert_eq!((lines.place(line.number), line.text), ("lengths, line 2".into(), "512".into()));
/// # Ok::<(), keepfed::Error>(())
/// ```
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
        let mut reader = BufReader::with_capacity(1 << 16, source);
        let start = fill(&mut reader).at(&name)?;
        if let Some((_, advice)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(Error::invalid(format!("not a text file: {advice}")).at(name));
        }
        let is_empty = start.is_empty();
        #[cfg(feature = "encodings")]
        let reader = super::encoding::as_utf8(reader);
        let reader: Box<dyn BufRead + Send> =
            if is_empty { Box::new(io::empty()) } else { Box::new(reader) };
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
                "a zero byte: this is not text, or is UTF-16 without {UTF_16_NEEDS}; save it as UTF-8"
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

/// The number of the line, from 1, that has the byte at `offset`.
#[cfg(feature = "pjrt")]
pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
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
pub(super) fn fill(reader: &mut impl BufRead) -> io::Result<&[u8]> {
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
