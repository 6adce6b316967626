//! Go, as one of the recipe's games, and its extras: ownership, an engine, GTP and matches.

mod engine;
mod example;
pub mod examples;
mod gtp;
mod matches;
mod network;
mod scored;
mod self_play;

pub use engine::{Decision, Engine};
pub(super) use examples::supervised_window;
pub use matches::{GamesFile, Match, Opponent, Score};
pub use network::GoNetwork;
pub(super) use scored::{SCORE_WEIGHT, ScoredGame};
pub(super) use self_play::{GoExamples, first_state};

/// What the setting `game` calls it.
pub(super) const NAME: &str = "go";
