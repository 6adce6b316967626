//! 3x3 convolutions of small boards by Winograd's minimal filtering, for XLA to call.
//!
//! A board is cut into tiles. Each of a tile's `side²` transformed points is then one matrix
//! product over the channels: 3.2 times fewer multiplications on 9x9, and 3.6 times on 19x19.
//! Boards are `[boards, height, width, channels]`, and transformed filters are
//! `[side², outputs / PANEL, inputs, PANEL]`. The twin is XLA's own convolution, which also runs
//! wherever these kernels cannot.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod tiles;

#[cfg(target_arch = "x86_64")]
use super::Operand;
use super::call::Call;

/// Output channels come in panels of this many, and input channels in half panels.
pub(crate) const PANEL: usize = 16;

/// `(boards, filters)`, or with a ReLU at the end `(boards, filters, bias)` and
/// `(boards, filters, bias, skip)`.
pub(crate) const CONVOLVE: &str = "keepfed_convolve";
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

pub(super) const CALLS: usize = 3;

/// The kernels, if this processor can run them.
pub(crate) fn calls() -> Option<&'static [(&'static str, Call); CALLS]> {
    #[cfg(target_arch = "x86_64")]
    if !super::Path::fastest().is_scalar() {
        macro_rules! call {
            ($kernel:expr) => {
                // SAFETY: every path but the scalar one has AVX2 and FMA.
                |operands, results, _| unsafe { $kernel(operands, results[0]) }
            };
        }
        return Some(&[
            (CONVOLVE, call!(tiles::convolve)),
            (CORRELATE, call!(tiles::correlate)),
            (SUM_ROWS, call!(tiles::sum_rows)),
        ]);
    }
    None
}
