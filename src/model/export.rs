//! Writing a model or an adapter for others to load. It streams from file to file, with no device.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Precision;
use super::pretrained::{self, Source, WEIGHTS_INDEX};
use super::tensor_file::{self, Stored, TensorFiles, tensor_dims, tensor_names};
use crate::error::Result;
use crate::host_kernels::{self, to_bfloat16};
use crate::pjrt::as_bytes;
use crate::shard::{Mesh, Parameter};

/// The size past which a model goes into several files, as in the hub's.
const FILE_BYTES: usize = 5_000_000_000;
/// The numbers that are in memory at once.
const BLOCK: usize = 1 << 22;

/// One tensor of the result.
struct Item<'a> {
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
    let merged = architecture.lora.take_if(|_| merge);
    let parameters = architecture.parameters(&Mesh::default())?.trained;
    let adapter = source.adapter.as_ref().map(|it| it.join(tensor_file::ADAPTER));
    let adapter = adapter.as_deref().map(TensorFiles::open).transpose()?;
    let (files, adapter, single) = match adapter {
        Some(adapter) if merged.is_none() => (adapter, None, tensor_file::ADAPTER),
        adapter => (
            TensorFiles::of_model(&source.base, architecture.shape())?,
            adapter,
            tensor_file::MODEL,
        ),
    };
    files.refuse_others(&parameters)?;
    let (stored, dtype) = match precision {
        Precision::Float32 | Precision::Auto => (Stored::FLOAT32, "float32"),
        Precision::Bfloat16 => (Stored::BFLOAT16, "bfloat16"),
    };
    let items = parameters
        .iter()
        .flat_map(|it| items(it, merged.as_ref().and_then(|lora| lora.sizes().pair(it))));
    let parts = split(
        items,
        if single == tensor_file::MODEL { FILE_BYTES / stored.bytes } else { usize::MAX },
    );
    let total: usize = parts.iter().flatten().map(Item::elements).sum();

    let (mut index, mut done) = (BTreeMap::new(), 0);
    for (number, items) in (1..).zip(&parts) {
        let name = match parts.len() {
            1 => single.to_owned(),
            count => format!("model-{number:05}-of-{count:05}.safetensors"),
        };
        let tensors = items.iter().map(|item| (item.name.clone(), item.dims));
        let (file, mut place) = tensor_file::create(&folder.join(&name), stored, tensors)?;
        for item in items {
            let added = adapter.as_ref().zip(merged.as_ref());
            item.read(&files, added, |values| {
                let mut narrow = Vec::new();
                let bytes = if precision == Precision::Bfloat16 {
                    narrow.resize(values.len(), 0);
                    to_bfloat16(host_kernels::Path::fastest(), values, &mut narrow);
                    as_bytes(&narrow)
                } else {
                    as_bytes(values)
                };
                file.write_all_at(bytes, place.start as u64)?;
                (place.start, done) = (place.start + bytes.len(), done + values.len());
                progress(done as f64 / total as f64);
                Ok(())
            })?;
            index.insert(&item.name, name.clone());
        }
    }
    if parts.len() > 1 {
        let metadata = serde_json::json!({ "total_size": total * stored.bytes });
        let index = serde_json::json!({ "metadata": metadata, "weight_map": index });
        fs::write(folder.join(WEIGHTS_INDEX), format!("{index:#}\n"))?;
    }
    let companions = Source::companions(Some(source), &architecture, dtype)?;
    companions.iter().try_for_each(|(name, bytes)| pretrained::write_companion(folder, name, bytes))
}

fn items(parameter: &Parameter, pair: Option<[Parameter; 2]>) -> Vec<Item<'_>> {
    let pair = pair.map(|pair| pair.map(|half| Vec::from_iter(tensor_names("", &half))));
    let item = |(layer, name): (usize, String)| Item {
        name,
        dims: tensor_dims(parameter),
        pair: pair.as_ref().map(|pair| pair.each_ref().map(|names| names[layer].clone())),
    };
    tensor_names("", parameter).enumerate().map(item).collect()
}

/// Into files of at most `limit` elements, or of one larger tensor.
fn split<'a>(items: impl Iterator<Item = Item<'a>>, limit: usize) -> Vec<Vec<Item<'a>>> {
    let (mut parts, mut used) = (Vec::<Vec<_>>::new(), 0);
    for item in items {
        used += item.elements();
        match parts.last_mut().filter(|_| used <= limit) {
            Some(part) => part.push(item),
            None => {
                used = item.elements();
                parts.push(vec![item]);
            }
        }
    }
    parts
}

impl Item<'_> {
    fn elements(&self) -> usize {
        self.dims.iter().product()
    }

    /// Hands `write` the tensor, a block of rows at a time.
    fn read(
        &self,
        files: &TensorFiles,
        adapter: Option<(&TensorFiles, &super::Lora)>,
        mut write: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let width = self.dims[self.dims.len() - 1];
        let (height, step) = (self.elements() / width, (BLOCK / width).max(1));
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
        let items = dims.iter().map(|dims| Item { name: String::new(), dims, pair: None });
        assert!(split(items, 10).iter().map(Vec::len).eq([1, 1, 2, 1]));
    }
}
