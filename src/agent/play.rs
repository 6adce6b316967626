//! What an actor and an evaluation ask of whatever plays their episodes.

use std::path::Path;
use std::time::Duration;

use super::Settings;
use super::environment::Environment;
use super::order::GroupOrder;
use super::player::Player;
use super::trajectory::Trajectory;
use crate::error::Result;
use crate::model::{Architecture, Weights};
use crate::spmd::Devices;

/// What episodes are played on.
#[derive(Clone, Copy)]
pub(super) struct Stage<'a> {
    pub(super) devices: &'a Devices,
    pub(super) architecture: &'a Architecture,
    /// The folder with the tokenizer.
    pub(super) model: Option<&'a Path>,
    pub(super) settings: &'a Settings,
    pub(super) restart: u32,
}

/// Many episodes in flight. No method waits for one of them.
pub(super) trait Play {
    fn has_room(&self, episodes: usize) -> bool;

    fn start(&mut self, order: GroupOrder) -> Result<()>;

    /// Whether any episode waits for the model.
    fn can_step(&self) -> bool;

    /// Runs the model once.
    fn step(&mut self, version: u64, weights: &Weights) -> Result<()>;

    /// Takes in what has come from outside, up to something that ends an episode.
    fn finished(&mut self) -> Result<Option<Trajectory>>;

    /// How long until there may be something to do, if anything is under way.
    fn spare_time(&self) -> Option<Duration>;
}

/// A player, with the environment that answers its turns.
pub(super) struct InEnvironment<'a> {
    pub(super) player: &'a mut Player,
    pub(super) environment: &'a mut dyn Environment,
}

impl Play for InEnvironment<'_> {
    fn has_room(&self, episodes: usize) -> bool {
        self.player.has_room(episodes, self.environment)
    }

    fn start(&mut self, order: GroupOrder) -> Result<()> {
        self.player.start(order, self.environment);
        Ok(())
    }

    fn can_step(&self) -> bool {
        self.player.can_step()
    }

    fn step(&mut self, version: u64, weights: &Weights) -> Result<()> {
        self.player.step(version, weights, self.environment)
    }

    fn finished(&mut self) -> Result<Option<Trajectory>> {
        self.player.finished(self.environment)
    }

    fn spare_time(&self) -> Option<Duration> {
        self.player.spare_time(self.environment)
    }
}

/// What plays with the user's agent.
#[cfg(feature = "serve")]
pub(super) fn with_agent(stage: Stage<'_>) -> Result<Box<dyn Play>> {
    Ok(Box::new(super::agents::AgentPlayer::new(stage)?))
}

#[cfg(not(feature = "serve"))]
pub(super) fn with_agent(_: Stage<'_>) -> Result<Box<dyn Play>> {
    Err(crate::Error::new(
        crate::ErrorKind::Unsupported,
        "the task `agent` needs the feature `serve`",
    ))
}
