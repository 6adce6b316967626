//! Settings as they were written, each with the place that it came from.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::ensure;
use crate::files::text::place;
use crate::{Error, Result};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_NAME_PARTS: usize = 16;

/// A section, a list or a single value.
#[derive(Clone)]
pub(super) struct Node {
    /// The full name, such as `optimizer.learning_rate`.
    pub(super) name: String,
    /// The file and line, or the `--set`.
    pub(super) place: String,
    /// Where it starts in that text. A chat template shows the keys of a tool in this order.
    pub(super) offset: usize,
    pub(super) is_override: bool,
    /// The value in the user's own spelling.
    pub(super) written: String,
    pub(super) content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    /// An optional setting that has no value. TOML cannot say that.
    Unset,
    Switch(bool),
    Whole(i128),
    Real(f64),
    Text(String),
    List(Vec<Node>),
    Section(BTreeMap<String, Node>),
}

impl Node {
    pub(super) fn from_file(text: &str, path: &Path) -> Result<Self> {
        let file = path.display();
        ensure!(text.len() <= MAX_FILE_BYTES, "{file}: larger than 1 MiB, the limit for settings");
        let line_ends: Vec<_> = text.match_indices('\n').map(|(end, _)| end).collect();
        let line_at = |offset: usize| line_ends.partition_point(|&end| end < offset);
        let place_at = |offset| place(&file, line_at(offset) + 1);
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = excerpt(text.lines().nth(line_at(offset)).unwrap_or_default());
            let pasted = line.contains(['\u{a0}', '“', '”', '‘', '’']);
            let hint = if pasted { "; it has a no-break space or a curly quote" } else { "" };
            let message = format!("`{line}` is not TOML: {}{hint}", error.message());
            Error::invalid(message).at(place_at(offset))
        })?;
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        Ok(Source { text, place_at: &place_at, is_override: false }.node(String::new(), &root))
    }

    /// A tree with the one setting of `a.b=VALUE` in it.
    pub(super) fn from_override(text: &str) -> Result<Self> {
        let place = format!("--set {}", excerpt(text));
        let (name, value) = text.split_once('=').unwrap_or_default();
        let parts: Vec<_> = name.split('.').map(str::trim).collect();
        ensure!(
            !parts.contains(&"") && parts.len() <= MAX_NAME_PARTS,
            "{place}: write it as --set NAME=VALUE or --set SECTION.NAME=VALUE"
        );
        let mut node = Self::from_word(parts.join("."), value, &place);
        for (depth, part) in parts.iter().enumerate().rev() {
            node = Self {
                name: parts[..depth].join("."),
                place: place.clone(),
                offset: 0,
                is_override: true,
                written: String::new(),
                content: Content::Section([((*part).to_owned(), node)].into()),
            };
        }
        Ok(node)
    }

    /// A value from the command line: TOML if it is that, or else what it looks like.
    pub(super) fn from_word(name: String, word: &str, place: &str) -> Self {
        let text = word.trim();
        if let Ok(value) = DeValue::parse(text) {
            let source = Source { text, place_at: &|_| place.to_owned(), is_override: true };
            return Self { written: text.to_owned(), ..source.node(name, &value) };
        }
        let content = (text.to_lowercase().parse().map(Content::Switch).ok())
            .or_else(|| text.parse().map(Content::Whole).ok())
            .or_else(|| text.parse().map(Content::Real).ok())
            .unwrap_or_else(|| Content::Text(text.to_owned()));
        Self {
            name,
            place: place.to_owned(),
            offset: 0,
            is_override: true,
            written: text.to_owned(),
            content,
        }
    }

    /// The setting or the section `name`, from its serialised `value`.
    pub(super) fn from_value(name: String, value: &Value, place: &str) -> Self {
        let content = match value {
            Value::Null => Content::Unset,
            Value::Bool(switch) => Content::Switch(*switch),
            Value::Number(number) => match number.as_i128() {
                Some(whole) => Content::Whole(whole),
                None => Content::Real(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => Content::Text(text.clone()),
            Value::Array(items) => Content::List(
                items.iter().map(|item| Self::from_value(name.clone(), item, place)).collect(),
            ),
            Value::Object(entries) => {
                let entry = |(offset, (key, value)): (usize, (&String, &Value))| {
                    (
                        key.clone(),
                        Self { offset, ..Self::from_value(join(&name, key), value, place) },
                    )
                };
                Content::Section(entries.iter().enumerate().map(entry).collect())
            }
        };
        let written = value.to_string();
        Self { name, place: place.to_owned(), offset: 0, is_override: false, written, content }
    }

    pub(super) fn to_value(&self) -> Value {
        match &self.content {
            Content::Unset => Value::Null,
            Content::Switch(switch) => (*switch).into(),
            Content::Whole(whole) => match serde_json::Number::from_i128(*whole) {
                Some(number) => number.into(),
                None => self.written.as_str().into(),
            },
            Content::Real(real) => (*real).into(),
            Content::Text(text) => text.as_str().into(),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Section(entries) => {
                entries.iter().map(|(key, node)| (key.clone(), node.to_value())).collect()
            }
        }
    }

    /// Leaves only the settings whose full name `keep` accepts, and the sections that they are in.
    pub(super) fn retain(&mut self, keep: &impl Fn(&str) -> bool) {
        let Content::Section(entries) = &mut self.content else { return };
        let is_empty = |node: &Self| matches!(&node.content, Content::Section(it) if it.is_empty());
        entries.retain(|_, node| {
            if is_empty(node) || !matches!(node.content, Content::Section(_)) {
                return keep(&node.name);
            }
            node.retain(keep);
            !is_empty(node)
        });
    }

    /// Lays `newer` over this: sections are joined, and anything else is replaced.
    pub(super) fn merge(&mut self, newer: Self) {
        match (&mut self.content, newer.content) {
            (Content::Section(entries), Content::Section(newer_entries)) => {
                // A file's order holds over that of the defaults, or of a record, under it.
                if !newer.is_override {
                    self.offset = newer.offset;
                }
                for (key, node) in newer_entries {
                    match entries.get_mut(&key) {
                        Some(older) => older.merge(node),
                        None => drop(entries.insert(key, node)),
                    }
                }
            }
            (_, content) => *self = Self { content, ..newer },
        }
    }
}

/// The text that values were parsed from.
struct Source<'a> {
    text: &'a str,
    place_at: &'a dyn Fn(usize) -> String,
    is_override: bool,
}

