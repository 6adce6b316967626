//! The model that a run starts from, and what stands in for it once the run has a checkpoint.

use std::fs;
use std::path::Path;

use super::{Event, Host, Settings};
use crate::error::{At, Result, ensure};
use crate::files::expand_home;
use crate::model::manifest;
use crate::model::pretrained::{Source, text_files, write_companion};
use crate::run::{Checkpoint, Record};

const CONFIG: &str = "config.json";
/// In the run's folder. Actors read the tokenizer at each restart, when the checkpoint that the run
/// went on from may long have been pruned.
const STAND_IN: &str = ".model";

/// The model of a run that goes on from `checkpoint`, whose last start had the `earlier` record.
pub(super) fn find(
    settings: &Settings,
    checkpoint: Option<&Checkpoint>,
    earlier: Option<&Record>,
    host: &mut Host<'_>,
) -> Result<Option<Source>> {
    let stand_in = settings.run_dir.join(STAND_IN);
    if checkpoint.is_some() {
        let _ = fs::remove_dir_all(&stand_in);
    }
    let needs_reference = settings.loss.kl > 0.0 && !settings.from_scratch;
    // A model that may be another is opened, so that the resume can compare its weights.
    let may_be_another = || match earlier {
        Some(record) => *record.setting("model") != *settings.model,
        None => expand_home(&settings.model).join(CONFIG).exists(),
    };
    if let Some(checkpoint) = checkpoint.filter(|it| it.path.join(CONFIG).exists())
        && !(settings.model.is_empty() || needs_reference || may_be_another())
    {
        copy_without_weights(checkpoint, &stand_in).at(stand_in.display())?;
        return open(&stand_in.to_string_lossy(), host);
    }
    let Some(model) = open(&settings.model, host)? else { return Ok(None) };
    if settings.from_scratch && checkpoint.is_none() {
        let name = &settings.model;
        ensure!(
            !manifest::is_checkpoint(&model.base),
            "from_scratch would throw away the trained weights in {name}: set from_scratch = false, \
             or name a folder with only its config.json and tokenizer"
        );
        if model.has_weights() {
            host.note(&format!(
                "warning: from_scratch is set, so the weights of {name} are not used"
            ));
        }
    }
    Ok(Some(model))
}

/// What [`find`] has given the first process of a pod.
pub(super) fn find_as_follower(
    settings: &Settings,
    checkpoint: Option<&Checkpoint>,
    host: &mut Host<'_>,
) -> Result<Option<Source>> {
    let stand_in = settings.run_dir.join(STAND_IN);
    match checkpoint.is_some() && stand_in.exists() {
        true => open(&stand_in.to_string_lossy(), host),
        false => open(&settings.model, host),
    }
}

fn open(name_or_dir: &str, host: &mut Host<'_>) -> Result<Option<Source>> {
    if name_or_dir.is_empty() {
        return Ok(None);
    }
    Source::open(name_or_dir, |_| Ok(()), |it| (host.observe)(Event::Download(it))).map(Some)
}

fn copy_without_weights(checkpoint: &Checkpoint, to: &Path) -> Result<()> {
    for name in text_files(&checkpoint.path).into_iter().chain([CONFIG.to_owned()]) {
        write_companion(to, &name, &fs::read(checkpoint.path.join(&name))?)?;
    }
    Ok(())
}
