//! From settings to the recipe's part in a run.

use super::job::WorkerJob;
use super::messages::WorkerReport;
use super::metrics::Run;
use super::objective::{self, Objective};
use super::progress::SelfPlayProgress;
use super::settings::data_mesh;
use super::trainer::SelfPlayTrainer;
use super::window::ExampleWindow;
use super::{Event, Host, Settings, Summary, archive, examples, memory, read_network, record};
use crate::device_kernels::BoardKernels;
use crate::error::{At, Result, ensure};
use crate::host_kernels::crc32c;
use crate::model::Network;
use crate::model::step::State;
use crate::model::tower::Evaluator;
use crate::random::Random;
use crate::run::{self, Loaded, Pod, RecipeSettings, RunRecord, Setup, Work};
use crate::spmd::{Devices, Program, Tenants};

/// Trains until a limit in `settings.stop` is met. Workers and shared memory go with the call.
/// When a device fails, it goes on from the last checkpoint on the others.
///
/// ```no_run
/// use std::process::Command;
///
/// use keepfed::zero::{self, Host, Preset, Settings};
///
/// // This program is its own worker.
/// if std::env::args().any(|argument| argument == "--worker") {
///     return zero::work(|| std::process::abort());
/// }
/// let program = std::env::current_exe()?;
/// let worker = || {
///     let mut command = Command::new(&program);
///     command.arg("--worker");
///     command
/// };
/// let mut settings = Settings::of(Preset::Laptop);
/// settings.stop.minutes = 10.0;
/// println!("{}", zero::train(&settings, Host::new(worker))?.network.display());
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn train(settings: &Settings, host: Host<'_>) -> Result<Summary> {
    run::train::<SelfPlaySetup>(settings, host)
}

/// Runs a process of a pod other than the first, which [`train`]s, and returns the last version.
/// It is used as [`agent::follow`](crate::agent::follow) is.
pub fn follow(settings: &Settings, host: Host<'_>) -> Result<u64> {
    let load = |tenants: &Tenants, pod: &Pod, run: &mut Run<'_>| {
        let mut start = StartingPoint::find(settings, run)?;
        start.settings.settle_on(tenants);
        Ok((start.load(start.open_devices(Some(pod))?, run)?, start.settings))
    };
    let compile =
        |settings, devices: &Devices| Ok(vec![Objective::new(devices, &settings)?.program]);
    run::follow(settings, host, load, compile)
}

/// What a start goes on from: a checkpoint, or else a first network.
struct StartingPoint {
    /// Either may have decided the network's shape.
    settings: Settings,
    progress: SelfPlayProgress,
    first: Option<Network>,
}

struct SelfPlaySetup {
    start: StartingPoint,
    window: ExampleWindow,
    /// Those of a supervised start that is not over.
    supervised: Option<ExampleWindow>,
}

impl StartingPoint {
    fn find(settings: &Settings, run: &Run<'_>) -> Result<Self> {
        let mut settings = settings.clone();
        let is_named = !settings.start.network.as_os_str().is_empty();
        if let Some(progress) = run.checkpoint.as_ref().map(SelfPlayProgress::of).transpose()? {
            if is_named {
                settings.network = progress.network.clone();
            }
            progress.check(&settings)?;
            return Ok(Self { settings, progress, first: None });
        }
        let first = match is_named {
            true => read_network(&settings.start.network).at("start.network")?,
            false => Network::random(&settings.network, settings.seed)?,
        };
        settings.network = first.shape().clone();
        Ok(Self { progress: SelfPlayProgress::new(&settings), settings, first: Some(first) })
    }

    fn open_devices(&self, pod: Option<&Pod>) -> Result<Devices> {
        let device = &self.settings.learner.device;
        let terms = self.first.as_ref().map(|first| crc32c(first.bytes()));
        pod.map_or_else(|| device.open(), |pod| pod.open(device, &terms)).at("learner.device")
    }

    fn load(&self, devices: Devices, run: &Run<'_>) -> Result<Loaded> {
        let parameters = self.settings.network.parameters();
        let state = match &self.first {
            Some(first) => State::new(&devices, &parameters, first.upload(&devices)?)?,
            None => run.checkpoint.as_ref().expect("one of the two").load(&devices, &parameters)?,
        };
        let published = self.settings.network.layouts();
        Ok(Loaded { devices, state, parameters, published, companions: Vec::new() })
    }
}

