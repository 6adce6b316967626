//! From settings to a running learner.

use std::process::Command;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::job::{self, Job};
use super::ladder::Ladder;
use super::messages::Report;
use super::objective::{self, Objective};
use super::settings::data_mesh;
use super::trainer::{self, Parts, Trainer};
use super::window::Window;
use super::{
    Event, Games, Method, Settings, Summary, archive, examples, memory, read_network, record,
};
use crate::device_kernels::BoardKernels;
use crate::error::{At, Result, ensure};
use crate::host_kernels::crc32c;
use crate::model::step::State;
use crate::model::tower::{Evaluator, board_kernels};
use crate::model::{Network, TowerShape};
use crate::os;
use crate::random::Random;
use crate::run::sizing::{Line, Pool};
use crate::run::{
    self, Checkpoint, Checkpoints, Learner, Pinned, Pod, RunFolder, Supervisor, Team, Training,
};
use crate::spmd::{Devices, Program, Tenants};

/// What a run needs from the program that it is in.
pub type Host<'a> = run::Host<'a, dyn FnMut(Event<'_>) + 'a>;

impl<'a> Host<'a> {
    /// `worker` gives the command of a process that calls [`work`](super::work).
    pub fn new(worker: impl Fn() -> Command + 'a) -> Self {
        Self::with(worker, Box::new(|_| {}))
    }

    /// Calls `observe` for each event. It runs on the thread that feeds the device, so keep it quick.
    pub fn observe(mut self, observe: impl FnMut(Event<'_>) + 'a) -> Self {
        self.observe = Box::new(observe);
        self
    }

    fn note(&mut self, text: &str) {
        (self.observe)(Event::Note(text));
    }
}

/// The recipe's part of a checkpoint, beside the window.
#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) restart: u32,
    pub(super) seconds: f64,
    pub(super) network: TowerShape,
    method: Method,
    /// Whether any supervised start is over.
    pub(super) has_played: bool,
    pub(super) games: Games,
    pub(super) ladder: Ladder,
}

impl Progress {
    pub(super) fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let progress: Self = checkpoint.progress().at("it is no run of `keepfed go train`")?;
        progress.network.check().map(|()| progress)
    }

    fn new(settings: &Settings) -> Self {
        let (restart, seconds, games, ladder) = Default::default();
        let (network, method) = (settings.network.clone(), settings.optimizer.method);
        let has_played = settings.start.examples.as_os_str().is_empty();
        Self { restart, seconds, network, method, has_played, games, ladder }
    }

    /// Refuses the settings that the saved weights and moments do not fit.
    fn check(&self, settings: &Settings) -> Result<()> {
        let pinned = |network: &TowerShape, method: Method| {
            Pinned::default().with("network", network).with("optimizer.method", method)
        };
        pinned(&settings.network, settings.optimizer.method)
            .check(&pinned(&self.network, self.method))
    }
}

/// Trains until a limit in `settings.stop` is met. Workers and shared memory go with the call.
///
/// When a device fails, it goes on from the last checkpoint on the others.
pub fn train(settings: &Settings, mut host: Host<'_>) -> Result<Summary> {
    settings.check()?;
    let Settings { learner, workers, .. } = settings;
    let mut tenants =
        Tenants::new(&learner.device, &workers.device, local_workers(settings), "workers")?;
    tenants.note.iter().for_each(|text| host.note(text));
    tenants.learner.apply_environment().at("learner.device")?;
    loop {
        match attempt(settings, &tenants, host.lend(|observe| Box::new(observe) as _)) {
            Err(error) if !settings.pod.is_on() => {
                let warning = host.recover(error, &mut tenants.learner)?;
                host.note(&warning);
            }
            outcome => return outcome,
        }
    }
}

fn local_workers(settings: &Settings) -> usize {
    match settings.workers.count {
        0 if !settings.remote.is_on() => (os::cores() - 1).clamp(1, 1024),
        count => count,
    }
}

