//! Reads a file of lengths, or of lengths and counts.

use std::path::Path;

use super::Histogram;
use super::cells::{
    are_thousands, cells, is_spreadsheet_error, looks_numeric, separator, shortened, whole_number,
};
use crate::error::{At, ensure};
use crate::files::Lines;
use crate::{Error, Result};

const MAX_LINE_BYTES: usize = 1 << 20;
/// The most lines of titles and headers above the first number.
const MAX_HEADINGS: usize = 20;
const FORMAT: &str = "give one length a line, or the two columns length and count";

/// Words in the names of columns.
const LENGTH_WORDS: [&str; 7] = ["length", "lengths", "len", "seqlen", "token", "tokens", "size"];
const COUNT_WORDS: [&str; 8] =
    ["count", "counts", "freq", "frequency", "occurrences", "n", "num", "number"];
const LABEL_WORDS: [&str; 5] = ["id", "idx", "index", "name", "unnamed"];

impl Histogram {
    /// Reads a text file, or standard input for `-`, with one length a line or the two columns
    /// length and count. With a header, the columns may stand in any order and among others.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_checked(Lines::open(path)?, |_| Ok(()))
    }

    /// As [`read`](Self::read), but `check` may refuse a length; its error gets the line's number.
    pub fn read_checked(
        mut lines: Lines,
        mut check: impl FnMut(usize) -> Result<()>,
    ) -> Result<Self> {
        let mut histogram = Self::default();
        let mut table = LengthsTable::default();
        while let Some(line) = lines.next().transpose()? {
            let at_line = |error: Error| error.at(lines.place(line.number));
            if let Some((length, count @ 1..)) = table.entry(&line.text).map_err(at_line)? {
                check(length).and_then(|()| histogram.add(length, count)).map_err(at_line)?;
            }
        }
        ensure!(histogram.episodes() > 0, "{}: there are no sequences; {FORMAT}", lines.name());
        Ok(histogram)
    }
}

#[derive(Default)]
struct LengthsTable {
    /// The lines above the first number. The last may name the columns.
    headings: Vec<String>,
    columns: Option<LengthColumns>,
}

impl LengthsTable {
    /// The length and the count on `line`, if it has them.
    fn entry(&mut self, line: &str) -> Result<Option<(usize, u64)>> {
        ensure!(line.len() <= MAX_LINE_BYTES, "the line is longer than 1 MiB; {FORMAT}");
        let separator = separator(line);
        let cells = cells(line, separator);
        if cells.is_empty() || is_markdown(line) {
            return Ok(None);
        }
        let is_comment = cells[0].starts_with('#') && !is_spreadsheet_error(cells[0]);
        let Some(columns) = &self.columns else {
            // Among words, a number belongs to a title.
            let deciding = if separator == Some(' ') { &cells[..1] } else { &cells };
            if !is_comment && deciding.iter().any(|cell| looks_numeric(cell)) {
                self.columns = Some(LengthColumns::new(&self.headings, &cells, separator)?);
                return self.entry(line);
            }
            // NumPy writes its header as a comment.
            if !is_comment || self.headings.last().is_none_or(|last| last.starts_with('#')) {
                self.headings.pop_if(|last| last.starts_with('#'));
                self.headings.push(line.trim_start_matches(' ').to_owned());
            }
            ensure!(self.headings.len() <= MAX_HEADINGS, "there is still no number; {FORMAT}");
            return Ok(None);
        };
        // Files joined with `cat` repeat their header.
        if is_comment || self.headings.last().is_some_and(|last| last.trim() == line.trim()) {
            return Ok(None);
        }
        columns.entry(&cells, separator).map(Some)
    }
}

/// Whether `line` is the fence around pasted text, or the rule under a table's header.
fn is_markdown(line: &str) -> bool {
    line.starts_with("```") || (line.contains("---") && !line.contains(char::is_alphanumeric))
}

struct LengthColumns {
    length: usize,
    count: Option<usize>,
    width: usize,
    /// Whether a header names the columns.
    named: bool,
}

