//! The supervised start: a small run of its own, on the same packer, step and loop.

use std::path::Path;
use std::time::Duration;

use super::admission::Scored;
use super::dataset::Shuffle;
use super::objective::{Goal, Objective, Statistics};
use super::parts::Parts;
use super::trajectory::Trajectory;
use super::{Average, Event, Host, LossSettings, Settings, Stop, WarmStartMetrics};
use crate::error::{At, Error, ErrorKind, Result};
use crate::model::feed::Feed;
use crate::model::step::State;
use crate::model::{Decay, Weights};
use crate::run::{
    Busy, Checkpoint, Learner, Pinned, Recipe, RecipeFiles, RunFolder, Step, Training, WARM_START,
};

#[derive(serde::Serialize, serde::Deserialize)]
struct Progress {
    restart: u32,
    pinned: Pinned,
}

struct Imitator<'a, 'h> {
    settings: Settings,
    host: &'a mut Host<'h>,
    objective: Objective,
    demonstrations: &'a [Trajectory],
    shuffle: Shuffle,
    steps: u64,
    folder: Option<RunFolder>,
    progress: Progress,
}

/// What the `first` weights become on `demonstrations`. Whatever its folder holds is not done again.
pub(super) fn run(
    parts: &Parts<'_>,
    host: &mut Host<'_>,
    demonstrations: &[Trajectory],
    first: Weights,
) -> Result<Weights> {
    let (settings, path) =
        (imitating(&parts.step_settings), parts.settings.run_dir.join(WARM_START));
    let steps = match settings.warm_start.steps {
        0 => demonstrations.len().div_ceil(settings.warm_start.batch) as u64,
        steps => steps,
    };
    let is_begun = parts.saves() && RunFolder::exists(&path);
    let mut folder = parts.saves().then(|| RunFolder::open(&path, is_begun, &[])).transpose()?;
    // A resumed run may have another rate for its own steps. A new one must not inherit other weights.
    let own = parts
        .pinned
        .clone()
        .with("seed", settings.seed)
        .with("the warm start's learning rate", settings.optimizer.learning_rate);
    let required = if host.resume { parts.pinned.clone() } else { own.clone() };
    let (mut progress, mut checkpoint) = (Progress { restart: 0, pinned: own }, None);
    if is_begun {
        checkpoint = Checkpoint::newest(&path, |text| host.note(&text))?;
    }
    let state = match &checkpoint {
        Some(checkpoint) => {
            required.check(&checkpoint.progress::<Progress>()?.pinned).at(path.display())?;
            parts.restore(checkpoint, Some(&first))?
        }
        None => State::new(&parts.devices, &parts.parameters, first)?,
    };
    if state.version >= steps {
        host.note(&format!("using the warm start in {}", path.display()));
        return Ok(state.weights);
    }
    if let Some(folder) = folder.as_mut().filter(|_| is_begun) {
        progress.restart = folder.count_restart(0, checkpoint.as_ref())?;
    }

    host.note(&format!(
        "compiling the warm start: {steps} steps on {} demonstrations",
        demonstrations.len()
    ));
    let objective =
        Objective::new(&parts.devices, &parts.architecture, &settings, Goal::Imitation, None)?;
    let checkpoints = folder.as_ref().map(|folder| parts.checkpoints(folder)).transpose()?;
    let shuffle = Shuffle::new(demonstrations.len(), settings.seed);
    let recipe =
        Imitator { settings, host, objective, demonstrations, shuffle, steps, folder, progress };
    let mut training = Training::new(recipe, Learner::alone(state)?, checkpoints, checkpoint);
    if training.run()? == Stop::Interrupted {
        let message = "interrupted during the warm start; go on with --resume";
        return Err(Error::new(ErrorKind::Interrupted, message));
    }
    training.prune()?;
    Ok(training.learner.snapshot().weights)
}

pub(super) fn imitating(settings: &Settings) -> Settings {
    let mut own = settings.clone();
    own.loss = LossSettings { average: Some(Average::Tokens), ..LossSettings::default() };
    (own.batch.groups, own.batch.group_size) = (settings.warm_start.batch, 1);
    (own.sampling.temperature, own.optimizer.warmup_steps) = (1.0, 0);
    own.optimizer.decay = Decay::None;
    own.optimizer.learning_rate =
        settings.warm_start.learning_rate.unwrap_or(settings.optimizer.learning_rate);
    own
}

impl Recipe for Imitator<'_, '_> {
    type Notes = WarmStartMetrics;

    fn is_interrupted(&self) -> bool {
        (self.host.interrupted)()
    }

    fn stop(&mut self, learner: &Learner) -> Option<Stop> {
        (learner.completed() >= self.steps).then_some(Stop::Limit)
    }

    fn next_step(&mut self, version: u64) -> Result<Option<(Feed, WarmStartMetrics)>> {
        if version >= self.steps {
            return Ok(None);
        }
        let size = self.settings.warm_start.batch as u64;
        let numbers = version * size..(version + 1) * size;
        let episodes =
            numbers.map(|it| self.demonstrations[self.shuffle.place(it)].clone()).collect();
        let batch = self.objective.pack(&[Scored { staleness: 0, episodes }], version)?;
        let metrics =
            WarmStartMetrics { tokens: batch.tokens, fill: batch.fill, ..Default::default() };
        Ok(Some((batch.feed, metrics)))
    }

    fn order(&mut self, _: &Learner) -> Result<()> {
        Ok(())
    }

    fn expects_results(&self) -> bool {
        false
    }

    fn collect(&mut self, _: Duration) -> Result<()> {
        Ok(())
    }

    fn report(&mut self, step: &Step, metrics: WarmStartMetrics, _: &Busy) -> Result<()> {
        let Statistics { loss, entropy, .. } = Statistics::new(&step.sums);
        let metrics = WarmStartMetrics {
            step: step.version,
            planned_steps: self.steps,
            restart: self.progress.restart,
            loss,
            entropy,
            gradient_norm: step.gradient_norm,
            step_seconds: (step.ended - step.started).as_secs_f64(),
            ..metrics
        };
        (self.host.observe)(Event::WarmStart(&metrics));
        self.folder.iter_mut().try_for_each(|folder| folder.record(WARM_START, &metrics))
    }

    fn files(&mut self, _: u64, is_repeat: bool) -> Result<Option<RecipeFiles>> {
        Ok((!is_repeat).then(|| RecipeFiles::new(&self.progress)))
    }

    fn note(&mut self, text: &str) {
        self.host.note(text);
    }

    fn saved(&mut self, checkpoint: &Path) -> Result<()> {
        (self.host.observe)(Event::Saved(checkpoint));
        Ok(())
    }
}
