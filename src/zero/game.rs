//! All that the recipe asks of a game: a worker plays it, and the learner reads its examples.

use super::Settings;
use super::leaf::Leaf;
use super::objective::ExampleBatch;
use crate::error::Result;
use crate::random::Random;

/// A longer game leaves only so many examples, so that its record has a bound.
pub(super) const MAX_EXAMPLES: usize = 1024;

/// A state of a game that workers play.
pub(super) trait SelfPlayGame: Leaf {
    /// A position and its policy, which wait for the game's end.
    type Example;

    /// This first state as one game of self-play has it.
    fn varied(&self, _settings: &Settings, _random: &mut Random) -> Result<Self> {
        Ok(self.clone())
    }

    /// The number of moves after which a game is judged as it stands.
    fn max_moves(&self) -> usize;

    /// That judgement, or the result of a game that is over, for the player to move.
    fn result(&self) -> Result<f32>;

    /// The value of the later searches looks ahead by about so many moves.
    fn horizon(&self) -> f32;

    fn example(&self, policy: Vec<f32>) -> Result<Self::Example>;

    /// Appends an example of the game that has ended in this state.
    fn encode(&self, example: Self::Example, targets: ValueTargets, bytes: &mut Vec<u8>);

    /// That game, as the run's folder keeps it.
    fn record(&self, game: &FinishedGame) -> String;
}

/// For the player to move in an example.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ValueTargets {
    pub(super) result: f32,
    /// The values that the later searches found, fading into the result.
    pub(super) search_value: f32,
    /// Whether the game was played to its end.
    pub(super) is_counted: bool,
}

pub(super) struct FinishedGame {
    pub(super) moves: Vec<usize>,
    /// For the player who moved first.
    pub(super) result: f32,
    pub(super) resigned: bool,
    /// The version of the weights that it began with.
    pub(super) version: u64,
}

/// A game's examples, as the learner stores and draws them.
pub(super) trait ExampleFormat {
    /// The size of each.
    fn bytes(&self) -> usize;

    fn max_moves(&self) -> usize;

    /// That of the files of [`SelfPlayGame::record`].
    fn extension(&self) -> &'static str;

    /// Adds `example` to `batch`, under a symmetry that `random` picks.
    fn push(&self, example: &[u8], random: &mut Random, batch: &mut ExampleBatch) -> Result<()>;
}

/// Shares of 1 in 16 bits each.
pub(super) fn encode_policy(policy: &[f32], bytes: &mut Vec<u8>) {
    let shares = policy.iter().map(|share| (share * f32::from(u16::MAX)).round() as u16);
    bytes.extend(shares.flat_map(u16::to_le_bytes));
}

pub(super) fn decode_policy(bytes: &[u8]) -> Vec<f32> {
    let shares = bytes.as_chunks().0.iter().map(|&word| f32::from(u16::from_le_bytes(word)));
    let total = shares.clone().sum::<f32>().max(1.0);
    shares.map(|share| share / total).collect()
}

pub(super) fn damaged_example() -> crate::Error {
    crate::Error::new(crate::ErrorKind::Corrupt, "an example is damaged, or of a newer format")
}
