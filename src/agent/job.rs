//! What an actor is told at its start.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Settings, Task};
use crate::error::{At, Result, ensure};
use crate::model::pretrained::{Source, config_folder, text_files};
use crate::model::{Architecture, Lora, Precision};
use crate::run::{JoinSettings, RecipeJob, WorkerRole};
use crate::spmd::DeviceSettings;

/// Where another host keeps the tokenizer's files, and those of the model under an adapter.
const TEXT: &str = "text";
const BASE: &str = "base";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ActorJob {
    pub(super) settings: Settings,
    pub(super) config: Value,
    /// The folder with the tokenizer.
    pub(super) model: Option<PathBuf>,
    /// With an adapter, the learner publishes only that.
    pub(super) adapted: Option<Adapted>,
    /// What the weights come in. The settings have what the user asked of the sampler.
    pub(super) published: Precision,
    pub(super) restart: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Adapted {
    pub(super) lora: Lora,
    /// The folder of the model under it.
    pub(super) base: PathBuf,
}

/// Lets a host [`join`](crate::run::join) runs of this recipe, as in the example there. `actor`
/// gives the command of a process that calls [`act`](super::act).
pub fn role<'a>(actor: impl Fn() -> Command + 'a) -> WorkerRole<'a> {
    WorkerRole::of::<ActorJob>(actor)
}

impl ActorJob {
    /// `sampler` is the precision of the sampler before it was settled in `settings`.
    pub(super) fn new(
        settings: &Settings,
        sampler: Precision,
        architecture: &Architecture,
        model: Option<&Source>,
        restart: u32,
    ) -> Self {
        // An actor needs none of these, and a path that is not UTF-8 could not be sent.
        let mut settings = Settings {
            run_dir: PathBuf::new(),
            model: String::new(),
            warm_start: Default::default(),
            learner: Default::default(),
            remote: Default::default(),
            ..settings.clone()
        };
        settings.data.train.clear();
        settings.data.held_out.clear();
        let adapted = architecture.lora.clone().zip(model);
        Self {
            published: std::mem::replace(&mut settings.actors.sampler.precision, sampler),
            settings,
            config: architecture.config().clone(),
            model: model.map(Source::text_folder).map(Path::to_owned),
            adapted: adapted.map(|(lora, model)| Adapted { lora, base: model.base.clone() }),
            restart,
        }
    }

    /// How many of the listed devices each actor takes.
    pub(super) fn devices_each(&self, architecture: &Architecture) -> Result<usize> {
        let actors = &self.settings.actors;
        if actors.device.is_auto() {
            return Ok(actors.device.ids.len() / actors.count.max(1));
        }
        let mesh = actors.device.model_mesh().at("actors.device")?;
        architecture.parameters(&mesh).at("actors.device.mesh")?;
        Ok(mesh.devices())
    }

    /// What an actor reads at its start, by its name on another host.
    pub(super) fn files(&self) -> Result<Vec<(String, PathBuf)>> {
        let mut files = Vec::new();
        if let Some(folder) = &self.model {
            let names = text_files(folder).into_iter();
            files.extend(names.map(|name| (format!("{TEXT}/{name}"), folder.join(name))));
            files.push((format!("{TEXT}/config.json"), config_folder(folder)?.join("config.json")));
        }
        if let Some(Adapted { base, .. }) = &self.adapted {
            for entry in std::fs::read_dir(base).at(base.display())?.flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if name.starts_with("model") && name.contains(".safetensors") {
                    files.push((format!("{BASE}/{name}"), entry.path()));
                }
            }
        }
        files.retain(|(_, path)| path.exists());
        Ok(files)
    }
}

impl RecipeJob for ActorJob {
    const ROLE: &str = "actor";

    fn device(&mut self) -> &mut DeviceSettings {
        &mut self.settings.actors.device
    }

    fn move_to(&mut self, host: &JoinSettings, files: &Path) {
        let settings = &mut self.settings;
        settings.task = settings.task();
        settings.environment.folder = PathBuf::new();
        settings.environment.command =
            if settings.task == Task::Environment { host.environment.clone() } else { Vec::new() };
        settings.agent.folder = PathBuf::new();
        settings.agent.command =
            if settings.task == Task::Agent { host.agent.clone() } else { Vec::new() };
        settings.actors.command.clone_from(&host.command);
        self.model.iter_mut().for_each(|folder| *folder = files.join(TEXT));
        self.adapted.iter_mut().for_each(|adapted| adapted.base = files.join(BASE));
    }

    fn check_host(&self, host: &JoinSettings) -> Result<()> {
        let has_own_actor = !host.command.is_empty();
        ensure!(
            self.settings.task() != Task::Environment
                || has_own_actor
                || !host.environment.is_empty(),
            "this run has an environment, and no command is taken from the network: name its \
             program here, as in --environment 'python3 tools.py'"
        );
        ensure!(
            self.settings.task() != Task::Agent || !host.agent.is_empty(),
            "this run has an agent, and no command is taken from the network: name its program \
             here, as in --agent 'python3 agent.py'"
        );
        ensure!(
            self.settings.task() != Task::Own || has_own_actor,
            "this run has actors of its own: name their program here with --command"
        );
        Ok(())
    }
}
