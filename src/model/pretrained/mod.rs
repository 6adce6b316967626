//! Pretrained models: their files, tokenizers and chat templates.

#[cfg(feature = "download")]
mod hub;
#[cfg(feature = "download")]
mod hub_name;
mod source;
#[cfg(feature = "text")]
mod template;
#[cfg(feature = "text")]
mod tokenizer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub use source::Source;
#[cfg(feature = "text")]
pub use tokenizer::Tokenizer;

use super::tensor_file::MODEL as WEIGHTS;
use crate::error::ensure;
use crate::files::{Progress, expand_home, read_json};
use crate::{Error, ErrorKind, Result};

/// What a tokenizer reads. They are fetched, and copied into checkpoints, if the model has them.
/// A snapshot of Python's must have the first two.
pub(crate) const TEXT_FILES: [&str; 5] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
];
const CONFIG: &str = "config.json";
pub(super) const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

/// The folder that holds a model in Hugging Face's layout.
///
/// A folder is taken as it is. With the feature `download`, anything else is a name on the hub,
/// `owner/model` or `owner/model@revision`. It is fetched once, unless `huggingface_hub` already
/// has it; after that the network is not used.
///
/// `check` is given a folder with the model's `config.json` in it, before any weights are fetched.
/// An error from it ends the search.
pub fn locate(
    name_or_dir: &str,
    check: impl Fn(&Path) -> Result<()>,
    progress: impl FnMut(Progress<'_>),
) -> Result<PathBuf> {
    let folder = expand_home(name_or_dir);
    ensure!(
        !folder.is_file(),
        "{name_or_dir}: this is a file; give the folder that holds the model"
    );
    let folder = if folder.is_dir() { folder } else { by_name(name_or_dir, &check, progress)? };
    ensure!(
        folder.join(CONFIG).is_file(),
        "{}: there is no {CONFIG} in this folder; give the folder that holds the model",
        folder.display()
    );
    check(&folder)?;
    Ok(folder)
}

#[cfg(feature = "download")]
use hub::by_name;

#[cfg(not(feature = "download"))]
fn by_name(
    name: &str,
    _: &dyn Fn(&Path) -> Result<()>,
    _: impl FnMut(Progress<'_>),
) -> Result<PathBuf> {
    let message =
        format!("{name}: no such folder, and a model by name needs the feature `download`");
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// The safetensors files of the model in `folder`: one, or all that its index names.
pub fn weight_files(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let folder = folder.as_ref();
    if folder.join(WEIGHTS).is_file() {
        return Ok(vec![folder.join(WEIGHTS)]);
    }
    let index = folder.join(WEIGHTS_INDEX);
    if !index.is_file() {
        return Err(no_weights().at(folder.display()));
    }
    let paths: Vec<_> = indexed_files(&index)?.iter().map(|name| folder.join(name)).collect();
    if let Some(path) = paths.iter().find(|path| !path.is_file()) {
        let message = format!("no such file, though {WEIGHTS_INDEX} names it");
        return Err(Error::invalid(message).at(path.display()));
    }
    Ok(paths)
}

fn indexed_files(index: &Path) -> Result<BTreeSet<String>> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let names: BTreeSet<_> = read_json::<Index>(index)?.weight_map.into_values().collect();
    ensure!(!names.is_empty(), "{}: `weight_map` is empty", index.display());
    for name in &names {
        ensure!(
            name.ends_with(".safetensors") && !name.contains('/'),
            "{}: `{name}` is not the name of a safetensors file in the same folder",
            index.display()
        );
    }
    Ok(names)
}

fn no_weights() -> Error {
    let message = format!(
        "there is no {WEIGHTS} or {WEIGHTS_INDEX}; convert other formats with transformers' \
         `save_pretrained`"
    );
    Error::new(ErrorKind::Unsupported, message)
}
