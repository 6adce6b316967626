//! `run.json`: a run's settings, the checksums of its inputs, and what changed at each start.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::secrets::{NOT_SAVED, conceal, is_secret};
use super::worker::RELEASE;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::files::{self, full_name};

pub(super) const FILE: &str = "run.json";
const FORMAT: u64 = 1;
/// A stored record may have these under `sampling`, always with the values that cut nothing.
const RETIRED: [&str; 2] = ["top_p", "top_k"];

/// Settings by their full names, such as `optimizer.learning_rate`.
pub(super) type Named = BTreeMap<String, Value>;

/// What the user wrote, apart from the settings that came of it. With it a resume can tell an edit
/// of the file from a line that a `--set` has overridden all along.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    pub(super) file: Named,
    /// The overrides of all starts, unless the file has been edited there since.
    pub(super) overrides: Named,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    format: u64,
    recipe: String,
    starts: Vec<RecordedStart>,
    /// The working folder of the last start, where relative paths begin.
    folder: PathBuf,
    /// The CRC32C of what each setting names.
    inputs: BTreeMap<String, String>,
    #[serde(flatten)]
    pub(super) written: Written,
    /// All settings, defaults too.
    pub(super) settings: Value,
}

#[derive(Clone, Serialize, Deserialize)]
struct RecordedStart {
    restart: u32,
    /// The step that it went on from.
    step: u64,
    keepfed: String,
    changes: Vec<Change>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Change {
    name: String,
    was: Value,
    now: Value,
}

impl RunRecord {
    /// The record of a run of `recipe` with these `settings`, which has not started yet.
    pub(crate) fn new(recipe: &str, settings: &impl Serialize) -> Result<Self> {
        let settings = serde_json::to_value(settings)
            .map_err(|error| Error::invalid(error.to_string()).at("the settings"))?;
        let folder = std::env::current_dir().unwrap_or_default();
        let folder = folder.to_string_lossy().into_owned().into();
        Ok(Self { format: FORMAT, recipe: recipe.into(), folder, settings, ..Self::default() })
    }

    /// With the checksums of those inputs that have one.
    pub(crate) fn with_inputs<'n>(
        mut self,
        inputs: impl IntoIterator<Item = (&'n str, Option<u32>)>,
    ) -> Self {
        let named = |(name, crc): (&str, Option<u32>)| Some((name.into(), format!("{:08x}", crc?)));
        self.inputs.extend(inputs.into_iter().filter_map(named));
        self
    }

    /// The record in the folder `run`, if it has one. It must be of `recipe`.
    pub(crate) fn read(run: &Path, recipe: &str) -> Result<Option<Self>> {
        let path = run.join(FILE);
        if !path.exists() || !super::RunFolder::exists(run) {
            return Ok(None);
        }
        let shown = path.display();
        let damaged = |error: Error| {
            let advice = "move it away to go on with the settings that you give";
            Error::new(ErrorKind::Corrupt, format!("{error}; {advice}"))
        };
        let record: Value = files::read_json(&path).map_err(damaged)?;
        files::check_format(&shown, record["format"].as_u64().unwrap_or(0), FORMAT)?;
        let mut record = Self::deserialize(record).map_err(|error| {
            damaged(Error::invalid(format!("{shown} is no record of a run: {error}")))
        })?;
        ensure!(
            record.recipe == recipe,
            "{} holds a run of the recipe `{}`, not of `{recipe}`",
            run.display(),
            record.recipe
        );
        if let Some(Value::Object(sampling)) = record.settings.get_mut("sampling") {
            sampling.retain(|name, _| !RETIRED.contains(&name.as_str()));
        }
        Ok(Some(record))
    }

    pub(super) fn write(mut self, run: &Path) -> Result<()> {
        let path = run.join(FILE);
        conceal("", &mut self.settings);
        files::replace(&path, |out| {
            serde_json::to_writer_pretty(&mut *out, &self).map_err(io::Error::from)?;
            Ok(writeln!(out)?)
        })
    }

    /// The settings, but for the variables whose values are not saved.
    pub(crate) fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        let mut settings = self.settings.clone();
        remove_unsaved("", &mut settings);
        T::deserialize(settings).map_err(|error| Error::invalid(error.to_string()).at(FILE))
    }

