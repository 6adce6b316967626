//! What a run reads from the user's files, and the settings that follow from it.

use std::path::Path;

use super::lengths::Lengths;
use super::order::Example;
use super::trajectory::Trajectory;
use super::{Settings, tasks, text};
use crate::error::{At, Result};
use crate::model::Architecture;

pub(super) struct Material {
    /// With a value for each length and count of steps that the user left open.
    pub(super) settings: Settings,
    /// Those to train on, and those held out.
    pub(super) examples: [Vec<Example>; 2],
    pub(super) demonstrations: Vec<Trajectory>,
}

impl Material {
    /// `model` is the folder with the tokenizer.
    pub(super) fn read(
        given: &Settings,
        architecture: &Architecture,
        model: Option<&Path>,
    ) -> Result<Self> {
        let lengths = Lengths::new(given, usize::MAX >> 16)?;
        let mut widest = given.clone();
        widest.sampling.max_tokens = lengths.prompt + 1;
        let examples = tasks::examples(&widest, architecture, model)?;
        widest.sampling.max_tokens = lengths.ceiling;
        let demonstrations = match given.warm_start.data.as_os_str().is_empty() {
            true => Vec::new(),
            false => text::demonstrations(&widest, architecture, model).at("warm_start.data")?,
        };

        let prompt = examples.iter().flatten().map(|it| it.tokens.len()).max();
        let demonstration = demonstrations.iter().map(|it| it.tokens.len()).max();
        let mut settings = given.clone();
        lengths.settle(&mut settings, prompt.unwrap_or(0), demonstration.unwrap_or(0));
        settings.settle_steps(examples[0].len(), examples[1].len())?;
        settings.check()?;
        Ok(Self { settings, examples, demonstrations })
    }
}
