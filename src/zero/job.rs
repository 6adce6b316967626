//! What a worker is told at its start.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Settings;
use super::settings::data_mesh;
use crate::error::Result;
use crate::run::sizing::Pool;
use crate::run::{JoinSettings, RecipeJob, Work, WorkerRole};
use crate::spmd::DeviceSettings;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct WorkerJob {
    pub(super) settings: Settings,
    /// Whether it evaluates an engine's leaves, and plays no games.
    pub(super) evaluates: bool,
}

/// Lets a host [`join`](crate::run::join) runs of this recipe, as in the example there, and the
/// searches of an [`Engine`](super::Engine). `worker` gives the command of a process that calls
/// [`work`](super::work).
pub fn role<'a>(worker: impl Fn() -> Command + 'a) -> WorkerRole<'a> {
    WorkerRole::of::<WorkerJob>(worker)
}

impl WorkerJob {
    /// For workers whose largest order or record has `record_bytes`.
    pub(super) fn work(
        settings: &Settings,
        evaluates: bool,
        record_bytes: usize,
    ) -> Result<Work<Self>> {
        let workers = &settings.workers;
        let settings = Settings {
            start: Default::default(),
            learner: Default::default(),
            remote: Default::default(),
            ..settings.clone()
        };
        Ok(Work {
            job: Self { settings, evaluates },
            devices_each: data_mesh(&workers.device)?.devices(),
            record_bytes,
            files: Vec::new(),
            refresh: Duration::from_secs_f64(workers.refresh_seconds),
            start_seconds: None,
            silence_seconds: Some(workers.timeout_seconds),
            pool: Pool { slots: workers.games, bound: None, ..Pool::default() },
            group_size: 1,
        })
    }
}

impl RecipeJob for WorkerJob {
    const ROLE: &str = "worker";

    fn device(&mut self) -> &mut DeviceSettings {
        &mut self.settings.workers.device
    }

    fn move_to(&mut self, _: &JoinSettings, files: &Path) {
        self.settings.run_dir = files.to_owned();
    }
}
