//! A run's settings. They mirror the TOML file, and their defaults are the laptop preset for Go.

use std::path::{Path, PathBuf};

use crate::error::{At, Result, ensure};
use crate::model::{AdamW, Decay, Precision, TowerShape};
use crate::os;
use crate::run::{
    CheckpointSettings, LocalWorkers, PodSettings, RecipeSettings, RemoteSettings, RunRecord,
    RunSettings, Schedule,
};
use crate::settings::{check_ranges, choice, section};
use crate::shard::{DATA, Mesh};
use crate::spmd::{DeviceSettings, Tenants};

/// The host's kernels take one core a device, and more threads would only get in their way.
fn one_thread() -> DeviceSettings {
    DeviceSettings { threads: 1, ..DeviceSettings::default() }
}

section! {
    /// All that decides a run. Start from [`Settings::of`] a preset, or [`Settings::of_game`].
    Settings {
        /// `go`, `connect_four`, or the name of a game of your own.
        game: String = super::go::NAME.into(),
        /// Where the settings that a file does not give come from.
        preset: Preset = Preset::Laptop,
        /// The folder for metrics, games, networks and checkpoints.
        run_dir: PathBuf = "runs/go".into(),
        /// Seeds the first weights, the games and the sampling.
        seed: u64 = 1,
        /// In Go, what White adds to its area.
        komi: f64 = 7.5,
        /// The standard deviation of a self-play game's komi, as a share of the board's size.
        komi_spread: f64 = 0.75,
        /// The type that convolutions are computed in.
        precision: Precision = Precision::Float32,
        /// The tower, and in Go the board. Another game decides its size and planes itself.
        network: TowerShape = TowerShape::default(),
        /// When the run ends.
        stop: StopSettings = StopSettings::default(),
        /// What the run learns from before it plays.
        start: StartSettings = StartSettings::default(),
        /// The search for each move.
        search: SearchSettings = SearchSettings::default(),
        /// When a game is given up.
        resign: ResignSettings = ResignSettings::default(),
        /// The window of recent examples.
        replay: ReplaySettings = ReplaySettings::default(),
        /// The loss.
        loss: LossSettings = LossSettings::default(),
        /// The optimiser.
        optimizer: OptimizerSettings = OptimizerSettings::default(),
        /// The learner's process.
        learner: LearnerSettings = LearnerSettings::default(),
        /// The self-play processes.
        workers: WorkerSettings = WorkerSettings::default(),
        /// Workers on other hosts.
        remote: RemoteSettings = RemoteSettings::default(),
        /// A learner on several hosts.
        pod: PodSettings = PodSettings::default(),
        /// Matches between networks, for Elo and gating.
        rating: RatingSettings = RatingSettings::default(),
        /// Checkpoints.
        checkpoint: CheckpointSettings = CheckpointSettings { every_seconds: 120.0, ..Default::default() },
    }
}

choice! {
    /// A whole set of settings.
    Preset {
        /// 9x9 on a few cores.
        Laptop,
        /// AlphaGo Zero on 19x19, with 20 blocks.
        Paper,
        /// The same with 40 blocks.
        Paper40,
        /// AlphaZero: 800 simulations, and no gating.
        Alphazero,
    }
}

section! {
    /// The run ends at the first of these that it meets, over all its resumes. Zero is no limit.
    StopSettings {
        /// Optimiser steps.
        steps: u64 = 0,
        /// Self-play games.
        games: u64 = 0,
        /// Minutes of training.
        minutes: f64 = 50.0,
    }
}

section! {
    /// What a run learns from before it plays.
    StartSettings {
        /// A network to start from, which then decides `network`. Empty starts from nothing.
        network: PathBuf = PathBuf::new(),
        /// Games in SGF or exported examples: a file, or a folder of them.
        examples: PathBuf = PathBuf::new(),
        /// The steps that train on those, before self-play begins.
        steps: u64 = 1000,
    }
}

section! {
    /// The search for each move.
    SearchSettings {
        /// New simulations in a full search, whose position becomes an example.
        simulations: u32 = 32,
        /// The share of moves that get a full search: KataGo's playout cap randomisation.
        full_share: f64 = 0.7,
        /// The simulations of the other moves, those kept from earlier ones included.
        fast_simulations: u32 = 6,
        /// The moves that Gumbel samples at the root. Zero uses Dirichlet noise instead.
        gumbel_moves: usize = 8,
        /// The noise's concentration.
        noise_alpha: f64 = 0.03,
        /// The noise's share of each prior.
        noise_share: f64 = 0.25,
        /// The moves at a game's start that are drawn by their visits. Gumbel has its own way.
        temperature_moves: usize = 8,
        /// A game opens with up to this share of the moves of a random game, which are not learnt.
        random_opening: f64 = 0.0,
        /// The weight of the priors in PUCT.
        c_puct: f64 = 1.25,
        /// The value of a move with no visit.
        first_play: f64 = -0.2,
        /// Whether that is added to its parent's value.
        first_play_is_relative: bool = true,
        /// The share of a position's worth that comes from its lead in points, not from winning.
        /// It needs a network with ownership.
        score_weight: f64 = super::go::SCORE_WEIGHT.into(),
    }
}

