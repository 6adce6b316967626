//! What a worker is told at its start, on the learner's host and on others.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Settings;
use super::settings::data_mesh;
use crate::error::{Error, Result};
use crate::run::{Assignment, JoinSettings, Offer, Role};

pub(super) const ROLE: &str = "worker";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) settings: Settings,
    /// Whether it evaluates an engine's leaves, and plays no games.
    pub(super) evaluates: bool,
}

/// Lets a host [`join`](crate::run::join) runs of this recipe, and the searches of an
/// [`Engine`](super::Engine). `worker` gives the command of a process that calls [`work`](super::work).
pub fn role<'a>(worker: impl Fn() -> Command + 'a) -> Role<'a> {
    Role { name: ROLE, command: Box::new(worker), jobs: joined }
}

impl Job {
    pub(super) fn new(settings: &Settings, evaluates: bool) -> Self {
        let mut settings = settings.clone();
        (settings.start, settings.learner, settings.remote) = Default::default();
        Self { settings, evaluates }
    }

    /// That of each worker on the learner's host.
    pub(super) fn local(&self) -> Result<Vec<Assignment>> {
        let workers = &self.settings.workers;
        let each = data_mesh(&workers.device)?.devices();
        let job = |worker| {
            let mut job = self.clone();
            job.settings.workers.device.take_share(worker, workers.count, each)?;
            job.assignment()
        };
        (0..workers.count).map(job).collect()
    }

    /// What other hosts get of the `run` with these `settings`.
    pub(super) fn offer(&self, settings: &Settings, run: Option<u64>) -> Result<Offer> {
        let job = self.on_host(&JoinSettings::default(), 0, Path::new(""))?.to_value()?;
        let refresh = Duration::from_secs_f64(settings.workers.refresh_seconds);
        let silence_seconds = Some(settings.workers.timeout_seconds);
        let settings = settings.remote.clone();
        Ok(Offer { settings, run, job, files: Vec::new(), refresh, silence_seconds })
    }

    /// With the devices and the folder of `host` in place of all others.
    fn on_host(&self, host: &JoinSettings, worker: usize, files: &Path) -> Result<Self> {
        let mut job = self.clone();
        job.settings.workers.device = host.device_of(worker, &self.settings.workers.device)?;
        job.settings.run_dir = files.to_owned();
        Ok(job)
    }

    fn assignment(&self) -> Result<Assignment> {
        Ok(Assignment::new(self.to_value()?, &self.settings.workers.device))
    }

    fn to_value(&self) -> Result<Value> {
        serde_json::to_value(self).map_err(|error| Error::invalid(error.to_string()).at("run_dir"))
    }
}

fn joined(job: Value, host: &JoinSettings, files: &Path) -> Result<Vec<Assignment>> {
    let job: Job = JoinSettings::read_job(job)?;
    (0..host.count).map(|worker| job.on_host(host, worker, files)?.assignment()).collect()
}