impl Setup for SelfPlaySetup {
    type Settings = Settings;
    type Recipe = SelfPlayTrainer;
    type Job = WorkerJob;

    const FILES: &[&str] = &archive::NAMES;

    fn read(given: &Settings, tenants: &Tenants, run: &mut Run<'_>) -> Result<(Self, RunRecord)> {
        let mut start = StartingPoint::find(given, run)?;
        let StartingPoint { settings, progress, first } = &mut start;
        first.iter().try_for_each(|first| archive::check_no_result(&settings.run_dir, first))?;
        let record = record::of(settings, first.as_ref(), !progress.has_played)?;
        let network = settings.start.network.to_string_lossy();
        let is_new =
            run.earlier.as_ref().is_some_and(|it| *it.setting("start.network") != *network);
        if is_new && !network.is_empty() && first.is_none() {
            run.host.note(
                "warning: start.network is not used, since the run goes on from its checkpoint",
            );
        }
        record::protect_bare_settings(&settings.run_dir)?;
        settings.settle_on(tenants);
        let window = ExampleWindow::open(settings, run.checkpoint.as_ref().map(|it| &*it.path))?;
        let supervised = (!progress.has_played).then(|| read_examples(settings, run));
        let supervised = supervised.transpose().at("start.examples")?;
        Ok((Self { start, window, supervised }, record))
    }

    fn work(&self) -> Result<Work<WorkerJob>> {
        let settings = &self.start.settings;
        WorkerJob::work(settings, false, WorkerReport::max_record_bytes(settings.network.size))
    }

    fn load(&mut self, pod: Option<&Pod>, run: &mut Run<'_>) -> Result<Loaded> {
        let StartingPoint { settings, progress, first } = &self.start;
        let devices = self.start.open_devices(pod)?;
        memory::check(settings, &devices)?;
        archive::create(&settings.run_dir)?;
        match first {
            Some(first) => archive::add_network(&settings.run_dir, 0, first)?,
            None => {
                let steps = [run.first_version(), progress.ladder.best];
                archive::keep_result(&settings.run_dir, steps, run.restart)?;
            }
        }
        self.start.load(devices, run)
    }

    fn compile(self, devices: &Devices, run: &mut Run<'_>) -> Result<SelfPlayTrainer> {
        let Self { start: StartingPoint { settings, progress, .. }, window, supervised } = self;
        let objective = Objective::new(devices, &settings)?;
        Ok(SelfPlayTrainer::new(settings, objective, window, supervised, progress, run.restart))
    }
}

fn read_examples(settings: &Settings, run: &mut Run<'_>) -> Result<ExampleWindow> {
    ensure!(
        !settings.start.examples.as_os_str().is_empty(),
        "the run to resume is still learning from them, so name them again"
    );
    let seed = Random::stream(settings.seed, run.restart.into()).next_u64();
    let (window, tally) = ExampleWindow::supervised(settings, seed, |progress| match progress {
        examples::Progress::Read(count) => run.host.emit(Event::Reading(count)),
        examples::Progress::Skipped(error) => run.host.note(&format!("warning: {error}")),
    })?;
    run.host.note(&format!("{tally}; training on {} of the examples", window.replay.len()));
    Ok(window)
}

/// The programs of a run as an accelerator gets them, all on the learner's mesh: the training step,
/// the workers' evaluation, and what prepares the weights for that.
/// A [`Compiler`](crate::run::Compiler) takes them.
///
/// ```
/// use keepfed::zero::{Settings, planned_programs};
///
/// assert_eq!(planned_programs(&Settings::default())?.len(), 3);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn planned_programs(settings: &Settings) -> Result<Vec<Program>> {
    settings.check()?;
    let mesh = data_mesh(&settings.learner.device)?;
    let kernels = BoardKernels::Compiler(settings.precision.settled(true).dtype());
    let batch = (settings.workers.games * settings.workers.leaves).next_multiple_of(mesh.devices());
    let (fold, mut evaluations) = Evaluator::programs(&mesh, &settings.network, kernels, &[batch])?;
    Ok(vec![objective::program(&mesh, settings, kernels)?, evaluations.remove(0), fold])
}
