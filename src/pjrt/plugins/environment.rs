//! The variables by which other PJRT programs are told of plugins.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Kind, missing};
use crate::Result;
use crate::error::At;
use crate::files::{expand_home, path_variable};

/// A plugin that the user has pointed to.
pub(super) struct Offered {
    name: Option<String>,
    path: PathBuf,
}

/// The plugin to use when none is named.
pub(super) fn default() -> Result<Option<PathBuf>> {
    let first = variables().find(|(_, offers)| !offers.is_empty());
    first.map_or(Ok(None), |(variable, offers)| only(offers).at(variable))
}

/// The first plugin on offer that is called `name`.
pub(super) fn named(name: &str) -> Result<Option<PathBuf>> {
    let chosen = path_variable("KEEPFED_PLUGIN").map(expand_home).filter(|path| is_path(path));
    let chosen = chosen.map(|path| ("KEEPFED_PLUGIN", offered_at(&path)));
    let first = chosen.into_iter().chain(variables()).find_map(|(variable, offers)| {
        let offer = offers.into_iter().find(|offer| offer.name.as_deref() == Some(name))?;
        Some(existing(offer.path).at(variable))
    });
    first.transpose()
}

/// The first of `offers`, unless they are for different devices: that choice is the user's.
pub(super) fn only(offers: Vec<Offered>) -> Result<Option<PathBuf>> {
    if offers.iter().any(|offer| offer.name != offers[0].name) {
        let paths: Vec<_> = offers.iter().map(|offer| offer.path.display().to_string()).collect();
        return Err(missing(format!(
            "there are several plugins ({}); choose one with KEEPFED_PLUGIN",
            paths.join(", ")
        )));
    }
    offers.into_iter().next().map(|offer| existing(offer.path)).transpose()
}

/// The plugins in the folder at `path`, or else the one that `path` names.
pub(super) fn offered_at(path: &Path) -> Vec<Offered> {
    let Ok(entries) = fs::read_dir(path) else {
        return vec![offer(path.to_owned())];
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| {
        let name = file_name(path);
        name.ends_with(".so") && (name.contains("pjrt") || name == "libtpu.so")
            || name == "xla_cuda_plugin.so"
    });
    paths.sort();
    paths.into_iter().map(offer).collect()
}

/// Whether a setting is a path, and not a name.
pub(super) fn is_path(setting: &Path) -> bool {
    setting.to_str().is_none_or(|text| text.contains(['/', '.', '~']))
}

/// One spelling for each kind of device.
pub(super) fn usual_name(name: &str) -> String {
    match name.trim().to_lowercase() {
        name if name == "gpu" => "cuda".to_owned(),
        name => name,
    }
}

fn variables() -> impl Iterator<Item = (&'static str, Vec<Offered>)> {
    type ListOffers = fn(&Path) -> Vec<Offered>;
    let readers: [(_, ListOffers); 4] = [
        // go-xla: folders, with colons between them.
        ("PJRT_PLUGIN_LIBRARY_PATH", |value| {
            let paths = env::split_paths(value);
            let paths = paths.filter(|path| path.exists() || file_name(path).ends_with(".so"));
            paths.flat_map(|path| offered_at(&path)).collect()
        }),
        // PyTorch/XLA: one file.
        ("PJRT_LIBRARY_PATH", offered_at),
        // JAX: `name:path`, with commas between them.
        ("PJRT_NAMES_AND_LIBRARY_PATHS", |value| {
            let entry = |entry: &str| match entry.split_once(':') {
                Some((name, path)) => Offered { name: Some(usual_name(name)), path: path.into() },
                None => offer(entry.into()),
            };
            value.to_string_lossy().split_terminator(',').map(entry).collect()
        }),
        ("TPU_LIBRARY_PATH", |value| {
            vec![Offered { name: Some("tpu".to_owned()), path: value.to_owned() }]
        }),
    ];
    readers
        .into_iter()
        .filter_map(|(variable, read)| Some((variable, read(&path_variable(variable)?))))
}

fn offer(path: PathBuf) -> Offered {
    // What is offered as a plugin is one, so any trace of a TPU in its name counts.
    let kind = Kind::of_file(&path).or(file_name(&path).contains("tpu").then_some(Kind::Tpu));
    Offered { name: kind.map(|kind| kind.name().to_owned()), path }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn existing(path: PathBuf) -> Result<PathBuf> {
    if path.is_file() {
        return Ok(path);
    }
    Err(missing(format!(
        "{}: no such file; give the path of a PJRT plugin, or run `keepfed plugin install cpu` \
         and ask for `cpu`",
        path.display()
    )))
}
