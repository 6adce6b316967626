//! A device's peak memory, counted from the arrays that the programs hold at once.
//!
//! Each term names arrays of `model::step`, `model::transformer` or `model::sampler`. Nothing here
//! depends on the chip, but two terms follow how XLA's GPU compiler lays those arrays out.

use super::adapter::Parameters;
use super::cache::{PAGE_TOKENS, cache_block_pages, cache_pages};
use super::planner::{Proposal, Widths};
use super::transformer::{attention_tile, logits_tile};
use super::{FSDP, Job, Module, Parameter, Platform};

/// The compiler's schedule and padding are its own, so a plan must fit with this much to spare.
const MARGIN: f64 = 0.1;
const FLOAT32: f64 = 4.0;

/// Bytes on one device, at the step's peak.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Memory {
    /// The float32 weights, the next version of them, and their bfloat16 copy; and those that no
    /// step changes: a sampler's, a frozen model and a reference.
    pub weights: u64,
    /// AdamW's two moments.
    pub optimizer: u64,
    /// The summed gradient, unless it lies where the next weights will.
    pub gradients: u64,
    /// What the backward pass keeps of every layer; or the sampler's key-value cache.
    pub activations: u64,
    /// The layer being computed, or the logits, with their gathered matrices.
    pub workspace: u64,
    /// What lies on the device outside the program: the weights of the step that is queued behind
    /// it, an older version that is still being published, and a checkpoint's snapshot.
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

