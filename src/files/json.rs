//! JSON files: one value, or a list of objects.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::text::{Line, Lines, line_at, place, read_text};
use crate::{Error, ErrorKind, Result};

/// Reads a file that holds one JSON value.
///
/// ```no_run
/// let config: serde_json::Value = keepfed::files::read_json("model/config.json")?;
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T> {
    let path = path.as_ref();
    serde_json::from_str(&read_text(path)?).map_err(|error| {
        Error::invalid(explain(&error, 0)).at(place(path.display(), error.line().max(1)))
    })
}

/// Refuses `what`, which was stored in `format`, if that is later than the `newest` that is known.
pub(crate) fn check_format(what: impl Display, format: u64, newest: u64) -> Result<()> {
    if format > newest {
        let message = format!("{what} has format {format}, and this keepfed reads up to {newest}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

/// The dotted path of `key` in `section`, which is empty for the top level.
pub(crate) fn full_name(section: &str, key: &str) -> String {
    if section.is_empty() { key.to_owned() } else { format!("{section}.{key}") }
}

/// An object of a JSON file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JsonRecord {
    /// The line that it starts on, from 1.
    pub line: usize,
    /// Its fields.
    pub fields: Map<String, Value>,
    /// Its text in the file, if that may have an integer that the fields have rounded.
    written: Option<String>,
}

impl JsonRecord {
    #[cfg(any(feature = "parquet", feature = "text"))]
    pub(super) fn new(line: usize, fields: Map<String, Value>) -> Self {
        Self { line, fields, written: None }
    }

    /// As one line of JSON, in which an integer beyond 64 bits has all its digits.
    pub(crate) fn to_line(&self) -> String {
        let written = self.written.as_deref().and_then(|text| serde_json::from_str(text).ok());
        let written: BTreeMap<String, &RawValue> = written.unwrap_or_default();
        let entry = |(name, value): (&String, &Value)| {
            let is_unchanged = |text: &&str| text.parse::<Value>().is_ok_and(|read| read == *value);
            let text = written.get(name).map(|raw| raw.get()).filter(is_unchanged);
            let text =
                text.map_or_else(|| value.to_string(), |text| text.replace(['\n', '\r'], " "));
            format!("{}:{text}", Value::from(name.as_str()))
        };
        format!("{{{}}}", Vec::from_iter(self.fields.iter().map(entry)).join(","))
    }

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
///
/// ```
/// use keepfed::files::{JsonRecords, Lines};
///
/// let text = r#"{"answers": {"text": ["Lima"]}}"#;
/// for record in JsonRecords::new(Lines::new(text.as_bytes(), "capitals")?) {
///     assert_eq!(*record?.get("answers.text.0").unwrap(), "Lima");
/// }
/// # Ok::<(), keepfed::Error>(())
/// ```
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

    /// Queues the objects on a line, or in the whole file if that is laid out over several.
    ///
    /// serde_json parses each object. It would refuse the commas and brackets that people leave
    /// between them, and cannot tell an item's line.
    fn take(&mut self, Line { number, mut text }: Line) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.started, true);
        let is_array = is_first && text.trim_start().starts_with('[');
        if is_array || is_first && text.trim() == "{" {
            text.push('\n');
            self.lines.append_rest(&mut text)?;
        }
        let text = text.trim_end();
        let mut rest = text.trim_start()[usize::from(is_array)..].trim_start();
        let mut line = number;
        let mut counted = 0;
        loop {
            let start = text.len() - rest.len();
            line += line_at(&text[counted..], start - counted) - 1;
            counted = start;
            let refuse = |message: &str| Err(Error::invalid(message).at(self.place(line)));
            match rest.chars().next() {
                Some('{') => {}
                Some(']') if is_array && rest == "]" => return Ok(()),
                Some(']') if is_array => {
                    let line = number + line_at(text, text.len() - rest[1..].trim().len()) - 1;
                    let error = Error::invalid("text after the end of the array");
                    return Err(error.at(self.place(line)));
                }
                Some(_) => {
                    let found = rest.lines().next().unwrap_or_default();
                    return refuse(&format!(
                        "expected a JSON object, {{...}}, and found `{found:.40}`"
                    ));
                }
                None if is_array => {
                    return refuse("the array has no closing `]`; is the file cut short?");
                }
                None => return Ok(()),
            }
            let mut objects = serde_json::Deserializer::from_str(rest).into_iter();
            let fields = objects.next().expect("an opening brace").map_err(|error| {
                let indent = text[..start].rsplit('\n').next().map_or(0, str::len);
                let broken = rest.lines().nth(error.line() - 1).unwrap_or_default();
                let broken = broken.get(error.column().saturating_sub(1)..).unwrap_or_default();
                // Python's `json` writes a missing number so.
                let is_nan = broken.starts_with("NaN");
                let hint = if is_nan { "; JSON has no NaN: write a value, or null" } else { "" };
                Error::invalid(explain(&error, indent) + hint)
                    .at(self.place(line + error.line() - 1))
            })?;
            let written = Some(&rest[..objects.byte_offset()]).filter(|it| has_long_integer(it));
            self.ready.push_back(Ok(JsonRecord {
                line,
                fields,
                written: written.map(str::to_owned),
            }));
            rest = rest[objects.byte_offset()..].trim_start();
            rest = rest.strip_prefix(',').unwrap_or(rest).trim_start();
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

/// 64 bits hold any integer of up to 18 digits. Those after a point are a fraction's.
fn has_long_integer(json: &str) -> bool {
    let mut numbers = json.split(|sign: char| !sign.is_ascii_digit() && sign != '.');
    numbers.any(|number| number.len() > 18 && !number.contains('.'))
}

/// `error` in plain words. The parser began after `indent` bytes of its first line.
fn explain(error: &serde_json::Error, indent: usize) -> String {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let column = error.column() + if error.line() == 1 { indent } else { 0 };
    if error.is_data() {
        cause.to_owned()
    } else if error.is_eof() {
        "broken JSON: it ends before its last `}`; is it cut short?".to_owned()
    } else if cause.starts_with("recursion") {
        "the JSON nests deeper than the limit of 127".to_owned()
    } else {
        format!("broken JSON at column {column}: {cause}")
    }
}
