//! What a run reads from the user's files, and the settings that follow from it.

use std::path::Path;

use super::lengths::Lengths;
use super::order::Example;
use super::trajectory::Trajectory;
use super::{Settings, tasks, text};
use crate::error::{At, Result, ensure};
use crate::model::Architecture;

/// A warning names this many of the prompts that are left out.
const SHOWN: usize = 3;

pub(super) struct Material {
    /// With a value for each length and count of steps that the user left open.
    pub(super) settings: Settings,
    /// Those to train on, and those held out.
    pub(super) examples: [Vec<Example>; 2],
    /// Prompts with more tokens were left out.
    pub(super) prompt_limit: usize,
    pub(super) demonstrations: Vec<Trajectory>,
}

impl Material {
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
        let mut examples =
            tasks::examples(&widest, architecture, model, prompt_limit.is_some(), &mut warn)?;
        for examples in &mut examples {
            leave_out_overlong(examples, &lengths, &mut warn)?;
        }
        let demonstrations = match given.warm_start.data.as_os_str().is_empty() {
            true => Vec::new(),
            false => {
                text::demonstrations(&widest, architecture, model, warn).at("warm_start.data")?
            }
        };

        let prompt = examples.iter().flatten().map(|it| it.tokens.len()).max();
        let demonstration = demonstrations.iter().map(|it| it.tokens.len()).max();
        let mut settings = given.clone();
        lengths.settle(&mut settings, prompt.unwrap_or(0), demonstration.unwrap_or(0));
        settings.settle_steps(examples[0].len(), examples[1].len())?;
        Ok(Self { settings, examples, prompt_limit: lengths.prompt, demonstrations })
    }
}

fn leave_out_overlong(
    examples: &mut Vec<Example>,
    lengths: &Lengths,
    warn: impl FnOnce(&str),
) -> Result<()> {
    let all = examples.len();
    let most = lengths.prompt;
    let overlong = Vec::from_iter(examples.extract_if(.., |it| it.tokens.len() > most));
    if overlong.is_empty() {
        return Ok(());
    }
    let described =
        |it: &Example| format!("{}: the prompt has {} tokens", it.place, it.tokens.len());
    let mut first = Vec::from_iter(overlong.iter().take(SHOWN).map(described));
    first.extend((overlong.len() > SHOWN).then(|| "...".to_owned()));
    let cause = format!(
        "more than {most} tokens, which leaves the reply too little room ({}); raise batch.buckets \
         and sampling.max_tokens, as far as the model's positions allow",
        first.join("; ")
    );
    ensure!(!examples.is_empty(), "every prompt has {cause}");
    warn(&format!("warning: left out {} of the {all} prompts, for having {cause}", overlong.len()));
    Ok(())
}
