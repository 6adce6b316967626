//! Results on standard output, notes on standard error. A closed pipe is never a panic, and no
//! control character from a file, a name or another program reaches the terminal.

use std::fmt::{self, Display};
use std::io::{self, Write};

use keepfed::run::{hide_passwords, printable};
use keepfed::{Error, Result};

/// Prints one line of the result.
pub fn line(text: impl Display) -> Result<()> {
    piece(&format!("{text}\n"))
}

/// Prints part of a line at once.
pub fn piece(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(printable(text).as_bytes()).and_then(|()| out.flush()) {
        // The reader has seen enough, as with `| head`. Shells report that as 141.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            signal_hook::low_level::exit(141)
        }
        written => written.map_err(|error| Error::from(error).at("standard output")),
    }
}

/// Prints the result as one line of JSON.
pub fn json(value: &impl serde::Serialize) -> Result<()> {
    line(serde_json::to_string(value).map_err(|error| Error::invalid(error.to_string()))?)
}

/// Prints a result: `value` with `--json`, and otherwise the `text` for people.
pub fn result(as_json: bool, value: &impl serde::Serialize, text: impl Display) -> Result<()> {
    if as_json { json(value) } else { line(text) }
}

/// Rows in columns: their names to the left, and their cells to the right.
#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Adds a row of one cell.
    pub fn add(&mut self, name: impl Display, cell: impl Display) {
        self.add_row(name, [cell]);
    }

    pub fn add_row(&mut self, name: impl Display, cells: impl IntoIterator<Item: Display>) {
        let mut row = vec![printable(&name.to_string())];
        row.extend(cells.into_iter().map(|cell| printable(&cell.to_string())));
        self.rows.push(row);
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pad = |(column, cell): (usize, &String)| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            let width = cells.map(|cell| cell.chars().count()).max().unwrap_or(0);
            if column == 0 { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        };
        let line = |row: &Vec<String>| {
            Vec::from_iter(row.iter().enumerate().map(pad)).join("  ").trim_end().to_owned()
        };
        formatter.write_str(&Vec::from_iter(self.rows.iter().map(line)).join("\n"))
    }
}

/// Prints a note that begins with "warning".
pub fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Prints progress or a remark.
pub fn note(text: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", shown(&text.to_string()));
}

/// `text` as a note shows it.
pub fn shown(text: &str) -> String {
    printable(&hide_passwords(text))
}

/// Asks the user to type.
pub fn invitation(text: &str) {
    let _ = write!(io::stderr(), "{text}");
}
