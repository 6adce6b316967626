//! Results on standard output, notes on standard error. A closed pipe is never a panic, and no
//! control character from a file, a name or another program reaches the terminal.

use std::fmt::Display;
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

/// Prints rows in columns, the first to the left and the others to the right.
pub fn table(rows: &[Vec<String>]) -> Result<()> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    for row in &rows {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let width = width(column).unwrap_or(0);
            if column == 0 { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        line(cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// Prints progress or a warning.
pub fn note(text: impl Display) {
    // With standard error gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", shown(&text.to_string()));
}

/// `text` as a note shows it.
pub fn shown(text: &str) -> String {
    printable(&hide_passwords(text))
}

/// What a pod's follower has done.
pub fn followed(steps: u64, as_json: bool) -> Result<()> {
    if as_json {
        json(&serde_json::json!({ "steps": steps }))
    } else {
        line(format_args!("followed to step {steps}"))
    }
}

/// Asks the user to type.
pub fn invitation(text: &str) {
    let _ = write!(io::stderr(), "{text}");
}
