//! From settings to a running learner.

use std::cell::Cell;
use std::process::Command;
use std::time::Instant;

use super::admission::Admission;
use super::backlog::{self, Backlog};
use super::dataset::Dataset;
use super::job::{self, Job};
use super::material::Material;
use super::objective::{Goal, Objective};
use super::parts::{Parts, architecture};
use super::progress::{self, Progress};
use super::rollouts::Rollouts;
use super::samples::{self, Samples};
use super::trainer::{self, Trainer};
use super::trajectory::Trajectory;
use super::{Event, Late, Settings, Summary, base_model, record, text};
use crate::error::{At, ErrorKind, Result, ensure};
use crate::files;
use crate::model::pretrained::{Source, frozen};
use crate::model::weights;
use crate::run::sizing::{Line, Pool};
use crate::run::{self, Checkpoint, Learner, Pod, RunFolder, Supervisor, Team, Training};
use crate::spmd::Tenants;

/// What a run needs from the program that it is in.
pub type Host<'a> = run::Host<'a, dyn FnMut(Event<'_>) + 'a>;

impl<'a> Host<'a> {
    /// `actor` gives the command of a process that calls [`act`](super::act).
    pub fn new(actor: impl Fn() -> Command + 'a) -> Self {
        Self::with(actor, Box::new(|_| {}))
    }

    /// Calls `observe` for each event. It runs on the thread that feeds the device, so keep it quick.
    pub fn observe(mut self, observe: impl FnMut(Event<'_>) + 'a) -> Self {
        self.observe = Box::new(observe);
        self
    }

    pub(super) fn note(&mut self, text: &str) {
        (self.observe)(Event::Note(text));
    }
}

/// Trains until a limit in `settings.stop` is met. Actors and shared memory go with the call.
///
/// When a device fails, it goes on from the last checkpoint on the others.
pub fn train<'a>(settings: &'a Settings, mut host: Host<'a>) -> Result<Summary> {
    settings.check()?;
    let Settings { learner, actors, .. } = settings;
    let mut tenants = Tenants::new(&learner.device, &actors.device, actors.count, "actors")?;
    tenants.note.iter().for_each(|text| host.note(text));
    tenants.learner.apply_environment().at("learner.device")?;
    actors.device.check_threads().at("actors.device")?;
    if !settings.actors.command.is_empty() {
        host = host.with_worker(|| run::command_of(&settings.actors.command));
    }
    ensure!(settings.saves() || !host.resume, "there is no run_dir to resume");
    let seen = Cell::new(0);
    loop {
        match attempt(settings, &tenants, &mut host, &seen) {
            Err(error) if settings.saves() && !settings.pod.is_on() => {
                let warning = host.recover(error, &mut tenants.learner)?;
                host.note(&warning);
            }
            outcome => return outcome,
        }
    }
}

/// The `tenants` have none of the devices that have failed.
fn attempt(
    given: &Settings,
    tenants: &Tenants,
    host: &mut Host<'_>,
    seen: &Cell<u64>,
) -> Result<Summary> {
    let (started, mut settings) = (Instant::now(), given.clone());
    settings.learner.device = tenants.learner.clone();
    settings.actors.device = tenants.workers.clone();
    settings.settle_precisions();
    let mut host: Host<'_> = host.lend(|observe| Box::new(observe) as _);
    let folder = settings.saves().then(|| {
        let own = [backlog::FOLDER, samples::EPISODES, frozen::FOLDER];
        RunFolder::open(&settings.run_dir, host.resume, &own)
    });
    let mut folder = folder.transpose()?;
    let checkpoint = if host.resume {
        Checkpoint::newest(&settings.run_dir, |text| host.note(&text))?
    } else {
        None
    };
    let earlier = if host.resume { record::read(&settings.run_dir)? } else { None };

    // Llama 3.2 writes the date into every prompt, and a resumed run must find the same ones.
    let day = RunFolder::kept(folder.as_ref(), "day", files::today())?;
    settings.data.template.entry(files::DAY_VARIABLE.into()).or_insert(day.into());
    let settings = &settings;

    let model = base_model::find(settings, checkpoint.as_ref(), earlier.as_ref(), &mut host)?;
    let architecture = architecture(settings, model.as_ref(), checkpoint.as_ref())?;
    let text_folder = model.as_ref().map(Source::text_folder);
    let saved_limit = progress::prompt_limit(checkpoint.as_ref())?;
    let Material { settings, examples, prompt_limit, demonstrations } =
        Material::read(settings, &architecture, text_folder, saved_limit, |text| host.note(text))?;
    let settings = &settings;
    settings.check()?;
    ensure!(!examples[0].is_empty(), "set data.train to a file of prompts");
    let dataset = Dataset::new(examples, settings.seed);
    if let leaked @ 1.. = dataset.leaked() {
        host.note(&format!("warning: {leaked} of the held-out prompts are in data.train too"));
    }
    let pinned = progress::pin(
        settings,
        &architecture,
        model.as_ref(),
        checkpoint.as_ref(),
        &demonstrations,
    )?;
    let mut progress = Progress::open(given, settings, &pinned, &dataset, checkpoint.as_ref())?;
    progress.prompt_limit = Some(prompt_limit);
    let model = model.map(|model| base_model::freeze(settings, model)).transpose()?;
    let saved_restart = progress.restart;
    if let Some(folder) = folder.as_mut().filter(|_| host.resume) {
        progress.restart = folder.count_restart(saved_restart, checkpoint.as_ref())?;
        host.note(&match &checkpoint {
            Some(checkpoint) => format!("resuming from {}", checkpoint.path.display()),
            None => "warning: the run has no checkpoint, so it starts again from step 0".into(),
        });
    }
    if let Some(folder) = &mut folder {
        let record = record::of(given, model.as_ref())?;
        let notes = folder.remember(record, earlier.as_ref(), host.written.as_ref())?;
        notes.iter().for_each(|text| host.note(text));
    }
    let sampler = given.actors.sampler.precision;
    let job = Job::new(settings, sampler, &architecture, model.as_ref(), progress.restart);
    let jobs = job.local(&architecture)?;
    let offer = settings
        .remote
        .is_on()
        .then(|| job.offer(settings, RunFolder::id(folder.as_ref())?))
        .transpose()?;
    let text_folder = model.as_ref().map(Source::text_folder);
    let samples = Samples::new(text::Dialogue::open(settings, &architecture, text_folder).ok());

    let pod = Pod::lead(
        (&settings.pod, &settings.remote, &settings.run_dir),
        checkpoint.as_ref(),
        |text| host.note(text),
    )?;
    let parts = Parts::open(settings, (model, architecture, pinned), pod.as_ref(), &mut host)?;
    let checkpoints = folder.as_ref().map(|folder| parts.checkpoints(folder)).transpose()?;
    let first = parts.start(&mut host, checkpoint.as_ref(), &demonstrations);
    // A warm start that is interrupted has run with these settings.
    if first.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
        folder.iter_mut().for_each(RunFolder::confirm_start);
    }
    let (state, reference) = first?;
    let admission =
        Admission::new(settings, dataset.train.len(), state.version, progress.ledger.clone());
    let learner = Learner::new(state, parts.published(), &parts.spill(), pod)?;

    let Parts { devices, architecture, step_settings, parameters, .. } = &parts;
    let count: usize = parameters.iter().map(|it| it.dims.iter().product::<usize>()).sum();
    let (platform, mesh) = (devices.client().platform(), devices.mesh());
    host.note(&format!("compiling for {count} trained parameters on {platform}, mesh {mesh}"));
    let supervisor = Supervisor::start(Team {
        role: job::ROLE,
        restarts: settings.actors.restarts,
        // An actor's groups have a time-out.
        silence_seconds: None,
        command: host.worker(&settings.learner.device),
        jobs,
        weights: learner.slots().clone(),
        folder: parts.spill(),
        record_bytes: Trajectory::max_record_bytes(settings.max_tokens())
            .max(256 + dataset.largest_bytes()),
        timeline: folder.as_ref().map(RunFolder::timeline).unwrap_or_default(),
        offer,
    })?;
    let published_bytes = weights::total_bytes(&parts.published());
    let start = Line::start(pool(settings, platform), settings.batch.group_size, published_bytes);
    folder.iter().try_for_each(|folder| folder.add_timing(&start))?;
    let objective = Objective::new(devices, architecture, step_settings, Goal::Reward, reference)?;
    let mut rollouts = Rollouts::new(
        settings,
        architecture.clone(),
        dataset,
        supervisor,
        admission,
        progress.restart,
        seen,
    );
    if settings.saves() && settings.log.megabytes > 0 {
        let backlog =
            Backlog::open(&settings.run_dir, settings.log.megabytes, |text| host.note(text))?;
        if let count @ 1.. = rollouts.keep_log(backlog, progress.log_position, saved_restart)? {
            host.note(&format!("took {count} groups that had been played from the log"));
        }
    }
    rollouts.count_rolled_back();
    let recipe = Trainer::new(settings, host, objective, rollouts, progress, folder, samples);
    trainer::run(Training::new(recipe, learner, checkpoints, checkpoint), started)
}

