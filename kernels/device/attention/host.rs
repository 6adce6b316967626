//! Packed rows by the host's kernel, which has no tiles.

use super::Line;
use crate::hlo::Tensor;
use crate::host_kernels::packed_attention::{BACKWARD, FORWARD};

/// In shorter rows XLA's own attention is as fast.
pub(super) const LEAST_TOKENS: usize = 128;

/// The result, and the normalisers `[tokens, kv_heads, group, 1]`.
pub(super) fn forward(line: Line<'_>) -> [Tensor<'_>; 2] {
    let [tokens, heads, group, size] = line.queries.sizes();
    let dims = [size, 1].map(|width| [tokens, heads, group, width]);
    Tensor::call_for_several(FORWARD, &operands(line), [&dims[0], &dims[1]])
}

/// The gradients of queries, keys and values, `given` the cotangent, the normalisers and the baselines.
pub(super) fn backward<'g>(line: Line<'g>, given: [Tensor<'g>; 3]) -> [Tensor<'g>; 3] {
    let dims = [line.queries, line.keys, line.values].map(Tensor::dims);
    let operands = [&operands(line)[..], &given].concat();
    Tensor::call_for_several(BACKWARD, &operands, [&dims[0], &dims[1], &dims[2]])
}

fn operands(Line { queries, keys, values, lasts, window, .. }: Line<'_>) -> [Tensor<'_>; 6] {
    let [floors, positions] =
        window.map_or([lasts.full_like(0.0); 2], |it| [it.floors, it.positions]);
    [queries, keys, values, lasts, floors, positions]
}
