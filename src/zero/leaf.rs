//! From the leaves of a search to a network's input, and from its output back.

use crate::error::{Error, ErrorKind, Result};
use crate::mcts;
use crate::model::evaluator::{PositionBatch, Prediction, Widths};
use crate::random::Random;

/// A state that a network can evaluate.
pub(super) trait Leaf: mcts::Game + Send + Sync {
    /// How many there are. The first is the identity.
    fn symmetries(&self) -> usize;

    fn write_input(&self, symmetry: usize, words: &mut [u32], scalars: &mut [f32]) -> Result<()>;

    /// Writes the `logits` for the board as it really lies, and returns the state's worth.
    fn read_output(&self, symmetry: usize, found: &Prediction<'_>, logits: &mut [f32]) -> f32;
}

/// What a network says of some leaves, each for its player to move. Use it again and again.
#[derive(Default)]
pub(super) struct Evaluations {
    pub(super) batch: PositionBatch,
    /// `[leaves, actions]`
    pub(super) logits: Vec<f32>,
    pub(super) values: Vec<f32>,
    symmetries: Vec<usize>,
    widths: Option<Widths>,
}

impl Evaluations {
    /// `seed` picks each leaf's symmetry; without one there is none. `compute` runs the network.
    pub(super) fn evaluate<'a, L: Leaf + 'a>(
        &mut self,
        widths: Widths,
        leaves: impl Iterator<Item = &'a L> + Clone,
        seed: Option<u64>,
        compute: impl FnOnce(&mut PositionBatch) -> Result<()>,
    ) -> Result<()> {
        self.widths = Some(widths);
        let Self { batch, logits, values, symmetries, .. } = self;
        let count = leaves.clone().count();
        batch.words.resize(count * widths.words, 0);
        batch.scalars.resize(count * widths.scalars, 0.0);
        symmetries.clear();
        let inputs =
            batch.words.chunks_mut(widths.words).zip(batch.scalars.chunks_mut(widths.scalars));
        for (place, (leaf, (words, scalars))) in leaves.clone().zip(inputs).enumerate() {
            let key = leaf.key().unwrap_or(place as u64);
            let symmetry = seed.map_or(0, |seed| Random::new(seed ^ key).below(leaf.symmetries()));
            leaf.write_input(symmetry, words, scalars)?;
            symmetries.push(symmetry);
        }
        compute(batch)?;

        let is_finite = batch.outputs.iter().fold(true, |all, it| all & it.is_finite());
        if batch.outputs.len() != count * widths.outputs() || !is_finite {
            return Err(Error::new(ErrorKind::NotFinite, "the network's output is not finite"));
        }
        logits.resize(count * widths.actions, 0.0);
        values.clear();
        let outputs = batch.outputs.chunks(widths.outputs()).zip(logits.chunks_mut(widths.actions));
        for ((leaf, &symmetry), (row, logits)) in leaves.zip(&*symmetries).zip(outputs) {
            values.push(leaf.read_output(symmetry, &widths.prediction(row), logits));
        }
        Ok(())
    }

    /// Each leaf's symmetry, and what the network saw through it.
    pub(super) fn predictions(&self) -> impl Iterator<Item = (usize, Prediction<'_>)> {
        let widths = self.widths.expect("an evaluation");
        let rows = self.batch.outputs.chunks(widths.outputs());
        self.symmetries.iter().copied().zip(rows.map(move |row| widths.prediction(row)))
    }
}