fn attempt(settings: &Settings, tenants: &Tenants, mut host: Host<'_>) -> Result<Summary> {
    let mut settings = settings.clone();
    let mut folder = RunFolder::open(&settings.run_dir, host.resume, &archive::NAMES)?;
    let checkpoint = match host.resume {
        true => Checkpoint::newest(&settings.run_dir, |text| host.note(&text))?,
        false => None,
    };
    let (mut progress, first) = origin(&mut settings, checkpoint.as_ref())?;
    first.iter().try_for_each(|first| archive::check_no_result(&settings.run_dir, first))?;
    let earlier = if host.resume { record::read(&settings.run_dir)? } else { None };
    if host.resume {
        progress.restart = folder.count_restart(progress.restart, checkpoint.as_ref())?;
        host.note(&match &checkpoint {
            Some(checkpoint) => format!("resuming from {}", checkpoint.path.display()),
            None => "warning: the run has no checkpoint, so it starts again from step 0".into(),
        });
    }
    let record = record::of(&settings, first.as_ref(), !progress.has_played)?;
    let notes = folder.remember(record, earlier.as_ref(), host.written.as_ref())?;
    notes.iter().for_each(|text| host.note(text));
    let network = settings.start.network.to_string_lossy();
    let is_new = earlier.is_some_and(|earlier| *earlier.setting("start.network") != *network);
    if is_new && !network.is_empty() && checkpoint.is_some() {
        host.note("warning: start.network is not used, since the run goes on from its checkpoint");
    }
    record::protect_bare_settings(&settings.run_dir)?;
    settings.learner.device = tenants.learner.clone();
    settings.workers.device = tenants.workers.clone();
    settings.workers.count = local_workers(&settings);
    let shared = Rc::new(settings);
    let settings = &*shared;
    let window = Window::open(settings, checkpoint.as_ref().map(|it| it.path.as_path()))?;
    let supervised = (!progress.has_played).then(|| read_examples(settings, &progress, &mut host));
    let supervised = supervised.transpose().at("start.examples")?;

    let pod = Pod::lead(
        (&settings.pod, &settings.remote, &settings.run_dir),
        checkpoint.as_ref(),
        |text| host.note(text),
    )?;
    let devices = open(settings, pod.as_ref(), first.as_ref())?;
    memory::check(settings, &devices)?;
    let checkpoints =
        Checkpoints::new(&folder, &settings.checkpoint, settings.network.parameters(), Vec::new())?;
    archive::create(&settings.run_dir)?;
    first.iter().try_for_each(|first| archive::add_network(&settings.run_dir, 0, first))?;
    if let Some(checkpoint) = &checkpoint {
        let steps = [checkpoint.step, progress.ladder.best];
        archive::keep_result(&settings.run_dir, steps, progress.restart)?;
    }
    let state = first_state(&devices, settings, checkpoint.as_ref(), first.as_ref())?;
    let learner = Learner::new(state, settings.network.layouts(), &settings.run_dir, pod)?;

    let (count, platform) = (settings.network.parameter_count(), devices.client().platform());
    host.note(&format!("compiling for {count} parameters on {platform}, mesh {}", devices.mesh()));
    folder.add_timing(&Line::start(pool(settings, platform), 1, 4 * count))?;
    let job = Job::new(settings, false);
    let offer =
        settings.remote.is_on().then(|| job.offer(settings, Some(RunFolder::id(Some(&folder))?)));
    let supervisor = Supervisor::start(Team {
        role: job::ROLE,
        restarts: settings.workers.restarts,
        silence_seconds: Some(settings.workers.timeout_seconds),
        command: host.worker(&settings.learner.device),
        jobs: job.local()?,
        weights: learner.slots().clone(),
        folder: settings.run_dir.clone(),
        record_bytes: Report::max_record_bytes(settings.network.size),
        timeline: folder.timeline(),
        offer: offer.transpose()?,
    })?;
    let kernels = board_kernels(&devices, &settings.network, settings.precision);
    let objective = Objective::new(&devices, settings, kernels)?;
    let parts = Parts {
        settings: shared,
        host,
        folder,
        supervisor,
        objective,
        window,
        supervised,
        progress,
    };
    trainer::run(Training::new(Trainer::new(parts), learner, Some(checkpoints), checkpoint))
}

