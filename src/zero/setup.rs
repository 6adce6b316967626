//! From settings to the recipe's part in a run.

use std::sync::Arc;

use super::game::ExampleFormat;
use super::go::{self, GoExamples};
use super::job::WorkerJob;
use super::messages::WorkerReport;
use super::metrics::Run;
use super::objective::{self, Objective};
use super::observed::GameDescription;
use super::presets::built_in;
use super::progress::SelfPlayProgress;
use super::settings::data_mesh;
use super::trainer::SelfPlayTrainer;
use super::window::ExampleWindow;
use super::{Host, Settings, Summary, archive, memory, read_network, record};
use crate::device_kernels::BoardKernels;
use crate::error::{At, Result, ensure};
use crate::games::Trainable;
use crate::host_kernels::crc32c;
use crate::model::evaluator::{BoardNetwork, Evaluator};
use crate::model::step::State;
use crate::model::{Network, TowerShape};
use crate::run::{self, Loaded, Pod, RecipeSettings, RunRecord, Setup, Work};
use crate::spmd::{Devices, Program, ShardMap, Tenants};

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
    match built_in(&settings.game)? {
        Some(start) => train_game(&start, settings, host),
        None => run::train::<SelfPlaySetup>(settings, &None, host),
    }
}

/// As [`train`], for the game that begins at `start`. It is [checked](crate::games::check) first.
///
/// ```no_run
/// use std::process::Command;
///
/// use keepfed::games::{ConnectFour, Trainable};
/// use keepfed::zero::{self, Host, Preset, Settings};
///
/// let game = ConnectFour::default();
/// // This program is its own worker.
/// if std::env::args().any(|argument| argument == "--worker") {
///     return zero::work_on(&game, Some(|| std::process::abort()));
/// }
/// let program = std::env::current_exe()?;
/// let worker = || {
///     let mut command = Command::new(&program);
///     command.arg("--worker");
///     command
/// };
/// let settings = Settings::of_game(&game.name(), Preset::Laptop);
/// println!("{}", zero::train_game(&game, &settings, Host::new(worker))?.network.display());
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn train_game(start: &impl Trainable, settings: &Settings, host: Host<'_>) -> Result<Summary> {
    let game = GameDescription::of(start)?;
    run::train::<SelfPlaySetup>(&fitted(settings, &game)?, &Some(game), host)
}

/// Runs a process of a pod other than the first, which [`train`]s, and returns the last version.
/// It is used as [`agent::follow`](crate::agent::follow) is.
pub fn follow(settings: &Settings, host: Host<'_>) -> Result<u64> {
    match built_in(&settings.game)? {
        Some(start) => follow_game(&start, settings, host),
        None => follow_in(None, settings, host),
    }
}

/// As [`follow`], for the game that begins at `start`.
pub fn follow_game(start: &impl Trainable, settings: &Settings, host: Host<'_>) -> Result<u64> {
    let game = GameDescription::of(start)?;
    follow_in(Some(&game), &fitted(settings, &game)?, host)
}

fn follow_in(game: Option<&GameDescription>, settings: &Settings, host: Host<'_>) -> Result<u64> {
    let load = |tenants: &Tenants, pod: &Pod, run: &mut Run<'_>| {
        let mut start = StartingPoint::find(settings, game, run)?;
        start.settings.settle_on(tenants);
        Ok((start.load(start.open_devices(Some(pod))?, run)?, start.settings))
    };
    let compile =
        |settings, devices: &Devices| Ok(vec![Objective::new(devices, &settings)?.program]);
    run::follow(settings, host, load, compile)
}

/// `settings` with the board and the planes of `game`.
fn fitted(settings: &Settings, game: &GameDescription) -> Result<Settings> {
    let name = &game.name;
    ensure!(
        settings.game == *name,
        "game is {:?}, and the rules are those of {name}: start from that game's settings",
        settings.game
    );
    Ok(Settings { network: game.fit(&settings.network), ..settings.clone() })
}

/// Refuses a network that is not for `game`, or without one for Go.
fn check_network(network: &TowerShape, game: Option<&GameDescription>) -> Result<()> {
    game.map_or_else(|| network.check_game(go::NAME), |game| game.check(network))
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
    fn find(settings: &Settings, game: Option<&GameDescription>, run: &Run<'_>) -> Result<Self> {
        let mut settings = settings.clone();
        let is_named = !settings.start.network.as_os_str().is_empty();
        if let Some(progress) = run.checkpoint.as_ref().map(SelfPlayProgress::of).transpose()? {
            check_network(&progress.network, game).at("the run to resume")?;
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
        check_network(first.shape(), game).at(if is_named {
            "start.network"
        } else {
            "network"
        })?;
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
    /// The game, unless it is Go.
    type Context = Option<Arc<GameDescription>>;

    const FILES: &[&str] = &archive::NAMES;

    fn read(
        given: &Settings,
        game: &Self::Context,
        tenants: &Tenants,
        run: &mut Run<'_>,
    ) -> Result<(Self, RunRecord)> {
        let mut start = StartingPoint::find(given, game.as_deref(), run)?;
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
        let format: Arc<dyn ExampleFormat> = match game {
            Some(game) => game.clone(),
            None => Arc::new(GoExamples { size: settings.network.size }),
        };
        let window =
            ExampleWindow::open(settings, format, run.checkpoint.as_ref().map(|it| &*it.path))?;
        let supervised = (!progress.has_played).then(|| go::supervised_window(settings, run));
        let supervised = supervised.transpose().at("start.examples")?;
        Ok((Self { start, window, supervised }, record))
    }

    fn work(&self) -> Result<Work<WorkerJob>> {
        let settings = &self.start.settings;
        WorkerJob::work(settings, false, WorkerReport::max_record_bytes(&*self.window.format))
    }

    fn load(&mut self, pod: Option<&Pod>, run: &mut Run<'_>) -> Result<Loaded> {
        let StartingPoint { settings, progress, first } = &self.start;
        let devices = self.start.open_devices(pod)?;
        memory::check(settings, self.window.format.bytes(), &devices)?;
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
    let game = built_in(&settings.game)?.map(|start| GameDescription::of(&start)).transpose()?;
    let settings = &game.map_or_else(|| Ok(settings.clone()), |game| fitted(settings, &game))?;
    settings.check()?;
    let mesh = data_mesh(&settings.learner.device)?;
    let kernels = BoardKernels::Compiler(settings.precision.settled(true).dtype());
    let batch = (settings.workers.games * settings.workers.leaves).next_multiple_of(mesh.devices());
    let (fold, mut evaluations) =
        Evaluator::programs(|| ShardMap::new(&mesh), &settings.network, kernels, &[batch])?;
    Ok(vec![objective::program(&mesh, settings, kernels)?, evaluations.remove(0), fold])
}
