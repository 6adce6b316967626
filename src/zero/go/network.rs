//! The networks that an engine can play with.

use std::path::Path;

use crate::DType;
use crate::device_kernels::BoardKernels;
use crate::error::Result;
use crate::model::evaluator::{BoardNetwork, Evaluator};
use crate::model::katago::{KataGoNetwork, OnBoard};
use crate::model::tower::NetworkFile;
use crate::model::{Network, TowerShape, manifest};
use crate::shard::Mesh;
use crate::spmd::{Program, ShardMap};
use crate::zero::read_network;
use crate::zero::searcher::Searcher;

/// A network for an [`Engine`](super::Engine): keepfed's, Leela Zero's or KataGo's.
///
/// ```no_run
/// use keepfed::zero::{Engine, EngineSettings, GoNetwork};
///
/// let engine = Engine::with(GoNetwork::read("kata1.bin.gz")?, &EngineSettings::default())?;
/// # Ok::<(), keepfed::Error>(())
/// ```
pub struct GoNetwork(Kind);

enum Kind {
    Tower(Network),
    KataGo(Box<KataGoNetwork>),
}

impl Network {
    /// The 9x9 network that comes with keepfed.
    pub fn shipped() -> Self {
        Self::from_reader(&include_bytes!("9x9.safetensors")[..]).expect("a sound file")
    }
}

impl From<Network> for GoNetwork {
    fn from(network: Network) -> Self {
        Self(Kind::Tower(network))
    }
}

impl GoNetwork {
    /// Reads all that [`read_network`] does, and KataGo's networks of model versions 8 to 15.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if manifest::is_checkpoint(path) {
            return read_network(path).map(Self::from);
        }
        NetworkFile::read(path, |file| {
            Ok(Self(match file.is_katagos {
                true => Kind::KataGo(KataGoNetwork::read(file.bytes)?.into()),
                false => Kind::Tower(file.tower()?),
            }))
        })
    }

    /// The programs of an engine as an accelerator gets them, for a [`Compiler`](crate::run::Compiler):
    /// the one that prepares the weights, and the evaluation of a `batch` on a board of `size`.
    #[doc(hidden)]
    pub fn planned_programs(&self, size: usize, batch: usize) -> Result<Vec<Program>> {
        let mesh = Mesh::new(&[])?.for_model()?;
        let kernels = BoardKernels::Compiler(DType::F32);
        let plan = |network: &dyn BoardNetwork| {
            Evaluator::programs(|| ShardMap::new(&mesh), network, kernels, &[batch])
        };
        let (fold, mut programs) = match &self.0 {
            Kind::Tower(_) => plan(&self.shape(size)?)?,
            Kind::KataGo(network) => plan(&OnBoard { network, size: self.shape(size)?.size })?,
        };
        programs.insert(0, fold);
        Ok(programs)
    }

    pub(super) fn is_katagos(&self) -> bool {
        matches!(self.0, Kind::KataGo(_))
    }

    pub(super) fn parameter_count(&self) -> usize {
        match &self.0 {
            Kind::Tower(network) => network.shape().parameter_count(),
            Kind::KataGo(network) => network.parameter_count(),
        }
    }

    /// Its sizes on a board of `size`, which it must be able to play. Zero is its usual one.
    pub(super) fn shape(&self, size: usize) -> Result<TowerShape> {
        match &self.0 {
            Kind::Tower(network) => {
                network.shape().check_game(super::NAME)?;
                let own = network.shape().size;
                crate::ensure!(
                    [0, own].contains(&size),
                    "this network plays {own}x{own}, not {size}x{size}. For any size up to 19, name \
                     one of KataGo's networks with --net; or train one with network.size"
                );
                Ok(network.shape().clone())
            }
            Kind::KataGo(network) if size == 0 => Ok(network.shape(19)),
            Kind::KataGo(network) => crate::go::Position::new(size).map(|_| network.shape(size)),
        }
    }

    pub(super) fn load(&self, size: usize, searcher: &mut Searcher) -> Result<()> {
        match &self.0 {
            Kind::Tower(network) => searcher.load(network.shape(), |it| network.upload(it)),
            Kind::KataGo(network) => {
                searcher.load(&OnBoard { network, size }, |it| network.upload(it))
            }
        }
    }
}
