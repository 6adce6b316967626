//! A model's weights on the devices.

use std::path::Path;
use std::sync::Arc;

use super::precision::{convert_bytes, round_bytes};
use super::tensor_file::{self, TensorFiles};
use super::{Architecture, Precision};
use crate::error::{Result, ensure};
use crate::pjrt::as_bytes;
use crate::random::Random;
use crate::shard::{Mesh, Parameter, Parameters, Role};
use crate::spmd::{Array, Devices, Layout, Program, ShardMap};

/// The standard deviation of a new matrix's entries, as in Llama.
const INITIAL_SPREAD: f64 = 0.02;

/// One version of a model's weights, split over a mesh. Clones share the memory.
///
/// ```no_run
/// # use keepfed::{model::{Architecture, Weights}, spmd::DeviceSettings};
/// let devices = DeviceSettings::default().open()?;
/// let architecture = Architecture::read("model".as_ref())?;
/// let weights = Weights::load(&devices, &architecture, "model".as_ref())?;
/// # Ok::<(), keepfed::Error>(())
/// ```
#[derive(Clone)]
pub struct Weights {
    /// The model under an adapter. No step changes it, so it is neither published nor saved.
    pub(crate) frozen: Arc<Vec<Array>>,
    pub(crate) trained: Arc<Vec<Array>>,
}

/// How a worker finds the published weights, and how it holds them. Hosts of several kinds may
/// serve one run.
pub(crate) struct Transit {
    published: Vec<Layout>,
    held: Vec<Layout>,
}

impl Weights {
    /// Loads a folder's `model.safetensors`, or the files that its index names, a shard at a time.
    /// They become float32.
    pub fn load(devices: &Devices, architecture: &Architecture, folder: &Path) -> Result<Self> {
        Self::load_as(Precision::Float32, devices, architecture, folder)
    }

    /// As [`Weights::load`], for a [`Sampler`](super::Sampler) of `precision`, and in no more memory
    /// than that needs.
    pub fn load_as(
        precision: Precision,
        devices: &Devices,
        architecture: &Architecture,
        folder: &Path,
    ) -> Result<Self> {
        let parameters = architecture.shape().parameters(devices.mesh())?;
        let files = TensorFiles::of_model(folder, architecture.shape())?;
        files.refuse_others(&parameters)?;
        files.load_as(precision.on(devices), devices, &parameters, "").map(Self::new)
    }

