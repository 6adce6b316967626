//! What is wrong with a setting, in the user's words.

use std::fmt;

use serde::de::{Expected, Unexpected};
use serde_json::Value;

use super::node::{Content, Node, excerpt, join};
use crate::Error;

#[derive(Debug)]
pub(super) struct Fault {
    cause: Cause,
    setting: Option<Box<Setting>>,
}

#[derive(Debug)]
enum Cause {
    UnknownName { key: String, siblings: &'static [&'static str] },
    UnknownChoice { given: String, choices: &'static [&'static str] },
    WrongType { wanted: String },
    NotASection,
    Other(String),
}

#[derive(Debug, Default)]
struct Setting {
    name: String,
    place: String,
    found: String,
}

impl Fault {
    pub(super) fn not_a_section() -> Self {
        Cause::NotASection.into()
    }

    /// Lays the fault on `node`, unless a setting inside it has taken it already.
    pub(super) fn about(mut self, node: &Node) -> Self {
        self.setting.get_or_insert_with(|| {
            let found = match node.content {
                Content::Section(_) => "a section".to_owned(),
                _ if node.written.is_empty() => "empty".to_owned(),
                _ => excerpt(&node.written),
            };
            Box::new(Setting { name: node.name.clone(), place: node.place.clone(), found })
        });
        self
    }

    /// The message. `defaults` shows which settings there are.
    pub(super) fn explain(self, defaults: &Value) -> Error {
        let Setting { name, place, found } = *self.setting.unwrap_or_default();
        let message = match self.cause {
            Cause::UnknownName { key, siblings } => unknown_name(&name, &key, siblings, defaults),
            Cause::UnknownChoice { given, choices } => {
                let nearest = best(choices.iter().map(|choice| (likeness(&given, choice), choice)));
                format!(
                    "`{name}` cannot be `{}`; did you mean `{}`? The choices are {}",
                    excerpt(&given),
                    nearest.unwrap_or(&""),
                    choices.join(", ")
                )
            }
            Cause::WrongType { wanted } => format!("`{name}` must be {wanted}, not {found}"),
            Cause::NotASection => {
                let section = name.split('.').fold(defaults, |section, key| &section[key]);
                let keys = section.as_object().into_iter().flat_map(|section| section.keys());
                let mut names: Vec<_> = keys.map(|key| join(&name, key)).collect();
                names.sort();
                format!("`{name}` is a section and cannot be {found}; set {}", names.join(", "))
            }
            Cause::Other(message) if name.is_empty() => message,
            Cause::Other(message) => format!("`{name}`: {message}"),
        };
        Error::invalid(message).at(place)
    }
}

fn unknown_name(name: &str, key: &str, siblings: &[&str], defaults: &Value) -> String {
    /// Enough to settle a tie, and too little to beat the right name in another section.
    const SAME_SECTION_BONUS: f64 = 0.05;
    let section = name.strip_suffix(key).unwrap_or_default().trim_end_matches('.');
    let key = excerpt(key);
    let mut candidates: Vec<_> = (siblings.iter())
        .map(|sibling| (likeness(&key, sibling) + SAME_SECTION_BONUS, join(section, sibling)))
        .collect();
    let mut sections = vec![(String::new(), defaults)];
    while let Some((section, value)) = sections.pop() {
        for (other, value) in value.as_object().into_iter().flatten() {
            let full = join(&section, other);
            candidates.push((likeness(&key, other).max(likeness(&key, &full)), full.clone()));
            sections.push((full, value));
        }
    }
    let nearest = best(candidates).unwrap_or_default();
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
    let (given, known) = (plain(given), plain(known));
    let slips = strsim::normalized_damerau_levenshtein(&given, &known);
    slips.midpoint(strsim::jaro_winkler(&given, &known))
}

fn best<T>(scored: impl IntoIterator<Item = (f64, T)>) -> Option<T> {
    scored.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, item)| item)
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

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self { cause, setting: None }
    }
}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Cause::Other(message.to_string()).into()
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        Cause::WrongType { wanted: plain_words(&expected.to_string()).to_owned() }.into()
    }

    fn invalid_value(unexpected: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(unexpected, expected)
    }

    fn unknown_variant(given: &str, choices: &'static [&'static str]) -> Self {
        Cause::UnknownChoice { given: given.to_owned(), choices }.into()
    }

    fn unknown_field(key: &str, siblings: &'static [&'static str]) -> Self {
        Cause::UnknownName { key: key.to_owned(), siblings }.into()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.cause)
    }
}

impl std::error::Error for Fault {}
