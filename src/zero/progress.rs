//! The recipe's part of a checkpoint, beside the window.

use serde::{Deserialize, Serialize};

use super::ladder::Ladder;
use super::{Games, Method, Settings};
use crate::error::{At, Result};
use crate::model::TowerShape;
use crate::run::{Checkpoint, Pinned};

#[derive(Serialize, Deserialize)]
pub(super) struct SelfPlayProgress {
    pub(super) network: TowerShape,
    method: Method,
    /// Whether any supervised start is over.
    pub(super) has_played: bool,
    pub(super) games: Games,
    pub(super) ladder: Ladder,
}

impl SelfPlayProgress {
    pub(super) fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let progress: Self = checkpoint.progress().at("it is no run of self-play")?;
        progress.network.check().map(|()| progress)
    }

    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            network: settings.network.clone(),
            method: settings.optimizer.method,
            has_played: settings.start.examples.as_os_str().is_empty(),
            games: Games::default(),
            ladder: Ladder::default(),
        }
    }

    /// Refuses the settings that the saved weights and moments do not fit.
    pub(super) fn check(&self, settings: &Settings) -> Result<()> {
        let pinned = |network: &TowerShape, method: Method| {
            Pinned::default().with("network", network).with("optimizer.method", method)
        };
        pinned(&settings.network, settings.optimizer.method)
            .check(&pinned(&self.network, self.method))
    }
}
