//! The supervised start: a small run of its own, on the same packer, step and loop.

use std::convert::Infallible;
use std::path::PathBuf;

use super::admission::ScoredGroup;
use super::dataset::Shuffle;
use super::event::Run;
use super::learner_model::LearnerModel;
use super::objective::{Goal, Objective, PackedStep};
use super::trajectory::Trajectory;
use super::{Average, Event, LossSettings, Settings, StepMetrics, Stop, WarmStartMetrics};
use crate::error::{At, Error, ErrorKind, Result};
use crate::model::step::State;
use crate::model::{AdamW, Weights};
use crate::run::{
    Checkpoints, EndedStep, Learner, NextStep, Outcome, Pinned, Recipe, RecipeFiles, RunFolder,
    Schedule, Training, WARM_START,
};
use crate::shard::Parameter;
use crate::spmd::Devices;

#[derive(serde::Serialize, serde::Deserialize)]
struct WarmStartProgress {
    pinned: Pinned,
}

struct Imitator<'a> {
    settings: Settings,
    objective: Objective,
    demonstrations: &'a [Trajectory],
    shuffle: Shuffle,
    steps: u64,
    progress: WarmStartProgress,
}

impl LearnerModel {
    /// What the `first` weights become. Whatever its folder in the `outer` run holds is not done again.
    pub(super) fn warm_start(
        &self,
        first: Weights,
        devices: &Devices,
        parameters: &[Parameter],
        companions: &[(String, Vec<u8>)],
        outer: &mut Run<'_>,
    ) -> Result<Weights> {
        let Self { architecture, demonstrations, .. } = self;
        let settings = imitating(&self.settings);
        let steps = match settings.warm_start.steps {
            0 => demonstrations.len().div_ceil(settings.warm_start.batch) as u64,
            steps => steps,
        };
        let pinned = (self.pinned.clone().with("seed", settings.seed))
            .with("the warm start's learning rate", settings.optimizer.learning_rate);
        // A resumed run may have another rate for its own steps. A new one must not inherit other weights.
        let required = if outer.host.resume { &self.pinned } else { &pinned };
        let path = outer.path().map_or(PathBuf::new(), |run| run.join(WARM_START));
        let is_begun = outer.path().is_some() && RunFolder::exists(&path);
        let mut run = Run::open(outer.host.lend().resume(is_begun), &path, &[])?;
        let state = match &run.checkpoint {
            Some(checkpoint) => {
                let saved: WarmStartProgress = checkpoint.progress()?;
                required.check(&saved.pinned).at(path.display())?;
                checkpoint.load_over(first, devices, parameters)?
            }
            None => State::new(devices, parameters, first)?,
        };
        if state.version >= steps {
            run.host.note(&format!("using the warm start in {}", path.display()));
            return Ok(state.weights);
        }
        run.count_restart()?;

        let count = demonstrations.len();
        run.host
            .note(&format!("compiling the warm start: {steps} steps on {count} demonstrations"));
        let checkpoints = Checkpoints::of(
            &run,
            &settings.checkpoint,
            devices,
            parameters.into(),
            companions.into(),
        );
        let constant =
            AdamW { learning_rate: settings.optimizer.learning_rate, ..AdamW::default() };
        let schedule = Schedule { steps, optimizer: constant, ..Schedule::default() };
        let recipe = Imitator {
            objective: Objective::new(devices, architecture, &settings, Goal::Imitation, None)?,
            shuffle: Shuffle::new(count, settings.seed),
            progress: WarmStartProgress { pinned },
            settings,
            demonstrations,
            steps,
        };
        let learner = Learner::alone(state)?;
        Training::new(recipe, &mut run, learner, devices.clone(), schedule, checkpoints).run()
    }
}

pub(super) fn imitating(settings: &Settings) -> Settings {
    let mut own = settings.clone();
    own.loss = LossSettings { average: Some(Average::Tokens), ..LossSettings::default() };
    own.batch.groups = settings.warm_start.batch;
    own.batch.group_size = 1;
    own.sampling.temperature = 1.0;
    own.optimizer.learning_rate =
        settings.warm_start.learning_rate.unwrap_or(settings.optimizer.learning_rate);
    own
}

impl Recipe for Imitator<'_> {
    type Events = Event<'static>;
    type Record = Infallible;
    type Queued = WarmStartMetrics;
    type Summary = Weights;

    fn next_batch(
        &mut self,
        version: u64,
        learning_rate: f64,
        _: &Run<'_>,
    ) -> Result<Option<NextStep<WarmStartMetrics>>> {
        let size = self.settings.warm_start.batch as u64;
        let numbers = version * size..(version + 1) * size;
        let episodes =
            numbers.map(|number| self.demonstrations[self.shuffle.index(number)].clone()).collect();
        let groups = [ScoredGroup { staleness: 0, episodes }];
        let PackedStep { feed, tokens, shared_tokens, fill } =
            self.objective.pack(&groups, version, learning_rate)?;
        let queued = WarmStartMetrics { tokens, shared_tokens, fill, ..Default::default() };
        Ok(Some(NextStep { feed, queued }))
    }

    fn report(&mut self, ended: EndedStep<'_>, queued: WarmStartMetrics, run: &mut Run<'_>) {
        let entropy = self.objective.measure(&ended.step.sums, StepMetrics::default()).entropy;
        let own = WarmStartMetrics { planned_steps: self.steps, entropy, ..queued };
        let metrics = own.over(ended.metrics);
        run.host.emit(Event::WarmStart(&metrics));
        run.journal.add_metrics(WARM_START, metrics);
    }

    fn files(&mut self, _: u64, is_repeat: bool) -> Result<Option<RecipeFiles>> {
        Ok((!is_repeat).then(|| RecipeFiles::new(&self.progress)))
    }

    fn finish(self, outcome: Outcome, learner: &Learner, _: &mut Run<'_>) -> Result<Weights> {
        if outcome.stop == Stop::Interrupted {
            let message = "interrupted during the warm start; go on with --resume";
            return Err(Error::new(ErrorKind::Interrupted, message));
        }
        Ok(learner.snapshot().weights)
    }
}
