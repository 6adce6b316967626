//! Embeddings and log-probabilities over a vocabulary that is split along the `tp` axis.

use crate::DType;
use crate::hlo::Tensor;
use crate::shard::{FSDP, TP};
use crate::spmd::ShardMap;

/// The rows of `table` `[vocabulary / tp, hidden / fsdp]` for `tokens`, as `[.., hidden / tp]`.
/// The tokens travel to the table, which is far larger than what they read of it.
pub(crate) fn embed<'g>(map: &'g ShardMap, table: Tensor<'g>, tokens: Tensor<'g>) -> Tensor<'g> {
    let ([owned, _], last) = (table.sizes(), tokens.dims().len());
    let tokens = map.all_gather(tokens, &[FSDP], 0);
    // A token of an earlier device wraps around to a large row.
    let rows = (tokens - map.axis_index(TP) * owned as f64).unsqueeze(last);
    let is_owned = rows.at_most(rows.constant((owned - 1) as f64));
    let found = is_owned.select(table.take(rows), table.constant(0.0));
    map.reduce_scatter(map.all_to_all(found, &[FSDP], 0, last), &[TP], last)
}

/// A distribution over the next token at each position. Each device holds its own tokens' part.
pub(crate) struct Distribution<'g> {
    pub(super) map: &'g ShardMap,
    /// `[.., vocabulary / tp]`
    pub(super) log_probabilities: Tensor<'g>,
    /// `[vocabulary / tp]`: the token of each entry.
    pub(super) tokens: Tensor<'g>,
}

impl<'g> Distribution<'g> {
    /// The softmax of `logits / temperature`.
    pub(crate) fn new(map: &'g ShardMap, logits: Tensor<'g>, temperature: f64) -> Self {
        let scaled = logits.convert(DType::F32) * (1.0 / temperature);
        let shifted = scaled - map.all_max(scaled.stop_gradient().row_max(), &[TP]);
        let log_probabilities = shifted - map.all_sum(shifted.exp().row_sum(), &[TP]).log();
        let owned = *logits.dims().last().expect("logits with a last dimension");
        let tokens = map.graph().iota(DType::U32, &[owned], 0) + map.axis_index(TP) * owned as f64;
        Self { map, log_probabilities, tokens }
    }

    /// The log-probability of the token that `targets` names at each position.
    pub(crate) fn log_probability(&self, targets: Tensor<'g>) -> Tensor<'g> {
        let is_target = targets.unsqueeze(targets.dims().len()).equals(self.tokens);
        let terms = is_target.select(self.log_probabilities, self.log_probabilities.constant(0.0));
        self.map.all_sum(terms.sum(&[terms.dims().len() - 1]), &[TP])
    }
}
