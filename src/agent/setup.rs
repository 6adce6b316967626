//! From settings to the recipe's part in a run.

use std::time::Duration;

use super::admission::Admission;
use super::dataset::Dataset;
use super::event::Run;
use super::group_log::{self, GroupLog};
use super::inputs::Inputs;
use super::job::ActorJob;
use super::learner_model::{LearnerModel, architecture};
use super::progress::{self, AgentProgress};
use super::rollouts::Rollouts;
use super::samples::{self, Samples};
use super::trainer::AgentTrainer;
use super::trajectory::Trajectory;
use super::{Host, Late, Settings, Summary, Task, base_model, record, text};
use crate::error::{Result, ensure};
use crate::files;
use crate::model::pretrained::{Source, frozen};
use crate::run::sizing::Pool;
use crate::run::{self, Loaded, Pod, RecipeSettings, RunRecord, Setup, Work};
use crate::spmd::{Devices, Tenants};

/// Trains until a limit in `settings.stop` is met. Actors and shared memory go with the call.
/// When a device fails, it goes on from the last checkpoint on the others.
///
/// ```no_run
/// use std::process::Command;
///
/// use keepfed::agent::{self, Event, Host, Settings, Task};
///
/// // This program is its own actor.
/// if std::env::args().any(|argument| argument == "--actor") {
///     return agent::act(|| std::process::abort());
/// }
/// let program = std::env::current_exe()?;
/// let actor = || {
///     let mut command = Command::new(&program);
///     command.arg("--actor");
///     command
/// };
/// let host = Host::new(actor).observe(|event| {
///     if let Event::Step(metrics) = event {
///         println!("step {}: {}", metrics.step, metrics.reward);
///     }
/// });
/// let mut settings = Settings::default();
/// settings.task = Task::Lookup;
/// settings.stop.steps = 100;
/// println!("{}", agent::train(&settings, host)?.final_reward);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn train<'a>(settings: &'a Settings, host: Host<'a>) -> Result<Summary> {
    run::train::<AgentSetup>(settings, &(), host)
}

/// Runs a process of a pod other than the first, which [`train`]s, and returns the last version.
///
/// ```no_run
/// # use keepfed::agent::{self, Host, Settings};
/// # fn run(settings: &Settings, host: Host<'_>) -> keepfed::Result<u64> {
/// match settings.pod.process {
///     0 => Ok(agent::train(settings, host)?.steps),
///     _ => agent::follow(settings, host),
/// }
/// # }
/// ```
pub fn follow(settings: &Settings, host: Host<'_>) -> Result<u64> {
    let load = |tenants: &Tenants, pod: &Pod, run: &mut Run<'_>| {
        let settings = settings.on(tenants);
        let source = base_model::find_as_follower(&settings, run)?;
        let checkpoint = run.checkpoint.as_ref();
        let architecture = architecture(&settings, source.as_ref(), checkpoint)?;
        let mut model = LearnerModel::new(settings, source, architecture, Vec::new(), checkpoint)?;
        Ok((model.load(Some(pod), run)?, model))
    };
    run::follow(settings, host, load, |mut model, devices| Ok(model.compile(devices)?.programs()))
}

struct AgentSetup {
    model: LearnerModel,
    dataset: Dataset,
    progress: AgentProgress,
    job: ActorJob,
}

impl Setup for AgentSetup {
    type Context = ();
    type Settings = Settings;
    type Recipe = AgentTrainer;
    type Job = ActorJob;

    const FILES: &[&str] = &[group_log::FOLDER, samples::EPISODES, frozen::FOLDER];

