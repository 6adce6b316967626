//! What an actor is told at its start, on the learner's host and on others.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Settings, Task};
use crate::error::{At, Error, Result, ensure};
use crate::model::pretrained::{Source, text_files};
use crate::model::{Architecture, Lora, Precision};
use crate::run::{Assignment, JoinSettings, Offer, Role};

pub(super) const ROLE: &str = "actor";
/// Where another host keeps the tokenizer's files, and those of the model under an adapter.
const TEXT: &str = "text";
const BASE: &str = "base";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) settings: Settings,
    pub(super) config: Value,
    /// The folder with the tokenizer.
    pub(super) model: Option<PathBuf>,
    /// An adapter, and the folder of the model under it. The learner then publishes only the adapter.
    pub(super) adapted: Option<(Lora, PathBuf)>,
    /// What the weights come in. The settings have what the user asked of the sampler.
    pub(super) published: Precision,
    pub(super) restart: u32,
}

/// Lets a host [`join`](crate::run::join) runs of this recipe. `actor` gives the command of a
/// process that calls [`act`](super::act).
pub fn role<'a>(actor: impl Fn() -> Command + 'a) -> Role<'a> {
    Role { name: ROLE, command: Box::new(actor), jobs: joined }
}

impl Job {
    /// `sampler` is the precision of the sampler before it was settled in `settings`.
    pub(super) fn new(
        settings: &Settings,
        sampler: Precision,
        architecture: &Architecture,
        model: Option<&Source>,
        restart: u32,
    ) -> Self {
        let mut settings = settings.clone();
        let published = std::mem::replace(&mut settings.actors.sampler.precision, sampler);
        // An actor needs none of these, and a path that is not UTF-8 could not be sent.
        (settings.run_dir, settings.data.train, settings.data.held_out) = Default::default();
        (settings.warm_start, settings.learner, settings.remote, settings.model) =
            Default::default();
        Self {
            settings,
            config: architecture.config().clone(),
            model: model.map(Source::text_folder).map(Path::to_owned),
            adapted: architecture.lora.clone().zip(model.map(|model| model.base.clone())),
            published,
            restart,
        }
    }

    /// That of each actor on the learner's host.
    pub(super) fn local(&self, architecture: &Architecture) -> Result<Vec<Assignment>> {
        let actors = &self.settings.actors;
        let devices_each = if actors.device.is_auto() {
            actors.device.ids.len() / actors.count.max(1)
        } else {
            let mesh = actors.device.model_mesh().at("actors.device")?;
            architecture.parameters(&mesh).at("actors.device.mesh")?;
            mesh.devices()
        };
        let job = |actor: usize| {
            let mut job = self.clone();
            job.settings
                .actors
                .device
                .take_share(actor, actors.count, devices_each)
                .at("actors.device")?;
            job.assignment()
        };
        (0..actors.count).map(job).collect()
    }

    /// What other hosts get of the `run` with these `settings`.
    pub(super) fn offer(&self, settings: &Settings, run: u64) -> Result<Offer> {
        let mut files = Vec::new();
        if let Some(folder) = &self.model {
            let names = text_files(folder).into_iter();
            files.extend(names.map(|name| (format!("{TEXT}/{name}"), folder.join(name))));
            files.push((format!("{TEXT}/config.json"), folder.join("config.json")));
        }
        if let Some((_, folder)) = &self.adapted {
            for entry in std::fs::read_dir(folder).at(folder.display())?.flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if name.starts_with("model") && name.contains(".safetensors") {
                    files.push((format!("{BASE}/{name}"), entry.path()));
                }
            }
        }
        files.retain(|it| it.1.exists());
        let job = self.on_host(&JoinSettings::default(), 0, Path::new(""))?.to_value()?;
        Ok(Offer {
            silence_seconds: None,
            settings: settings.remote.clone(),
            run: Some(run),
            job,
            files,
            refresh: Duration::ZERO,
        })
    }

    /// With the commands, devices and paths of `host` in place of all others. The learner calls it
    /// so that none of its own leave, and the host so that none from the network are used.
    fn on_host(&self, host: &JoinSettings, actor: usize, files: &Path) -> Result<Self> {
        let mut job = self.clone();
        let settings = &mut job.settings;
        settings.task = self.settings.task();
        settings.environment.folder = PathBuf::new();
        settings.environment.command =
            if settings.task == Task::Environment { host.environment.clone() } else { Vec::new() };
        settings.actors.command.clone_from(&host.command);
        settings.actors.device = host.device_of(actor, &self.settings.actors.device)?;
        job.model = job.model.map(|_| files.join(TEXT));
        job.adapted = job.adapted.map(|(lora, _)| (lora, files.join(BASE)));
        Ok(job)
    }

    fn assignment(&self) -> Result<Assignment> {
        Ok(Assignment::new(self.to_value()?, &self.settings.actors.device))
    }

    fn to_value(&self) -> Result<Value> {
        serde_json::to_value(self).map_err(|error| Error::invalid(error.to_string()))
    }
}

fn joined(job: Value, host: &JoinSettings, files: &Path) -> Result<Vec<Assignment>> {
    let job: Job = JoinSettings::read_job(job)?;
    let has_own = !host.command.is_empty();
    match job.settings.task() {
        Task::Environment => {
            ensure!(
                has_own || !host.environment.is_empty(),
                "this run has an environment, and no command is taken from the network: name its \
                 program here, as in --environment 'python3 tools.py'"
            );
        }
        Task::Own => {
            ensure!(
                has_own,
                "this run has actors of its own: name their program here with --command"
            );
        }
        Task::Answers | Task::Lookup => {}
    }
    (0..host.count).map(|actor| job.on_host(host, actor, files)?.assignment()).collect()
}
