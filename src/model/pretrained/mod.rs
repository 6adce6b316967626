//! Pretrained models: their files, tokenizers and chat templates.

#[cfg(feature = "text")]
mod declared;
pub(crate) mod frozen;
#[cfg(feature = "download")]
mod hub;
#[cfg(feature = "download")]
mod hub_name;
#[cfg(feature = "text")]
mod jinja;
#[cfg(feature = "text")]
mod python_json;
mod source;
#[cfg(feature = "text")]
mod template;
#[cfg(feature = "text")]
mod tokenizer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

pub use source::Source;
#[cfg(feature = "text")]
pub use tokenizer::{Rendered, Tokenizer};

use super::manifest::Rank;
use super::tensor_file::MODEL as WEIGHTS;
use super::{Architecture, Lora, adapter};
use crate::error::{At, ensure};
use crate::files::{Progress, expand_home, read_json};
use crate::{Error, ErrorKind, Result};

/// What a tokenizer reads. They are fetched, and copied into checkpoints, if the model has them.
const TEXT_FILES: [&str; 6] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
];
/// The folder in which transformers saves the chat templates other than the default one.
const NAMED_TEMPLATES: &str = "additional_chat_templates";
/// The only one of them that is used without being asked for.
#[cfg(feature = "download")]
const TOOL_USE_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const CONFIG: &str = "config.json";
pub(super) const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

/// How much of a model is to be on this machine.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "download"), allow(dead_code))]
enum Wanted<'a> {
    /// All of it, if `check` passes its config.
    Model {
        check: &'a dyn Fn(&Path) -> Result<()>,
    },
    Tokenizer,
    Config,
}

/// The folder that holds a model in Hugging Face's layout.
///
/// A folder is taken as it is, and a run's folder stands for its newest checkpoint.
/// With the feature `download`, anything else is a name on the hub,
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
    let folder = find(name_or_dir, Wanted::Model { check: &check }, progress)?;
    ensure!(
        folder.join(CONFIG).is_file(),
        "{}: there is no {CONFIG} in this folder; give the folder that holds the model",
        folder.display()
    );
    check(&folder)?;
    Ok(folder)
}

/// The folder with a model's tokenizer and chat template.
///
/// It is found as by [`Source::open`], but no weights are needed or fetched, and the model may be of
/// any architecture.
pub fn locate_tokenizer(name_or_dir: &str, progress: impl FnMut(Progress<'_>)) -> Result<PathBuf> {
    let folder = local_folder(name_or_dir)?.filter(|it| !has_tokenizer(it));
    let name = adapter_in(folder.as_deref())?.map_or(name_or_dir.to_owned(), |(_, base)| base);
    find(&name, Wanted::Tokenizer, progress)
}

/// What a model computes, with its adapter if it is one.
///
/// It is found as by [`Source::open`], or is a `config.json` itself. Only that file is fetched.
#[doc(hidden)]
pub fn describe(name_or_path: &str, progress: impl FnMut(Progress<'_>)) -> Result<Architecture> {
    let path = expand_home(name_or_path);
    if path.is_file() || name_or_path.ends_with(".json") {
        return Architecture::read(&path);
    }
    let (lora, base) = adapter_in(local_folder(name_or_path)?.as_deref())?.unzip();
    let name = base.as_deref().unwrap_or(name_or_path);
    let folder = find(name, Wanted::Config, progress)?;
    let mut architecture = Architecture::read(&folder)?;
    architecture.lora = lora;
    Ok(architecture)
}

/// The adapter in `folder`, if there is one, and what finds the model under it.
fn adapter_in(folder: Option<&Path>) -> Result<Option<(Lora, String)>> {
    let Some(folder) = folder.filter(|it| it.join(adapter::CONFIG).is_file()) else {
        return Ok(None);
    };
    let (lora, base) = Lora::read(&folder.join(adapter::CONFIG))?;
    let frozen = frozen::under(folder, &base).and_then(|it| Some(it.to_str()?.to_owned()));
    Ok(Some((lora, frozen.unwrap_or(base))))
}

/// The folder of the config that goes with the tokenizer in `folder`. An adapter has none of its own.
pub(crate) fn config_folder(folder: &Path) -> Result<PathBuf> {
    let Some((_, base)) = adapter_in(Some(folder))? else { return Ok(folder.to_owned()) };
    let found = find(&base, Wanted::Config, |_| {});
    found.at(format_args!("the model under the adapter {}", folder.display()))
}

fn has_tokenizer(folder: &Path) -> bool {
    folder.join(TEXT_FILES[0]).exists()
}

/// The folder that a model's name stands for. From the hub, only what is `wanted` is fetched.
fn find(name: &str, wanted: Wanted<'_>, progress: impl FnMut(Progress<'_>)) -> Result<PathBuf> {
    local_folder(name)?.map_or_else(|| by_name(name, wanted, progress), Ok)
}

/// The folder that a model's name stands for, unless it is a name on the hub.
fn local_folder(name_or_dir: &str) -> Result<Option<PathBuf>> {
    let folder = expand_home(name_or_dir);
    let is_file = folder.is_file();
    ensure!(!is_file, "{name_or_dir}: this is a file; give the folder that holds the model");
    let checkpoints = folder.join("checkpoints");
    let is_model = [CONFIG, adapter::CONFIG].iter().any(|file| folder.join(file).exists());
    if is_model || !checkpoints.is_dir() {
        return Ok(folder.is_dir().then_some(folder));
    }
    let entries = checkpoints.read_dir().at(checkpoints.display())?.flatten();
    let newest = entries.filter_map(|entry| Some((Rank::of(&entry.path())?, entry.path()))).max();
    ensure!(newest.is_some(), "{name_or_dir}: the run has no checkpoint yet");
    Ok(newest.map(|(_, path)| path))
}

/// The names of all files in `folder` that a tokenizer reads, apart from the model's config.
pub(crate) fn text_files(folder: &Path) -> Vec<String> {
    let named = named_templates(folder).into_iter();
    let named = named.map(|name| format!("{NAMED_TEMPLATES}/{name}.jinja"));
    let usual = TEXT_FILES.into_iter().filter(|name| folder.join(name).exists());
    usual.map(str::to_owned).chain(named).collect()
}

/// Writes one of [`Source::companions`] into `folder`, and onto the disk. Its name may have a folder.
pub(crate) fn write_companion(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = folder.join(name);
    fs::create_dir_all(path.with_file_name(""))?;
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    Ok(file.sync_all()?)
}

fn named_templates(folder: &Path) -> BTreeSet<String> {
    let entries = folder.join(NAMED_TEMPLATES).read_dir().into_iter().flatten().flatten();
    entries.filter_map(|it| Some(it.file_name().to_str()?.strip_suffix(".jinja")?.into())).collect()
}

#[cfg(feature = "download")]
use hub::by_name;

#[cfg(not(feature = "download"))]
fn by_name(name: &str, _: Wanted<'_>, _: impl FnMut(Progress<'_>)) -> Result<PathBuf> {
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
