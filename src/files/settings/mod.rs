//! Settings from a TOML file and from the command line.

mod fault;
mod layers;
mod node;
mod typed;

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::layers::Layers;
use crate::Result;

/// Reads the TOML file at `path`, if any, and lays `overrides` of the form `a.b=VALUE` over it.
///
/// In an override, text needs no quotes and a list no brackets, and no value at all clears an
/// optional setting. A number given to a text setting is taken as it was written.
///
/// `T` and its sections should have `#[serde(default, deny_unknown_fields)]`. An error names the
/// setting, and its line or its override; for an unknown one, it names the nearest in
/// `T::default()`.
pub fn read_settings<T>(path: Option<&Path>, overrides: &[String]) -> Result<T>
where
    T: DeserializeOwned + Serialize + Default,
{
    Layers::read(path, overrides)?.settings()
}

/// As [`read_settings`], but what is not set has its value in `base`.
pub fn read_settings_over<T>(base: &T, path: Option<&Path>, overrides: &[String]) -> Result<T>
where
    T: DeserializeOwned + Serialize + Default,
{
    let base = serde_json::to_value(base).map_err(|it| crate::Error::invalid(it.to_string()))?;
    let mut layers = Layers::read(path, overrides)?;
    layers.underlay(&base, "the settings", |_| true);
    layers.settings()
}
