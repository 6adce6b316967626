//! Tables as spreadsheets save them: a row of names, then rows with commas, semicolons or tabs.

use std::path::Path;

use serde_json::{Map, Value};

use super::{JsonRecord, place, read_text};
use crate::error::{At, ensure};
use crate::{Error, Result};

/// A last row of our own. A quote that is never closed swallows it.
const END: &str = "\u{1}end";

/// Each row as a record of texts; an empty cell is null. A column whose name is among `known`,
/// in any letter case, gets that spelling.
pub(super) fn read(path: &Path, known: &[&str]) -> Result<Vec<JsonRecord>> {
    let mut text = read_text(path)?;
    let header = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let unquoted: String = header.split('"').step_by(2).collect();
    let count = |&sign: &u8| unquoted.bytes().filter(|&byte| byte == sign).count();
    let delimiter = [b'\t', b';', b','].into_iter().max_by_key(count).expect("three signs");
    if header.trim().len() == 5 && header.starts_with("sep=") {
        // Excel's hint.
        text = text.replacen(header, "", 1);
    }
    if let Some(opening) = quote_within_a_cell(&text, char::from(delimiter)) {
        let message = "a quote opens here, and text follows the one that closes it: put the whole \
                       cell in quotes, and double those within it";
        let line = 1 + text[..opening].matches('\n').count();
        return Err(Error::invalid(message).at(place(path.display(), line)));
    }
    text.push_str(&format!("\n{END}"));

    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    let (mut names, mut records, mut line) = (Vec::new(), Vec::new(), 1);
    for row in builder.from_reader(text.as_bytes()).into_records() {
        let row = row.map_err(|error| Error::invalid(error.to_string())).at(path.display())?;
        let position = row.position().expect("a row that was read");
        let blanks = text[position.byte() as usize..].bytes().take_while(|&byte| byte == b'\n');
        line = position.line() as usize + blanks.count();
        let spelt = || row.iter().map(|cell| spelling(cell, known));
        if row.get(0) == Some(END) {
            let last = records.last().filter(|last| is_total(last, &names));
            return match last {
                None => Ok(records),
                Some(last) => {
                    let message = "this last row looks like a spreadsheet's total: remove it, or \
                                   move it up if it is a prompt";
                    Err(Error::invalid(message).at(place(path.display(), last.line)))
                }
            };
        } else if row.iter().any(|cell| cell.ends_with(END)) {
            break;
        } else if names.is_empty() && row.iter().any(|cell| !cell.is_empty()) {
            names.extend(spelt().map(String::from));
            check_names(&names).at(place(path.display(), line))?;
        } else if row.iter().any(|cell| !cell.is_empty()) && !spelt().eq(&names) {
            let raw =
                text[position.byte() as usize..].trim_start().lines().next().unwrap_or_default();
            let fields = check_quotes(&row, raw, delimiter)
                .and_then(|()| fields(&names, &row, delimiter, known));
            let fields = fields.at(place(path.display(), line))?;
            records.push(JsonRecord { line, fields });
        }
    }
    Err(Error::invalid("a quote opens here and is never closed").at(place(path.display(), line)))
}

/// Where the first cell such as `"Hello" she said` starts. The parser would drop its quotes, and
/// join all rows up to the second.
fn quote_within_a_cell(text: &str, delimiter: char) -> Option<usize> {
    let ends = [delimiter, '\n', '\r'];
    let mut rest = text;
    loop {
        let start = text.len() - rest.len();
        if rest.starts_with('"') {
            // A doubled quote closes, and opens again.
            while let Some(quoted) = rest.strip_prefix('"') {
                rest = quoted.split_once('"')?.1;
            }
            if !rest.split(ends).next()?.trim().is_empty() {
                return Some(start);
            }
        }
        rest = rest.split_once(ends)?.1;
    }
}

fn is_total(record: &JsonRecord, names: &[String]) -> bool {
    let first = names.iter().find_map(|name| record.fields.get(name)?.as_str());
    first.is_some_and(|it| ["total", "totals", "grand total"].contains(&&*it.to_lowercase()))
}

fn spelling<'a>(name: &'a str, known: &[&'a str]) -> &'a str {
    known.iter().find(|it| it.eq_ignore_ascii_case(name)).unwrap_or(&name)
}

fn check_names(names: &[String]) -> Result<()> {
    let mut seen = std::collections::BTreeSet::new();
    for name in names.iter().filter(|name| !name.is_empty()) {
        ensure!(seen.insert(name), "two columns are named `{name:.40}`");
    }
    Ok(())
}

/// A quote opens a cell only as its first sign, so after a space it would stay in the text.
fn check_quotes(row: &csv::StringRecord, raw: &str, delimiter: u8) -> Result<()> {
    let follows_space = |cell: &str| raw.contains(&format!("{} {cell}", char::from(delimiter)));
    ensure!(
        !row.iter().any(|cell| cell.starts_with('"') && follows_space(cell)),
        "a space stands before a cell's opening quote: remove it"
    );
    Ok(())
}

fn fields(
    names: &[String],
    row: &csv::StringRecord,
    delimiter: u8,
    known: &[&str],
) -> Result<Map<String, Value>> {
    ensure!(
        row.iter().skip(names.len()).all(str::is_empty),
        "it has {} cells under {} names ({:.200}); the first row must name the columns, and a cell \
         with {:?} in it needs quotes",
        row.len(),
        names.len(),
        names.join(", "),
        char::from(delimiter)
    );
    let mut fields = Map::new();
    for (at, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let (cell, is_known) = (row.get(at).unwrap_or_default(), known.contains(&&**name));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
        let halves = cell.trim_start_matches('-').split_once(',');
        ensure!(
            !(is_known
                && delimiter == b';'
                && halves.is_some_and(|it| is_digits(it.0) && is_digits(it.1))),
            "`{name}` is {cell}, whose comma may be a decimal one: write a point, or no comma"
        );
        // pandas writes 5 as 5.0 in a column that has one fraction.
        let is_whole = |(whole, zeros): &(&str, &str)| {
            is_known && is_digits(whole.trim_start_matches('-')) && *zeros == "0"
        };
        let cell = cell.split_once('.').filter(is_whole).map_or(cell, |it| it.0);
        ensure!(
            !(is_known && cell.starts_with("['") && cell.ends_with("']")),
            "`{name}` is a list as Python prints it: write it as JSON, such as [\"4\", \"four\"], or \
             save the table as JSON Lines or Parquet"
        );
        let is_chat = is_known && cell.starts_with('[') && cell[1..].trim_start().starts_with('{');
        let value = match serde_json::from_str(if is_chat { cell } else { "" }) {
            Ok(chat) => chat,
            Err(error) if is_chat && cell.contains("role") => {
                return Err(Error::invalid(format!(
                    "`{name}` holds messages that are not JSON: {error}"
                )));
            }
            Err(_) => (!cell.is_empty()).then_some(cell).into(),
        };
        fields.insert(name.clone(), value);
    }
    Ok(fields)
}
