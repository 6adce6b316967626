//! What a program hears of its run.

use std::path::Path;

use super::{HeldOutMetrics, StepMetrics, WarmStartMetrics};
use crate::files::Progress;
use crate::run;

/// Something that happened in a run.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A phase begins, or something deserves the user's attention.
    Note(&'a str),
    /// The model is being fetched.
    Download(Progress<'a>),
    /// A step of the warm start has ended.
    WarmStart(&'a WarmStartMetrics),
    /// A step has ended.
    Step(&'a StepMetrics),
    /// An evaluation has this many groups left.
    Evaluating(usize),
    /// An evaluation has ended.
    HeldOut(&'a HeldOutMetrics),
    /// This checkpoint is on disk.
    Saved(&'a Path),
}

/// What a run needs from the program that it is in. [`train`](super::train) has an example.
pub type Host<'a> = run::Host<'a, Event<'static>>;

pub(super) type Run<'a> = run::Run<'a, Event<'static>>;

impl run::Events for Event<'static> {
    type Event<'e> = Event<'e>;

    fn note(text: &str) -> Event<'_> {
        Event::Note(text)
    }

    fn saved(checkpoint: &Path) -> Event<'_> {
        Event::Saved(checkpoint)
    }
}
