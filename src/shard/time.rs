//! An estimate of a step's time: the products near the chip's peak, the traffic of everything else
//! at its memory's bandwidth, and the collectives at its links'.
//!
//! Gathering weights overlaps with that work, since it depends on none of it. The activations'
//! collectives and the final sum of gradients do not.

use std::fmt;

use super::planner::{Proposal, Widths};
use super::topology::Links;
use super::transformer::attention_tile;
use super::{DATA, FSDP, Job, Parameter, Role, TP, Topology};

/// The share of its peak that a chip keeps up in large products. Assumed, not measured.
const SUSTAINED: f64 = 0.8;
const HOP_SECONDS: f64 = 1e-6;

/// What takes the largest part of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The matrix products.
    Compute,
    /// Reading and writing the device's memory.
    Memory,
    /// The collectives along this axis.
    Links(&'static str),
}

/// One kind of collective in a step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Collective {
    /// What it does, and to what.
    pub name: &'static str,
    /// The axis that it runs along.
    pub axis: &'static str,
    /// The bytes that each device receives in one step.
    pub bytes: u64,
    /// The time that takes, whether or not other work hides it.
    pub seconds: f64,
}

/// A step's estimated time. For the sampler a step is one token of every sequence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Time {
    /// The whole step.
    pub seconds: f64,
    /// The model's own operations over what the chips could do in that time. Recomputation,
    /// filler rows and attention to later tokens do not count.
    pub share_of_peak: f64,
    /// What takes the largest part.
    pub limit: Limit,
    /// Every collective that moves more than a few numbers a token.
    pub collectives: Vec<Collective>,
}

/// One device's work in a step.
struct StepCost {
    flops: f64,
    bytes: f64,
    /// Name, axis, the gathered bytes of all calls together, and the number of calls.
    collectives: Vec<(&'static str, &'static str, f64, f64)>,
    /// The model's own operations, over all devices.
    useful_flops: f64,
}

