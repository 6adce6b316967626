//! A model's weights on the devices.

use std::path::Path;
use std::sync::Arc;

use super::Architecture;
use super::tensor_file::{self, TensorFiles};
use crate::DType;
use crate::error::{Result, ensure};
use crate::pjrt::as_bytes;
use crate::random::Random;
use crate::shard::Parameter;
use crate::spmd::{Array, Devices, Layout};

/// The standard deviation of a new matrix's entries, as in Llama.
const INITIAL_SPREAD: f64 = 0.02;

/// One version of a model's weights, in float32, split over a mesh. Clones share the memory.
#[derive(Clone)]
pub struct Weights {
    /// The model under an adapter. No step changes it, so it is neither published nor saved.
    pub(crate) frozen: Arc<Vec<Array>>,
    pub(crate) trained: Arc<Vec<Array>>,
}

impl Weights {
    /// Loads a folder's `model.safetensors`, or the files that its index names, a shard at a time.
    pub fn load(devices: &Devices, architecture: &Architecture, folder: &Path) -> Result<Self> {
        let parameters = architecture.shape().parameters(devices.mesh())?;
        let files = TensorFiles::of_model(folder, architecture.shape())?;
        files.refuse_others(&parameters)?;
        files.load(devices, &parameters, "").map(Self::new)
    }

    /// Weights to train from scratch. A seed gives the same ones on every mesh.
    pub fn random(devices: &Devices, architecture: &Architecture, seed: u64) -> Result<Self> {
        let parameters = architecture.shape().parameters(devices.mesh())?;
        fresh(devices, &parameters, seed).map(Self::new)
    }

    pub(crate) fn new(trained: Vec<Array>) -> Self {
        Self { frozen: Arc::default(), trained: Arc::new(trained) }
    }

    /// These weights of a plain model, with the adapter and the value head of `architecture`.
    /// Each comes from the folder `stored` if it is there, and is new otherwise.
    pub(crate) fn extended(
        self,
        devices: &Devices,
        architecture: &Architecture,
        stored: Option<&Path>,
        seed: u64,
    ) -> Result<Self> {
        let (all, mut added) = (architecture.parameters(devices.mesh())?.all(), Vec::new());
        for (file, parameters) in tensor_file::by_file(&all[self.trained.len()..]) {
            let is_optional = file == tensor_file::VALUE_HEAD;
            match stored.map(|it| it.join(file)).filter(|path| path.exists() || !is_optional) {
                Some(path) => {
                    let file = TensorFiles::open(&path)?;
                    file.refuse_others(parameters)?;
                    added.extend(file.load(devices, parameters, "")?);
                }
                None => added.extend(fresh(devices, parameters, seed)?),
            }
        }
        if architecture.lora.is_some() {
            return Ok(Self { frozen: self.trained, trained: Arc::new(added) });
        }
        let mut trained = Arc::into_inner(self.trained).expect("weights that were just made");
        trained.extend(added);
        Ok(Self::new(trained))
    }

    /// Every array, in the order of a program's arguments.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.frozen.iter().chain(self.trained.iter())
    }

    /// The size of the trained arrays, one after another.
    pub(crate) fn bytes(&self) -> usize {
        self.trained.iter().map(|array| array.shape().bytes()).sum()
    }

    /// Writes the trained arrays whole, one after another, which any mesh can read.
    pub(crate) fn gather(&self, mut bytes: &mut [u8]) -> Result<()> {
        self.trained.iter().try_for_each(|array| {
            array
                .gather(bytes.split_off_mut(..array.shape().bytes()).expect("room for the weights"))
        })
    }

    /// Hands `write` what this process has of [`Weights::gather`]'s bytes, with each offset.
    pub(crate) fn visit(&self, mut write: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let mut start = 0;
        self.trained.iter().try_for_each(|array| {
            array.visit(|offset, run| write(start + offset, run))?;
            start += array.shape().bytes();
            Ok(())
        })
    }

    /// The inverse of [`Weights::gather`], a shard at a time: `read` fills a buffer from an offset.
    pub(crate) fn scatter(
        devices: &Devices,
        parameters: &[Parameter],
        bytes: usize,
        mut read: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let (layouts, mut end) = (layouts(parameters), 0);
        let needed: usize = layouts.iter().map(|layout| layout.shape().bytes()).sum();
        ensure!(needed == bytes, "the weights have {bytes} bytes, not {needed}");
        let arrays = layouts.iter().map(|layout| {
            let start = end;
            end += layout.shape().bytes();
            devices.scatter_from(layout, |offset, run| read(start + offset, run))
        });
        arrays.collect::<Result<_>>().map(Self::new)
    }
}

/// A new adapter or value head changes nothing that the model computes.
fn fresh(devices: &Devices, parameters: &[Parameter], seed: u64) -> Result<Vec<Array>> {
    let mut random = Random::new(seed);
    let array = |(parameter, layout): (&Parameter, Layout)| {
        let (name, mut values) = (&parameter.name, vec![0f32; layout.shape().elements()]);
        if name.contains(".lora_A.") {
            // As in PEFT.
            let bound = (parameter.dims[2] as f64).sqrt().recip();
            values.fill_with(|| ((2.0 * random.uniform() - 1.0) * bound) as f32);
        } else if name.ends_with("norm.weight") {
            values.fill(1.0);
        } else if parameter.is_matrix() && !name.contains(".lora_B.") {
            values.fill_with(|| (random.normal() * INITIAL_SPREAD) as f32);
        }
        devices.scatter(&layout, as_bytes(&values))
    };
    parameters.iter().zip(layouts(parameters)).map(array).collect()
}

pub(crate) fn layouts(parameters: &[Parameter]) -> Vec<Layout> {
    parameters.iter().map(|it| Layout::new(DType::F32, &it.dims, it.spec.clone())).collect()
}
