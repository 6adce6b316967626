//! The softmax of the logits that a mask allows.

use std::f32::consts::LOG2_E;

use super::path::{BLOCK, Path, join_lanes, larger};

/// Odds stay far above the subnormal numbers, which are slow.
pub(super) const LEAST_EXPONENT: f32 = -60.0;
/// Adding this leaves the nearest whole number in a float's lowest bits.
const ROUNDER: f32 = 12_582_912.0;
/// The logarithm of 2, as a part whose multiples are exact and the rest.
const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];

/// Sets `shares` to the softmax of `logits` at the places in `allowed`, none of which is NaN.
#[inline]
pub(crate) fn masked_softmax(
    path: Path,
    logits: &[f32],
    allowed: impl Iterator<Item = usize>,
    shares: &mut Vec<f32>,
) {
    shares.clear();
    shares.extend(allowed.map(|place| logits[place]));
    softmax(path, shares);
}

/// In place.
fn softmax(path: Path, logits: &mut Vec<f32>) {
    if path.is_scalar() {
        let most = logits.iter().copied().fold(f32::MIN, larger).min(f32::MAX);
        logits.iter_mut().for_each(|it| *it = (*it - most).clamp(LEAST_EXPONENT, 0.0).exp());
        let total: f32 = logits.iter().sum();
        return logits.iter_mut().for_each(|odds| *odds /= total);
    }
    // The filler's odds are too small to change a sum that is at least 1.
    let count = logits.len();
    logits.resize(count.next_multiple_of(BLOCK), f32::NEG_INFINITY);
    let has_finite = path.compiled(
        #[inline(always)]
        || in_blocks(logits.as_chunks_mut().0),
    );
    logits.truncate(count);
    if !has_finite {
        logits.fill(1.0 / count as f32);
    }
}

/// False if the logits are all as low as the filler, which then gets a share.
#[inline(always)]
fn in_blocks(blocks: &mut [[f32; BLOCK]]) -> bool {
    let (mut highest, mut totals) = ([f32::MIN; BLOCK], [0.0; BLOCK]);
    for block in &*blocks {
        (0..BLOCK).for_each(|lane| highest[lane] = larger(highest[lane], block[lane]));
    }
    let most = join_lanes(highest, larger).min(f32::MAX);
    for logit in blocks.as_flattened_mut() {
        *logit = exp((*logit - most).clamp(LEAST_EXPONENT, 0.0));
    }
    for block in &*blocks {
        (0..BLOCK).for_each(|lane| totals[lane] += block[lane]);
    }
    let total = join_lanes(totals, |one, other| one + other);
    blocks.as_flattened_mut().iter_mut().for_each(|odds| *odds *= 1.0 / total);
    total >= 1.0 || total.is_nan()
}

/// Within 3e-7 of the result, from [`LEAST_EXPONENT`] to 0.
#[inline(always)]
pub(super) fn exp(power: f32) -> f32 {
    let rounded = power * LOG2_E + ROUNDER;
    let rest = power - (rounded - ROUNDER) * LN_2[0] - (rounded - ROUNDER) * LN_2[1];
    let mut series = 1.0 / 720.0;
    for term in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series * rest + term;
    }
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    #[test]
    fn every_path_agrees_with_the_definition() {
        for_every_path(|path, length, random| {
            let logits =
                Vec::from_iter((0..2 * length).map(|_| (random.uniform() * 59.0 - 20.0) as f32));
            let allowed = Vec::from_iter((0..length).map(|at| 2 * at + random.below(2)));
            let (mut shares, odds) =
                (vec![7.0], allowed.iter().map(|&at| f64::from(logits[at]).exp()));
            masked_softmax(path, &logits, allowed.iter().copied(), &mut shares);
            assert_eq!(shares.len(), length);
            let total: f64 = odds.clone().sum();
            for (odds, share) in odds.zip(shares) {
                assert!((f64::from(share) * total / odds - 1.0).abs() < 5e-6, "{path:?}, {length}");
            }
        });
    }

    #[test]
    fn infinite_logits_still_give_shares() {
        for path in Path::available() {
            let mut extremes = vec![f32::NEG_INFINITY, f32::INFINITY, 0.0];
            softmax(path, &mut extremes);
            assert!(extremes[1] == 1.0 && extremes[0] + extremes[2] < 1e-20);
            let mut hopeless = vec![f32::NEG_INFINITY; 4];
            softmax(path, &mut hopeless);
            assert_eq!(hopeless, [0.25; 4]);
        }
    }
}
