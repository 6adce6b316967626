//! Reading the part of each tensor that a device needs.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{in_text_model, tensor_dims, tensor_name, tensors};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::host_kernels::Crc32c;
use crate::model::precision::convert_bytes;
use crate::model::{Precision, pretrained};
use crate::pjrt::{as_bytes, as_bytes_mut};
use crate::shard::{Parameter, TransformerShape};
use crate::spmd::{Array, Devices, Layout};

const EMBEDDING: &str = "model.embed_tokens.weight";
const OUTPUT: &str = "lm_head.weight";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The tensors of one or more files.
pub(crate) struct TensorFiles {
    /// What an error about a missing tensor names.
    origin: PathBuf,
    tensors: HashMap<String, StoredTensor>,
}

struct StoredTensor {
    file: Arc<(PathBuf, File)>,
    start_bytes: u64,
    info: TensorInfo,
}

impl TensorFiles {
    pub(crate) fn of_model(folder: &Path, shape: &TransformerShape) -> Result<Self> {
        let mut files = Self::open_all(folder.to_owned(), pretrained::weight_files(folder)?)?;
        if shape.family.multimodal_type.is_some() {
            let own = |(name, tensor): (String, _)| Some((in_text_model(&name)?, tensor));
            files.tensors = files.tensors.into_iter().filter_map(own).collect();
        }
        // safetensors' `save_model` keeps a tied matrix under the first of its names.
        if shape.tied
            && !files.tensors.contains_key(EMBEDDING)
            && let Some(tensor) = files.tensors.remove(OUTPUT)
        {
            files.tensors.insert(EMBEDDING.into(), tensor);
        }
        Ok(files)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::open_all(path.to_owned(), [path.to_owned()])
    }

    fn open_all(origin: PathBuf, paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let mut tensors = HashMap::new();
        for path in paths {
            let file = File::open(&path).at(path.display())?;
            let (start, metadata) = read_header(&file).at(path.display())?;
            let file = Arc::new((path, file));
            for (name, info) in metadata.tensors() {
                let start_bytes = start + info.data_offsets.0 as u64;
                let tensor = StoredTensor { file: file.clone(), start_bytes, info: info.clone() };
                tensors.insert(name, tensor);
            }
        }
        Ok(Self { origin, tensors })
    }

    /// Whether any tensor is stored under `prefix`.
    pub(crate) fn has_prefix(&self, prefix: &str) -> bool {
        self.tensors.keys().any(|name| name.starts_with(prefix))
    }

    /// Puts `parameters`, stored under `prefix`, on the devices as float32.
    pub(crate) fn load(
        &self,
        devices: &Devices,
        parameters: &[Parameter],
        prefix: &str,
    ) -> Result<Vec<Array>> {
        self.load_as(Precision::Float32, devices, parameters, prefix)
    }

    /// As [`TensorFiles::load`], in the layouts of `precision`.
    pub(crate) fn load_as(
        &self,
        precision: Precision,
        devices: &Devices,
        parameters: &[Parameter],
        prefix: &str,
    ) -> Result<Vec<Array>> {
        // First see that the files agree with the sizes, since those decide what is allocated.
        for (name, dims) in tensors(prefix, parameters) {
            self.find(&name, dims)?;
        }
        let array = |(parameter, layout): (&Parameter, Layout)| {
            devices.scatter_with(&layout, |region, part| {
                let (layers, region) = if parameter.is_stacked() {
                    (region[0].clone(), &region[1..])
                } else {
                    (0..1, region)
                };
                let layer_bytes = part.len() / layers.len();
                layers.zip(part.chunks_mut(layer_bytes)).try_for_each(|(layer, part)| {
                    let name = tensor_name(prefix, parameter, layer);
                    self.find(&name, tensor_dims(parameter))?.read(region, part)
                })
            })
        };
        parameters.iter().zip(precision.layouts(parameters)).map(array).collect()
    }

    /// Refuses a tensor that is none of `parameters`: without it the model would be another one.
    pub(crate) fn refuse_others(&self, parameters: &[Parameter]) -> Result<()> {
        let mut others: BTreeSet<_> = self.tensors.keys().cloned().collect();
        for (name, _) in tensors("", parameters) {
            others.remove(&name);
        }
        // Some files store what follows from the config, or a tied matrix under both its names.
        others.retain(|name| !name.ends_with("rotary_emb.inv_freq"));
        let table = parameters.last().expect("the embedding or the output matrix");
        if others.contains(OUTPUT) && self.are_equal([OUTPUT, &table.name], &table.dims)? {
            others.remove(OUTPUT);
        }
        others.first().map_or(Ok(()), |name| {
            let message = format!("it holds {name}, which a model of this config does not have");
            Err(Error::invalid(message).at(self.origin.display()))
        })
    }

    /// The whole `rows` of the tensor `name`, or all of a vector.
    pub(in crate::model) fn rows(
        &self,
        name: &str,
        dims: &[usize],
        rows: Range<usize>,
    ) -> Result<Vec<f32>> {
        let tensor = self.find(name, dims)?;
        let width = dims[dims.len() - 1];
        let region = &[rows, 0..width][2 - dims.len()..];
        let mut values = vec![0.0; region.iter().map(Range::len).product()];
        tensor.read(region, as_bytes_mut(&mut values)).map(|()| values)
    }

