//! What a run reports.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Elo;
use super::messages::{Effort, Played};
use crate::run::{self, step_metrics, summary};

/// Something that happened in a run.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A phase begins, or something deserves the user's attention.
    Note(&'a str),
    /// This many examples have been read for the supervised start.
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
    /// Those that Black won, or in another game the player who began.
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
    /// The part of self-play that is spent outside the network: trees, rules and input planes.
    pub tree_seconds: f64,
    /// Records that arrived damaged.
    pub discarded_records: u64,
}

impl Games {
    pub(super) fn add(&mut self, played: &Played, effort: &Effort, examples: usize) {
        self.games += 1;
        self.moves += played.moves as u64;
        self.examples += examples as u64;
        self.black_wins += u64::from(played.first_player_won);
        self.resignations += u64::from(played.resigned);
        self.played_out += u64::from(played.resignation_was_false.is_some());
        self.false_resignations += u64::from(played.resignation_was_false == Some(true));
        self.evaluations += effort.evaluations;
        self.self_play_seconds += effort.seconds;
        self.tree_seconds += effort.seconds - effort.device_seconds;
    }
}

step_metrics! {
    /// One step, as a line of `metrics.jsonl`.
    StepMetrics {
        /// Whether it trained on `start.examples`.
        supervised: bool,
        /// The policy's cross-entropy.
        policy_loss: f32,
        /// The value's squared error.
        value_loss: f32,
        /// The ownership's cross-entropy. An example without ownership counts as 0.
        ownership_loss: f32,
        /// The mean entropy of the network's policy, in nats.
        entropy: f32,
        /// The examples in the window.
        window: usize,
        /// The steps since the weights that the latest game began with.
        staleness: u64,
        /// Self-play so far.
        #[serde(flatten)]
        games: Games,
    }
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

summary! {
    /// A run that has ended.
    Summary {
        /// All self-play.
        #[serde(flatten)]
        games: Games,
        /// Every match, in order.
        ratings: Vec<Rating>,
        /// The network to play with: the last one, or with gating the last that was accepted.
        network: PathBuf,
        /// That network's step.
        network_step: u64,
    }
}
