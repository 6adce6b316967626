//! What stands for the tasks in text in a build without the feature `text`.

use std::path::Path;

use super::Settings;
use super::order::Example;
use super::tasks::Counterpart;
use super::trajectory::Trajectory;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Architecture;

fn refuse<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "prompts in text need the feature `text`"))
}

pub(super) fn open(
    _: &Settings,
    _: &Architecture,
    _: Option<&Path>,
    _: super::actor::Given,
) -> Result<Box<dyn Counterpart>> {
    refuse()
}

pub(super) fn examples(
    _: &Settings,
    _: &Architecture,
    _: Option<&Path>,
    _: bool,
    _: impl FnMut(&str),
) -> Result<[Vec<Example>; 2]> {
    refuse()
}

pub(super) fn demonstrations(
    _: &Settings,
    _: &Architecture,
    _: Option<&Path>,
    _: impl FnMut(&str),
) -> Result<Vec<Trajectory>> {
    refuse()
}

pub(super) enum Dialogue {}

impl Dialogue {
    pub(super) fn open(_: &Settings, _: &Architecture, _: Option<&Path>) -> Result<Self> {
        refuse()
    }

    pub(super) fn spell(&self, _: &[u32]) -> Result<String> {
        match *self {}
    }

    pub(super) fn verdict(&self, _: &Example, _: &Trajectory) -> Option<String> {
        match *self {}
    }
}
