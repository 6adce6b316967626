//! What a worker is told at its start, on the learner's host and on others.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::link::Offer;
use super::settings::RunSettings;
use super::sizing::Pool;
use super::worker::RELEASE;
use super::{JoinSettings, RemoteSettings};
use crate::error::{At, Error, Result};
use crate::os;
use crate::spmd::{DeviceSettings, Tenants};

/// All that one of a recipe's workers knows, beside its orders.
pub(crate) trait RecipeJob: Clone + Serialize + DeserializeOwned {
    /// What messages call a worker. With an `s` it is their section of the settings.
    const ROLE: &str;

    fn device(&mut self) -> &mut DeviceSettings;

    /// Puts the commands of `host`, and paths below `files`, in place of all others. The learner
    /// calls it so that none of its own leave, and the host so that none from the network are used.
    fn move_to(&mut self, host: &JoinSettings, files: &Path);

    /// Refuses a `host` that lacks something for this job.
    fn check_host(&self, _host: &JoinSettings) -> Result<()> {
        Ok(())
    }
}

/// What a run's workers are to do.
pub(crate) struct Work<J> {
    pub(crate) job: J,
    /// The devices that each one takes of those that the settings list.
    pub(crate) devices_each: usize,
    /// The size of the largest order or record.
    pub(crate) record_bytes: usize,
    /// What a worker reads at its start, by its name on another host.
    pub(crate) files: Vec<(String, PathBuf)>,
    /// The least time between two versions of the weights for another host.
    pub(crate) refresh: Duration,
    /// As in [`Team`](super::Team).
    pub(crate) start_seconds: Option<f64>,
    pub(crate) silence_seconds: Option<f64>,
    /// For `keepfed audit`: the slots, the bound and the waiting, and the episodes in a group.
    pub(crate) pool: Pool,
    pub(crate) group_size: usize,
}

/// What one worker is started with.
pub(crate) struct Assignment {
    pub(super) job: Value,
    /// For its plugin.
    pub(super) variables: BTreeMap<String, String>,
}

/// A kind of worker that this program can be.
pub struct WorkerRole<'a> {
    pub(super) name: &'static str,
    pub(super) command: Box<dyn Fn() -> Command + 'a>,
    /// Each worker's job, from the learner's, this host's settings, and the folder with the run's files.
    pub(super) jobs: fn(Value, &JoinSettings, &Path) -> Result<Vec<Assignment>>,
}

impl<'a> WorkerRole<'a> {
    pub(crate) fn of<J: RecipeJob>(command: impl Fn() -> Command + 'a) -> Self {
        Self { name: J::ROLE, command: Box::new(command), jobs: assign_on_host::<J> }
    }
}

impl<J: RecipeJob> Work<J> {
    /// Those of `count` workers on the learner's host.
    pub(super) fn assignments(&self, count: usize) -> Result<Vec<Assignment>> {
        let assign = |worker| {
            let mut job = self.job.clone();
            let shared = job.device().take_share(worker, count, self.devices_each);
            shared.at(format_args!("{}s.device", J::ROLE))?;
            Assignment::new(job)
        };
        (0..count).map(assign).collect()
    }

    /// What other hosts get of the `run`.
    pub(crate) fn offer(&self, remote: &RemoteSettings, run: Option<u64>) -> Result<Offer> {
        Ok(Offer {
            settings: remote.clone(),
            run,
            job: on_host(&self.job, &JoinSettings::default(), 0, Path::new(""))?.job,
            files: self.files.clone(),
            refresh: self.refresh,
            silence_seconds: self.silence_seconds,
        })
    }

    pub(super) fn pool(&self, settings: &RunSettings, tenants: &Tenants, platform: &str) -> Pool {
        Pool {
            actors: settings.workers.count,
            local_actors: settings.workers.count,
            is_remote: settings.remote.is_on(),
            cores: os::cores(),
            learner_cores: tenants.learner.cores(platform),
            actor_cores: tenants.workers.cores(platform),
            ..self.pool.clone()
        }
    }
}

impl Assignment {
    fn new(mut job: impl RecipeJob) -> Result<Self> {
        let variables = job.device().variables();
        let unsendable =
            |error| Error::invalid(format!("a path in the settings, such as run_dir: {error}"));
        Ok(Self { job: serde_json::to_value(job).map_err(unsendable)?, variables })
    }
}

fn assign_on_host<J: RecipeJob>(
    job: Value,
    host: &JoinSettings,
    files: &Path,
) -> Result<Vec<Assignment>> {
    let job: J = serde_json::from_value(job).map_err(|error| {
        Error::invalid(format!(
            "keepfed {RELEASE} cannot read the run's settings; use the learner's release: {error}"
        ))
    })?;
    job.check_host(host)?;
    (0..host.count).map(|worker| on_host(&job, host, worker, files)).collect()
}

fn on_host(
    job: &impl RecipeJob,
    host: &JoinSettings,
    worker: usize,
    files: &Path,
) -> Result<Assignment> {
    let mut job = job.clone();
    job.move_to(host, files);
    *job.device() = host.device_of(worker, job.device())?;
    Assignment::new(job)
}
