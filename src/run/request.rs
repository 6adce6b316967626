//! From a file, overrides and a run's record to the settings of one start.
//!
//! The latest word wins: an override of this start, then a line of the file that has been edited
//! since the last one, then what the record has.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::RecipeSettings;
use super::record::{self, Named, RunRecord, Written, is_there, is_unsaved, named};
use super::secrets::{conceal, is_secret};
use crate::error::{Error, Result, ensure};
use crate::files::{Layers, expand_home};

/// Where a setting's value has come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SettingOrigin {
    Override,
    File,
    /// The record, or the defaults.
    Earlier,
}

pub(crate) struct SettingsRequest<'a> {
    config: Option<&'a Path>,
    layers: Layers,
    /// What the file and the overrides say, without their secrets.
    file: Named,
    overrides: Named,
    record: Option<RunRecord>,
}

impl<'a> SettingsRequest<'a> {
    /// The settings that the TOML file `config` and `overrides` ask for. With `resume`, they lie
    /// over the run's recorded ones.
    pub(crate) fn read<S: RecipeSettings>(
        config: Option<&'a Path>,
        overrides: &[String],
        resume: bool,
    ) -> Result<(S, Self)> {
        let layers = Layers::read(config, overrides)?;
        let [file, overrides] = [layers.file(), layers.overrides()].map(|mut said| {
            conceal("", &mut said);
            named(&said)
        });
        let mut request = Self { config, layers, file, overrides, record: None };
        let given = request.settings(&request.settings(&S::default())?.defaults())?;
        let named = given.common().run_dir;
        let needs_a_name = named.as_os_str().is_empty() && !S::default().common().saves();
        let run_dir = match config.filter(|_| needs_a_name) {
            Some(config) => Path::new("runs").join(config.file_stem().unwrap_or_default()),
            None => expand_home(named),
        };
        if resume {
            request.record = S::record_in(&run_dir)?;
        }
        let recorded = request.record.as_ref().map(RunRecord::settings::<S>).transpose()?;
        let mut settings = request.settings(&recorded.unwrap_or(given).defaults())?;
        settings.relocate(&run_dir, |name, path| request.find(name, path));
        Ok((settings, request))
    }

    /// What nobody has ever set has its value in `defaults`.
    fn settings<S: RecipeSettings>(&self, defaults: &S) -> Result<S> {
        let mut layers = self.layers.clone();
        if let Some(record) = &self.record {
            let recorded = named(&record.settings);
            for (name, _) in recorded.iter().filter(|(name, value)| is_unsaved(name, value)) {
                let section = name.split_inclusive(".environment").next().unwrap_or_default();
                ensure!(
                    self.origin(name) != SettingOrigin::Earlier || self.is_withdrawn(name),
                    "{name} was set in the run to resume, and its value is never saved: give it \
                     again, in the file or with --set, or go on without it by --set '{section}={{}}'"
                );
            }
            layers.retain_in_file(|name| !self.is_overridden_earlier(name));
            layers.underlay(&record.settings, record::FILE, |name| {
                let is_lost = recorded.get(name).is_some_and(|value| is_unsaved(name, value));
                !is_lost && !self.is_withdrawn(name) && name != "run_dir"
            });
        }
        let defaults =
            serde_json::to_value(defaults).map_err(|it| Error::invalid(it.to_string()))?;
        layers.underlay(&defaults, "the defaults", |_| true);
        layers.settings()
    }

    /// What the record of this start should say that the user wrote.
    pub(crate) fn written(&self) -> Written {
        let mut written = self.record.as_ref().map(|it| it.written.clone()).unwrap_or_default();
        written.overrides.retain(|name, _| self.is_overridden_earlier(name));
        written.overrides.extend(self.overrides.clone());
        if self.config.is_some() {
            written.file.clone_from(&self.file);
        }
        written
    }

    pub(crate) fn origin(&self, name: &str) -> SettingOrigin {
        if mentions(&self.overrides, name) {
            SettingOrigin::Override
        } else if mentions(&self.file, name) && !self.is_overridden_earlier(name) {
            SettingOrigin::File
        } else {
            SettingOrigin::Earlier
        }
    }

    /// Whether the setting `name` has a value from the user, of this start or of an earlier one.
    pub(crate) fn is_written(&self, name: &str) -> bool {
        self.origin(name) != SettingOrigin::Earlier || self.is_overridden_earlier(name)
    }

    /// Where the input lies that the setting `name` calls `path`. One that the file names is looked
    /// for beside that file first.
    fn find(&self, name: &str, path: &Path) -> PathBuf {
        let plain = expand_home(path);
        let origin = self.origin(name);
        if path.as_os_str().is_empty() || origin == SettingOrigin::Override {
            return plain;
        }
        let beside = self.config.filter(|_| origin == SettingOrigin::File);
        let beside = beside.map(|config| config.with_file_name("").join(path));
        if let Some(found) = beside.iter().chain([&plain]).find(|it| is_there(it)) {
            return found.clone();
        }
        match self.record.as_ref().filter(|_| !self.is_edited(name)) {
            // What has been deleted keeps its name, or it would pass for a change.
            Some(record) => record.locate(record.setting(name).as_str().map_or(&plain, Path::new)),
            None => plain,
        }
    }

    /// The value that the run to resume had for the setting `name`.
    pub(crate) fn recorded(&self, name: &str) -> Option<&Value> {
        self.record.as_ref().map(|record| record.setting(name))
    }

    /// The working folder of the last start, or nothing if that is this one's.
    pub(crate) fn earlier_folder(&self) -> PathBuf {
        self.record.as_ref().map(|record| record.locate(Path::new(""))).unwrap_or_default()
    }

    /// Whether the file says something else of `name` than it did at the last start.
    fn is_edited(&self, name: &str) -> bool {
        let before = self.record.as_ref().and_then(|record| record.written.file.get(name));
        self.config.is_some() && before != self.file.get(name)
    }

    fn was_overridden(&self, name: &str) -> bool {
        self.record.as_ref().is_some_and(|record| mentions(&record.written.overrides, name))
    }

    /// Whether an override of an earlier start still decides `name`.
    fn is_overridden_earlier(&self, name: &str) -> bool {
        let is_replaced = self.is_edited(name) && self.file.contains_key(name);
        self.was_overridden(name) && !is_replaced && !self.is_cleared(name) && !is_secret(name)
    }

    /// Whether an override of the form `SECTION={}` takes back what earlier starts had in there.
    fn is_cleared(&self, name: &str) -> bool {
        let overrides = self.layers.overrides();
        let mut sections = name.split('.').scan(&overrides, |section, key| {
            *section = &section[key];
            Some(*section)
        });
        sections.any(|it| matches!(it, Value::Object(entries) if entries.is_empty()))
    }

    /// Whether the user has taken `name` back, so that it has its default again.
    fn is_withdrawn(&self, name: &str) -> bool {
        let is_deleted = self.is_edited(name) && !self.file.contains_key(name);
        is_deleted && !self.was_overridden(name) || self.is_cleared(name)
    }
}

/// Whether `said` has the setting `name`. A text in braces is read as a section with parts.
fn mentions(said: &Named, name: &str) -> bool {
    let is_part = |rest: &str| rest.is_empty() || rest.starts_with('.');
    said.keys().any(|key| key.strip_prefix(name).is_some_and(is_part))
}
