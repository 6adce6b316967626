//! Settings from a TOML file and from the command line.

mod error;
mod layer;

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::error::SettingError;
use self::layer::Layer;
use super::full_name;
use crate::{Error, Result};

/// Reads the TOML file at `path`, if any, and lays `overrides` of the form `a.b=VALUE` over it.
///
/// In an override, text needs no quotes and a list no brackets, and no value at all clears an
/// optional setting. A number given to a text setting is taken as it was written.
///
/// `T` and its sections should have `#[serde(default, deny_unknown_fields)]`. An error names the
/// setting, and its line or its override; for an unknown one, it names the nearest in
/// `T::default()`.
///
/// ```
/// use keepfed::{agent::Settings, files::read_settings};
///
/// let settings: Settings = read_settings(None, &["batch.buckets=128,512".into()])?;
/// assert_eq!(settings.batch.buckets, [128, 512]);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn read_settings<T>(path: Option<&Path>, overrides: &[String]) -> Result<T>
where
    T: DeserializeOwned + Serialize + Default,
{
    Layers::read(path, overrides)?.settings()
}

/// As [`read_settings`], but what is not set has its value in `base`.
#[doc(hidden)]
pub fn read_settings_over<T>(base: &T, path: Option<&Path>, overrides: &[String]) -> Result<T>
where
    T: DeserializeOwned + Serialize + Default,
{
    let base = serde_json::to_value(base).map_err(|error| Error::invalid(error.to_string()))?;
    let mut layers = Layers::read(path, overrides)?;
    layers.underlay(&base, "the settings", |_| true);
    layers.settings()
}

/// Settings from several places, each laid over the one before.
#[derive(Clone)]
pub(crate) struct Layers {
    base: Vec<Layer>,
    file: Layer,
    overrides: Vec<Layer>,
}

impl Layers {
    /// The TOML file at `path`, if any, under `overrides` of the form `a.b=VALUE`.
    pub(crate) fn read(path: Option<&Path>, overrides: &[String]) -> Result<Self> {
        let no_file = || Ok(Layer::of_values(json!({}), "the settings"));
        let file = path.map_or_else(no_file, Layer::of_file)?;
        let overrides = overrides.iter().map(|text| Layer::of_override(text));
        Ok(Self { base: Vec::new(), file, overrides: overrides.collect::<Result<_>>()? })
    }

    /// What the file says.
    pub(crate) fn file(&self) -> Value {
        self.file.values.clone()
    }

    /// What the overrides say.
    pub(crate) fn overrides(&self) -> Value {
        merged(&self.overrides)
    }

    /// Leaves only those of the file's settings whose full name `keep` accepts.
    pub(crate) fn retain_in_file(&mut self, keep: impl Fn(&str) -> bool) {
        retain("", &mut self.file.values, &keep);
    }

    /// Puts those of `settings` whose full name `keep` accepts below all others. An error in one
    /// of them names `place`.
    pub(crate) fn underlay(&mut self, settings: &Value, place: &str, keep: impl Fn(&str) -> bool) {
        let mut values = settings.clone();
        retain("", &mut values, &keep);
        self.base.insert(0, Layer::of_values(values, place));
    }

    pub(crate) fn settings<T: DeserializeOwned + Serialize + Default>(self) -> Result<T> {
        let defaults = serde_json::to_value(T::default()).unwrap_or_default();
        let mut layers = [self.base, vec![self.file], self.overrides].concat();
        layers.iter_mut().for_each(|layer| layer.clear_empty_settings(&defaults));
        // Only `T` knows whether `2024` is a number, a name or a list of one. So a value of the
        // wrong type is read anew, until `T` takes it or it has no other reading.
        loop {
            let values = merged(&layers);
            let fault = match SettingError::of_list_for_section(&values, &defaults) {
                Some(fault) => fault,
                None => match serde_path_to_error::deserialize(values) {
                    Ok(settings) => return Ok(settings),
                    Err(error) => SettingError::from(error),
                },
            };
            let source = layers.iter().rposition(|it| it.values.pointer(&fault.pointer).is_some());
            let source = &mut layers[source.unwrap_or(0)];
            if !fault.expected_type().is_some_and(|it| source.read_anew(&fault.pointer, it)) {
                return Err(fault.explain(source, &defaults));
            }
        }
    }
}

fn merged(layers: &[Layer]) -> Value {
    let mut values = json!({});
    layers.iter().for_each(|layer| merge(&mut values, &layer.values, !layer.is_override()));
    values
}

/// Sections are joined, and anything else is replaced. A chat template shows the keys of a tool in
/// their order, so a file's order holds over that of the defaults or the record under it.
fn merge(older: &mut Value, newer: &Value, sets_order: bool) {
    let (Value::Object(entries), Value::Object(newer_entries)) = (&mut *older, newer) else {
        return older.clone_from(newer);
    };
    for (key, value) in newer_entries {
        let moved = if sets_order { entries.shift_remove(key) } else { None };
        merge(entries.entry(key).or_insert(moved.unwrap_or_default()), value, sets_order);
    }
}

/// Leaves only the settings whose full name `keep` accepts, and the sections that they are in.
fn retain(section: &str, values: &mut Value, keep: &impl Fn(&str) -> bool) {
    let Value::Object(entries) = values else { return };
    let has_entries = |value: &Value| value.as_object().is_some_and(|it| !it.is_empty());
    entries.retain(|key, value| {
        let name = full_name(section, key);
        if !has_entries(value) {
            return keep(&name);
        }
        retain(&name, value, keep);
        has_entries(value)
    });
}

/// The JSON pointer to `key` within the value at `pointer`.
fn pointer_to(pointer: &str, key: impl ToString) -> String {
    format!("{pointer}/{}", key.to_string().replace('~', "~0").replace('/', "~1"))
}

/// As much of `text` as a message has room for.
fn excerpt(text: &str) -> String {
    let start = format!("{:.80}", text.trim().lines().next().unwrap_or_default());
    if start == text.trim() { start } else { start + "..." }
}
