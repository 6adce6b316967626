//! What is wrong with a setting, in the user's words.

use serde_json::Value;
use serde_path_to_error::Segment;

use super::layer::Layer;
use super::{excerpt, full_name, pointer_to};
use crate::Error;

#[derive(Default)]
pub(super) struct SettingError {
    pub(super) pointer: String,
    /// The setting's full name, such as `optimizer.learning_rate`.
    name: String,
    /// In serde's words, such as "invalid type: integer `5`, expected a string".
    message: String,
}

impl From<serde_path_to_error::Error<serde_json::Error>> for SettingError {
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let mut fault = Self { message: error.inner().to_string(), ..Self::default() };
        for segment in error.path() {
            match segment {
                Segment::Seq { index } => fault.pointer = pointer_to(&fault.pointer, index),
                Segment::Map { key } | Segment::Enum { variant: key } => {
                    fault.pointer = pointer_to(&fault.pointer, key);
                    fault.name = full_name(&fault.name, key);
                }
                Segment::Unknown => {}
            }
        }
        fault
    }
}

impl SettingError {
    /// serde would fill a section from a list, field by field.
    pub(super) fn of_list_for_section(values: &Value, defaults: &Value) -> Option<Self> {
        names_in("", defaults).into_iter().find_map(|name| {
            let pointer = format!("/{}", name.replace('.', "/"));
            let is_section = !defaults.pointer(&pointer)?.as_object()?.is_empty();
            let message = "invalid type: sequence, expected struct".into();
            let is_list = values.pointer(&pointer)?.is_array();
            (is_section && is_list).then_some(Self { pointer, name, message })
        })
    }

    /// What the setting takes, if the fault is that its value is something else.
    pub(super) fn expected_type(&self) -> Option<&str> {
        let (cause, expected) = self.message.rsplit_once(", expected ")?;
        ["invalid type", "invalid value"].iter().any(|it| cause.starts_with(it)).then_some(expected)
    }

    /// The message for a fault in `source`. `defaults` shows which settings there are.
    pub(super) fn explain(&self, source: &Layer, defaults: &Value) -> Error {
        let Self { pointer, name, message } = self;
        let found = match excerpt(&source.spelling(pointer)) {
            _ if source.values.pointer(pointer).is_some_and(Value::is_object) => "a section".into(),
            spelling if spelling.is_empty() => "empty".into(),
            spelling => spelling,
        };
        let (cause, listed) = message.rsplit_once("`, expected ").unwrap_or_default();
        let listed: Vec<_> = listed.split('`').skip(1).step_by(2).collect();
        let message = match self.expected_type() {
            Some(expected) if expected.starts_with("struct") => {
                let section = name.split('.').fold(defaults, |section, key| &section[key]);
                let keys = section.as_object().into_iter().flat_map(|section| section.keys());
                let mut names: Vec<_> = keys.map(|key| full_name(name, key)).collect();
                names.sort();
                format!("`{name}` is a section and cannot be {found}; set {}", names.join(", "))
            }
            Some("f32" | "f64") if found.parse::<f64>().is_ok() => {
                format!("`{name}`: {found} is not a number that it can take; write a finite one")
            }
            Some(expected) => format!("`{name}` must be {}, not {found}", plain_words(expected)),
            None if let Some(key) = cause.strip_prefix("unknown field `") => {
                unknown_name(name, key, &listed, defaults)
            }
            None if let Some(given) = cause.strip_prefix("unknown variant `") => format!(
                "`{name}` cannot be `{}`; did you mean `{}`? The choices are {}",
                excerpt(given),
                best(listed.iter().map(|choice| (likeness(given, choice), *choice))).unwrap_or(""),
                listed.join(", ")
            ),
            None if name.is_empty() => message.clone(),
            None => format!("`{name}`: {message}"),
        };
        Error::invalid(message).at(source.place(pointer))
    }
}

/// The full names of all settings and sections in `values`.
fn names_in(section: &str, values: &Value) -> Vec<String> {
    let mut names = Vec::new();
    for (key, value) in values.as_object().into_iter().flatten() {
        let name = full_name(section, key);
        names.extend(names_in(&name, value));
        names.push(name);
    }
    names
}

fn unknown_name(name: &str, key: &str, siblings: &[&str], defaults: &Value) -> String {
    /// Enough to settle a tie, and too little to beat the right name in another section.
    const SAME_SECTION_BONUS: f64 = 0.05;
    let section = name.strip_suffix(key).unwrap_or_default().trim_end_matches('.');
    let near = (siblings.iter())
        .map(|sibling| (likeness(key, sibling) + SAME_SECTION_BONUS, full_name(section, sibling)));
    let elsewhere = names_in("", defaults).into_iter().map(|full| {
        let last_part = full.rsplit('.').next().unwrap_or_default();
        (likeness(key, last_part).max(likeness(key, &full)), full)
    });
    let nearest = best(near.chain(elsewhere)).unwrap_or_default();
    let section = if section.is_empty() { "The top level".into() } else { format!("[{section}]") };
    format!(
        "there is no setting `{}`; did you mean `{nearest}`? {section} has {}",
        excerpt(name),
        siblings.join(", ")
    )
}

/// From 0 to 1. One measure forgives slips of the hand, the other shortened words.
fn likeness(given: &str, known: &str) -> f64 {
    let plain = |text: &str| excerpt(text).to_lowercase().replace(['-', '.'], "_");
    let given = plain(given);
    let known = plain(known);
    let slips = strsim::normalized_damerau_levenshtein(&given, &known);
    slips.midpoint(strsim::jaro_winkler(&given, &known))
}

fn best<T>(scored: impl IntoIterator<Item = (f64, T)>) -> Option<T> {
    scored.into_iter().max_by(|(one, _), (other, _)| one.total_cmp(other)).map(|(_, item)| item)
}

/// Says in plain words what serde calls by the names of Rust's types.
fn plain_words(expected: &str) -> &str {
    match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "i32" | "i64" | "isize" => "a whole number",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a string" | "path string" => "text",
        "a sequence" => "a list in [brackets]",
        "a map" => "a section",
        other if other.starts_with("a nonzero u") => "a whole number, 1 or more",
        other => other,
    }
}
