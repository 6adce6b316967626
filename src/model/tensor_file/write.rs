//! Writing each shard straight to its place in the file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::{Map, json};

use crate::error::Result;
use crate::model::Precision;
use crate::shard::Parameter;
use crate::spmd::Array;

/// Begins a new file for `tensors`, by name and dimensions. It returns where their data goes.
pub(in crate::model) fn create<'a>(
    path: &Path,
    precision: Precision,
    tensors: impl Iterator<Item = (String, &'a [usize])>,
) -> Result<(File, Range<usize>)> {
    let (dtype, bytes) = if precision == Precision::Bfloat16 { ("BF16", 2) } else { ("F32", 4) };
    let mut header = Map::new();
    let mut end = 0;
    // transformers looks for this entry.
    header.insert("__metadata__".into(), json!({ "format": "pt" }));
    for (name, dims) in tensors {
        let offsets = [end, end + dims.iter().product::<usize>() * bytes];
        header.insert(name, json!({ "dtype": dtype, "shape": dims, "data_offsets": offsets }));
        end = offsets[1];
    }
    let mut header = json!(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    // Each process of a pod writes the same header, and then its own shards.
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all_at(&[&(header.len() as u64).to_le_bytes()[..], &header].concat(), 0)?;
    Ok((file, 8 + header.len()..8 + header.len() + end))
}

/// Writes a new file with the float32 `arrays` of `parameters`: one set for each of `prefixes`.
pub(crate) fn write(
    path: &Path,
    parameters: &[Parameter],
    prefixes: &[&str],
    arrays: &[Array],
) -> Result<()> {
    let tensors = prefixes.iter().flat_map(|prefix| super::tensors(prefix, parameters));
    // A stack's layers follow each other, so in the file too it is one row-major array.
    let (file, Range { mut start, end }) = create(path, Precision::Float32, tensors)?;
    for array in arrays {
        array.visit(|offset, bytes| Ok(file.write_all_at(bytes, (start + offset) as u64)?))?;
        start += array.shape().bytes();
    }
    assert_eq!(start, end, "the arrays match the parameters");
    Ok(file.sync_all()?)
}
