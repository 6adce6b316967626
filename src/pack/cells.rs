//! The cells of a line of a table, and the whole numbers in them, as people write them.

use crate::{Error, Result};

/// In order of precedence: a comma beside a tab or a semicolon is part of a number.
const SEPARATORS: [char; 5] = ['\t', ';', '|', ',', ' '];
/// What groups thousands, other than the comma and the point, which also mark fractions.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '_', '\'', '’'];
/// What programs write where a number is missing.
const NO_NUMBER: [&str; 6] = ["nan", "inf", "na", "n/a", "null", "none"];

/// Splits `line` at each `separator` that is outside quotes.
fn split(line: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    line.split(move |character| {
        quoted ^= character == '"';
        character == separator && !quoted
    })
}

/// What separates the cells of `line`; none if it is one cell.
pub(super) fn separator(line: &str) -> Option<char> {
    let line = line.trim_matches(' ');
    SEPARATORS.into_iter().find(|&sign| line.contains(sign) && split(line, sign).nth(1).is_some())
}

/// The cells of `line`, without quotes, spaces around them, or empty cells at the end.
pub(super) fn cells(line: &str, separator: Option<char>) -> Vec<&str> {
    let is_wrapping = |character: char| {
        character.is_whitespace() || matches!(character, '"' | '\'' | '\u{200b}' | '\u{feff}')
    };
    let mut cells: Vec<_> = split(line, separator.unwrap_or('\n'))
        .map(|cell| cell.trim_matches(is_wrapping))
        .filter(|cell| separator != Some(' ') || !cell.is_empty())
        .collect();
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

/// Whether `cell` is meant as a number, if perhaps a wrong one.
pub(super) fn looks_numeric(cell: &str) -> bool {
    let unsigned = cell.trim_start_matches(['+', '-', '.']);
    unsigned.starts_with(char::is_numeric)
        || NO_NUMBER.iter().any(|word| unsigned.eq_ignore_ascii_case(word))
        || is_spreadsheet_error(cell)
}

/// Whether `cell` is `#N/A`, `#DIV/0!` or the like, which is no comment.
pub(super) fn is_spreadsheet_error(cell: &str) -> bool {
    let is_one_word = cell.starts_with('#') && !cell.contains(char::is_whitespace);
    is_one_word && (cell == "#N/A" || cell.ends_with(['!', '?']))
}

/// Whether the groups are those of a number of four digits or more, like 12 and 345.
pub(super) fn are_thousands(groups: &[&str]) -> bool {
    let [first, rest @ ..] = groups else { return false };
    groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && !rest.is_empty()
        && rest.iter().all(|group| group.len() == 3)
}

/// Reads 1024, 1024.0, 1.024e+03, 1,024 or 1 024, in a line whose cells `separator` divides.
pub(super) fn whole_number(cell: &str, separator: Option<char>) -> Result<u64> {
    if let Ok(number) = cell.parse() {
        return Ok(number);
    }
    let refuse = |why: &str| Error::invalid(format!("`{}` {why}", shortened(cell)));
    let grouped = |&mark: &char| are_thousands(&Vec::from_iter(cell.split(mark)));
    let plain = match GROUP_MARKS.into_iter().chain([',', '.']).find(grouped) {
        Some(mark) => {
            // Files with semicolons come from places where the comma marks the fraction.
            let marks_fractions = mark == '.' || (mark == ',' && separator == Some(';'));
            if marks_fractions && cell.matches(mark).count() == 1 {
                return Err(refuse("may be thousands or a fraction; write it with digits only"));
            }
            cell.replace(mark, "")
        }
        None => cell.replace(',', "."),
    };
    match plain.parse::<f64>() {
        Ok(number) if number.is_finite() && number > 1e15 => Err(refuse("is too large")),
        Ok(number) if number >= 0.0 && number.fract() == 0.0 => Ok(number as u64),
        _ if cell.is_empty() => Err(Error::invalid("it is empty; fill it in, or remove the line")),
        _ => Err(refuse("is not a whole number of 0 or more; correct it, or remove the line")),
    }
}

/// The start of `text`, for a message.
pub(super) fn shortened(text: &str) -> String {
    const SHOWN: usize = 60;
    let more = if text.chars().nth(SHOWN).is_some() { "..." } else { "" };
    text.chars().take(SHOWN).chain(more.chars()).collect()
}