section! {
    /// When a game is given up.
    ResignSettings {
        /// A player resigns when its move's value is below this. -1 never does.
        threshold: f64 = -0.85,
        /// The share of games that go on regardless, to measure false resignations.
        played_out_share: f64 = 0.8,
    }
}

section! {
    /// The window of recent examples.
    ReplaySettings {
        /// The most that it holds.
        examples: usize = 200_000,
        /// The examples that it needs before training begins.
        warm_up: usize = 2000,
        /// It holds the warm-up's number, and this share of all that came later.
        recent_share: f64 = 0.35,
        /// The learner waits once it has sampled each example so often, on average.
        samples_per_example: f64 = 8.0,
    }
}

section! {
    /// The policy's cross-entropy has the weight 1.
    LossSettings {
        /// The weight of the value's squared error.
        value_weight: f64 = 1.0,
        /// The share of the value's target that comes from the later searches, not from the result.
        search_value_share: f64 = 0.7,
        /// The weight of the ownership's mean cross-entropy.
        ownership_weight: f64 = 3.0,
        /// The weight of the sum of the squares of all filters and matrices.
        l2: f64 = 0.0,
    }
}

choice! {
    /// How a gradient changes the weights.
    Method {
        /// AdamW.
        Adamw,
        /// SGD with momentum.
        Sgd,
    }
}

section! {
    /// The optimiser.
    OptimizerSettings {
        /// Which one.
        method: Method = Method::Adamw,
        /// The step size after warm-up.
        learning_rate: f64 = 3e-3,
        /// Steps over which the rate rises in a line.
        warmup_steps: u64 = 50,
        /// How it falls after them.
        decay: Decay = Decay::None,
        /// The step at which it has fallen. Zero is the run's last.
        decay_steps: u64 = 0,
        /// What it falls to.
        final_learning_rate: f64 = 0.0,
        /// At each of these steps the rate drops to a tenth.
        drops: Vec<u64> = Vec::new(),
        /// Over this last share of the run, the rate falls in a line to a twentieth.
        decay_share: f64 = 0.4,
        /// SGD's momentum, or AdamW's first beta.
        momentum: f64 = 0.9,
        /// AdamW's decoupled decay.
        weight_decay: f64 = 0.05,
        /// The whole gradient is scaled down to this norm. Zero turns that off.
        max_gradient_norm: f64 = 5.0,
    }
}

section! {
    /// The learner's process.
    LearnerSettings {
        /// Examples in a step, over all devices.
        batch: usize = 64,
        /// Its plugin and devices. The mesh has only the axis `data`.
        device: DeviceSettings = one_thread(),
    }
}

section! {
    /// The self-play processes.
    WorkerSettings {
        /// How many there are on the learner's host. Zero is one for each core but the learner's, or
        /// with `remote.url` none.
        count: usize = 0,
        /// The games that each plays at once.
        games: usize = 32,
        /// The leaves that each game gives to a batch.
        leaves: usize = 1,
        /// How often each takes the newest weights.
        refresh_seconds: f64 = 1.0,
        /// One whose batch of leaves takes this long hangs, and is killed.
        timeout_seconds: f64 = 300.0,
        /// How often each is restarted in a row, after it dies.
        restarts: u32 = 3,
        /// Each one's plugin and devices. `ids` for several workers are shared out in order.
        device: DeviceSettings = one_thread(),
    }
}

section! {
    /// From time to time the newest network plays the last one that was accepted.
    RatingSettings {
        /// The steps between two matches. Zero plays none.
        every_steps: u64 = 5000,
        /// The games of a match.
        games: usize = 32,
        /// The simulations for each move.
        simulations: u32 = 24,
        /// A network is accepted only above this share of the points, and only accepted ones play
        /// themselves. Zero accepts all, and self-play follows the learner.
        gate: f64 = 0.0,
    }
}

impl OptimizerSettings {
    /// SGD takes only its learning rate from this.
    pub(super) fn adamw(&self) -> AdamW {
        AdamW {
            learning_rate: self.learning_rate,
            warmup_steps: self.warmup_steps,
            decay: self.decay,
            decay_steps: self.decay_steps,
            final_learning_rate: self.final_learning_rate,
            drops: self.drops.clone(),
            decay_share: self.decay_share,
            beta1: self.momentum,
            beta2: 0.99,
            weight_decay: self.weight_decay,
            max_gradient_norm: self.max_gradient_norm,
            ..AdamW::default()
        }
    }
}

/// The mesh of `device`, over which only batches are split.
pub(super) fn data_mesh(device: &DeviceSettings) -> Result<Mesh> {
    let mesh = device.model_mesh()?;
    let devices = mesh.devices();
    ensure!(
        mesh.size(&[DATA]) == devices,
        "mesh: each device holds the whole tower, so use data={devices}"
    );
    Ok(mesh)
}

impl Settings {
    /// Gives learner and workers the devices of the `tenants`, and the workers their number.
    pub(super) fn settle_on(&mut self, tenants: &Tenants) {
        self.learner.device = tenants.learner.clone();
        self.workers.device = tenants.workers.clone();
        self.workers.count = self.local_workers();
    }

