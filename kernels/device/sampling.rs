//! Sampling on the device, by the Gumbel-max trick.

use super::Distribution;
use crate::DType;
use crate::hlo::Tensor;
use crate::shard::TP;

/// A token this far below the likeliest, in nats, is never drawn from a cut distribution.
const DEEPEST: f64 = 40.0;
/// Halvings of that distance, down to what float32 tells apart.
const HALVINGS: usize = 24;
/// Up to here, four terms of its series give `-log(1 - u)` in float32.
const SERIES_LIMIT: f64 = 1.0 / 64.0;

/// Draws a token for each row of `distribution`, from that row's two random words in `keys`
/// `[rows, 2]`. The noise depends on the words and the token alone, not on the batch or the mesh.
pub(crate) fn sample<'g>(distribution: &Distribution<'g>, keys: Tensor<'g>) -> Tensor<'g> {
    best(distribution, distribution.log_probabilities + noise(distribution, keys))
}

/// As [`sample`], with three limits `[rows, 1]` for each row. It keeps to the `top_k` likeliest
/// tokens, unless that is 0, and then to the fewest of those that have the share `top_p` of their
/// probability. With a `randomness` of 0 in place of 1 it takes the likeliest.
pub(crate) fn sample_among_likeliest<'g>(
    distribution: &Distribution<'g>,
    keys: Tensor<'g>,
    [randomness, top_k, top_p]: [Tensor<'g>; 3],
) -> Tensor<'g> {
    let values = distribution.log_probabilities;
    let zero = values.constant(0.0);
    let one = values.constant(1.0);
    let counted = floor(distribution, one, top_k, one.at_most(top_k));
    let shares = counted.at_most(values).select(values.exp(), zero);
    let wanted = distribution.map.all_sum(shares.row_sum(), &[TP]) * top_p;
    let is_cut = top_p.at_most(top_p.constant(1.0 - 2f64.powi(-24)));
    let is_kept = floor(distribution, shares, wanted, is_cut).maximum(counted).at_most(values);
    let scores = values + noise(distribution, keys) * randomness;
    best(distribution, is_kept.select(scores, values.constant(f64::NEG_INFINITY)))
}

/// For each row that `is_cut`, the highest log-probability at which the tokens that reach it have
/// `weights` that add up to `wanted`. Halving needs no sort, and no turn if no row is cut.
fn floor<'g>(
    distribution: &Distribution<'g>,
    weights: Tensor<'g>,
    wanted: Tensor<'g>,
    is_cut: Tensor<'g>,
) -> Tensor<'g> {
    let Distribution { map, log_probabilities: values, .. } = *distribution;
    let highest = map.all_max(values.row_max(), &[TP]);
    let cut_rows = is_cut.convert(DType::F32).total();
    let turns = (cut_rows.minimum(cut_rows.constant(1.0)) * HALVINGS as f64).convert(DType::U32);
    let bounds = [highest - DEEPEST, highest];
    let [low, _] = map.graph().repeat((turns, HALVINGS), bounds, |_, [low, high]| {
        let middle = (low + high) * 0.5;
        let reached = middle.at_most(values).select(weights, values.constant(0.0));
        let is_enough = wanted.at_most(map.all_sum(reached.row_sum(), &[TP]));
        [is_enough.select(middle, low), is_enough.select(high, middle)]
    });
    is_cut.select(low, bounds[0])
}

fn noise<'g>(distribution: &Distribution<'g>, keys: Tensor<'g>) -> Tensor<'g> {
    let bits = scramble(scramble(distribution.tokens + keys.slice(1, 0..1)) ^ keys.slice(1, 1..2));
    let uniform = (bits.convert(DType::F32) + 0.5) * 2f64.powi(-32);
    let uniform = uniform.minimum(uniform.constant(1.0 - 2f64.powi(-24)));
    // Rare tokens win when the exponential draw is tiny. Floats are dense near 0 and not near 1,
    // so that draw is -log(1 - u), not -log(u). XLA's CPU compiler takes `log1p` a lane at a time.
    let series = uniform * (uniform * (uniform * (uniform * 0.25 + 1.0 / 3.0) + 0.5) + 1.0);
    let is_small = uniform.at_most(uniform.constant(SERIES_LIMIT));
    -is_small.select(series, -(-uniform + 1.0).log()).log()
}

/// The likeliest token of each row of `distribution`.
pub(crate) fn likeliest<'g>(distribution: &Distribution<'g>) -> Tensor<'g> {
    best(distribution, distribution.log_probabilities)
}

fn best<'g>(distribution: &Distribution<'g>, scores: Tensor<'g>) -> Tensor<'g> {
    let Distribution { map, tokens, .. } = *distribution;
    let is_best = scores.equals(map.all_max(scores.row_max(), &[TP]));
    let winners = is_best.select(tokens.convert(DType::F32), scores.constant(0.0));
    map.all_max(winners.row_max(), &[TP]).convert(DType::U32).reshape(&scores.dims()[..1])
}

/// MurmurHash3's finaliser.
fn scramble(bits: Tensor<'_>) -> Tensor<'_> {
    let bits = (bits ^ (bits >> 16.0)) * f64::from(0x85eb_ca6b_u32);
    let bits = (bits ^ (bits >> 13.0)) * f64::from(0xc2b2_ae35_u32);
    bits ^ (bits >> 16.0)
}
