//! Tables as spreadsheets save them: a row of names, then rows with commas, semicolons or tabs.

use std::path::Path;

use csv::StringRecord;
use serde_json::{Map, Value};

use super::JsonRecord;
use super::text::{line_at, place, read_text};
use crate::error::{At, ensure};
use crate::{Error, Result};

/// Each row as a record of texts; an empty cell is null. A column whose name is among `known`,
/// in any letter case, gets that spelling.
pub(super) fn read(path: &Path, known: &[&str]) -> Result<Vec<JsonRecord>> {
    let mut text = read_text(path)?;
    let at_line = |line| place(path.display(), line);
    let header = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let unquoted: String = header.split('"').step_by(2).collect();
    let delimiter = ['\t', ';', ','].into_iter().max_by_key(|&sign| unquoted.matches(sign).count());
    let delimiter = delimiter.expect("three signs");
    if header.trim().len() == 5 && header.starts_with("sep=") {
        // Excel's hint.
        text = text.replacen(header, "", 1);
    }
    if let Some((offset, problem)) = stray_quote(&text, delimiter) {
        return Err(Error::invalid(problem).at(at_line(line_at(&text, offset))));
    }

    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter as u8).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut names = Vec::new();
    let mut records = Vec::new();
    for row in builder.from_reader(text.as_bytes()).into_records() {
        let row = row.map_err(|error| Error::invalid(error.to_string())).at(path.display())?;
        let position = row.position().expect("a row that was read");
        let blanks = text[position.byte() as usize..].bytes().take_while(|&byte| byte == b'\n');
        let line = position.line() as usize + blanks.count();
        let as_names = row.iter().map(|cell| spelling(cell, known));
        // Files joined with `cat` repeat their header.
        if row.iter().all(str::is_empty) || as_names.clone().eq(&names) {
            continue;
        } else if names.is_empty() {
            names.extend(as_names.map(String::from));
            check_names(&names).at(at_line(line))?;
        } else {
            let fields = fields(&names, &row, delimiter, known).at(at_line(line))?;
            records.push(JsonRecord::new(line, fields));
        }
    }
    if let Some(last) = records.last().filter(|last| is_total(last, &names)) {
        let message = "this last row looks like a spreadsheet's total: remove it, or move it up if \
                       it is a prompt";
        return Err(Error::invalid(message).at(at_line(last.line)));
    }
    Ok(records)
}

/// Where the first cell with a misplaced quote starts, and what is wrong. The `csv` crate refuses
/// nothing: it would drop such quotes, or join all rows up to the next one.
fn stray_quote(text: &str, delimiter: char) -> Option<(usize, &'static str)> {
    let ends = [delimiter, '\n'];
    let mut rest = text;
    loop {
        let start = text.len() - rest.len();
        let is_quoted = rest.starts_with('"');
        if text[..start].ends_with(delimiter) && rest.starts_with(" \"") {
            return Some((start, "a space stands before a cell's opening quote: remove it"));
        }
        // A doubled quote closes, and opens again.
        while let Some(quoted) = rest.strip_prefix('"') {
            let Some((_, after)) = quoted.split_once('"') else {
                return Some((start, "a quote opens here and is never closed"));
            };
            rest = after;
        }
        if is_quoted && !rest.split(ends).next()?.trim().is_empty() {
            let problem = "a quote opens here, and text follows the one that closes it: put the \
                           whole cell in quotes, and double those within it";
            return Some((start, problem));
        }
        (_, rest) = rest.split_once(ends)?;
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

fn fields(
    names: &[String],
    row: &StringRecord,
    delimiter: char,
    known: &[&str],
) -> Result<Map<String, Value>> {
    ensure!(
        row.iter().skip(names.len()).all(str::is_empty),
        "it has {} cells under {} names ({:.200}); the first row must name the columns, and a cell \
         with {delimiter:?} in it needs quotes",
        row.len(),
        names.len(),
        names.join(", ")
    );
    let mut fields = Map::new();
    for (at, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let cell = row.get(at).unwrap_or_default();
        let value = match cell {
            "" => Value::Null,
            _ if known.contains(&name.as_str()) => known_value(name, cell, delimiter)?,
            _ => cell.into(),
        };
        fields.insert(name.clone(), value);
    }
    Ok(fields)
}

/// The value of a cell in a column that keepfed itself reads.
fn known_value(name: &str, cell: &str, delimiter: char) -> Result<Value> {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let is_whole = |part: &str| is_digits(part.trim_start_matches('-'));
    let is_decimal = cell.split_once(',').is_some_and(|(a, b)| is_whole(a) && is_digits(b));
    ensure!(
        !(is_decimal && delimiter == ';'),
        "`{name}` is {cell}, whose comma may be a decimal one: write a point, or no comma"
    );
    ensure!(
        !(cell.starts_with("['") && cell.ends_with("']")),
        "`{name}` is a list as Python prints it: write it as JSON, such as [\"4\", \"four\"], or \
         save the table as JSON Lines or Parquet"
    );
    if cell.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('{')) {
        return serde_json::from_str(cell).or_else(|error| {
            ensure!(!cell.contains("role"), "`{name}` holds messages that are not JSON: {error}");
            Ok(cell.into())
        });
    }
    // pandas writes 5 as 5.0 in a column that has one fraction.
    Ok(cell.strip_suffix(".0").filter(|whole| is_whole(whole)).unwrap_or(cell).into())
}
