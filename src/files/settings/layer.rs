//! The settings from one place, and how each was written there.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Number, Value, json};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{excerpt, pointer_to};
use crate::error::ensure;
use crate::files::text::{line_at, place, read_text};
use crate::{Error, Result};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_NAME_PARTS: usize = 16;

#[derive(Clone)]
pub(super) struct Layer {
    pub(super) values: Value,
    /// What messages call the file, the override or the record.
    name: String,
    kind: LayerKind,
    /// How each value was written, by its JSON pointer.
    literals: HashMap<String, Literal>,
}

#[derive(Clone)]
enum LayerKind {
    File { text: String },
    Override,
    Program,
}

#[derive(Clone)]
struct Literal {
    spelling: String,
    offset: usize,
}

impl Layer {
    pub(super) fn of_values(values: Value, name: impl ToString) -> Self {
        Self { values, name: name.to_string(), kind: LayerKind::Program, literals: HashMap::new() }
    }

    pub(super) fn of_file(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let file = path.display();
        ensure!(text.len() <= MAX_FILE_BYTES, "{file}: larger than 1 MiB, the limit for settings");
        let table = DeTable::parse(&text).map_err(|error| {
            let number = line_at(&text, error.span().map_or(0, |span| span.start));
            let line = excerpt(text.lines().nth(number - 1).unwrap_or_default());
            let is_pasted = line.contains(['\u{a0}', '“', '”', '‘', '’']);
            let hint = if is_pasted { "; it has a no-break space or a curly quote" } else { "" };
            let message = format!("`{line}` is not TOML: {}{hint}", error.message());
            Error::invalid(message).at(place(&file, number))
        })?;
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        let mut layer = Self::of_values(Value::Null, file);
        let values = layer.take_toml("", &root, &text);
        Ok(Self { values, kind: LayerKind::File { text: text.clone() }, ..layer })
    }

    /// The one setting of `a.b=VALUE`.
    pub(super) fn of_override(text: &str) -> Result<Self> {
        let place = format!("--set {}", excerpt(text));
        let (name, word) = text.split_once('=').unwrap_or_default();
        let keys: Vec<_> = name.split('.').map(str::trim).collect();
        ensure!(
            !keys.contains(&"") && keys.len() <= MAX_NAME_PARTS,
            "{place}: write it as --set NAME=VALUE or --set SECTION.NAME=VALUE"
        );
        let mut layer = Self::of_values(Value::Null, place);
        let pointer = keys.iter().fold(String::new(), |pointer, key| pointer_to(&pointer, key));
        let value = layer.take_word(&pointer, word);
        let values = keys.iter().rfold(value, |value, &key| json!({ key: value }));
        Ok(Self { values, kind: LayerKind::Override, ..layer })
    }

    /// A value from the command line: TOML if it is that, or else what it looks like.
    fn take_word(&mut self, pointer: &str, word: &str) -> Value {
        let word = word.trim();
        let value = match DeValue::parse(word) {
            Ok(value) => self.take_toml(pointer, &value, word),
            Err(_) => word.to_lowercase().parse().map_or_else(|_| number(word, word), Value::Bool),
        };
        self.literals.insert(pointer.into(), Literal { spelling: word.into(), offset: 0 });
        value
    }

    /// `value`, which was parsed from `text`, as JSON.
    fn take_toml(&mut self, pointer: &str, value: &Spanned<DeValue>, text: &str) -> Value {
        let spelling = text.get(value.span()).unwrap_or_default();
        let literal = Literal { spelling: spelling.into(), offset: value.span().start };
        self.literals.insert(pointer.into(), literal);
        let mut take = |key: &str, value| self.take_toml(&pointer_to(pointer, key), value, text);
        match value.get_ref() {
            DeValue::Boolean(switch) => json!(switch),
            DeValue::Integer(whole) => i128::from_str_radix(whole.as_str(), whole.radix())
                .map_or(json!(spelling), |whole| number(&whole.to_string(), spelling)),
            DeValue::Float(real) => number(real.as_str(), spelling),
            DeValue::String(text) => json!(text),
            DeValue::Datetime(_) => json!(spelling),
            DeValue::Array(items) => {
                items.iter().enumerate().map(|(at, item)| take(&at.to_string(), item)).collect()
            }
            DeValue::Table(entries) => (entries.iter())
                .map(|(key, value)| (key.get_ref().to_string(), take(key.get_ref(), value)))
                .collect(),
        }
    }

    pub(super) fn is_override(&self) -> bool {
        matches!(self.kind, LayerKind::Override)
    }

    /// Makes `NAME=` null. In a map whose keys the user chooses, it stays empty text.
    pub(super) fn clear_empty_settings(&mut self, defaults: &Value) {
        for (pointer, _) in self.literals.iter().filter(|(_, it)| it.spelling.is_empty()) {
            let mut sections = pointer.match_indices('/').map(|(end, _)| &pointer[..end]);
            if !sections.any(|section| defaults.pointer(section) == Some(&json!({}))) {
                self.values.pointer_mut(pointer).filter(|value| **value == "").map(Value::take);
            }
        }
    }

    /// Gives the value at `pointer` its next reading, if it has one. `expected` is in serde's words.
    pub(super) fn read_anew(&mut self, pointer: &str, expected: &str) -> bool {
        let spelling = self.spelling(pointer);
        let Some(value) = self.values.pointer(pointer) else { return false };
        let is_single = !value.is_array() && !value.is_object();
        let is_choice = matches!(expected, "string or map" | "map with a single key");
        let is_one_word = self.is_override() && self.literals.contains_key(pointer);
        let reading = match value.as_f64().filter(|_| value.is_f64()) {
            _ if is_single && is_one_word && expected == "a sequence" => {
                let words = spelling.trim_matches(['[', ']']).split_terminator(',').enumerate();
                words.map(|(at, word)| self.take_word(&pointer_to(pointer, at), word)).collect()
            }
            // 1e6 is a fair way to write a count.
            Some(real) if real.fract() == 0.0 && real.abs() < 1e15 => json!(real as i64),
            _ if value.is_string() || expected == "a sequence" => return false,
            _ if is_one_word || is_choice || is_single && !value.is_null() => json!(spelling),
            _ => return false,
        };
        self.values.pointer_mut(pointer).map(|value| *value = reading).is_some()
    }

    /// The value at `pointer` as the user wrote it.
    pub(super) fn spelling(&self, pointer: &str) -> String {
        let serialised = || self.values.pointer(pointer).unwrap_or_default().to_string();
        self.literals.get(pointer).map_or_else(serialised, |literal| literal.spelling.clone())
    }

    /// The file and line, or the `--set`, of the value at `pointer`.
    pub(super) fn place(&self, pointer: &str) -> String {
        match (&self.kind, self.literals.get(pointer)) {
            (LayerKind::File { text }, Some(literal)) => {
                place(&self.name, line_at(text, literal.offset))
            }
            _ => self.name.clone(),
        }
    }
}

/// The number that `digits` spell. If JSON, in which a run saves its settings, has no such number,
/// `spelling` as text.
fn number(digits: &str, spelling: &str) -> Value {
    let whole = digits.parse().ok().and_then(Number::from_i128);
    let number = whole.or_else(|| Number::from_f64(digits.parse().ok()?));
    number.map_or(json!(spelling), Value::Number)
}
