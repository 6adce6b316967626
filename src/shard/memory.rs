//! A device's peak memory, counted from the arrays that the programs hold at once.
//!
//! Each term names arrays of `model::step`, `model::transformer` or `model::sampler`. Nothing here
//! depends on the chip.

use super::planner::{Candidate, Part};
use super::transformer::{attention_tile, logits_tile};
use super::{FSDP, Job, Parameter};

/// The compiler's schedule and padding are its own, so a plan must fit with this much to spare.
const MARGIN: f64 = 0.1;
const FLOAT32: f64 = 4.0;

/// Bytes on one device, at the step's peak.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Memory {
    /// The float32 weights, the next version of them, and their bfloat16 copy.
    pub weights: u64,
    /// AdamW's two moments.
    pub optimizer: u64,
    /// The summed gradient, and one micro-batch's.
    pub gradients: u64,
    /// What the backward pass keeps of every layer; or the sampler's key-value cache.
    pub activations: u64,
    /// The layer being computed, or the logits, with their gathered matrices.
    pub workspace: u64,
    /// What lies on the device outside the program: the weights of the step that is queued behind
    /// it, and a checkpoint's snapshot.
    pub reserve: u64,
}

impl Memory {
    /// The parts of the peak, by name.
    pub fn kinds(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("weights", self.weights),
            ("optimizer", self.optimizer),
            ("gradients", self.gradients),
            ("activations", self.activations),
            ("workspace", self.workspace),
        ]
    }

    /// The program's own peak, which is what a compiler reports.
    pub fn peak(&self) -> u64 {
        self.kinds().iter().fold(0, |sum, kind| sum.saturating_add(kind.1))
    }

    /// What a device must have for the plan to count as fitting: the peak with a margin of a
    /// tenth, and the reserve.
    pub fn required(&self) -> u64 {
        ((self.peak() as f64 * (1.0 + MARGIN)) as u64).saturating_add(self.reserve)
    }
}

impl Candidate<'_> {
    pub(super) fn memory(&self) -> Memory {
        match self.workload.job {
            Job::Train => self.training_memory(),
            Job::Sample { prefill_rows, prefill_tokens } => {
                let decode = self.sampler_workspace(self.rows, 1);
                let prefill = self.sampler_workspace(prefill_rows.min(self.rows), prefill_tokens);
                let Part { layers, keys, .. } = self.part();
                let positions = self.rows as f64 * self.workload.row_length as f64;
                Memory {
                    weights: (FLOAT32 * self.stored(|_| true) + self.rounded_copy()) as u64,
                    activations: (positions * layers * 2.0 * keys * self.width()) as u64,
                    workspace: decode.max(prefill) as u64,
                    ..Memory::default()
                }
            }
        }
    }

    fn training_memory(&self) -> Memory {
        let Part { layers, hidden, stream, heads, queries, keys, inner, vocabulary, matrices } =
            self.part();
        let (width, length) = (self.width(), self.workload.row_length as f64);
        let (tokens, copy) = (self.rows as f64 * length, FLOAT32 * self.stored(|_| true));
        let side = attention_tile(self.workload.row_length);
        let scores = heads * side.map_or(length * tokens, |side| (side * side) as f64);

        // Each layer's input. Without recomputation also its products: queries, keys, values, the
        // attention's result before and after its matrix, gate, up, and a short row's scores.
        let mut kept = tokens * stream;
        if !self.recompute {
            kept += tokens * (2.0 * queries + 2.0 * keys + stream + 2.0 * inner);
            kept += if side.is_none() { scores } else { 0.0 };
        }

        // In a layer's backward pass its two normalisations each have an input, a result and a
        // gradient, and so do the heads. Then comes the larger of its halves: gate, up, their
        // product and two gradients, with two unscattered matrix gradients; or a tile's scores,
        // their softmax and two gradients.
        let around = width * tokens * (6.0 * hidden + 3.0 * (queries + 2.0 * keys));
        let feed_forward = width * 5.0 * tokens * inner + self.gathered(2.0 * hidden * inner);
        let layer = self.gathered(matrices) + around + feed_forward.max(4.0 * FLOAT32 * scores);
        let layer_gradients = width * self.stored(Parameter::is_stacked);
        // Before that: the output matrix and its gradient, the last layer's output with its gradient,
        // and a tile of logits.
        let tile = logits_tile(tokens as usize, vocabulary as usize);
        let logits = width * hidden * vocabulary * 2.0
            + tokens * hidden * (2.0 * width + FLOAT32)
            + FLOAT32 * tile.1 as f64 * (hidden + tile.0 as f64);
        let (workspace, fresh_gradients) =
            if logits > layer + layer_gradients { (logits, 0.0) } else { (layer, layer_gradients) };
        Memory {
            weights: (2.0 * copy + self.rounded_copy()) as u64,
            optimizer: (2.0 * copy) as u64,
            gradients: (copy + fresh_gradients) as u64,
            activations: (width * layers * kept) as u64,
            workspace: workspace as u64,
            reserve: (copy * if self.workload.snapshot { 4.0 } else { 1.0 }) as u64,
        }
    }

    /// For a call on `rows` sequences with `tokens` each.
    fn sampler_workspace(&self, rows: usize, tokens: usize) -> f64 {
        let Part { hidden, heads, keys, inner, vocabulary, matrices, .. } = self.part();
        let (rows, tokens, length) = (rows as f64, tokens as f64, self.workload.row_length as f64);
        // The rows' keys and values are copied out of the cache, a layer at a time.
        let attention = rows * length * (2.0 * keys * self.width() + tokens * heads * FLOAT32);
        let layer = self.gathered(matrices)
            + attention
            + self.width() * rows * tokens * 2.0 * (hidden + inner);
        layer.max(self.gathered(hidden * vocabulary) + 2.0 * FLOAT32 * rows * vocabulary)
    }

    /// The bytes of the layers' matrices in bfloat16, which are made once for all turns.
    fn rounded_copy(&self) -> f64 {
        if self.workload.bfloat16 { 2.0 * self.stored(Parameter::is_stacked) } else { 0.0 }
    }

    /// The bytes of `elements` that are put together over `fsdp`. Without that they are used in place.
    fn gathered(&self, elements: f64) -> f64 {
        if self.size(FSDP) > 1.0 { self.width() * elements } else { 0.0 }
    }
}
