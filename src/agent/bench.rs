//! The learner's step without actors, for the benchmarks.

use super::admission::ScoredGroup;
use super::objective::{Goal, Objective};
use super::trajectory::Trajectory;
use super::{Average, Settings};
use crate::error::Result;
use crate::model::pretrained::Source;
use crate::model::step::State;

/// Not part of the API: any release may change it.
pub struct StepBench {
    objective: Objective,
    state: State,
    rate: f64,
}

impl StepBench {
    /// Compiles the step that lowers the mean cross-entropy of tokens.
    pub fn new(model: &Source, settings: &Settings) -> Result<Self> {
        let devices = settings.learner.device.open()?;
        let mut settings = settings.clone();
        settings.loss.average = Some(Average::Tokens);
        let architecture = model.architecture();
        let parameters = architecture.parameters(devices.mesh())?.trained;
        Ok(Self {
            objective: Objective::new(&devices, architecture, &settings, Goal::Imitation, None)?,
            state: State::new(&devices, &parameters, model.load(&devices)?)?,
            rate: settings.optimizer.learning_rate,
        })
    }

    /// Packs, uploads and trains on all but each episode's first token, and returns the loss.
    pub fn step(&mut self, episodes: &[Vec<u32>]) -> Result<f32> {
        self.step_after(1, episodes)
    }

    /// As [`step`](Self::step), on what follows each episode's first `prompt` tokens.
    pub fn step_after(&mut self, prompt: usize, episodes: &[Vec<u32>]) -> Result<f32> {
        let episodes = episodes.iter().map(|tokens| {
            let mut episode = Trajectory::default();
            episode.observe(&tokens[..prompt]);
            tokens[prompt..].iter().for_each(|&token| episode.push(token, 0.0, 0));
            episode
        });
        let groups = [ScoredGroup { staleness: 0, episodes: episodes.collect() }];
        let input = self.objective.pack(&groups, self.state.version, self.rate)?.feed.upload()?;
        Ok(self.state.advance(&input)?.sums.to_vec()?[2])
    }
}
