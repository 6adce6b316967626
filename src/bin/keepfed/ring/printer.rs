//! Records as lines of standard output.

use std::io;

use keepfed::ring::Outlet;
use keepfed::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::output;

/// A pipe takes this much in one piece, so a kill cannot leave half of a shorter line in it.
pub const PIPE_ATOM_BYTES: usize = 4096;

/// Writes whole lines only.
pub struct Printer {
    outlet: Outlet,
    json: bool,
    lines: Vec<u8>,
    has_split_a_record: bool,
}

impl Printer {
    pub fn new(json: bool) -> Result<Self> {
        let outlet = Outlet::standard_output().map_err(failure)?;
        let lines = Vec::with_capacity(PIPE_ATOM_BYTES);
        Ok(Self { outlet, json, lines, has_split_a_record: false })
    }

    /// Whether the lines go to a process, which may leave without them.
    pub fn has_reader(&self) -> bool {
        self.outlet.has_reader()
    }

    /// `place` gives the fields that say where the record is from.
    pub fn print(&mut self, record: &[u8], place: impl FnOnce() -> Value) -> Result<()> {
        let object = self.json.then(|| {
            let mut object = place();
            match std::str::from_utf8(record) {
                Ok(text) => object["text"] = text.into(),
                Err(_) => object["bytes"] = record.into(),
            }
            object.to_string()
        });
        if !self.json && !self.has_split_a_record && record.contains(&b'\n') {
            self.has_split_a_record = true;
            output::warn("a record holds a line feed, so it reads as two; use --json");
        }
        let line = object.as_ref().map_or(record, String::as_bytes);
        if self.lines.len() + line.len() >= PIPE_ATOM_BYTES {
            self.flush()?;
        }
        self.lines.extend_from_slice(line);
        self.lines.push(b'\n');
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let written = self.outlet.write_all(&self.lines);
        self.lines.clear();
        written.map_err(failure)
    }

    /// Returns once every line so far has been taken from the output.
    pub fn deliver(&mut self) -> Result<()> {
        self.flush()?;
        self.outlet.wait_until_taken().map_err(failure)
    }
}

fn failure(error: io::Error) -> Error {
    let error = match error.kind() {
        io::ErrorKind::BrokenPipe => Error::new(
            ErrorKind::Io,
            "its reader has left; the records that it did not take remain",
        ),
        _ => error.into(),
    };
    error.at("standard output")
}
