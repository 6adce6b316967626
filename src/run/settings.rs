//! What every run reads of its recipe's settings.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CheckpointSettings, PodSettings, RemoteSettings, RunRecord};
use crate::error::{At, Result, ensure};
use crate::model::{AdamW, Decay};
use crate::settings::check_ranges;
use crate::spmd::{DeviceSettings, Tenants};

/// A recipe's `Settings`.
pub(crate) trait RecipeSettings: Clone + Default + Serialize + DeserializeOwned {
    /// What `run.json` calls the recipe.
    const RECIPE: &str;

    fn common(&self) -> RunSettings;

    /// Refuses bad values, but for those in [`RecipeSettings::common`].
    fn check_own(&self) -> Result<()>;

    /// Puts the run in `run_dir`, and replaces each path to an input by what `map` makes of its
    /// setting's name and of it.
    fn relocate(&mut self, run_dir: &Path, map: impl Fn(&str, &Path) -> PathBuf);

    /// What applies where these settings, as the user gave them, say nothing.
    #[cfg(feature = "toml")]
    fn defaults(&self) -> Self {
        Self::default()
    }

    /// That of the run in the folder `run`, if it has one.
    fn record_in(run: &Path) -> Result<Option<RunRecord>> {
        RunRecord::read(run, Self::RECIPE)
    }

    fn check(&self) -> Result<()> {
        self.check_own()?;
        self.common().check()
    }
}

/// The settings that mean the same in every recipe.
#[derive(Clone, Default)]
pub(crate) struct RunSettings {
    /// Empty saves nothing.
    pub(crate) run_dir: PathBuf,
    pub(crate) schedule: Schedule,
    pub(crate) learner: DeviceSettings,
    pub(crate) workers: LocalWorkers,
    pub(crate) remote: RemoteSettings,
    pub(crate) pod: PodSettings,
    pub(crate) checkpoint: CheckpointSettings,
}

/// The workers on the learner's host.
#[derive(Clone, Default)]
pub(crate) struct LocalWorkers {
    /// That of their settings.
    pub(crate) section: &'static str,
    pub(crate) count: usize,
    /// How often each may be restarted in a row.
    pub(crate) restarts: u32,
    /// The user's own program and its arguments. Empty takes the [`Host`](super::Host)'s.
    pub(crate) command: Vec<String>,
    pub(crate) device: DeviceSettings,
}

/// When a run ends, over all its resumes, and its learning rate until then. Zero is no limit.
#[derive(Clone, Default)]
pub(crate) struct Schedule {
    pub(crate) steps: u64,
    pub(crate) minutes: f64,
    /// Whether the recipe has a limit of its own, such as epochs or games.
    pub(crate) has_other_limit: bool,
    pub(crate) optimizer: AdamW,
}

impl RunSettings {
    pub(super) fn saves(&self) -> bool {
        !self.run_dir.as_os_str().is_empty()
    }

    /// Where what does not fit in shared memory goes.
    pub(super) fn spill_folder(&self) -> PathBuf {
        if self.saves() { self.run_dir.clone() } else { std::env::temp_dir() }
    }

    pub(super) fn tenants(&self) -> Result<Tenants> {
        let LocalWorkers { section, count, device, .. } = &self.workers;
        Tenants::new(&self.learner, device, *count, section)
    }

    fn check(&self) -> Result<()> {
        self.schedule.check()?;
        self.workers.device.check_threads().at(format_args!("{}.device", self.workers.section))?;
        self.checkpoint.check()?;
        self.pod.check(&self.remote, &self.run_dir)
    }
}

impl Schedule {
    fn check(&self) -> Result<()> {
        let optimizer = &self.optimizer;
        check_ranges(&[
            ("stop.minutes", self.minutes, 0.0, 1e8),
            ("optimizer.decay_share", optimizer.decay_share, 0.0, 1.0),
        ])?;
        let has_end = self.steps > 0 || self.minutes > 0.0 || self.has_other_limit;
        ensure!(
            optimizer.decay == Decay::None || optimizer.decay_steps > 0 || has_end,
            "optimizer.decay needs an end: set optimizer.decay_steps, stop.steps or stop.minutes"
        );
        optimizer.check()
    }

    /// The share of the nearer limit that is used up at `version`, after `seconds` of training.
    pub(super) fn share(&self, version: u64, seconds: f64) -> f64 {
        share_of(version as f64, self.steps as f64).max(share_of(seconds, 60.0 * self.minutes))
    }
}

/// How much of a `limit` is `used` up. Zero is no limit.
pub(crate) fn share_of(used: f64, limit: f64) -> f64 {
    if limit > 0.0 { used / limit } else { 0.0 }
}

/// The settings that the run in the folder `run` last started with, unless it has no record. Their
/// paths lead to its inputs from any working folder.
pub(crate) fn recorded<S: RecipeSettings>(run: &Path) -> Result<Option<S>> {
    let Some(record) = S::record_in(run)? else { return Ok(None) };
    let mut settings: S = record.settings()?;
    settings.relocate(run, |name, path| {
        // An empty folder is the working folder, and an empty file is none.
        let is_unset = path.as_os_str().is_empty() && !name.ends_with(".folder");
        if is_unset { PathBuf::new() } else { record.locate(path) }
    });
    Ok(Some(settings))
}
