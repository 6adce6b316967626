//! Attention over the sampler's cache, for XLA to call. It reads the cache where it lies, and only
//! as far as each sequence has come.

use super::call::Shared;
use super::path::{BLOCK, join_lanes};
use super::softmax::softmax;
use super::vector::{Vector, prefetch, with_vector};
use super::{Operand, Path, Threads};

/// `(queries, keys, values, rows, layer, window)`. Queries are `[rows, tokens, kv_heads, group, size]`, like
/// the result, and the caches `[slots, layers, kv_heads, length, size]`. `rows` has a slot, a first
/// position and a count of tokens for each. The tokens past that count get zeros. A token sees
/// the last `window` places, its own included.
pub(crate) const NAME: &str = "keepfed_cached_attention";

/// A head's size must be a multiple of this.
pub(crate) const SIZE_STEP: usize = BLOCK;

pub(crate) fn run(path: Path, operands: &[Operand<'_>], result: &mut [f32], threads: Threads<'_>) {
    let [queries, keys, values, rows, layer, window] = operands else { panic!("six operands") };
    let ([count, tokens, heads, group, size], [_, layers, _, length, _]) =
        (queries.sizes(), keys.sizes());
    assert!(size.is_multiple_of(SIZE_STEP) && result.len() == queries.values.len());
    result.fill(0.0);
    let result = Shared(result.as_mut_ptr());
    (threads.run)(count * heads, &|task| {
        let (row, head, result, mut shares) = (task / heads, task % heads, &result, Vec::new());
        let [slot, start, own_tokens] = [0, 1, 2].map(|at| rows.integer(3 * row + at));
        for token in 0..own_tokens.min(tokens) {
            let first = ((slot * layers + layer.integer(0)) * heads + head) * length * size;
            let end = (start + token + 1).min(length);
            let seen = first + end.saturating_sub(window.integer(0)) * size..first + end * size;
            let cache = [&keys.values[seen.clone()], &values.values[seen]];
            for member in 0..group {
                let at = (((row * tokens + token) * heads + head) * group + member) * size;
                let query = &queries.values[at..at + size];
                // SAFETY: the path runs here. The result has the queries' size, and these elements
                // of it belong to this task's row and head.
                unsafe {
                    let result = std::slice::from_raw_parts_mut(result.0.add(at), size);
                    with_vector!(path, attend(path, query, cache, &mut shares, result));
                }
            }
        }
    });
}

/// # Safety
/// The processor has `V`, and `result` is as long as `query`: a multiple of [`SIZE_STEP`].
#[inline(always)]
unsafe fn attend<V: Vector>(
    path: Path,
    query: &[f32],
    [keys, values]: [&[f32]; 2],
    shares: &mut Vec<f32>,
    result: &mut [f32],
) {
    let (size, scale) = (query.len(), (query.len() as f32).sqrt().recip());
    shares.clear();
    shares.reserve(keys.len() / size + BLOCK);
    // SAFETY: each vector lies within a key, a value, the query or the result.
    unsafe {
        for (key, value) in keys.chunks_exact(size).zip(values.chunks_exact(size)) {
            let (mut sum, mut lanes) = (V::splat(0.0), [0.0; BLOCK]);
            for at in (0..size).step_by(V::LANES) {
                prefetch(value.as_ptr().add(at));
                sum = sum.plus(V::load(query.as_ptr().add(at)), V::load(key.as_ptr().add(at)));
            }
            sum.store(lanes.as_mut_ptr());
            shares.push(scale * join_lanes(lanes, |one, other| one + other));
        }
        softmax(path, shares);
        for (value, &share) in values.chunks_exact(size).zip(&*shares) {
            for at in (0..size).step_by(V::LANES) {
                let sum = result.as_mut_ptr().add(at);
                V::load(sum).plus(V::splat(share), V::load(value.as_ptr().add(at))).store(sum);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    #[test]
    fn every_path_agrees_with_the_definition() {
        for_every_path(|path, length, random| {
            let (size, start) = (SIZE_STEP * (1 + length % 2), random.below(length));
            let count = (length - start).min(2);
            // One row in use, in the second slot and layer, and one not.
            let (own, cached) = ([2, 3, 1, 2, size as i64], [2, 2, 1, length as i64, size as i64]);
            let [queries, keys, values] = [own, cached, cached].map(|dims| {
                Vec::from_iter((0..dims.iter().product()).map(|_| random.normal() as f32))
            });
            let window = 1 + random.below(2 * length);
            let words = [2, 0, 0, 1, start, count, 1, window].map(|it| f32::from_bits(it as u32));
            let operands = [
                (&own[..], &queries[..]),
                (&cached, &keys),
                (&cached, &values),
                (&[2, 3], &words[..6]),
                (&[], &words[6..7]),
                (&[], &words[7..]),
            ]
            .map(|(dims, values)| Operand { dims, values });
            let mut result = vec![f32::NAN; queries.len()];
            run(path, &operands, &mut result, Threads::ONE);

            let [keys, values] = [&keys, &values].map(|it| it[3 * length * size..].chunks(size));
            for (at, (query, found)) in queries.chunks(size).zip(result.chunks(size)).enumerate() {
                let seen = if at >= 6 && at / 2 % 3 < count { start + at / 2 % 3 + 1 } else { 0 };
                let hidden = seen.saturating_sub(window);
                let score =
                    |key: &[f32]| key.iter().zip(query).map(|(a, b)| f64::from(a * b)).sum::<f64>();
                let scores = keys.clone().take(seen).skip(hidden).map(score);
                let odds = Vec::from_iter(scores.map(|it| (it / (size as f64).sqrt()).exp()));
                let total: f64 = odds.iter().sum();
                for (lane, &found) in found.iter().enumerate() {
                    let lanes = values.clone().skip(hidden).map(|value| f64::from(value[lane]));
                    let expected: f64 = lanes.zip(&odds).map(|(it, odds)| it * odds / total).sum();
                    assert!((expected - f64::from(found)).abs() < 1e-5, "{path:?}, {length}");
                }
            }
        });
    }
}