    /// Tells these `parameters` from another model's, however they are stored, by their first rows.
    pub(crate) fn fingerprint(&self, parameters: &[Parameter]) -> Result<u32> {
        let mut crc = 0;
        for (name, dims) in tensors("", parameters) {
            crc = Crc32c::fastest().extend(crc, as_bytes(&self.rows(&name, dims, 0..1)?));
        }
        Ok(crc)
    }

    fn are_equal(&self, names: [&str; 2], dims: &[usize]) -> Result<bool> {
        for row in 0..dims[0] {
            let [one, other] = names.map(|name| self.rows(name, dims, row..row + 1));
            if as_bytes(&one?) != as_bytes(&other?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn find(&self, name: &str, dims: &[usize]) -> Result<&StoredTensor> {
        let origin = self.origin.display();
        let found = self.tensors.get(name);
        let found =
            found.ok_or_else(|| Error::invalid(format!("{origin} has no tensor {name}")))?;
        let TensorInfo { shape, dtype, .. } = &found.info;
        ensure!(shape == dims, "{origin}: {name} is {shape:?}, and its config makes it {dims:?}");
        if !matches!(dtype, Dtype::F32 | Dtype::BF16 | Dtype::F16) {
            let message =
                format!("{origin}: {name} is {dtype:?}, and keepfed reads F32, BF16 and F16");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(found)
    }
}

impl StoredTensor {
    /// Reads `region` into `part`, whose size says whether it is float32 or bfloat16. It cuts only
    /// the first and the last dimension.
    fn read(&self, region: &[Range<usize>], part: &mut [u8]) -> Result<()> {
        let Self { file, start_bytes, info } = self;
        let (path, file) = &**file;
        let dims = &info.shape[..];
        let size = info.dtype.bitsize() / 8;
        let rows = match dims {
            [_, middle @ .., _] => {
                let each = middle.iter().product::<usize>();
                region[0].start * each..region[0].end * each
            }
            _ => 0..1,
        };
        let columns = &region[dims.len() - 1];
        let width = dims[dims.len() - 1];
        let mut stored = vec![0; columns.len() * size];
        let row_bytes = part.len() / rows.len();
        let mut wide = vec![0; columns.len() * 4];
        for (row, part) in rows.zip(part.chunks_mut(row_bytes)) {
            let offset = (row * width + columns.start) * size;
            file.read_exact_at(&mut stored, start_bytes + offset as u64).at(path.display())?;
            match info.dtype {
                Dtype::F16 if part.len() == wide.len() => widen_halves(&stored, part),
                Dtype::F16 => {
                    widen_halves(&stored, &mut wide);
                    convert_bytes(&wide, part);
                }
                _ => convert_bytes(&stored, part),
            }
        }
        Ok(())
    }
}

/// Where the data starts, and what it holds.
fn read_header(file: &File) -> Result<(u64, Metadata)> {
    let corrupt = |cause: String| {
        Error::new(ErrorKind::Corrupt, format!("not a whole safetensors file: {cause}"))
    };
    let size = file.metadata()?.len();
    let mut length = [0; 8];
    file.read_exact_at(&mut length, 0).map_err(|_| corrupt(format!("it has {size} bytes")))?;
    if &length == b"version " {
        return Err(corrupt("it is a Git LFS pointer; run `git lfs pull`".into()));
    }
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER_BYTES.min(size - 8) {
        return Err(corrupt(format!("it has {size} bytes and claims a header of {length}")));
    }
    let mut header = vec![0; length as usize];
    file.read_exact_at(&mut header, 8)?;
    let metadata: Metadata =
        serde_json::from_slice(&header).map_err(|error| corrupt(error.to_string()))?;
    let expected = (8 + length).saturating_add(metadata.data_len() as u64);
    if size != expected {
        return Err(corrupt(format!("it has {size} bytes of {expected}")));
    }
    Ok((8 + length, metadata))
}

fn widen_halves(stored: &[u8], part: &mut [u8]) {
    for (from, to) in stored.as_chunks().0.iter().zip(part.as_chunks_mut().0) {
        *to = from_half(u16::from_le_bytes(*from)).to_le_bytes();
    }
}

/// The static library reads float16 too, and its dependencies have no type for that.
fn from_half(bits: u16) -> f32 {
    let exponent = i32::from(bits >> 10 & 0x1f);
    let fraction = f32::from(bits & 0x3ff);
    let magnitude = match exponent {
        0 => fraction * 2f32.powi(-24),
        0x1f if fraction == 0.0 => f32::INFINITY,
        0x1f => f32::NAN,
        _ => (1024.0 + fraction) * 2f32.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

#[cfg(test)]
mod tests {
    #[test]
    fn half_floats_widen_exactly() {
        let bits = [0x3c00, 0xc000, 0x7bff, 0x0001, 0x3555, 0xfc00];
        let values = [1.0, -2.0, 65504.0, 5.9604645e-8, 0.33325195, f32::NEG_INFINITY];
        assert_eq!(bits.map(super::from_half), values);
    }
}
