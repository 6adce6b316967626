//! The model that a run starts from, and what stands in for it once the run has a checkpoint.

use std::fs;
use std::path::Path;

use super::event::Run;
use super::{Event, Host, Settings};
use crate::error::{At, Result, ensure};
use crate::files::expand_home;
use crate::model::manifest;
use crate::model::pretrained::{Source, frozen, text_files, write_companion};
use crate::run::{Checkpoint, RunRecord};

const CONFIG: &str = "config.json";
/// In the run's folder. Actors read the tokenizer at each restart, when the checkpoint that the run
/// went on from may long have been pruned.
const STAND_IN: &str = ".model";

/// The model of this start of the `run`.
pub(super) fn find(settings: &Settings, run: &mut Run<'_>) -> Result<Option<Source>> {
    let checkpoint = run.checkpoint.as_ref();
    let earlier = run.earlier.as_ref();
    let host = &mut run.host;
    let stand_in = settings.run_dir.join(STAND_IN);
    if checkpoint.is_some() {
        let _ = fs::remove_dir_all(&stand_in);
    }
    // A model that may be another is opened, so that the resume can compare its weights.
    let may_be_another = || match earlier {
        Some(record) => !names_model(record, &settings.model),
        None => expand_home(&settings.model).join(CONFIG).exists(),
    };
    if let Some(checkpoint) = checkpoint.filter(|it| it.path.join(CONFIG).exists())
        && !(settings.model.is_empty() || needs_reference(settings) || may_be_another())
    {
        copy_without_weights(checkpoint, &stand_in).at(stand_in.display())?;
        return open(&stand_in.to_string_lossy(), host);
    }
    let Some(model) = open(&model_name(settings, earlier), host)? else { return Ok(None) };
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

/// Keeps `model` in the run's folder, if the run needs it for life and another run may remove it.
pub(super) fn freeze(settings: &Settings, model: Source) -> Result<Source> {
    let is_adapted = settings.lora.rank > 0 || model.adapter.is_some();
    match settings.saves() && (is_adapted || needs_reference(settings)) && model.has_weights() {
        true => model.freeze_in(&settings.run_dir),
        false => Ok(model),
    }
}

/// What [`find`] has given the first process of a pod.
pub(super) fn find_as_follower(settings: &Settings, run: &mut Run<'_>) -> Result<Option<Source>> {
    let stand_in = settings.run_dir.join(STAND_IN);
    if run.checkpoint.is_some() && stand_in.exists() {
        return open(&stand_in.to_string_lossy(), &mut run.host);
    }
    open(&model_name(settings, run.earlier.as_ref()), &mut run.host)
}

fn needs_reference(settings: &Settings) -> bool {
    settings.loss.kl > 0.0 && !settings.from_scratch
}

/// Whether `record` has this `model`, perhaps as it is spelt from another working folder.
fn names_model(record: &RunRecord, model: &str) -> bool {
    let recorded = record.setting("model").as_str().unwrap_or_default();
    let folders = [record.locate(&expand_home(recorded)), expand_home(model)];
    recorded == model
        || matches!(folders.map(|it| it.canonicalize()), [Ok(was), Ok(now)] if was == now)
}

/// `settings.model`, or where [`freeze`] has put it in an `earlier` start.
fn model_name(settings: &Settings, earlier: Option<&RunRecord>) -> String {
    let same = earlier.filter(|record| names_model(record, &settings.model));
    let kept = same.and_then(|record| frozen::kept(&settings.run_dir, record.input("model")?));
    kept.map_or(settings.model.clone(), |path| path.to_string_lossy().into_owned())
}

fn open(name_or_dir: &str, host: &mut Host<'_>) -> Result<Option<Source>> {
    if name_or_dir.is_empty() {
        return Ok(None);
    }
    Source::open(name_or_dir, |_| Ok(()), |it| host.emit(Event::Download(it))).map(Some)
}

fn copy_without_weights(checkpoint: &Checkpoint, to: &Path) -> Result<()> {
    for name in text_files(&checkpoint.path).into_iter().chain([CONFIG.to_owned()]) {
        write_companion(to, &name, &fs::read(checkpoint.path.join(&name))?)?;
    }
    Ok(())
}
