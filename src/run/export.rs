//! A run's result as a folder for transformers or PEFT.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Checkpoint, RunFolder};
use crate::error::{At, Error, Result, ensure};
use crate::files::{self, Progress};
use crate::model::pretrained::Source;
use crate::model::{self, Precision};

/// How [`export`] writes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Whether a LoRA adapter is added into its model, which gives a whole model.
    pub merge: bool,
    /// The type of the stored numbers. Only float32 keeps the log-probabilities exactly.
    pub precision: Precision,
    /// Where the model under an adapter is now, if it has moved.
    pub model: Option<String>,
}

/// What [`export`] wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The checkpoint that it came from.
    pub checkpoint: PathBuf,
    /// That checkpoint's step.
    pub step: u64,
    /// If it is an adapter, the model that it needs.
    pub adapter_of: Option<String>,
    /// Why newer checkpoints were passed over.
    pub warnings: Vec<String>,
}

/// Writes the checkpoint at `from`, or the newest sound one of the run there, as the new folder
/// `to`, which appears whole or not at all. `download` hears of the model under an adapter if that
/// has to be fetched, and `progress` of the share that is written.
pub fn export(
    from: &Path,
    to: &Path,
    options: &ExportOptions,
    download: impl FnMut(Progress<'_>),
    progress: impl FnMut(f64),
) -> Result<Exported> {
    let absent = || match RunFolder::exists(from) {
        true => Error::invalid("the run has no checkpoint yet"),
        false => Error::invalid("this is neither a run's folder nor a checkpoint"),
    };
    let mut warnings = Vec::new();
    let skipped = |error| warnings.push(format!("{error}; the checkpoint before it is used"));
    let checkpoint = Checkpoint::find(from, skipped).ok_or_else(absent).at(from.display())??;
    let is_adapter = checkpoint.path.join(model::adapter::CONFIG).exists();
    ensure!(
        is_adapter || checkpoint.path.join("config.json").exists(),
        "{} holds no language model; for Go, use `keepfed go export`",
        from.display()
    );
    let is_free = fs::read_dir(to).map_or(!to.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists already: remove it, or choose another folder", to.display());
    let name = checkpoint.path.to_string_lossy();
    let source = Source::open_over(&name, options.model.as_deref(), |_| Ok(()), download);
    let source = source.map_err(|error| match is_adapter {
        true => Error::new(error.kind(), format!("{error}; if it has moved, name it with --model")),
        false => error,
    })?;

    let to = &std::path::absolute(to)?.components().collect::<PathBuf>();
    let draft = to.with_added_extension(format!("unfinished-{}", std::process::id()));
    // A new folder, since a failure removes it.
    let created = fs::create_dir_all(to.with_file_name("")).and_then(|()| fs::create_dir(&draft));
    created.at(draft.display())?;
    let written = model::export::write(&source, &draft, options.merge, options.precision, progress);
    files::finish_folder(written, &draft, to).at(format_args!("writing {}", to.display()))?;
    let adapter_of = source.adapter.filter(|_| !options.merge).map(|_| source.name);
    Ok(Exported { checkpoint: checkpoint.path, step: checkpoint.step, adapter_of, warnings })
}
