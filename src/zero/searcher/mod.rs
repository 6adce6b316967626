//! One search, spread over all devices, for a game against somebody else.

mod remote;
mod settings;
mod threads;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub(super) use remote::RemoteEvaluators;
pub use settings::EngineSettings;
pub(super) use threads::Search;

use super::leaf::{Evaluations, Leaf};
use crate::error::Result;
use crate::mcts::Cache;
use crate::model::Weights;
use crate::model::evaluator::{BoardNetwork, Evaluator, PositionBatch, Prepared, Widths};
use crate::os;
use crate::pjrt::Client;
use crate::shard::Mesh;
use crate::spmd::{DeviceSettings, Devices};

const CACHE_ENTRIES: usize = 1 << 14;
/// What a device holds for each parameter while it loads: the float, and twice its Winograd form.
const LOADING_BYTES: u64 = 4 + 2 * 16;

/// What a network says of one position.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The softmax over all actions, legal or not. KataGo's networks give that over the legal ones.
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
    fn compute(&self, batch: &mut PositionBatch) -> Result<()> {
        self.evaluator.compute(&self.weights, batch)
    }
}

/// A network on its devices.
pub(super) struct Searcher {
    /// With the devices and the batch settled.
    pub(super) settings: EngineSettings,
    client: Client,
    devices: Vec<DeviceNetwork>,
    /// On an accelerator, one thread selects while another's batch is evaluated.
    threads_per_device: usize,
    pub(super) remote: Option<RemoteEvaluators>,
    cache: Arc<Cache>,
    /// The longest that a recent batch took.
    pub(super) slowest_batch_micros: AtomicU64,
}

impl Searcher {
    /// Opens the devices for a network of so many `parameters`, which must then be loaded.
    pub(super) fn open(settings: &EngineSettings, parameters: usize) -> Result<Self> {
        let mut settings = settings.clone();
        settings.check()?;
        let fitting = os::memory_limit().map(|all| all / 2 / (LOADING_BYTES * parameters as u64));
        let cores = os::cores().min(16).min(fitting.map_or(usize::MAX, |it| it.max(1) as usize));
        let device = DeviceSettings { plugin: settings.plugin.clone(), ..Default::default() };
        let client = device.client(if settings.devices > 0 { settings.devices } else { cores })?;
        let is_cpu = client.is_cpu();
        if settings.devices == 0 {
            settings.devices = client.devices().len().min(if is_cpu { cores } else { usize::MAX });
        }
        if settings.batch == 0 {
            settings.batch = if is_cpu { 8 } else { 32 };
        }
        Ok(Self {
            settings,
            client,
            devices: Vec::new(),
            threads_per_device: if is_cpu { 1 } else { 2 },
            remote: None,
            cache: Arc::new(Cache::new(CACHE_ENTRIES)),
            slowest_batch_micros: AtomicU64::new(0),
        })
    }

    /// Compiles `network` for each device, in place of any other. After an error that one stays.
    pub(super) fn load(
        &mut self,
        network: &(dyn BoardNetwork + Sync),
        upload: impl Fn(&Devices) -> Result<Weights> + Sync,
    ) -> Result<()> {
        let EngineSettings { precision, batch, devices: count, .. } = self.settings;
        let client = &self.client;
        let open = &|device: usize| {
            let devices = Devices::new(client.clone(), Mesh::new(&[])?.for_model()?, vec![device])?;
            let evaluator = Evaluator::new(&devices, network, precision, batch, 2)?;
            let weights = evaluator.prepare(&upload(&devices)?)?;
            Ok(DeviceNetwork { evaluator, weights })
        };
        self.devices = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|it| scope.spawn(move || open(it))).collect();
            threads.into_iter().map(threads::join).collect::<Result<_>>()
        })?;
        self.clear_cache();
        Ok(())
    }

    pub(super) fn clear_cache(&mut self) {
        self.cache = Arc::new(Cache::new(CACHE_ENTRIES));
    }

    pub(super) fn widths(&self) -> Widths {
        self.devices[0].evaluator.widths
    }

    /// One batch, on the first device. `seed` picks the symmetries.
    pub(super) fn evaluate_all<L: Leaf>(
        &self,
        leaves: &[L],
        seed: Option<u64>,
    ) -> Result<Evaluations> {
        let mut found = Evaluations::default();
        found.evaluate(self.widths(), leaves.iter(), seed, |it| self.devices[0].compute(it))?;
        Ok(found)
    }

    /// With no search and no symmetry. The softmax is over the actions that are `listed`.
    pub(super) fn evaluate(
        &self,
        leaf: &impl Leaf,
        listed: impl Fn(usize) -> bool,
    ) -> Result<Evaluation> {
        let found = self.evaluate_all(std::slice::from_ref(leaf), None)?;
        let logit = |action| if listed(action) { found.logits[action] } else { f32::NEG_INFINITY };
        let logits = (0..found.logits.len()).map(logit);
        let most = logits.clone().fold(f32::MIN, f32::max);
        let odds = logits.map(|logit| (logit - most).exp());
        let total: f32 = odds.clone().sum();
        let (_, prediction) = found.predictions().next().expect("one leaf");
        Ok(Evaluation { policy: odds.map(|it| it / total).collect(), value: prediction.value })
    }
}
