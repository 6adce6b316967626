//! What a run reads from the user's files, and the settings that follow from it.

use std::path::Path;

use super::dataset::Dataset;
use super::lengths::{GroupShape, Lengths};
use super::order::PreparedPrompt;
use super::text::Dialogue;
use super::trajectory::Trajectory;
use super::{Settings, tasks};
use crate::error::{At, Result, ensure};
use crate::model::Architecture;

/// A warning names this many of the prompts that are left out.
const SHOWN: usize = 3;

pub(super) struct Inputs {
    /// With a value for each length and count of steps that the user left open.
    pub(super) settings: Settings,
    /// As [`Lengths::group_shape`].
    pub(super) group_shape: Option<GroupShape>,
    pub(super) dataset: Dataset,
    /// Prompts with more tokens were left out.
    pub(super) prompt_limit: usize,
    pub(super) demonstrations: Vec<Trajectory>,
}

impl Inputs {
    /// `model` is the folder with the tokenizer. A resumed run keeps its `prompt_limit`, since that
    /// decides what the ledger's numbers stand for.
    pub(super) fn read(
        given: &Settings,
        architecture: &Architecture,
        model: Option<&Path>,
        prompt_limit: Option<usize>,
        mut warn: impl FnMut(&str),
    ) -> Result<Self> {
        let mut lengths = Lengths::new(given, architecture.max_positions())?;
        lengths.prompt = prompt_limit.unwrap_or(lengths.prompt).min(lengths.ceiling - 1);
        let mut widest = given.clone();
        widest.sampling.max_tokens = lengths.ceiling;
        let mut dataset =
            tasks::prompts(&widest, architecture, model, prompt_limit.is_some(), &mut warn)?;
        for part in [&mut dataset.train, &mut dataset.held_out] {
            leave_out_overlong(part, &lengths, &mut warn)?;
        }
        let mut demonstrations = Vec::new();
        if !given.warm_start.data.as_os_str().is_empty() {
            let dialogue = Dialogue::open(&widest, architecture, model).at("warm_start.data")?;
            demonstrations =
                dialogue.demonstrations(&given.warm_start.data, warn).at("warm_start.data")?;
        }

        let prompt = dataset.train.iter().chain(&dataset.held_out).map(|it| it.tokens.len()).max();
        let demonstration = demonstrations.iter().map(|it| it.tokens.len()).max();
        let mut settings = given.clone();
        lengths.settle(&mut settings, prompt.unwrap_or(0), demonstration.unwrap_or(0));
        let group_shape = lengths.group_shape(&settings, prompt.unwrap_or(0));
        settings.settle_evaluations(dataset.held_out.len());
        Ok(Self { settings, group_shape, dataset, prompt_limit: lengths.prompt, demonstrations })
    }
}

fn leave_out_overlong(
    prompts: &mut Vec<PreparedPrompt>,
    lengths: &Lengths,
    warn: impl FnOnce(&str),
) -> Result<()> {
    let all = prompts.len();
    let most = lengths.prompt;
    let overlong = Vec::from_iter(prompts.extract_if(.., |it| it.tokens.len() > most));
    if overlong.is_empty() {
        return Ok(());
    }
    let described =
        |it: &PreparedPrompt| format!("{}: the prompt has {} tokens", it.place, it.tokens.len());
    let mut first = Vec::from_iter(overlong.iter().take(SHOWN).map(described));
    first.extend((overlong.len() > SHOWN).then(|| "...".to_owned()));
    let cause = format!(
        "more than {most} tokens, which leaves the reply too little room ({}); raise batch.buckets \
         and sampling.max_tokens, as far as the model's positions allow",
        first.join("; ")
    );
    ensure!(!prompts.is_empty(), "every prompt has {cause}");
    warn(&format!("warning: left out {} of the {all} prompts, for having {cause}", overlong.len()));
    Ok(())
}
