//! `checkpoint.json`: which step a checkpoint holds, and the checksums of its files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::tensor_file::{ADAPTER, MODEL};
use crate::error::{At, Error, ErrorKind, Result};
use crate::files;
use crate::host_kernels::crc32c;

pub(crate) const FILE: &str = "checkpoint.json";
pub(crate) const MOMENTS: &str = "optimizer.safetensors";
/// The recipe's own state.
pub(crate) const PROGRESS: &str = "progress.json";
/// Since 3, SGD's moments have no second set.
const FORMAT: u32 = 3;

/// How well some weights did. Only scores of one series can be compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeriesScore {
    pub(crate) series: String,
    pub(crate) reward: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub(crate) step: u64,
    pub(crate) crc32c: BTreeMap<String, u32>,
    /// Of a run's best checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) score: Option<SeriesScore>,
    /// Of the fields above, as compact JSON. Format 1 has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    own_crc32c: Option<u32>,
}

impl Manifest {
    pub(crate) fn new(step: u64) -> Self {
        Self { format: FORMAT, step, crc32c: BTreeMap::new(), score: None, own_crc32c: None }
    }

    /// That of the checkpoint in `folder`, if it is sound itself. No other file is read.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let manifest: serde_json::Value = files::read_json(folder.join(FILE))?;
        let format = manifest["format"].as_u64().unwrap_or(0);
        files::check_format(folder.display(), format, FORMAT.into())?;
        let manifest = serde_json::from_value(manifest).ok().filter(Self::is_sound);
        manifest.ok_or_else(|| damaged(folder, FILE))
    }

    pub(crate) fn write(mut self, folder: &Path) -> Result<()> {
        self.format = FORMAT;
        self.own_crc32c = Some(self.own_checksum());
        let path = folder.join(FILE);
        fs::write(&path, format!("{:#}\n", serde_json::json!(self))).at(path.display())
    }

    /// Fails unless each of the files in `folder` that `is_wanted` picks has its checksum.
    pub(crate) fn verify(&self, folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        for (name, &expected) in self.crc32c.iter().filter(|(name, _)| is_wanted(name)) {
            if files::checksum(&folder.join(name))? != expected {
                return Err(damaged(folder, name));
            }
        }
        Ok(())
    }

    fn is_sound(&self) -> bool {
        let has = |name| self.crc32c.contains_key(name);
        let is_complete = has(MOMENTS) && has(PROGRESS) && (has(MODEL) || has(ADAPTER));
        let mut parts = self.crc32c.keys().flat_map(|name| Path::new(name).components());
        let is_local = parts.all(|part| matches!(part, Component::Normal(_)));
        let is_intact = self.own_crc32c.map_or(self.format == 1, |it| it == self.own_checksum());
        is_complete && is_local && is_intact
    }

    fn own_checksum(&self) -> u32 {
        let fields = Self { own_crc32c: None, ..self.clone() };
        crc32c(&serde_json::to_vec(&fields).expect("keys that are text"))
    }
}

/// Where a checkpoint stands among a run's, by its name: `step-N-2` is the second save of a step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) step: u64,
    /// How often that step has been saved, up to this checkpoint.
    pub(crate) saves: u64,
}

impl Rank {
    /// One that was set aside as damaged has an ending, and so no rank.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.strip_prefix("step-")?;
        let (step, saves) = name.split_once('-').unwrap_or((name, "1"));
        Some(Self { step: step.parse().ok()?, saves: saves.parse().ok()? })
    }
}

pub(crate) fn damaged(folder: &Path, name: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("{} is damaged", folder.join(name).display()))
}

/// Whether `folder` is a checkpoint of keepfed's. Other programs write a `checkpoint.json` too.
pub(crate) fn is_checkpoint(folder: &Path) -> bool {
    fs::read(folder.join(FILE)).is_ok_and(|bytes| {
        String::from_utf8_lossy(&bytes).contains("\"crc32c\"") || folder.join(PROGRESS).exists()
    })
}

/// If the model in `folder` is a checkpoint, fails unless its files are as they were saved. Those
/// that only a resume needs may be gone.
pub(crate) fn verify_model(folder: &Path) -> Result<()> {
    if !is_checkpoint(folder) {
        return Ok(());
    }
    let verified = Manifest::read(folder)
        .and_then(|manifest| manifest.verify(folder, |name| name != MOMENTS && name != PROGRESS));
    verified.map_err(|error| {
        let advice = format!("if it was changed on purpose, remove {FILE} from that folder");
        Error::new(error.kind(), format!("{error}; {advice}"))
    })
}
