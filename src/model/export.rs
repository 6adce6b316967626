//! Writing a model or an adapter for others to load. It streams from file to file, with no device.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::precision::round_bytes;
use super::pretrained::{self, Source, WEIGHTS_INDEX};
use super::tensor_file::{self, ADAPTER, MODEL, TensorFiles, tensor_name};
use super::{Lora, Precision};
use crate::error::Result;
use crate::pjrt::as_bytes;
use crate::shard::{Mesh, Parameter, Role};

/// The size past which a model goes into several files, as in the hub's.
const FILE_BYTES: usize = 5_000_000_000;
/// The numbers that are in memory at once.
const BLOCK: usize = 1 << 22;

/// One tensor of the result.
struct FileTensor<'a> {
    name: String,
    dims: &'a [usize],
    /// The names of the adapter's `A` and `B`, if they are to be added to it.
    pair: Option<[String; 2]>,
}

/// Writes `source` into the empty `folder`. With `merge`, an adapter is added into its model.
/// `progress` is given the share that is done.
pub(crate) fn write(
    source: &Source,
    folder: &Path,
    merge: bool,
    precision: Precision,
    mut progress: impl FnMut(f64),
) -> Result<()> {
    let mut architecture = source.architecture().clone();
    let adapter_parameters = architecture.parameters(&Mesh::default())?.trained;
    let merged = architecture.lora.take_if(|_| merge);
    let parameters = architecture.parameters(&Mesh::default())?.trained;
    let adapter = source.adapter.as_ref().map(|it| TensorFiles::open(&it.join(ADAPTER)));
    let (files, adapter, single) = match adapter.transpose()? {
        Some(adapter) if merged.is_none() => (adapter, None, ADAPTER),
        adapter => (TensorFiles::of_model(&source.base, architecture.shape())?, adapter, MODEL),
    };
    files.refuse_others(&parameters)?;
    let is_narrow = precision == Precision::Bfloat16;
    let element_bytes = if is_narrow { 2 } else { 4 };
    let added = if merged.is_some() { &adapter_parameters[..] } else { &[] };
    let tensors = parameters.iter().flat_map(|parameter| tensors_of(parameter, added));
    let limit = if single == MODEL { FILE_BYTES / element_bytes } else { usize::MAX };
    let parts = split(tensors, limit);
    let total: usize = parts.iter().flatten().map(FileTensor::elements).sum();

    let mut index = BTreeMap::new();
    let mut done = 0;
    let mut narrow = Vec::new();
    for (number, tensors) in (1..).zip(&parts) {
        let name = match parts.len() {
            1 => single.to_owned(),
            count => format!("model-{number:05}-of-{count:05}.safetensors"),
        };
        let header = tensors.iter().map(|tensor| (tensor.name.clone(), tensor.dims));
        let (file, place) = tensor_file::create(&folder.join(&name), precision, header)?;
        let done_before = done;
        for tensor in tensors {
            tensor.read(&files, adapter.as_ref().zip(merged.as_ref()), |values| {
                let mut bytes = as_bytes(values);
                if is_narrow {
                    narrow.resize(bytes.len() / 2, 0);
                    round_bytes(bytes, &mut narrow);
                    bytes = &narrow;
                }
                let offset = place.start + (done - done_before) * element_bytes;
                file.write_all_at(bytes, offset as u64)?;
                done += values.len();
                progress(done as f64 / total as f64);
                Ok(())
            })?;
            index.insert(&tensor.name, name.clone());
        }
    }
    if parts.len() > 1 {
        let metadata = serde_json::json!({ "total_size": total * element_bytes });
        let index = serde_json::json!({ "metadata": metadata, "weight_map": index });
        fs::write(folder.join(WEIGHTS_INDEX), format!("{index:#}\n"))?;
    }
    let companions = Source::companions(Some(source), &architecture, precision.name())?;
    companions.iter().try_for_each(|(name, bytes)| pretrained::write_companion(folder, name, bytes))
}

/// One for each layer of `parameter`, with its pair among the adapter's parameters that are `added`.
fn tensors_of<'a>(parameter: &'a Parameter, added: &[Parameter]) -> Vec<FileTensor<'a>> {
    let half = |role| added.iter().find(|it| it.module == parameter.module && it.role == role);
    let pair = half(Role::LoraA).zip(half(Role::LoraB)).filter(|_| parameter.role == Role::Weight);
    let tensor = |(layer, (name, dims))| {
        let pair = pair.map(|(down, up)| [down, up].map(|half| tensor_name("", half, layer)));
        FileTensor { name, dims, pair }
    };
    tensor_file::tensors("", std::slice::from_ref(parameter)).enumerate().map(tensor).collect()
}

/// Into files of at most `limit` elements, or of one larger tensor.
fn split<'a>(
    tensors: impl Iterator<Item = FileTensor<'a>>,
    limit: usize,
) -> Vec<Vec<FileTensor<'a>>> {
    let mut parts = Vec::<Vec<_>>::new();
    let mut used = 0;
    for tensor in tensors {
        used += tensor.elements();
        match parts.last_mut().filter(|_| used <= limit) {
            Some(part) => part.push(tensor),
            None => {
                used = tensor.elements();
                parts.push(vec![tensor]);
            }
        }
    }
    parts
}

impl FileTensor<'_> {
    fn elements(&self) -> usize {
        self.dims.iter().product()
    }

    /// Hands `write` the tensor, a block of rows at a time.
    fn read(
        &self,
        files: &TensorFiles,
        adapter: Option<(&TensorFiles, &Lora)>,
        mut write: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let width = self.dims[self.dims.len() - 1];
        let height = self.elements() / width;
        let step = (BLOCK / width).max(1);
        for rows in (0..height).step_by(step).map(|first| first..height.min(first + step)) {
            let mut values = files.rows(&self.name, self.dims, rows.clone())?;
            if let Some(([down, up], (adapter, lora))) = self.pair.as_ref().zip(adapter) {
                let down = adapter.rows(down, &[lora.rank, width], 0..lora.rank)?;
                let up = adapter.rows(up, &[height, lora.rank], rows)?;
                for (row, factors) in values.chunks_mut(width).zip(up.chunks(lora.rank)) {
                    for (factor, direction) in factors.iter().zip(down.chunks(width)) {
                        let factor = factor * lora.scale() as f32;
                        row.iter_mut().zip(direction).for_each(|(sum, it)| *sum += factor * it);
                    }
                }
            }
            write(&values)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_model_is_split_between_tensors() {
        let dims = [[4], [12], [5], [5], [1]];
        let tensors = dims.iter().map(|dims| FileTensor { name: String::new(), dims, pair: None });
        assert!(split(tensors, 10).iter().map(Vec::len).eq([1, 1, 2, 1]));
    }
}
