//! A run's own name for a checkpoint that it needs for life, under an adapter or as the reference.
//!
//! The run that saved the checkpoint may prune or replace it at any time. So it is linked as
//! `frozen/CHECKSUM/model`, beside the `adapter` that it came with, and never changed or removed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::{Source, text_files};
use crate::error::{At, Result};
use crate::files;
use crate::model::manifest::{MOMENTS, is_checkpoint};

/// In the run's folder.
pub(crate) const FOLDER: &str = "frozen";
const MODEL: &str = "model";
const ADAPTER: &str = "adapter";
const DRAFT: &str = ".unfinished";

impl Source {
    /// The same model as the folder `run` keeps it, unless no part of it is a checkpoint.
    pub(crate) fn freeze_in(mut self, run: &Path) -> Result<Self> {
        let folder = run.join(FOLDER).join(format!("{:08x}", self.checksum()?));
        let base = Some(&self.base).filter(|it| is_checkpoint(it));
        let adapter = self.adapter.as_ref().filter(|it| base.is_some() || is_checkpoint(it));
        if base.or(adapter).is_none() {
            return Ok(self);
        }
        if !folder.exists() {
            let parts = [(MODEL, base), (ADAPTER, adapter)];
            link(parts, &folder).at(format_args!("keeping the model in {}", folder.display()))?;
        }
        let folder = folder.canonicalize().at(folder.display())?;
        let part = |name| Some(folder.join(name)).filter(|it| it.exists());
        self.adapter = part(ADAPTER).or(self.adapter);
        if let Some(base) = part(MODEL) {
            self.name = base.to_string_lossy().into_owned();
            self.base = base;
        }
        Ok(self)
    }
}

/// The model with this `checksum`, if `run` keeps it.
pub(crate) fn kept(run: &Path, checksum: &str) -> Option<PathBuf> {
    let folder = run.join(FOLDER).join(checksum);
    [ADAPTER, MODEL].into_iter().map(|name| folder.join(name)).find(|it| it.exists())
}

/// The frozen model under `adapter`, which calls it `name`. Their run's folder may have moved.
pub(super) fn under(adapter: &Path, name: &str) -> Option<PathBuf> {
    let adapter = adapter.canonicalize().ok()?;
    let run_of = |part: &Path| {
        let frozen = part.ancestors().nth(2).filter(|it| it.ends_with(FOLDER))?;
        Some(frozen.parent()?.to_owned())
    };
    if adapter.ends_with(ADAPTER) && run_of(&adapter).is_some() {
        return Some(adapter.with_file_name(MODEL)).filter(|it| it.exists());
    }
    let named = Path::new(name);
    let within_run = named.strip_prefix(run_of(named)?).ok()?;
    adapter.ancestors().map(|folder| folder.join(within_run)).find(|it| it.exists())
}

/// Makes the folder `to`, with the files of each of `parts` under its name.
fn link(parts: [(&str, Option<&PathBuf>); 2], to: &Path) -> Result<()> {
    let draft = to.with_file_name(DRAFT);
    let _ = fs::remove_dir_all(&draft);
    fs::create_dir_all(to.with_file_name(""))?;
    fs::create_dir(&draft)?;
    for (part, from) in parts.into_iter().filter_map(|(part, from)| Some((part, from?))) {
        let folder = draft.join(part);
        for name in model_files(from)? {
            files::link(&from.join(&name), &folder.join(&name))?;
        }
        File::open(folder)?.sync_all()?;
    }
    files::publish(&File::open(&draft)?, &draft, to)
}

fn model_files(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut names = BTreeSet::from_iter(text_files(folder).into_iter().map(PathBuf::from));
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if name != MOMENTS && folder.join(&name).is_file() {
            names.insert(name.into());
        }
    }
    Ok(names)
}