    fn read(
        given: &Settings,
        (): &(),
        tenants: &Tenants,
        run: &mut Run<'_>,
    ) -> Result<(Self, RunRecord)> {
        let mut settings = given.on(tenants);
        // Llama 3.2 writes the date into every prompt, and a resumed run must find the same ones.
        let day = run.kept_number("day", files::today())?;
        settings.data.template.entry(files::DAY_VARIABLE.into()).or_insert(day.into());

        let source = base_model::find(&settings, run)?;
        let checkpoint = run.checkpoint.as_ref();
        let architecture = architecture(&settings, source.as_ref(), checkpoint)?;
        let text_folder = source.as_ref().map(Source::text_folder);
        let saved_limit = progress::prompt_limit(checkpoint)?;
        let warn = |text: &str| run.host.note(text);
        let Inputs { settings, group_shape, dataset, prompt_limit, demonstrations } =
            Inputs::read(&settings, &architecture, text_folder, saved_limit, warn)?;
        settings.check()?;
        ensure!(!dataset.train.is_empty(), "set data.train to a file of prompts");
        if let leaked @ 1.. = dataset.leaked() {
            run.host
                .note(&format!("warning: {leaked} of the held-out prompts are in data.train too"));
        }

        let mut model =
            LearnerModel::new(settings, source, architecture, demonstrations, checkpoint)?;
        model.group_shape = group_shape;
        let LearnerModel { settings, source, architecture, pinned, .. } = &mut model;
        let mut progress = AgentProgress::open(given, settings, pinned, &dataset, checkpoint)?;
        progress.prompt_limit = Some(prompt_limit);
        *source = source.take().map(|source| base_model::freeze(settings, source)).transpose()?;
        let record = match settings.saves() {
            true => record::of(given, source.as_ref())?,
            false => RunRecord::default(),
        };
        let sampler = given.actors.sampler.precision;
        let job = ActorJob::new(settings, sampler, architecture, source.as_ref(), run.restart);
        Ok((Self { model, dataset, progress, job }, record))
    }

    fn work(&self) -> Result<Work<ActorJob>> {
        let settings = &self.model.settings;
        let Settings { actors, staleness, .. } = settings;
        let is_users = !actors.command.is_empty() || settings.task == Task::Own;
        let record_bytes = Trajectory::max_record_bytes(settings.max_episode_tokens());
        Ok(Work {
            job: self.job.clone(),
            devices_each: self.job.devices_each(&self.model.architecture)?,
            record_bytes: record_bytes.max(256 + self.dataset.largest_bytes()),
            files: self.job.files()?,
            refresh: Duration::ZERO,
            start_seconds: is_users.then_some(actors.group_timeout_seconds),
            // An actor's groups have a time-out.
            silence_seconds: None,
            pool: Pool {
                slots: actors.sampler.slots,
                bound: Some(staleness.bound),
                waits: staleness.late == Late::Wait,
                ..Pool::default()
            },
            group_size: settings.batch.group_size,
        })
    }

    fn load(&mut self, pod: Option<&Pod>, run: &mut Run<'_>) -> Result<Loaded> {
        self.model.load(pod, run)
    }

    fn compile(self, devices: &Devices, run: &mut Run<'_>) -> Result<AgentTrainer> {
        let Self { mut model, dataset, progress, job } = self;
        let objective = model.compile(devices)?;
        let LearnerModel { settings, architecture, .. } = model;
        let dialogue = text::Dialogue::open(&settings, &architecture, job.model.as_deref());
        let ledger = progress.ledger.clone();
        let admission = Admission::new(&settings, dataset.train.len(), run.first_version(), ledger);
        let mut rollouts = Rollouts::new(&settings, architecture, dataset, admission, run.restart);
        if settings.saves() && settings.log.megabytes > 0 {
            let group_log = GroupLog::open(&settings.run_dir, settings.log.megabytes, run)?;
            let count = rollouts.keep_log(group_log, progress.log_position, run.saved.restart)?;
            if count > 0 {
                run.host.note(&format!("took {count} groups that had been played from the log"));
            }
        }
        run.records = rollouts.count_rolled_back(run.records);
        Ok(AgentTrainer::new(settings, objective, rollouts, progress, Samples::new(dialogue.ok())))
    }
}
