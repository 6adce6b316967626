//! The recipe's settings as a user gives them, and as a run's folder remembers them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use super::Settings;
use crate::error::{At, Error, Result};
use crate::files::{self, input_checksum};
use crate::host_kernels::crc32c;
use crate::model::Network;
use crate::run::{self, RecipeSettings, RunFolder, RunRecord};

/// Where keepfed 0.1 kept the settings, with their secrets.
const BARE_SETTINGS: &str = "settings.json";

impl Settings {
    /// The settings of `keepfed zero train`, given the TOML file `config` and `overrides` of the
    /// form `a.b=VALUE`, and what [`Host::written`](crate::run::Host::written) takes.
    ///
    /// With `resume` they are the run's recorded ones, under the edits of the file since its last
    /// start and under these overrides.
    #[cfg(feature = "toml")]
    pub fn read(
        config: Option<&Path>,
        overrides: &[String],
        resume: bool,
    ) -> Result<(Self, crate::run::Written)> {
        let (settings, request) = run::SettingsRequest::read::<Self>(config, overrides, resume)?;
        for (name, now) in [("preset", json!(settings.preset)), ("game", json!(settings.game))] {
            if let Some(was) = request.recorded(name).filter(|&it| *it != now && !it.is_null()) {
                return Err(Error::invalid(format!("{name} was {was} in the run to resume")));
            }
        }
        Ok((settings, request.written()))
    }

    /// The settings that the object in `json` gives, over the defaults of its `preset` for the game
    /// of this `name`.
    pub fn from_json(name: &str, json: &str) -> Result<Self> {
        let invalid = |error| Error::invalid(format!("settings: {error}"));
        let given: Self = serde_json::from_str(json).map_err(invalid)?;
        let mut all = json!(Self::of_game(name, given.preset));
        overlay(&mut all, serde_json::from_str(json).map_err(invalid)?);
        serde_json::from_value(all).map_err(invalid)
    }

    /// The settings that the run in the folder `run` last started with, if it has a record. Their
    /// paths lead to its inputs from any working folder. The values of `device.environment` and the
    /// password of `remote.url` are never saved.
    pub fn recorded(run: impl AsRef<Path>) -> Result<Option<Self>> {
        run::recorded(run.as_ref())
    }
}

fn overlay(below: &mut Value, above: Value) {
    match above {
        Value::Object(entries) if below.is_object() => {
            entries.into_iter().for_each(|(key, value)| overlay(&mut below[key], value));
        }
        _ => *below = above,
    }
}

/// The record of the run in the folder `run`, or what stands for it in a run of keepfed 0.1.
pub(super) fn read(run: &Path) -> Result<Option<RunRecord>> {
    match RunRecord::read(run, Settings::RECIPE)? {
        None => bare_settings(run)?.map(|bare| RunRecord::new(Settings::RECIPE, &bare)).transpose(),
        found => Ok(found),
    }
}

fn bare_settings(run: &Path) -> Result<Option<Settings>> {
    let path = run.join(BARE_SETTINGS);
    (path.exists() && RunFolder::exists(run)).then(|| files::read_json(path)).transpose()
}

/// Closes the settings that keepfed 0.1 left in `run` to other users, if they hold a variable.
pub(super) fn protect_bare_settings(run: &Path) -> Result<()> {
    let Ok(Some(Settings { learner, workers, .. })) = bare_settings(run) else { return Ok(()) };
    if learner.device.environment.is_empty() && workers.device.environment.is_empty() {
        return Ok(());
    }
    let path = run.join(BARE_SETTINGS);
    fs::set_permissions(&path, Permissions::from_mode(0o600)).at(path.display())
}

/// The record of a start with these `settings`, from the `first` network unless from a checkpoint.
pub(super) fn of(
    settings: &Settings,
    first: Option<&Network>,
    is_supervised: bool,
) -> Result<RunRecord> {
    let named = first.filter(|_| !settings.start.network.as_os_str().is_empty());
    let examples = Some(&settings.start.examples).filter(|_| is_supervised);
    Ok(RunRecord::new(Settings::RECIPE, settings)?.with_inputs([
        ("start.network", named.map(|network| crc32c(network.bytes()))),
        ("start.examples", examples.and_then(|path| input_checksum(path))),
    ]))
}