    /// The value of the setting with this full name.
    pub(crate) fn setting(&self, name: &str) -> &Value {
        name.split('.').fold(&self.settings, |section, key| &section[key])
    }

    /// The checksum of what the setting with this full name stood for, in hexadecimal.
    pub(crate) fn input(&self, name: &str) -> Option<&str> {
        self.inputs.get(name).map(String::as_str)
    }

    /// A `path` of the last start's, as it is found from here. An empty one is that start's folder.
    pub(crate) fn locate(&self, path: &Path) -> PathBuf {
        let there = self.folder.join(path);
        let has_moved = std::env::current_dir().is_ok_and(|here| here != self.folder);
        if has_moved && is_there(&there) { there } else { path.to_owned() }
    }

    /// Makes this the record of a start, from `step` and after the `earlier` ones, and returns what
    /// the user should hear of it.
    pub(super) fn begin(
        &mut self,
        earlier: Option<&Self>,
        written: Option<&Written>,
        restart: u32,
        step: u64,
    ) -> Vec<String> {
        self.written = written.or(earlier.map(|it| &it.written)).cloned().unwrap_or_default();
        let mut changes = Vec::new();
        if let Some(earlier) = earlier {
            for (name, crc) in &earlier.inputs {
                // An input that is still named may be gone, once a checkpoint stands in for it.
                if self.setting(name) == earlier.setting(name) {
                    self.inputs.entry(name.clone()).or_insert_with(|| crc.clone());
                }
            }
            changes = self.changes_since(earlier);
            self.starts.clone_from(&earlier.starts);
        }
        let notes = changes.iter().map(Change::describe).collect();
        self.starts.push(RecordedStart { restart, step, keepfed: RELEASE.into(), changes });
        notes
    }

    fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let [before, after] = [earlier, self].map(|record| {
            let mut named = named(&record.settings);
            named.iter_mut().for_each(|(name, value)| conceal(name, value));
            // A run's folder may move, and is the same run.
            named.remove("run_dir");
            named
        });
        let mut changes = Vec::new();
        let mut compare = |name: &str, was: Value, now: Value| {
            changes.extend((was != now).then(|| Change { name: name.into(), was, now }));
        };
        if let Some(last) = earlier.starts.last() {
            compare("keepfed", last.keepfed.as_str().into(), RELEASE.into());
        }
        for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let [was, now] = [&before, &after].map(|it| it.get(name).cloned().unwrap_or_default());
            compare(name, was, now);
        }
        for (name, now) in &self.inputs {
            let was = earlier.inputs.get(name).unwrap_or(now);
            compare(&format!("the checksum of {name}"), was.as_str().into(), now.as_str().into());
        }
        changes
    }
}

impl Change {
    fn describe(&self) -> String {
        let [now, was] = [&self.now, &self.was].map(|value| match value {
            Value::Null => "not set".to_owned(),
            secret if secret == NOT_SAVED => "set".to_owned(),
            other => other.to_string(),
        });
        format!("changed: {} is {now}, and was {was}", self.name)
    }
}

/// Whether `path` names an input. A name with `*` in it stands for files of its folder.
pub(super) fn is_there(path: &Path) -> bool {
    let is_pattern = path.file_name().is_some_and(|name| name.to_string_lossy().contains('*'));
    path.exists() || is_pattern && Path::new(".").join(path).with_file_name("").is_dir()
}

/// Every setting in `settings` that is no section.
pub(super) fn named(settings: &Value) -> Named {
    let mut found = Named::new();
    let mut open = vec![(String::new(), settings)];
    while let Some((name, value)) = open.pop() {
        match value {
            Value::Object(entries) => {
                open.extend(entries.iter().map(|(key, value)| (full_name(&name, key), value)));
            }
            _ => drop(found.insert(name, value.clone())),
        }
    }
    found
}

pub(super) fn is_unsaved(name: &str, value: &Value) -> bool {
    is_secret(name) && value == NOT_SAVED
}

fn remove_unsaved(section: &str, value: &mut Value) {
    let Value::Object(entries) = value else { return };
    entries.retain(|key, value| {
        let name = full_name(section, key);
        remove_unsaved(&name, value);
        !is_unsaved(&name, value)
    });
}