    /// Weights to train from scratch. A seed gives the same ones on every mesh.
    pub fn random(devices: &Devices, architecture: &Architecture, seed: u64) -> Result<Self> {
        let parameters = architecture.shape().parameters(devices.mesh())?;
        fresh(devices, architecture, &parameters, seed).map(Self::new)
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
        let all = architecture.parameters(devices.mesh())?.all();
        let mut added = Vec::new();
        for (file, parameters) in tensor_file::by_file(&all[self.trained.len()..]) {
            let is_optional = file == tensor_file::VALUE_HEAD;
            match stored.map(|it| it.join(file)).filter(|path| path.exists() || !is_optional) {
                Some(path) => {
                    let file = TensorFiles::open(&path)?;
                    file.refuse_others(parameters)?;
                    added.extend(file.load(devices, parameters, "")?);
                }
                None => added.extend(fresh(devices, architecture, parameters, seed)?),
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

    /// Whether these are `parameters` in the layouts of `precision`.
    pub(super) fn are_in(&self, precision: Precision, parameters: &Parameters) -> bool {
        are_in(precision, &self.frozen, &parameters.frozen)
            && are_in(precision, &self.trained, &parameters.trained)
    }

    /// These weights of `parameters` in the layouts of `precision`. What is so already is shared.
    pub(crate) fn converted(
        &self,
        precision: Precision,
        devices: &Devices,
        parameters: &Parameters,
    ) -> Result<Self> {
        let convert = |arrays: &Arc<Vec<Array>>, parameters: &[Parameter]| -> Result<_> {
            if are_in(precision, arrays, parameters) {
                return Ok(Arc::clone(arrays));
            }
            ensure!(
                are_in(Precision::Float32, arrays, parameters),
                "the weights are those of another model, or were loaded for another precision"
            );
            let program = conversion(devices.mesh(), parameters, precision)?;
            let arguments = arrays.iter().map(Array::lend).collect();
            Ok(Arc::new(devices.compile(&program)?.run(arguments)?.0))
        };
        Ok(Self {
            frozen: convert(&self.frozen, &parameters.frozen)?,
            trained: convert(&self.trained, &parameters.trained)?,
        })
    }

    /// Hands `write` what this process has of the trained arrays, in the `layouts` that they are
    /// published in. Offsets count as if those lay whole, one after another, which any mesh can read.
    ///
    /// The host rounds them. On the device that would wait behind the queued steps, and take memory.
    pub(crate) fn visit(
        &self,
        layouts: &[Layout],
        mut write: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        let mut narrow = Vec::new();
        for (array, layout) in self.trained.iter().zip(layouts) {
            array.visit(|offset, run| {
                if array.shape() == layout.shape() {
                    return write(start + offset, run);
                }
                narrow.resize(run.len() / 2, 0);
                round_bytes(run, &mut narrow);
                write(start + offset / 2, &narrow)
            })?;
            start += layout.shape().bytes();
        }
        Ok(())
    }

    /// Writes all that [`Weights::visit`] would hand over into `bytes`.
    pub(crate) fn gather(&self, layouts: &[Layout], mut bytes: &mut [u8]) -> Result<()> {
        self.trained.iter().zip(layouts).try_for_each(|(array, layout)| {
            let own = bytes.split_off_mut(..layout.shape().bytes()).expect("room for the weights");
            if array.shape() == layout.shape() {
                return array.gather(own);
            }
            array.visit(|offset, run| {
                round_bytes(run, &mut own[offset / 2..][..run.len() / 2]);
                Ok(())
            })
        })
    }

    /// The inverse of [`Weights::gather`], a shard at a time: `read` fills a buffer from an offset.
    pub(crate) fn scatter(
        devices: &Devices,
        transit: &Transit,
        bytes: usize,
        mut read: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let needed = total_bytes(&transit.published);
        ensure!(needed == bytes, "the weights have {bytes} bytes, not {needed}");
        let mut arrays = Vec::new();
        let mut start = 0;
        let mut other = Vec::new();
        for (published, held) in transit.published.iter().zip(&transit.held) {
            let [from, to] = [published, held].map(|it| it.shape().dtype().bytes());
            let fill = |offset: usize, run: &mut [u8]| {
                if from == to {
                    return read(start + offset, run);
                }
                other.resize(run.len() / to * from, 0);
                read(start + offset / to * from, &mut other).map(|()| convert_bytes(&other, run))
            };
            arrays.push(devices.scatter_from(held, fill)?);
            start += published.shape().bytes();
        }
        Ok(Self::new(arrays))
    }
}

impl Transit {
    pub(crate) fn new(parameters: &[Parameter], published: Precision, held: Precision) -> Self {
        Self { published: published.layouts(parameters), held: held.layouts(parameters) }
    }

    pub(crate) fn in_float32(parameters: &[Parameter]) -> Self {
        Self::new(parameters, Precision::Float32, Precision::Float32)
    }
}

fn are_in(precision: Precision, arrays: &[Array], parameters: &[Parameter]) -> bool {
    let matches = |(array, parameter): (&Array, &Parameter)| {
        array.shape().dtype() == precision.dtype_of(parameter)
            && array.shape().dims() == parameter.dims
    };
    arrays.len() == parameters.len() && arrays.iter().zip(parameters).all(matches)
}

/// The program that takes float32 `parameters` to the layouts of `precision`.
pub(crate) fn conversion(
    mesh: &Mesh,
    parameters: &[Parameter],
    precision: Precision,
) -> Result<Program> {
    let map = ShardMap::new(mesh);
    for (wide, parameter) in map.inputs(&layouts(parameters))?.iter().zip(parameters) {
        let dtype = precision.dtype_of(parameter);
        map.output(wide.dithered(dtype).convert(dtype), parameter.spec.clone());
    }
    Ok(map.program())
}

/// The size of whole arrays, one after another.
pub(crate) fn total_bytes(layouts: &[Layout]) -> usize {
    layouts.iter().map(|layout| layout.shape().bytes()).sum()
}

/// A new adapter or value head changes nothing that the model computes.
fn fresh(
    devices: &Devices,
    architecture: &Architecture,
    parameters: &[Parameter],
    seed: u64,
) -> Result<Vec<Array>> {
    let mut random = Random::new(seed);
    let array = |(parameter, layout): (&Parameter, Layout)| {
        let mut values = vec![0f32; parameter.elements()];
        match parameter.role {
            Role::LoraA => {
                // As in PEFT.
                let bound = (parameter.dims[2] as f64).sqrt().recip();
                values.fill_with(|| ((2.0 * random.uniform() - 1.0) * bound) as f32);
            }
            Role::Scale if !architecture.shape().family.norms_add_one => values.fill(1.0),
            Role::Weight if parameter.is_matrix() => {
                values.fill_with(|| (random.normal() * INITIAL_SPREAD) as f32);
            }
            _ => {}
        }
        devices.scatter(&layout, as_bytes(&values))
    };
    parameters.iter().zip(layouts(parameters)).map(array).collect()
}

/// Those of `parameters` that are trained.
pub(crate) fn layouts(parameters: &[Parameter]) -> Vec<Layout> {
    Precision::Float32.layouts(parameters)
}
