//! What stands for the tasks in text in a build without the feature `text`.

use std::path::Path;

use super::Settings;
use super::dataset::Dataset;
use super::environment::{Environment, Reply};
use super::order::PreparedPrompt;
use super::trajectory::Trajectory;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Architecture;

fn refuse<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "prompts in text need the feature `text`"))
}

pub(super) fn open(_: &Settings) -> Result<Option<Box<dyn Environment>>> {
    refuse()
}

pub(super) enum Dialogue {}

impl Dialogue {
    pub(super) fn open(_: &Settings, _: &Architecture, _: Option<&Path>) -> Result<Self> {
        refuse()
    }

    pub(super) fn examples(&self, _: bool, _: impl FnMut(&str)) -> Result<Dataset> {
        match *self {}
    }

    pub(super) fn demonstrations(&self, _: &Path, _: impl FnMut(&str)) -> Result<Vec<Trajectory>> {
        match *self {}
    }

    pub(super) fn ends_turn(&self, _: &[u32]) -> bool {
        match *self {}
    }

    pub(super) fn text(&self, _: &[u32], _: &[u32]) -> Result<String> {
        match *self {}
    }

    pub(super) fn opening(&self, _: &PreparedPrompt, _: Reply) -> Result<Vec<u32>> {
        match *self {}
    }

    pub(super) fn answer(&self, _: u32, _: &PreparedPrompt, _: Reply) -> Result<Option<Vec<u32>>> {
        match *self {}
    }

    pub(super) fn spell(&self, _: &[u32]) -> Result<String> {
        match *self {}
    }

    pub(super) fn verdict(&self, _: &PreparedPrompt, _: &Trajectory) -> Option<String> {
        match *self {}
    }
}
