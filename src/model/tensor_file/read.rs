//! Reading the part of each tensor that a device needs.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{in_text_model, tensor_dims, tensor_name, tensor_names};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::host_kernels::Crc32c;
use crate::model::precision::{round_bytes, widen_bytes};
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
    files: Vec<(PathBuf, File)>,
    tensors: HashMap<String, StoredTensor>,
}

struct StoredTensor {
    /// Its place in `files`.
    file: usize,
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
        let mut all = Self { origin, files: Vec::new(), tensors: HashMap::new() };
        for path in paths {
            let file = File::open(&path).at(path.display())?;
            let (start, metadata) = read_header(&file).at(path.display())?;
            for (name, info) in metadata.tensors() {
                let start_bytes = start + info.data_offsets.0 as u64;
                let tensor =
                    StoredTensor { file: all.files.len(), start_bytes, info: info.clone() };
                all.tensors.insert(name, tensor);
            }
            all.files.push((path, file));
        }
        Ok(all)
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
        for parameter in parameters {
            for name in tensor_names(prefix, parameter) {
                self.find(&name, tensor_dims(parameter))?;
            }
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
                    self.read(
                        &tensor_name(prefix, parameter, layer),
                        tensor_dims(parameter),
                        region,
                        part,
                    )
                })
            })
        };
        parameters.iter().zip(precision.layouts(parameters)).map(array).collect()
    }

    /// Refuses a tensor that is none of `parameters`: without it the model would be another one.
    pub(crate) fn refuse_others(&self, parameters: &[Parameter]) -> Result<()> {
        let mut others: BTreeSet<_> = self.tensors.keys().cloned().collect();
        for name in parameters.iter().flat_map(|parameter| tensor_names("", parameter)) {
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
        self.find(name, dims)?;
        let width = dims[dims.len() - 1];
        let region = &[rows, 0..width][2 - dims.len()..];
        let mut values = vec![0.0; region.iter().map(Range::len).product()];
        self.read(name, dims, region, as_bytes_mut(&mut values)).map(|()| values)
    }

    /// Tells these `parameters` from another model's, however they are stored, by their first rows.
    pub(crate) fn fingerprint(&self, parameters: &[Parameter]) -> Result<u32> {
        let mut crc = 0;
        for parameter in parameters {
            for name in tensor_names("", parameter) {
                let row = self.rows(&name, tensor_dims(parameter), 0..1)?;
                crc = Crc32c::fastest().extend(crc, as_bytes(&row));
            }
        }
        Ok(crc)
    }

    fn are_equal(&self, names: [&str; 2], dims: &[usize]) -> Result<bool> {
        names.iter().try_for_each(|name| self.find(name, dims).map(drop))?;
        let mut rows = [vec![0; 4 * dims[1]], vec![0; 4 * dims[1]]];
        for row in 0..dims[0] {
            for (name, part) in names.iter().zip(&mut rows) {
                self.read(name, dims, &[row..row + 1, 0..dims[1]], part)?;
            }
            if rows[0] != rows[1] {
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

    /// Reads `region` into `part`, whose size says whether it is float32 or bfloat16. It cuts only
    /// the first and the last dimension.
    fn read(
        &self,
        name: &str,
        dims: &[usize],
        region: &[Range<usize>],
        part: &mut [u8],
    ) -> Result<()> {
        let StoredTensor { file, start_bytes, info } = self.find(name, dims)?;
        let (path, file) = &self.files[*file];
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
            match (info.dtype, part.len() == wide.len()) {
                (Dtype::F32, true) | (Dtype::BF16, false) => part.copy_from_slice(&stored),
                (Dtype::F32, false) => round_bytes(&stored, part),
                (Dtype::BF16, true) => widen_bytes(&stored, part),
                (_, true) => widen_halves(&stored, part),
                (_, false) => {
                    widen_halves(&stored, &mut wide);
                    round_bytes(&wide, part);
                }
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
