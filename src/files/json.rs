//! JSON files: one value, or a list of objects.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Display;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::text::{Line, Lines, place, read_text};
use crate::{Error, Result};

/// Reads a file that holds one JSON value.
pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T> {
    let path = path.as_ref();
    serde_json::from_str(&read_text(path)?)
        .map_err(|error| json_error(&error, path.display(), (1, 0)))
}

/// An object of a JSON file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JsonRecord {
    /// The line that it starts on, from 1.
    pub line: usize,
    /// Its fields.
    pub fields: Map<String, Value>,
}

impl JsonRecord {
    /// The value at a dotted path, such as `reward_model.ground_truth` or `answers.0`.
    ///
    /// A key that has a dot of its own goes first. A path also leads into text that is JSON, which
    /// is how a table holds an object.
    pub fn get(&self, path: &str) -> Option<Cow<'_, Value>> {
        descend(path, |key| self.fields.get(key))
    }

    /// The error for a record that lacks `wanted`. It lists the fields that the record does have.
    pub fn missing(&self, wanted: impl Display) -> Error {
        const SHOWN: usize = 20;
        let mut names = Vec::new();
        for (key, value) in &self.fields {
            match value.as_object().filter(|inner| !inner.is_empty()) {
                Some(inner) => names.extend(inner.keys().map(|inner| format!("`{key}.{inner}`"))),
                None => names.push(format!("`{key}`")),
            }
        }
        names.sort();
        if names.len() > SHOWN {
            names.splice(SHOWN.., ["...".to_owned()]);
        }
        let has = if names.is_empty() { "no fields".to_owned() } else { names.join(", ") };
        Error::invalid(format!("no {wanted} field; the record has {has}"))
    }
}

/// Follows `path` from the value whose entries `child` gives, by the longest key that it has.
fn descend<'a>(path: &str, child: impl Fn(&str) -> Option<&'a Value>) -> Option<Cow<'a, Value>> {
    if let Some(value) = child(path) {
        return Some(Cow::Borrowed(value));
    }
    path.rmatch_indices('.').find_map(|(dot, _)| inside(child(&path[..dot])?, &path[dot + 1..]))
}

fn inside<'a>(value: &'a Value, path: &str) -> Option<Cow<'a, Value>> {
    match value {
        Value::Object(fields) => descend(path, |key| fields.get(key)),
        Value::Array(items) => descend(path, |key| items.get(key.parse::<usize>().ok()?)),
        Value::String(text) if text.starts_with(['{', '[']) => {
            Some(Cow::Owned(inside(&serde_json::from_str(text).ok()?, path)?.into_owned()))
        }
        _ => None,
    }
}

pub(super) fn wrong_type(expected: &str, found: &Value) -> Error {
    let found = match found {
        Value::Null => "nothing",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    };
    Error::invalid(format!("expected {expected}, and found {found}"))
}

/// The objects of a JSON Lines file, or of a file that is one JSON array.
///
/// JSON Lines is read as it arrives. An array, or a run of indented objects, is read whole and
/// holds at most 256 MiB. Values nest at most 127 deep. Nothing follows an error.
pub struct JsonRecords {
    lines: Lines,
    ready: VecDeque<Result<JsonRecord>>,
    started: bool,
    failed: bool,
}

impl JsonRecords {
    /// Opens `path`, or standard input for `-`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Lines::open(path)?))
    }

    /// Reads the objects in `lines`.
    pub fn new(lines: Lines) -> Self {
        Self { lines, ready: VecDeque::new(), started: false, failed: false }
    }

    /// What errors call the file.
    pub fn name(&self) -> &str {
        self.lines.name()
    }

    /// The file and a line of it, for [`Error::at`].
    pub fn place(&self, line: usize) -> String {
        self.lines.place(line)
    }

    fn take(&mut self, Line { number, mut text }: Line) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.started, true);
        if is_first && (text.trim_start().starts_with('[') || text.trim() == "{") {
            text.push('\n');
            self.lines.append_rest(&mut text)?;
        }
        let mut scanner = Scanner { rest: &text, line: number, column: 0, file: self.lines.name() };
        let in_array = is_first && scanner.skip('[');
        while !(in_array && scanner.skip(']')) {
            if scanner.at_end() {
                let cut = "the array has no closing `]`; is the file cut short?";
                return if in_array { Err(scanner.error(cut)) } else { Ok(()) };
            }
            self.ready.push_back(Ok(scanner.record()?));
            // A comma between objects can mean only one thing, whether it is there or not.
            scanner.skip(',');
        }
        if scanner.at_end() {
            Ok(())
        } else {
            Err(scanner.error("text after the end of the array"))
        }
    }
}

impl Iterator for JsonRecords {
    type Item = Result<JsonRecord>;

    fn next(&mut self) -> Option<Result<JsonRecord>> {
        while self.ready.is_empty() && !self.failed {
            if let Err(error) = self.lines.next()?.and_then(|line| self.take(line)) {
                self.failed = true;
                self.ready.push_back(Err(error));
            }
        }
        self.ready.pop_front()
    }
}

/// Walks from one object to the next, and keeps count of lines.
struct Scanner<'a> {
    rest: &'a str,
    line: usize,
    /// The bytes of this line that come before `rest`.
    column: usize,
    file: &'a str,
}

impl Scanner<'_> {
    fn advance(&mut self, bytes: usize) {
        let (passed, rest) = self.rest.split_at(bytes);
        self.line += passed.matches('\n').count();
        self.column = passed.rfind('\n').map_or(self.column + bytes, |end| bytes - end - 1);
        self.rest = rest;
    }

    fn at_end(&mut self) -> bool {
        let next = self.rest.trim_start();
        if !next.is_empty() {
            self.advance(self.rest.len() - next.len());
        }
        next.is_empty()
    }

    fn skip(&mut self, sign: char) -> bool {
        let found = !self.at_end() && self.rest.starts_with(sign);
        self.advance(usize::from(found));
        found
    }

    fn record(&mut self) -> Result<JsonRecord> {
        if !self.rest.starts_with('{') {
            let start: String = self.rest.chars().take_while(|&c| c != '\n').take(40).collect();
            return Err(self.error(format!("expected a JSON object, {{...}}, and found `{start}`")));
        }
        let line = self.line;
        let mut objects = serde_json::Deserializer::from_str(self.rest).into_iter();
        let fields = objects.next().expect("the text is not blank").map_err(|error| {
            // Python's `json` writes a missing number so.
            let fault = self.rest.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
            let fault = fault.get(error.column().saturating_sub(1)..).unwrap_or_default();
            let error = json_error(&error, self.file, (line, self.column));
            match fault.starts_with("NaN") {
                true => Error::invalid(format!("{error}; JSON has no NaN: write a value, or null")),
                false => error,
            }
        })?;
        self.advance(objects.byte_offset());
        Ok(JsonRecord { line, fields })
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::invalid(message).at(place(self.file, self.line))
    }
}

/// `error`, from text that starts at `line` of `file`, after `column` other bytes.
fn json_error(
    error: &serde_json::Error,
    file: impl Display,
    (line, column): (usize, usize),
) -> Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let column = error.column() + if error.line() == 1 { column } else { 0 };
    let message = if error.is_data() {
        cause.to_owned()
    } else if error.is_eof() {
        "broken JSON: it ends before its last `}`; is it cut short?".to_owned()
    } else if cause.starts_with("recursion") {
        "the JSON nests deeper than the limit of 127".to_owned()
    } else {
        format!("broken JSON at column {column}: {cause}")
    };
    Error::invalid(message).at(place(file, line + error.line().saturating_sub(1)))
}