/// Runs a process of a pod other than the first, which [`train`]s, and returns the last version.
pub fn follow(settings: &Settings, mut host: Host<'_>) -> Result<u64> {
    settings.check()?;
    settings.learner.device.apply_environment().at("learner.device")?;
    // It starts no actors, but it publishes in their precision.
    let mut own = settings.clone();
    let Settings { learner, actors, .. } = settings;
    own.actors.device =
        Tenants::new(&learner.device, &actors.device, actors.count, "actors")?.workers;
    own.settle_precisions();
    let settings = &own;
    let (pod, checkpoint) =
        Pod::join((&settings.pod, &settings.remote, &settings.run_dir), |text| host.note(text))?;
    let model = base_model::find_as_follower(settings, checkpoint.as_ref(), &mut host)?;
    let architecture = architecture(settings, model.as_ref(), checkpoint.as_ref())?;
    let pinned = progress::pin(settings, &architecture, model.as_ref(), checkpoint.as_ref(), &[])?;
    let parts = Parts::open(settings, (model, architecture, pinned), Some(&pod), &mut host)?;
    let (state, reference) = parts.start(&mut host, checkpoint.as_ref(), &[])?;
    pod.follow(state, &parts.parameters, &parts.published(), &host.interrupted, || {
        let Parts { devices, architecture, step_settings, .. } = &parts;
        Ok(Objective::new(devices, architecture, step_settings, Goal::Reward, reference)?
            .programs())
    })
}

fn pool(settings: &Settings, platform: &str) -> Pool {
    let Settings { actors, staleness, learner, .. } = settings;
    Pool {
        actors: actors.count,
        slots: actors.sampler.slots,
        bound: Some(staleness.bound),
        waits: staleness.late == Late::Wait,
        cores: crate::os::cores(),
        learner_cores: learner.device.cores(platform),
        actor_cores: actors.device.cores(platform),
        local_actors: actors.count,
        is_remote: settings.remote.is_on(),
    }
}
