//! What the learner and its workers tell each other.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::archive::network_name;
use super::game::{ExampleFormat, MAX_EXAMPLES};

/// Networks are named by their step, and lie in the run's folder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum WorkerOrder {
    /// From now on, play with this network, or else with the newest weights.
    Play(Option<u64>),
    /// Play a match once, and then go on.
    Match { candidate: u64, reference: u64 },
}

/// Each order has a seed of its own, so that no restarted worker repeats a game.
#[derive(Serialize, Deserialize)]
pub(super) struct SeededOrder {
    pub(super) order: WorkerOrder,
    pub(super) seed: u64,
}

impl WorkerOrder {
    /// The networks that the order names.
    pub(super) fn files(self) -> Vec<String> {
        match self {
            Self::Play(step) => step.map(network_name).into_iter().collect(),
            Self::Match { candidate, reference } => [candidate, reference].map(network_name).into(),
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum WorkerReport {
    /// The game's examples follow.
    Game(Played, Effort),
    /// The candidate's points: 1 for a win, and a half for a draw.
    Match { candidate: u64, points: f64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Played {
    /// As the run's folder keeps it.
    pub(super) record: String,
    pub(super) moves: usize,
    pub(super) first_player_won: bool,
    pub(super) resigned: bool,
    /// If a player would have resigned and played on, whether that player then escaped defeat.
    pub(super) resignation_was_false: Option<bool>,
    pub(super) version: u64,
    /// By its worker's clock.
    pub(super) begun: SystemTime,
    pub(super) ended: SystemTime,
}

/// A worker's self-play since its last report.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Effort {
    pub(super) evaluations: u64,
    pub(super) seconds: f64,
    pub(super) device_seconds: f64,
}

impl WorkerReport {
    pub(super) fn max_record_bytes(format: &dyn ExampleFormat) -> usize {
        let moves = format.max_moves() + 1;
        1024 + 8 * moves + moves.min(MAX_EXAMPLES) * format.bytes()
    }
}
