//! The built-in tasks: each one's environment, and its prompts.

mod lookup;

use std::path::Path;

use self::lookup::Lookup;
use super::dataset::Dataset;
use super::environment::Environment;
use super::order::PreparedPrompt;
use super::{DataSettings, Settings, Task, text};
use crate::error::{At, Result, ensure};
use crate::model::Architecture;

/// The environment of the task in `settings`, unless the actor's own program has to bring it.
pub(super) fn open(settings: &Settings) -> Result<Option<Box<dyn Environment>>> {
    match settings.task() {
        Task::Answers | Task::Environment => text::open(settings),
        Task::Lookup => Ok(Some(Box::new(Lookup::new(&settings.lookup, settings.seed)))),
        Task::Own | Task::Agent => Ok(None),
    }
}

/// That task's prompts. `model` is the folder with the tokenizer.
pub(super) fn prompts(
    settings: &Settings,
    architecture: &Architecture,
    model: Option<&Path>,
    is_resumed: bool,
    warn: impl FnMut(&str),
) -> Result<Dataset> {
    let mut dataset = match settings.task() {
        Task::Agent => {
            // Without a tokenizer no actor could start.
            text::Dialogue::open(settings, architecture, model)?;
            let data = &settings.data;
            Dataset { train: records(data, &data.train)?, held_out: records(data, &data.held_out)? }
        }
        Task::Answers | Task::Environment => {
            text::Dialogue::open(settings, architecture, model)?.examples(is_resumed, warn)?
        }
        Task::Lookup => {
            Dataset { train: Lookup::prompts(settings, architecture)?, held_out: Vec::new() }
        }
        Task::Own => {
            architecture.check_tokens(&settings.own.stop_tokens).at("own.stop_tokens")?;
            own_prompts(settings)?
        }
    };
    for (number, prompt) in dataset.train.iter_mut().chain(&mut dataset.held_out).enumerate() {
        prompt.number = number;
    }
    Ok(dataset)
}

/// Each is a record of a file, or else only its number.
fn own_prompts(Settings { data, own, .. }: &Settings) -> Result<Dataset> {
    let read = |path: &Path, count: usize, first: usize, names: &str| {
        if path.as_os_str().is_empty() {
            let bare =
                |number: usize| PreparedPrompt { data: number.to_string(), ..Default::default() };
            return Ok((first..first + count).map(bare).collect());
        }
        ensure!(count == 0, "set only one of {names}");
        records(data, path)
    };
    let train = read(&data.train, own.prompts, 0, "data.train and own.prompts")?;
    ensure!(!train.is_empty(), "there are no prompts: set data.train or own.prompts");
    let names = "data.held_out and own.held_out_prompts";
    let held_out = read(&data.held_out, own.held_out_prompts, train.len(), names)?;
    Ok(Dataset { train, held_out })
}

/// Those of the file at `path`, as they are. An empty path has none.
fn records(data: &DataSettings, path: &Path) -> Result<Vec<PreparedPrompt>> {
    if path.as_os_str().is_empty() {
        return Ok(Vec::new());
    }
    data.columns().read(path, |record, place| {
        Ok(PreparedPrompt { place: place.to_owned(), ..Default::default() }.with_record(record))
    })
}
