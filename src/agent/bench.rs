//! The learner's step without actors, for the benchmarks.

use super::admission::ScoredGroup;
use super::objective::{Goal, Objective};
use super::trajectory::Trajectory;
use super::{Average, Settings};
use crate::error::Result;
use crate::model::pretrained::Source;
use crate::model::step::State;
use crate::model::weights::{Transit, total_bytes};
use crate::model::{Architecture, Weights};
use crate::spmd::Devices;

/// Not part of the API: any release may change it.
pub struct StepBench {
    devices: Devices,
    architecture: Architecture,
    settings: Settings,
    objective: Objective,
    /// Compiled when it is first needed.
    forward_only: Option<Objective>,
    state: State,
    published: Vec<u8>,
}

impl StepBench {
    /// Compiles the step that lowers the mean cross-entropy of tokens.
    pub fn new(model: &Source, settings: &Settings) -> Result<Self> {
        let devices = settings.learner.device.open()?;
        let mut settings = settings.clone();
        settings.loss.average = Some(Average::Tokens);
        settings.learner.precision = settings.learner.precision.on(&devices);
        let architecture = model.architecture().clone();
        let parameters = architecture.parameters(devices.mesh())?.trained;
        Ok(Self {
            objective: Objective::new(&devices, &architecture, &settings, Goal::Imitation, None)?,
            forward_only: None,
            state: State::new(&devices, &parameters, model.load(&devices)?)?,
            published: Vec::new(),
            devices,
            architecture,
            settings,
        })
    }

    /// Those that it trains and publishes on.
    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    /// Packs, uploads and trains on all but each episode's first token, and returns the loss.
    pub fn step(&mut self, episodes: &[Vec<u32>]) -> Result<f32> {
        self.step_after(1, episodes)
    }

    /// As [`step`](Self::step), on what follows each episode's first `prompt` tokens.
    pub fn step_after(&mut self, prompt: usize, episodes: &[Vec<u32>]) -> Result<f32> {
        advance(&mut self.state, &mut self.objective, &self.settings, prompt, episodes)
    }

    /// As [`step_after`](Self::step_after), with no backward pass.
    pub fn forward_after(&mut self, prompt: usize, episodes: &[Vec<u32>]) -> Result<f32> {
        let Self { devices, architecture, settings, forward_only, state, .. } = self;
        let objective = match forward_only {
            Some(objective) => objective,
            None => forward_only.insert(Objective::new(
                devices,
                architecture,
                settings,
                Goal::ForwardOnly,
                None,
            )?),
        };
        advance(state, objective, settings, prompt, episodes)
    }

    /// The weights as an actor gets them: rounded into host memory, and uploaded from there.
    pub fn publish(&mut self) -> Result<Weights> {
        let precision = self.settings.actors.sampler.precision.on(&self.devices);
        let parameters = self.architecture.parameters(self.devices.mesh())?.trained;
        let layouts = precision.layouts(&parameters);
        self.published.resize(total_bytes(&layouts), 0);
        self.state.weights.gather(&layouts, &mut self.published)?;
        let transit = Transit::new(&parameters, precision, precision);
        Weights::scatter(&self.devices, &transit, self.published.len(), |offset, run| {
            run.copy_from_slice(&self.published[offset..][..run.len()]);
            Ok(())
        })
    }
}

fn advance(
    state: &mut State,
    objective: &mut Objective,
    settings: &Settings,
    prompt: usize,
    episodes: &[Vec<u32>],
) -> Result<f32> {
    let episodes = episodes.iter().map(|tokens| {
        let mut episode = Trajectory::default();
        episode.observe(&tokens[..prompt]);
        tokens[prompt..].iter().for_each(|&token| episode.push(token, 0.0, 0));
        episode
    });
    let group = ScoredGroup { staleness: 0, episodes: episodes.collect() };
    let groups = Vec::from_iter((!group.episodes.is_empty()).then_some(group));
    let input =
        objective.pack(&groups, state.version, settings.optimizer.learning_rate)?.feed.upload()?;
    Ok(state.advance(&input)?.sums.to_vec()?[2])
}
