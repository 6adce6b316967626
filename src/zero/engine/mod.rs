//! One search, spread over all devices, for a game against somebody else.

mod clock;
mod remote;
mod threads;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(super) use clock::{Budget, Clock, TimeControl};

use self::remote::RemoteEvaluators;
use super::scored::{SCORE_WEIGHT, ScoredGame};
use crate::error::{Result, ensure};
use crate::go::{Game, Symmetry};
use crate::mcts::{self, Cache, FirstPlay, Tree};
use crate::model::tower::{Evaluations, Evaluator, Prepared};
use crate::model::{Network, Precision, TowerShape};
use crate::run::RemoteSettings;
use crate::settings::{check_ranges, section};
use crate::shard::Mesh;
use crate::spmd::{DeviceSettings, Devices};

/// For a move with neither a clock nor `simulations`.
const DEFAULT_SIMULATIONS: u32 = 800;
const CACHE_ENTRIES: usize = 1 << 14;
/// About what keeping one node of the tree takes, on the largest board.
const COPY_TIME: Duration = Duration::from_micros(3);

section! {
    /// How an [`Engine`] searches.
    EngineSettings {
        /// The most for each move. Zero leaves that to the clock, or without a clock is 800.
        simulations: u32 = 0,
        /// The leaves that a thread evaluates at once. Zero is 8 on the CPU, and else 32.
        batch: usize = 0,
        /// The devices to use. Zero is all of them, or on the CPU one for each core.
        devices: usize = 0,
        /// A plugin's path or name. Empty looks at the environment, then in the cache.
        plugin: String = String::new(),
        /// The type that convolutions are computed in.
        precision: Precision = Precision::Float32,
        /// The engine resigns when its best move's value is below this. -1 never does.
        resign_threshold: f32 = -0.85,
        /// Whether the engine goes on searching under GTP after its own move.
        ponders: bool = false,
        /// The time that each move may lose on its way to the clock.
        lag_seconds: f64 = 0.1,
        /// The memory of the tree.
        memory_bytes: usize = 800 << 20,
        /// Picks the symmetries that positions are evaluated in.
        seed: u64 = 1,
    }
}

/// What the engine does with its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// This move, which may be the pass.
    Play(usize),
    /// The engine gives up.
    Resign,
}

/// What a network says of one position.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The softmax over all points and the pass, legal or not.
    pub policy: Vec<f32>,
    /// From -1 to 1, for the player to move.
    pub value: f32,
}

/// The network on one device.
struct DeviceNetwork {
    evaluator: Evaluator,
    weights: Prepared,
}

impl DeviceNetwork {
    fn compute(&self, batch: &mut Evaluations) -> Result<()> {
        self.evaluator.compute(&self.weights, batch)
    }
}

/// A network on its devices, and the tree of the game that it plays.
pub struct Engine {
    pub(super) settings: EngineSettings,
    devices: Vec<DeviceNetwork>,
    /// On an accelerator, one thread selects while another's batch is evaluated.
    threads_per_device: usize,
    remote: Option<RemoteEvaluators>,
    cache: Arc<Cache>,
    tree: Option<Tree<ScoredGame>>,
    /// The longest that a recent batch took.
    slowest_batch_micros: AtomicU64,
}

impl Network {
    /// The 9x9 network that comes with keepfed.
    pub fn shipped() -> Self {
        Self::from_reader(&include_bytes!("9x9.safetensors")[..]).expect("a sound file")
    }
}

