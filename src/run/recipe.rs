//! All that a recipe says. The rest of a run's life is the same for every recipe.
//!
//! [`Setup`] takes it from its settings to a compiled step, and [`Recipe`] from records to batches.

use super::metrics::{CommonMetrics, Outcome};
use super::sizing::StepTiming;
use super::{
    Events, Learner, News, Pod, RecipeFiles, RecipeJob, RecipeSettings, Run, RunRecord,
    SeriesScore, Step, Work,
};
use crate::error::Result;
use crate::model::feed::Feed;
use crate::model::step::State;
use crate::shard::Parameter;
use crate::spmd::{Devices, Layout, Tenants};

/// How a recipe gets going. [`train`](super::train) calls these in their order.
pub(crate) trait Setup: Sized {
    type Settings: RecipeSettings;
    type Recipe: Recipe;
    type Job: RecipeJob;
    /// What a program gives it that no setting can say.
    type Context;

    /// What it writes in a run's folder, and a new run must therefore not find there.
    const FILES: &[&str];

    /// Reads the user's files and the checkpoint's progress, and refuses a resume that they do not
    /// fit. The `tenants` have the devices to use.
    fn read(
        settings: &Self::Settings,
        context: &Self::Context,
        tenants: &Tenants,
        run: &mut RunOf<'_, Self::Recipe>,
    ) -> Result<(Self, RunRecord)>;

    /// What the workers are to do.
    fn work(&self) -> Result<Work<Self::Job>>;

    /// Puts the model on the learner's devices, as the checkpoint has it or else as it begins.
    fn load(&mut self, pod: Option<&Pod>, run: &mut RunOf<'_, Self::Recipe>) -> Result<Loaded>;

    /// Compiles the step, while the workers warm up.
    fn compile(self, devices: &Devices, run: &mut RunOf<'_, Self::Recipe>) -> Result<Self::Recipe>;
}

type RunOf<'a, R> = Run<'a, <R as Recipe>::Events>;
pub(super) type EventsOf<S> = <<S as Setup>::Recipe as Recipe>::Events;

/// A model on the learner's devices.
pub(crate) struct Loaded {
    pub(crate) devices: Devices,
    pub(crate) state: State,
    /// The trained ones.
    pub(crate) parameters: Vec<Parameter>,
    /// How the workers get them.
    pub(crate) published: Vec<Layout>,
    /// Files that make each checkpoint a model folder of its own, by name.
    pub(crate) companions: Vec<(String, Vec<u8>)>,
}

/// A recipe's part in the learner's loop. An episode comes in as a record, and leaves in a batch.
pub(crate) trait Recipe {
    type Events: Events;
    /// What a worker commits to the ring.
    type Record;
    /// What is known of a step while it is queued.
    type Queued;
    type Summary;

    // What a record means. A recipe without workers has none.

    /// `None` if the `bytes` are damaged.
    fn decode(_bytes: &[u8]) -> Option<Self::Record> {
        None
    }

    /// Takes in a record, which is `None` if it was damaged.
    fn take(&mut self, _record: Option<Self::Record>, _run: &mut RunOf<'_, Self>) -> Result<()> {
        Ok(())
    }

    /// All records that have come are in. Gives up on the work that `news` or a deadline has lost.
    fn settle(&mut self, _news: &News, _run: &mut RunOf<'_, Self>) -> Result<()> {
        Ok(())
    }

    // What to order.

    fn order(&mut self, _learner: &Learner, _run: &mut RunOf<'_, Self>) -> Result<()> {
        Ok(())
    }

    /// Whether the workers will send something.
    fn expects_records(&self) -> bool {
        false
    }

    /// Before the first step and after the last: orders what the evaluation of `version` lacks, and
    /// returns whether it is still under way.
    fn evaluate(&mut self, _version: u64, _run: &mut RunOf<'_, Self>) -> Result<bool> {
        Ok(false)
    }

    // The next batch.

    /// That of the step that starts from `version`, if its data has come.
    fn next_batch(
        &mut self,
        version: u64,
        learning_rate: f64,
        run: &RunOf<'_, Self>,
    ) -> Result<Option<NextStep<Self::Queued>>>;

    /// Adds what it knows to a step that has `ended`, for the host and the journal.
    fn report(&mut self, ended: EndedStep<'_>, queued: Self::Queued, run: &mut RunOf<'_, Self>);

    // Its own state.

    /// The share of the run that is over at `version`, by limits other than steps and minutes.
    fn done(&self, _version: u64) -> f64 {
        0.0
    }

    /// Whether it has learnt what it was to. The run ends if that holds once the learner is idle.
    fn has_reached_goal(&self) -> bool {
        false
    }

    /// Its part of a checkpoint of `version`, unless there should be none. `is_repeat` says that
    /// these weights have been saved before, or are the first.
    fn files(&mut self, version: u64, is_repeat: bool) -> Result<Option<RecipeFiles>>;

    /// The checkpoint of the last [`Recipe::files`] is on disk.
    fn saved(&mut self, _version: u64) {}

    /// What `version` has scored, if the first weights did not do as well. It is asked while the
    /// learner is idle, and that version then competes to be the run's best.
    fn score(&self, _version: u64) -> Option<SeriesScore> {
        None
    }

    /// Whether it needs the last version published even after an interrupt.
    const READS_LAST_VERSION: bool = false;

    /// Ends a run that has been saved.
    fn finish(
        self,
        outcome: Outcome,
        learner: &Learner,
        run: &mut RunOf<'_, Self>,
    ) -> Result<Self::Summary>;
}

/// One step's data, ready for the devices.
pub(crate) struct NextStep<Queued> {
    pub(crate) feed: Feed,
    pub(crate) queued: Queued,
}

/// A step that has ended.
pub(crate) struct EndedStep<'s> {
    pub(crate) step: &'s Step,
    /// The mean time of a step so far.
    pub(crate) mean_seconds: f64,
    pub(crate) metrics: CommonMetrics,
    /// The learner's part is filled in.
    pub(crate) timing: StepTiming,
}