impl Source<'_> {
    fn node(&self, name: String, value: &Spanned<DeValue>) -> Node {
        let written = self.text.get(value.span()).unwrap_or_default().to_owned();
        let content = match value.get_ref() {
            DeValue::Boolean(switch) => Some(Content::Switch(*switch)),
            DeValue::Integer(whole) => {
                i128::from_str_radix(whole.as_str(), whole.radix()).ok().map(Content::Whole)
            }
            DeValue::Float(real) => real.as_str().parse().ok().map(Content::Real),
            DeValue::String(text) => Some(Content::Text(text.to_string())),
            DeValue::Datetime(_) => None,
            DeValue::Array(items) => Some(Content::List(
                items.iter().map(|item| self.node(name.clone(), item)).collect(),
            )),
            DeValue::Table(entries) => {
                let entries = entries.iter().map(|(key, value)| {
                    let key = key.get_ref().to_string();
                    let node = self.node(join(&name, &key), value);
                    (key, node)
                });
                Some(Content::Section(entries.collect()))
            }
        };
        let content = content.unwrap_or_else(|| Content::Text(written.clone()));
        let offset = value.span().start;
        Node {
            name,
            place: (self.place_at)(offset),
            offset,
            is_override: self.is_override,
            written,
            content,
        }
    }
}

/// The full name of `key` in `section`.
pub(super) fn join(section: &str, key: &str) -> String {
    if section.is_empty() { key.to_owned() } else { format!("{section}.{key}") }
}

/// As much of `text` as a message has room for.
pub(super) fn excerpt(text: &str) -> String {
    let text = text.trim();
    let end = text.char_indices().enumerate().find(|&(count, (_, c))| count == 80 || c == '\n');
    end.map_or_else(|| text.to_owned(), |(_, (end, _))| format!("{}...", &text[..end]))
}