impl Proposal<'_> {
    pub(super) fn memory(&self) -> Memory {
        match self.workload.job {
            Job::Train => self.training_memory(),
            Job::Sample { prefill_rows, prefill_tokens } => {
                let decode = self.sampler_workspace(self.rows, 1);
                let prefill = self.sampler_workspace(prefill_rows.min(self.rows), prefill_tokens);
                let Widths { layers, keys, .. } = self.widths();
                let Parameters { frozen, trained } = self.parameters;
                let token_bytes = layers * 2.0 * keys * self.activation_bytes();
                Memory {
                    weights: (self.held(frozen) + self.held(trained)) as u64,
                    activations: (self.cache_tokens() * token_bytes) as u64,
                    workspace: decode.max(prefill) as u64,
                    ..Memory::default()
                }
            }
        }
    }

    fn training_memory(&self) -> Memory {
        let Parameters { frozen, trained } = self.parameters;
        let copy = FLOAT32 * self.elements(trained, |_| true);
        let reference = if self.workload.reference { self.held(trained) } else { 0.0 };
        // The layers' matrices in bfloat16 are made once for all turns. The host rounds as it multiplies.
        let rounded = match self.activation_bytes() < FLOAT32 {
            true => self.element_bytes() * self.elements(trained, Parameter::is_stacked),
            false => 0.0,
        };
        // These compilers sum the gradient in the memory of the next weights, unless a loop over
        // updates carries those.
        let sums_in_place = (self.is_gpu() || self.is_host) && self.workload.updates == 1;
        let gradients = if sums_in_place { 0.0 } else { copy };
        let workspace = self.layer_workspace().max(self.logits_workspace());
        // The CPU plugin runs one step at a time, and so queues none.
        let spare_copies = if self.is_host { 1.0 } else { 2.0 };
        Memory {
            weights: (2.0 * copy + rounded + self.held(frozen) + reference) as u64,
            optimizer: (2.0 * copy) as u64,
            gradients: gradients as u64,
            activations: self.kept() as u64,
            workspace: workspace as u64,
            reserve: (copy * (spare_copies + if self.workload.snapshot { 3.0 } else { 0.0 }))
                as u64,
        }
    }

    /// Each layer's input. Without recomputation also its products: queries, keys, values, the
    /// attention's result before and after its matrix, gate, up, the feed-forward result if
    /// that is normalised, and a short row's scores.
    fn kept(&self) -> f64 {
        let Widths { layers, stream, queries, keys, inner, .. } = self.widths();
        let mut kept = self.tokens() * stream;
        if !self.recompute {
            kept += self.tokens() * (2.0 * queries + 2.0 * keys + stream + 2.0 * inner);
            let mut block = self.workload.shape.family.block();
            if block.any(|(module, ..)| module == Module::AfterFeedForwardNorm) {
                kept += self.tokens() * stream;
            }
            let is_short = attention_tile(self.workload.row_length).is_none();
            kept += if is_short { self.scores() } else { 0.0 };
        }
        self.activation_bytes() * layers * kept
    }

    /// In a layer's backward pass its normalisations each have an input, a result and a
    /// gradient, and so do the heads. Then comes the larger of its halves: gate, up, their
    /// product and two gradients, with two unscattered matrix gradients; or a tile's scores,
    /// their softmax and two gradients.
    fn layer_workspace(&self) -> f64 {
        let Widths { hidden, queries, keys, inner, normalized, matrices, .. } = self.widths();
        let (width, tokens) = (self.activation_bytes(), self.tokens());
        let around = width * tokens * 3.0 * (normalized + queries + 2.0 * keys);
        let gate_and_up = self.gathered(2.0 * hidden * inner);
        let unscattered = if self.trains_the_model() { gate_and_up } else { 0.0 };
        let feed_forward =
            width * 5.0 * tokens * inner + unscattered + self.transposed(gate_and_up);
        let halves = feed_forward.max(4.0 * FLOAT32 * self.scores());
        self.gathered(matrices) + around + halves + self.tile_lists()
    }

    /// What lists the tiles that each tile sees: about eight arrays with a number for each pair in a
    /// row. It counts only in rows of a million tokens.
    fn tile_lists(&self) -> f64 {
        let length = self.workload.row_length;
        let Some(side) = attention_tile(length) else { return 0.0 };
        8.0 * FLOAT32 * self.tokens() * length as f64 / (side * side) as f64
    }

    /// Before the layers' turn: the output matrix and its gradient, the last layer's output with
    /// its gradient, and a tile of logits. A frozen matrix needs no rounding and has no gradient.
    fn logits_workspace(&self) -> f64 {
        let Widths { hidden, vocabulary, .. } = self.widths();
        let (width, tokens) = (self.activation_bytes(), self.tokens());
        let gathered = self.gathered(hidden * vocabulary);
        let tables =
            if self.trains_the_model() { 2.0 * width * hidden * vocabulary } else { gathered };
        let (positions, breadth) = logits_tile(tokens as usize, vocabulary as usize);
        tables
            + self.transposed(gathered)
            + tokens * hidden * (2.0 * width + FLOAT32)
            + FLOAT32 * breadth as f64 * (hidden + positions as f64)
    }

    /// The tokens that go through a device at once.
    fn tokens(&self) -> f64 {
        self.rows as f64 * self.workload.row_length as f64
    }

    /// The elements of one tile of scores, or of all where rows are too short for tiles.
    fn scores(&self) -> f64 {
        let length = self.workload.row_length;
        let pairs = attention_tile(length)
            .map_or(length as f64 * self.tokens(), |side| (side * side) as f64);
        self.widths().heads * pairs
    }

    fn trains_the_model(&self) -> bool {
        self.workload.adapter.is_none()
    }

    fn activation_bytes(&self) -> f64 {
        if self.is_host { FLOAT32 } else { self.element_bytes() }
    }

    fn is_gpu(&self) -> bool {
        self.platform == Some(Platform::Gpu)
    }

    /// A GPU gathers only along an outermost dimension. So of matrices that are split along their
    /// inputs, and whose `gathered` bytes these are, it holds a transposed copy too.
    fn transposed(&self, gathered: f64) -> f64 {
        if self.is_gpu() { gathered } else { 0.0 }
    }

    /// What a sampler's pool of pages holds.
    pub(super) fn cache_tokens(&self) -> f64 {
        let pages = cache_pages(self.workload.cache_tokens, self.rows, self.workload.row_length);
        pages as f64 * PAGE_TOKENS as f64
    }

    /// For a call on `rows` sequences with `tokens` each.
    fn sampler_workspace(&self, rows: usize, tokens: usize) -> f64 {
        let Widths { hidden, heads, keys, inner, vocabulary, matrices, .. } = self.widths();
        let [rows, tokens] = [rows as f64, tokens as f64];
        let table_pages = self.workload.row_length.div_ceil(PAGE_TOKENS);
        let block = (cache_block_pages(table_pages) * PAGE_TOKENS) as f64;
        // The rows' keys and values are copied out of the cache, a block of pages at a time.
        let attention =
            rows * block * (2.0 * keys * self.activation_bytes() + tokens * heads * FLOAT32);
        let layer = self.gathered(matrices)
            + attention
            + self.activation_bytes() * rows * tokens * 2.0 * (hidden + inner);
        let table = self.gathered(hidden * vocabulary);
        layer.max(table + self.transposed(table) + 2.0 * FLOAT32 * rows * vocabulary)
    }

    /// The bytes of `parameters` that no step changes. Their matrices are as narrow as the products.
    fn held(&self, parameters: &[Parameter]) -> f64 {
        self.element_bytes() * self.elements(parameters, Parameter::is_matrix)
            + FLOAT32 * self.elements(parameters, |it| !it.is_matrix())
    }

    /// The bytes of `elements` that are put together over `fsdp`. Without that they are used in place.
    fn gathered(&self, elements: f64) -> f64 {
        if self.size(FSDP) > 1.0 { self.element_bytes() * elements } else { 0.0 }
    }
}