    fn local_workers(&self) -> usize {
        match self.workers.count {
            0 if !self.remote.is_on() => (os::cores() - 1).clamp(1, 1024),
            count => count,
        }
    }
}

impl RecipeSettings for Settings {
    const RECIPE: &str = "zero";

    fn common(&self) -> RunSettings {
        RunSettings {
            run_dir: self.run_dir.clone(),
            schedule: Schedule {
                steps: self.stop.steps,
                minutes: self.stop.minutes,
                has_other_limit: self.stop.games > 0,
                optimizer: self.optimizer.adamw(),
            },
            learner: self.learner.device.clone(),
            workers: LocalWorkers {
                section: "workers",
                count: self.local_workers(),
                restarts: self.workers.restarts,
                command: Vec::new(),
                device: self.workers.device.clone(),
            },
            remote: self.remote.clone(),
            pod: self.pod.clone(),
            checkpoint: self.checkpoint.clone(),
        }
    }

    fn relocate(&mut self, run_dir: &Path, map: impl Fn(&str, &Path) -> PathBuf) {
        self.run_dir = run_dir.to_owned();
        self.start.network = map("start.network", &self.start.network);
        self.start.examples = map("start.examples", &self.start.examples);
    }

    #[cfg(feature = "toml")]
    fn defaults(&self) -> Self {
        Self::of_game(&self.game, self.preset)
    }

    fn record_in(run: &Path) -> Result<Option<RunRecord>> {
        super::record::read(run)
    }

    fn check_own(&self) -> Result<()> {
        let Self { search, replay, loss, optimizer, learner, workers, rating, .. } = self;
        self.network.check().at("network")?;
        let most_komi = self.network.points().max(100) as f64;
        check_ranges(&[
            ("search.simulations", search.simulations as usize, 1, 1 << 18),
            ("search.fast_simulations", search.fast_simulations as usize, 2, 1 << 18),
            ("replay.examples", replay.examples, 1, 1 << 30),
            ("replay.warm_up", replay.warm_up, 1, replay.examples),
            ("learner.batch", learner.batch, 1, 1 << 16),
            ("workers.count", workers.count, 0, 1024),
            ("workers.games", workers.games, 1, 4096),
            ("workers.leaves", workers.leaves, 1, (1 << 16) / workers.games.max(1)),
            ("rating.games", rating.games, 2, 1 << 16),
            ("rating.simulations", rating.simulations as usize, 2, 1 << 18),
        ])?;
        check_ranges(&[
            ("komi", self.komi, -most_komi, most_komi),
            ("komi_spread", self.komi_spread, 0.0, 19.0),
            ("search.full_share", search.full_share, 0.01, 1.0),
            ("search.random_opening", search.random_opening, 0.0, 1.0),
            ("search.noise_alpha", search.noise_alpha, 1e-5, 1e3),
            ("search.noise_share", search.noise_share, 0.0, 1.0),
            ("search.c_puct", search.c_puct, 0.0, 1e3),
            ("search.first_play", search.first_play, -2.0, 2.0),
            ("search.score_weight", search.score_weight, 0.0, 1.0),
            ("resign.threshold", self.resign.threshold, -1.0, 0.0),
            ("resign.played_out_share", self.resign.played_out_share, 0.0, 1.0),
            ("replay.recent_share", replay.recent_share, 0.0, 1.0),
            ("replay.samples_per_example", replay.samples_per_example, 1e-3, 1e9),
            ("loss.value_weight", loss.value_weight, 0.0, 1e3),
            ("loss.search_value_share", loss.search_value_share, 0.0, 1.0),
            ("loss.ownership_weight", loss.ownership_weight, 0.0, 1e3),
            ("loss.l2", loss.l2, 0.0, 1.0),
            ("optimizer.learning_rate", optimizer.learning_rate, 0.0, 1e30),
            ("optimizer.momentum", optimizer.momentum, 0.0, 0.9999),
            ("optimizer.weight_decay", optimizer.weight_decay, 0.0, 1e3),
            ("optimizer.max_gradient_norm", optimizer.max_gradient_norm, 0.0, 1e30),
            ("workers.refresh_seconds", workers.refresh_seconds, 0.0, 1e6),
            ("workers.timeout_seconds", workers.timeout_seconds, 2.0, 1e8),
            ("rating.gate", rating.gate, 0.0, 0.99),
        ])?;
        let has_examples = !self.start.examples.as_os_str().is_empty();
        ensure!(self.game == super::go::NAME || !has_examples, "start.examples is only for Go");
        ensure!(!self.run_dir.as_os_str().is_empty(), "run_dir is empty: name a folder");
        ensure!(
            rating.gate == 0.0 || rating.every_steps > 0,
            "rating.gate needs rating.every_steps"
        );
        data_mesh(&workers.device).at("workers.device")?;
        let batch = learner.batch;
        let devices = data_mesh(&learner.device).at("learner.device")?.devices();
        ensure!(
            batch.is_multiple_of(devices),
            "learner.batch = {batch} does not divide over {devices} devices"
        );
        Ok(())
    }
}