impl Engine {
    /// Opens the devices and compiles for them.
    pub fn new(network: &Network, settings: &EngineSettings) -> Result<Self> {
        let mut settings = settings.clone();
        check_ranges(&[
            ("the batch", settings.batch, 0, 4096),
            ("the number of devices", settings.devices, 0, 256),
            ("the number of simulations", settings.simulations as usize, 0, 1 << 30),
        ])?;
        check_ranges(&[("the resignation threshold", settings.resign_threshold, -1.0, 0.0)])?;
        check_ranges(&[("the lag", settings.lag_seconds, 0.0, 600.0)])?;
        let cores = crate::os::cores();
        let device = DeviceSettings { plugin: settings.plugin.clone(), ..Default::default() };
        let client =
            device.client(if settings.devices > 0 { settings.devices } else { cores.min(16) })?;
        let is_cpu = client.platform() == "cpu";
        if settings.devices == 0 {
            settings.devices = client.devices().len().min(if is_cpu { cores } else { usize::MAX });
        }
        if settings.batch == 0 {
            settings.batch = if is_cpu { 8 } else { 32 };
        }
        let open = |device: usize| {
            let devices = Devices::new(client.clone(), Mesh::new(&[])?.for_model()?, vec![device])?;
            let evaluator =
                Evaluator::new(&devices, network.shape(), settings.precision, settings.batch, 2)?;
            let weights = evaluator.prepare(&network.upload(&devices)?)?;
            Ok(DeviceNetwork { evaluator, weights })
        };
        let devices = std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..settings.devices).map(|it| scope.spawn(move || open(it))).collect();
            threads.into_iter().map(threads::join).collect::<Result<_>>()
        })?;
        Ok(Self {
            devices,
            threads_per_device: if is_cpu { 1 } else { 2 },
            cache: Arc::new(Cache::new(CACHE_ENTRIES)),
            tree: None,
            remote: None,
            slowest_batch_micros: AtomicU64::new(0),
            settings,
        })
    }

    /// As [`Engine::new`], and hosts that [`join`](crate::run::join) at `remote.url` evaluate leaves
    /// too. They may come and go at any time, which `note` hears of.
    pub fn with_helpers(
        network: &Network,
        settings: &EngineSettings,
        remote: &RemoteSettings,
        note: impl FnMut(&str) + Send + 'static,
    ) -> Result<Self> {
        let engine = Self::new(network, settings)?;
        let remote = Some(RemoteEvaluators::invite(network, &engine.settings, remote, note)?);
        Ok(Self { remote, ..engine })
    }

    /// The network's sizes.
    pub fn shape(&self) -> &TowerShape {
        self.devices[0].evaluator.shape()
    }

    /// What the network says of `game`, with no search and no symmetry.
    pub fn evaluate(&self, game: &Game) -> Result<Evaluation> {
        self.check_size(game)?;
        let mut found = Evaluations::default();
        let compute = |batch: &mut Evaluations| self.devices[0].compute(batch);
        found.evaluate(self.shape(), [(game, Symmetry::default())], compute)?;
        let most = found.logits.iter().copied().fold(f32::MIN, f32::max);
        let odds = found.logits.iter().map(|logit| (logit - most).exp());
        let total: f32 = odds.clone().sum();
        Ok(Evaluation { policy: odds.map(|it| it / total).collect(), value: found.values[0] })
    }

    /// Searches `game`, and keeps the tree for the moves that follow.
    pub fn decide(&mut self, game: &Game) -> Result<Decision> {
        self.think(game, None, |_| {})
    }

    /// As [`Engine::decide`], within `budget`. `watch` sees the tree as it grows.
    pub(super) fn think(
        &mut self,
        game: &Game,
        budget: Option<Budget>,
        mut watch: impl FnMut(&Tree<ScoredGame>),
    ) -> Result<Decision> {
        let limit = match self.settings.simulations {
            0 if budget.is_none() => DEFAULT_SIMULATIONS,
            0 => u32::MAX,
            simulations => simulations,
        };
        let forced = mcts::Game::winning_action(game);
        if let Some(action) = forced.or_else(|| game.is_over().then(|| game.position().pass())) {
            return Ok(Decision::Play(action));
        }
        // One stall must not keep later moves from searching.
        *self.slowest_batch_micros.get_mut() /= 2;
        let affords = |tree: &Tree<ScoredGame>| {
            budget.is_none_or(|it| it.affords(4 * COPY_TIME * tree.simulations()))
        };
        self.tree.take_if(|tree| !affords(tree));
        let inherited = self.follow(game)?.simulations();
        let started = Instant::now();
        let is_only_move = game.legal_moves().len() == 1;
        self.search(limit, |tree| {
            watch(tree);
            let edges = tree.edges();
            let done = tree.simulations();
            let Some(budget) = &budget else { return !is_only_move };
            let rate = f64::from(done - inherited) / started.elapsed().as_secs_f64();
            // Batches in flight must still come back, and the next may be slower.
            let delay = 2 * Duration::from_micros(self.slowest_batch_micros.load(Relaxed));
            budget.allows(&edges, rate, limit.saturating_sub(done), delay)
        })?;
        let edges = self.tree.as_ref().expect("a tree that was searched").edges();
        let Some(best) = edges.first() else { return Ok(Decision::Play(game.position().pass())) };
        let resigns = best.value.is_some_and(|value| value < self.settings.resign_threshold);
        Ok(if resigns { Decision::Resign } else { Decision::Play(best.action) })
    }

    /// Searches `game` for as long as `goes_on` says, or until the tree is full.
    pub(super) fn ponder(
        &mut self,
        game: &Game,
        goes_on: impl FnMut(&Tree<ScoredGame>) -> bool,
    ) -> Result<&Tree<ScoredGame>> {
        self.follow(game)?;
        if !game.is_over() {
            self.search(u32::MAX, goes_on)?;
        }
        Ok(self.tree.as_ref().expect("a tree that follows the game"))
    }

    /// Starts afresh, with other symmetries.
    pub(super) fn reseed(&mut self, seed: u64) {
        self.settings.seed ^= seed;
        self.tree = None;
        self.cache = Arc::new(Cache::new(CACHE_ENTRIES));
    }

    fn check_size(&self, game: &Game) -> Result<()> {
        let own = self.shape().size;
        let size = game.position().size();
        ensure!(own == size, "the network plays {own}x{own}, not {size}x{size}");
        Ok(())
    }

    /// Moves the tree to `game`, and keeps the subtree if `game` continues the tree's game.
    fn follow(&mut self, game: &Game) -> Result<&Tree<ScoredGame>> {
        self.check_size(game)?;
        let kept = self.tree.take().and_then(|mut tree| {
            let moves = game.moves_since(&tree.game().game)?;
            moves.into_iter().try_for_each(|action| tree.play(action)).ok()?;
            (tree.game().game == *game).then_some(tree)
        });
        let settings = mcts::Settings {
            first_play: FirstPlay::Reduction(0.2),
            memory_bytes: self.settings.memory_bytes,
            ..mcts::Settings::default()
        };
        let fresh =
            || Tree::new(ScoredGame::new(game.clone(), self.shape(), SCORE_WEIGHT), settings);
        let tree = kept.map_or_else(fresh, Ok)?;
        Ok(self.tree.insert(tree))
    }
}
