//! What a run reports.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::messages::{Effort, Played};
use super::{Elo, Stop};
use crate::run::Flow;

/// Something that happened in a run.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A phase begins, or something deserves the user's attention.
    Note(&'a str),
    /// So many examples have been read for the supervised start.
    Reading(u64),
    /// The learner waits for examples, and self-play has come so far.
    Waiting(&'a Games),
    /// A step has ended.
    Step(&'a StepMetrics),
    /// A match has ended.
    Rated(&'a Rating),
    /// This checkpoint is on disk.
    Saved(&'a Path),
}

/// All self-play so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Games {
    /// Finished games.
    pub games: u64,
    /// Their moves.
    pub moves: u64,
    /// The examples that they gave.
    pub examples: u64,
    /// Those that Black won.
    pub black_wins: u64,
    /// Those that ended by resignation.
    pub resignations: u64,
    /// Those that were played out although a player would have resigned.
    pub played_out: u64,
    /// Of those, the ones that this player did not lose.
    pub false_resignations: u64,
    /// Positions that the network evaluated.
    pub evaluations: u64,
    /// The time that all workers have spent on it.
    pub self_play_seconds: f64,
    /// The part of that outside the device's calls: trees, rules and input planes.
    pub tree_seconds: f64,
    /// Records that arrived damaged.
    pub discarded_records: u64,
}

impl Games {
    pub(super) fn add(&mut self, played: &Played, effort: &Effort, examples: usize) {
        self.games += 1;
        self.moves += played.moves as u64;
        self.examples += examples as u64;
        self.black_wins += u64::from(played.black_won);
        self.resignations += u64::from(played.resigned);
        self.played_out += u64::from(played.resignation_was_false.is_some());
        self.false_resignations += u64::from(played.resignation_was_false == Some(true));
        self.evaluations += effort.evaluations;
        self.self_play_seconds += effort.seconds;
        self.tree_seconds += effort.seconds - effort.device_seconds;
    }
}

/// One step, as a line of `metrics.jsonl`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StepMetrics {
    /// The version that the step made.
    pub step: u64,
    /// How often the run has been resumed. Steps after a checkpoint come again under the next number.
    pub restart: u32,
    /// The time of training, over all resumes.
    pub seconds: f64,
    /// The share of the run that is over, or 0 if it has no limit.
    pub done: f64,
    /// Whether it trained on `start.examples`.
    pub supervised: bool,
    /// The loss.
    pub loss: f32,
    /// The policy's cross-entropy.
    pub policy_loss: f32,
    /// The value's squared error.
    pub value_loss: f32,
    /// The ownership's cross-entropy. An example without ownership counts as 0.
    pub ownership_loss: f32,
    /// The mean entropy of the network's policy, in nats.
    pub entropy: f32,
    /// The gradient's norm before clipping.
    pub gradient_norm: f32,
    /// The learning rate.
    pub learning_rate: f64,
    /// The examples in the window.
    pub window: usize,
    /// The steps since the weights that the latest game began with.
    pub staleness: u64,
    /// The time that the step took on the device.
    pub step_seconds: f64,
    /// [`Summary::learner_busy`] so far.
    pub learner_busy: f64,
    /// Programs that the learner has compiled.
    pub compiles: u64,
    /// Idle time on each side, and the ring's depth.
    #[serde(flatten)]
    pub flow: Flow,
    /// Self-play so far.
    #[serde(flatten)]
    pub games: Games,
}

/// A match between two networks of the run, as a line of `metrics.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rating {
    /// The step of the new network.
    pub step: u64,
    /// That of the network that it played.
    pub reference: u64,
    /// Its share of the points.
    pub score: f64,
    /// How far it is ahead of that one.
    pub gain: Elo,
    /// The sum of the gains since the run's first network.
    pub elo: f64,
    /// Whether it passed the gate, and is the next one to beat.
    pub accepted: bool,
}

/// A run that has ended.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Why it ended.
    pub stop: Stop,
    /// The final version.
    pub steps: u64,
    /// The time of training, over all resumes.
    pub seconds: f64,
    /// The share of the time from the first step's start to the last one's end in which a step
    /// was executing on the device, since the last resume.
    pub learner_busy: f64,
    /// The mean time of a step on the device.
    pub step_seconds: f64,
    /// All self-play.
    #[serde(flatten)]
    pub games: Games,
    /// Every match, in order.
    pub ratings: Vec<Rating>,
    /// The network to play with: the last one, or with gating the last that was accepted.
    pub network: PathBuf,
    /// That network's step.
    pub network_step: u64,
    /// The last checkpoint.
    pub checkpoint: Option<PathBuf>,
}
