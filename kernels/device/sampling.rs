//! Sampling on the device, by the Gumbel-max trick.

use super::Distribution;
use crate::DType;
use crate::hlo::Tensor;
use crate::shard::TP;

/// Draws a token for each row of `distribution`, from that row's two random words in `keys`
/// `[rows, 2]`. The noise depends on the words and the token alone, not on the batch or the mesh.
pub(crate) fn sample<'g>(distribution: &Distribution<'g>, keys: Tensor<'g>) -> Tensor<'g> {
    let Distribution { log_probabilities, tokens, .. } = *distribution;
    let bits = scramble(scramble(tokens + keys.slice(1, 0..1)) ^ keys.slice(1, 1..2));
    let uniform = (bits.convert(DType::F32) + 0.5) * 2f64.powi(-32);
    let uniform = uniform.minimum(uniform.constant(1.0 - 2f64.powi(-24)));
    // Rare tokens win when the exponential draw is tiny. Floats are dense near 0 and not near 1,
    // so that draw is -log(1 - u), not -log(u).
    best(distribution, log_probabilities - (-(-uniform).log1p()).log())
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
