//! 3x3 convolutions of small boards by Winograd's minimal filtering, for XLA to call.
//!
//! A board is cut into tiles. Each of a tile's `side²` transformed points is then one matrix
//! product over the channels: 3.2 times fewer multiplications on 9x9, and 3.6 times on 19x19.
//! Boards are `[boards, height, width, channels]`, and transformed filters are
//! `[side², outputs / PANEL, inputs, PANEL]`.

mod bit_planes;
mod convolution;
mod lines;
mod pooling;
mod product;
mod source;
mod target;
#[cfg(test)]
mod tests;
mod tiles;

pub(crate) use bit_planes::convolve_bits;
pub(crate) use convolution::{convolve, correlate, normalize_and_convolve};
pub(crate) use pooling::sum_rows;

use super::Path;
use super::call::Call;

/// Output channels come in panels of this many, and input channels in half panels.
pub(crate) const PANEL: usize = 16;

/// `(boards, filters)`, or with a ReLU at the end `(boards, filters, bias)` and
/// `(boards, filters, bias, skip)`.
pub(crate) const CONVOLVE: &str = "keepfed_convolve";
/// `(boards, filters, scale, shift)` convolves `relu(boards × scale + shift)`, and adds a fifth
/// operand if there is one. The inputs are whole panels. Each board may have a shift of its own.
pub(crate) const NORMALIZE_AND_CONVOLVE: &str = "keepfed_normalize_and_convolve";
/// `(filters, words, bias)`, for planes of 0 and 1. The filters are `[side, side, planes, outputs]`
/// of any odd side, the words `[boards, height, width]`, and the bias `[boards, outputs]`.
pub(crate) const CONVOLVE_BITS: &str = "keepfed_convolve_bits";
/// `(boards, the outputs' cotangent)` gives that of the transformed filters.
pub(crate) const CORRELATE: &str = "keepfed_correlate";
/// Sums `[groups, rows, channels]` over its rows, which XLA does without vectors.
pub(crate) const SUM_ROWS: &str = "keepfed_sum_rows";

/// The side of a transformed tile, 5 or 6: whichever covers a board with fewer points.
pub(crate) fn tile_side(board: [usize; 2]) -> usize {
    let points =
        |side: &usize| board.map(|it| it.div_ceil(side - 2) * side).iter().product::<usize>();
    [5, 6].into_iter().min_by_key(points).expect("two sides")
}

/// The matrix that takes a filter's three taps to a tile's side, for the interpolation points
/// 0, 1, -1, 2, (-2,) and infinity.
pub(crate) fn filter_transform(side: usize) -> Vec<[f64; 3]> {
    let points = &[0.0, 1.0, -1.0, 2.0, -2.0][..side - 1];
    let row = |&point: &f64| {
        let others = points.iter().filter(|&&other| other != point);
        let scale = 1.0 / others.map(|other| point - other).product::<f64>();
        [scale, scale * point, scale * point * point]
    };
    points.iter().map(row).chain([[0.0, 0.0, 1.0]]).collect()
}

pub(super) const CALLS: usize = 5;

/// The kernels, unless this processor has only their twins, which XLA's own operations beat.
pub(crate) fn calls() -> Option<&'static [(&'static str, Call); CALLS]> {
    macro_rules! call {
        ($kernel:ident) => {
            |operands, results, _| $kernel(Path::fastest(), operands, results[0])
        };
    }
    const ALL: [(&str, Call); CALLS] = [
        (CONVOLVE, call!(convolve)),
        (NORMALIZE_AND_CONVOLVE, call!(normalize_and_convolve)),
        (CONVOLVE_BITS, call!(convolve_bits)),
        (CORRELATE, call!(correlate)),
        (SUM_ROWS, call!(sum_rows)),
    ];
    (!Path::fastest().is_scalar()).then_some(&ALL)
}