impl LengthColumns {
    fn new(headings: &[String], first: &[&str], separator: Option<char>) -> Result<Self> {
        let mut upwards = headings.iter().rev().map(|line| line.trim_start_matches('#'));
        let header = upwards.next().unwrap_or("");
        let names = cells(header, separator);
        let spans_table = match separator {
            Some(' ') => names.len() == first.len(),
            _ => names.len() >= first.len(),
        };
        if spans_table && let Some(columns) = Self::by_name(&names, first)? {
            return Ok(columns);
        }
        let above = cells(upwards.next().unwrap_or(""), separator);
        ensure!(
            !above.iter().any(|name| name.eq_ignore_ascii_case("length")),
            "`{}`, between the header and this line, is not a length; correct it, or remove it",
            shortened(header)
        );
        let length = first.iter().take_while(|cell| cell.is_empty()).count();
        let width = first.len();
        ensure!(
            width - length <= 2,
            "there are {width} columns; {FORMAT}, or name them `length` and `count` in a header"
        );
        if names.len() == 1 && separator == Some(',') {
            refuse_thousands(first)?;
        }
        Ok(Self { length, count: (length + 1 < width).then_some(length + 1), width, named: false })
    }

    /// The columns that `names` mean; none if no name speaks of a length.
    fn by_name(names: &[&str], first: &[&str]) -> Result<Option<Self>> {
        let is = |column: usize, words: &[&str]| {
            let name = names[column].to_lowercase();
            name.split(|sign: char| !sign.is_alphabetic()).any(|word| words.contains(&word))
        };
        let only = |wanted: &str, found: Vec<usize>| {
            let exact = found.iter().find(|&&column| names[column].eq_ignore_ascii_case(wanted));
            ensure!(
                exact.is_some() || found.len() <= 1,
                "the header has `{}` and `{}`; name the one that is meant `{wanted}`",
                shortened(names[found[0]]),
                shortened(names[found[1]])
            );
            Ok::<_, Error>(exact.or(found.first()).copied())
        };
        let width = names.len();
        let (lengths, others): (_, Vec<_>) = (0..width).partition(|&at| is(at, &LENGTH_WORDS));
        let Some(length) = only("length", lengths)? else { return Ok(None) };
        let is_label = |at: usize| names[at].is_empty() || is(at, &LABEL_WORDS);
        let others = others.into_iter().filter(|&at| !is_label(at));
        let (counts, unknown): (_, Vec<_>) = others.partition(|&at| is(at, &COUNT_WORDS));
        let count = only("count", counts)?;
        if let (None, [column]) = (count, &unknown[..])
            && first.get(*column).is_some_and(|cell| looks_numeric(cell))
        {
            return Err(Error::invalid(format!(
                "the header's `{}` may or may not count sequences; \
                 name that column `count` if it does, and remove it if not",
                shortened(names[*column])
            )));
        }
        Ok(Some(Self { length, count, width, named: true }))
    }

    fn entry(&self, cells: &[&str], separator: Option<char>) -> Result<(usize, u64)> {
        ensure!(
            cells.len() <= self.width,
            "the line has {} columns and the table {}; write numbers with digits only, and {FORMAT}",
            cells.len(),
            self.width
        );
        let cell = |column: usize| cells.get(column).copied().unwrap_or("");
        ensure!(
            self.named || (0..self.length).all(|column| cell(column).is_empty()),
            "the first column has a value here but is empty on the table's first line; {FORMAT}"
        );
        // Nobody writes a count with a leading zero, but 1,024 has one.
        let may_be_one_number = !self.named && matches!(separator, Some(',' | ' '));
        if may_be_one_number && self.count.is_some_and(|count| cell(count).starts_with('0')) {
            refuse_thousands(cells)?;
        }
        let number = |column| whole_number(cell(column), separator);
        let length = number(self.length).at("the length")?;
        let count = self.count.map_or(Ok(1), number).at("the count")?;
        Ok((usize::try_from(length).unwrap_or(usize::MAX), count))
    }
}

fn refuse_thousands(cells: &[&str]) -> Result<()> {
    ensure!(
        !are_thousands(cells),
        "this may be the length {}, or a length and a count; \
         write numbers with digits only, or add the header `length,count`",
        cells.concat()
    );
    Ok(())
}