fn read_examples(settings: &Settings, progress: &Progress, host: &mut Host<'_>) -> Result<Window> {
    ensure!(
        !settings.start.examples.as_os_str().is_empty(),
        "the run to resume is still learning from them, so name them again"
    );
    let seed = Random::stream(settings.seed, progress.restart.into()).next_u64();
    let (window, tally) = Window::supervised(settings, seed, |progress| match progress {
        examples::Progress::Read(count) => (host.observe)(Event::Reading(count)),
        examples::Progress::Skipped(error) => host.note(&format!("warning: {error}")),
    })?;
    host.note(&format!("{tally}; training on {} of the examples", window.0.len()));
    Ok(window)
}

/// Runs a process of a pod other than the first, which [`train`]s, and returns the last version.
pub fn follow(settings: &Settings, mut host: Host<'_>) -> Result<u64> {
    settings.check()?;
    settings.learner.device.apply_environment().at("learner.device")?;
    let (pod, checkpoint) =
        Pod::join((&settings.pod, &settings.remote, &settings.run_dir), |text| host.note(text))?;
    let mut settings = settings.clone();
    let (_, first) = origin(&mut settings, checkpoint.as_ref())?;
    let devices = open(&settings, Some(&pod), first.as_ref())?;
    let state = first_state(&devices, &settings, checkpoint.as_ref(), first.as_ref())?;
    pod.follow(
        state,
        &settings.network.parameters(),
        &settings.network.layouts(),
        &host.interrupted,
        || {
            let kernels = board_kernels(&devices, &settings.network, settings.precision);
            Ok(vec![Objective::new(&devices, &settings, kernels)?.program])
        },
    )
}

/// The progress in `checkpoint`, or else a new one with the first network. Either may decide the
/// network's shape in `settings`.
fn origin(
    settings: &mut Settings,
    checkpoint: Option<&Checkpoint>,
) -> Result<(Progress, Option<Network>)> {
    let is_named = !settings.start.network.as_os_str().is_empty();
    if let Some(saved) = checkpoint.map(Progress::of).transpose()? {
        if is_named {
            settings.network = saved.network.clone();
        }
        return saved.check(settings).map(|()| (saved, None));
    }
    let first = match is_named {
        true => read_network(&settings.start.network).at("start.network")?,
        false => Network::random(&settings.network, settings.seed)?,
    };
    settings.network = first.shape().clone();
    Ok((Progress::new(settings), Some(first)))
}

fn open(settings: &Settings, pod: Option<&Pod>, first: Option<&Network>) -> Result<Devices> {
    let (device, terms) = (&settings.learner.device, first.map(|it| crc32c(it.bytes())));
    pod.map_or_else(|| device.open(), |pod| pod.open(device, &terms)).at("learner.device")
}

fn first_state(
    devices: &Devices,
    settings: &Settings,
    checkpoint: Option<&Checkpoint>,
    first: Option<&Network>,
) -> Result<State> {
    let parameters = settings.network.parameters();
    match first {
        Some(first) => State::new(devices, &parameters, first.upload(devices)?),
        None => checkpoint.expect("a checkpoint, without a network").load(devices, &parameters),
    }
}

fn pool(settings: &Settings, platform: &str) -> Pool {
    Pool {
        actors: settings.workers.count,
        slots: settings.workers.games,
        bound: None,
        waits: false,
        cores: os::cores(),
        learner_cores: settings.learner.device.cores(platform),
        actor_cores: settings.workers.device.cores(platform),
        local_actors: settings.workers.count,
        is_remote: settings.remote.is_on(),
    }
}

/// The programs of a run as an accelerator gets them, all on the learner's mesh: the training step,
/// the workers' evaluation, and what prepares the weights for that.
/// A [`Compiler`](crate::run::Compiler) takes them.
pub fn planned_programs(settings: &Settings) -> Result<Vec<Program>> {
    settings.check()?;
    let mesh = data_mesh(&settings.learner.device)?;
    let kernels = BoardKernels::Compiler(settings.precision.settled(true).dtype());
    let batch = (settings.workers.games * settings.workers.leaves).next_multiple_of(mesh.devices());
    let (fold, mut evaluations) = Evaluator::programs(&mesh, &settings.network, kernels, &[batch])?;
    Ok(vec![objective::program(&mesh, settings, kernels)?, evaluations.remove(0), fold])
}