impl Proposal<'_> {
    /// `links` is for `data`, `fsdp` and `tp`.
    pub(super) fn time(&self, topology: &Topology, links: [Links; 3]) -> Time {
        let work = if self.workload.job == Job::Train { self.training() } else { self.decoding() };
        let mut collectives = Vec::new();
        for (name, axis, gathered, calls) in work.collectives {
            let Links { bandwidth, hops } =
                links[usize::from(axis == FSDP) + 2 * usize::from(axis == TP)];
            let bytes = gathered * (1.0 - 1.0 / self.size(axis));
            let seconds = bytes / bandwidth + calls * hops as f64 * HOP_SECONDS;
            if bytes > 0.0 {
                collectives.push(Collective { name, axis, bytes: bytes as u64, seconds });
            }
        }
        let [data, fsdp, tp] = [DATA, FSDP, TP].map(|axis| {
            collectives.iter().filter(|it| it.axis == axis).map(|it| it.seconds).sum::<f64>()
        });
        let chip = topology.chip();
        let [peak, bandwidth] =
            [chip.flops, chip.memory_bandwidth].map(|it| it / chip.devices as f64);
        let passes = if self.workload.bfloat16 { 1.0 } else { chip.flops / chip.float32_flops };
        let (compute, memory) = (work.flops * passes / (SUSTAINED * peak), work.bytes / bandwidth);
        let seconds = (compute + memory).max(fsdp) + tp + data;
        let exposed_fsdp = if fsdp > compute + memory { fsdp } else { 0.0 };
        let parts = [
            (compute, Limit::Compute),
            (memory, Limit::Memory),
            (exposed_fsdp, Limit::Links(FSDP)),
            (tp, Limit::Links(TP)),
            (data, Limit::Links(DATA)),
        ];
        let limit = parts.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).expect("five parts").1;
        let share_of_peak = work.useful_flops / (seconds * peak * self.mesh.devices() as f64);
        Time { seconds, share_of_peak, limit, collectives }
    }

    fn training(&self) -> StepCost {
        let widths @ Widths { layers, hidden, heads, queries, keys, inner, .. } = self.widths();
        let Widths { vocabulary, normalized, matrices, .. } = widths;
        let (length, width, turns) =
            (self.workload.row_length as f64, self.element_bytes(), self.micro_batches() as f64);
        let (tokens, table) = (self.rows as f64 * length * turns, hidden * vocabulary);
        // The reference, and the old policy where it is needed, each see the batch once.
        let needs_old_policy = self.workload.updates > 1 || self.workload.value_head;
        let surveys = f64::from(self.workload.reference) + f64::from(needs_old_policy);
        let updates = self.workload.updates as f64;
        let forwards = if self.recompute { 2.0 } else { 1.0 };
        // A product's gradient takes one product for its input, and one for a matrix that is trained.
        let is_frozen = self.workload.adapter.is_some();
        let backwards = if is_frozen { 1.0 } else { 2.0 };
        // At worst a row is one episode, and then only tiles in the future or past a window are skipped.
        let side = attention_tile(self.workload.row_length);
        let context = side.map_or(length, |side| {
            self.workload.shape.mean_context((length + side as f64) / 2.0, side as f64)
        });
        let (products, attention) = (2.0 * matrices, 4.0 * context * queries);
        // Tiles of scores and of logits are computed again for their gradients.
        let scores_again = if side.is_some() { attention / 2.0 } else { 0.0 };
        let layer_flops =
            products * (forwards + backwards) + attention * (forwards + 2.0) + scores_again;
        let update_flops = layers * layer_flops + 2.0 * table * (2.0 + backwards);
        let survey_flops = layers * (products + attention) + 2.0 * table;
        let flops = tokens * (updates * update_flops + surveys * survey_flops);

        // In each pass the scores and every activation are written once and read twice.
        let activations = 2.0 * normalized + 2.0 * queries + 2.0 * keys + 3.0 * inner;
        let passes = updates * (forwards + 1.0) + surveys;
        let logit_passes = 2.0 * updates + surveys;
        let token_bytes = 3.0
            * width
            * (layers * (heads * context + activations) * passes + logit_passes * vocabulary);
        // A turn adds to the summed gradient. The optimiser reads four arrays and writes three.
        let trained = 4.0 * self.elements(&self.parameters.trained, |_| true);
        let bytes = tokens * token_bytes + updates * trained * (4.0 * turns + 7.0);

        let all_layers = layers * self.layer_gathered() * width;
        let (output, calls) = (table * width, turns * self.gathers() * layers);
        let gathers = 2.0 * updates + surveys;
        let gathered = turns * (gathers * all_layers + (updates + surveys) * output);
        let (stream, stream_calls) = (tokens * hidden * width, turns * layers * 2.0 * passes);
        let streams = stream * (layers * 2.0 * passes + logit_passes);
        let summed = if is_frozen {
            ("all-reduce of the adapter's gradients", FSDP, updates * 2.0 * trained, 2.0)
        } else {
            let scattered = updates * turns * (all_layers + output);
            ("reduce-scatter of gradients", FSDP, scattered, updates * calls)
        };
        let lookups = updates * backwards + surveys;
        let collectives = vec![
            ("all-gather of weights", FSDP, gathered, gathers * calls),
            summed,
            ("all-to-all of embeddings", FSDP, lookups * 4.0 * tokens * hidden, lookups * turns),
            ("all-gather of activations", TP, streams, stream_calls),
            ("reduce-scatter of activations", TP, streams, stream_calls),
            ("all-reduce of gradients", DATA, updates * 2.0 * trained, updates * 2.0),
        ];
        let all_tokens = length * self.workload.batch as f64;
        let useful_flops =
            updates * (1.0 + backwards) * self.token_flops(length / 2.0) * all_tokens;
        StepCost { flops, bytes, collectives, useful_flops }
    }

    fn decoding(&self) -> StepCost {
        let Widths { layers, hidden, queries, keys, vocabulary, matrices, .. } = self.widths();
        let [rows, width] = [self.rows as f64, self.element_bytes()];
        // The sequences are as long as the cache lets them all be.
        let length = (self.workload.row_length as f64).min(self.cache_tokens() / rows);
        let table = hidden * vocabulary;
        let flops = rows * (layers * (2.0 * matrices + 4.0 * length * queries) + 2.0 * table);
        // A layer's part of the cache is read, gathered into a copy, and read again.
        let bytes =
            width * (layers * matrices + table) + 3.0 * rows * layers * 2.0 * keys * length * width;
        let (stream_calls, weights) = (2.0 * layers + 1.0, layers * self.layer_gathered() * width);
        let streams = stream_calls * rows * hidden * width;
        let collectives = vec![
            ("all-gather of weights", FSDP, weights + table * width, self.gathers() * layers),
            ("all-gather of activations", TP, streams, stream_calls),
            ("reduce-scatter of activations", TP, streams, stream_calls),
        ];
        let useful_flops = self.token_flops(length) * self.workload.batch as f64;
        StepCost { flops, bytes, collectives, useful_flops }
    }

    /// The collectives that put one layer together: one for each matrix.
    fn gathers(&self) -> f64 {
        self.workload.shape.family.matrices().count() as f64
    }

    /// The elements of one layer that `fsdp` puts together.
    fn layer_gathered(&self) -> f64 {
        let is_gathered = |it: &Parameter| it.is_stacked() && it.role == Role::Weight;
        let stored = self.elements(&self.parameters.frozen, is_gathered)
            + self.elements(&self.parameters.trained, is_gathered);
        stored * self.size(FSDP) / self.workload.shape.layers as f64
    }

    /// The whole model's forward operations for a token that sees `context` others.
    fn token_flops(&self, context: f64) -> f64 {
        let shape = &self.workload.shape;
        // An embedding is looked up, not multiplied.
        let looked_up = if shape.tied { 0 } else { shape.vocabulary * shape.hidden };
        let context = shape.mean_context(context, 0.0);
        let attention = 2.0 * context * (shape.layers * shape.heads * shape.head_size) as f64;
        2.0 * (shape.parameter_count() as f64 - looked_up as f64 + attention)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compute => formatter.write_str("compute"),
            Self::Memory => formatter.write_str("memory bandwidth"),
            Self::Links(axis) => write!(formatter, "{axis} links"),
        }
    }
}
