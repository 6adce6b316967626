//! A tile's transforms and the matrix product, on eight channels at a time.

use std::arch::x86_64::{
    __m256, _mm256_add_ps as add, _mm256_fmadd_ps, _mm256_loadu_ps, _mm256_set1_ps,
    _mm256_setzero_ps, _mm256_storeu_ps, _mm256_sub_ps as sub,
};

use super::PANEL;
use crate::host_kernels::vector::unrolled;

pub(super) const LANES: usize = 8;
/// The rows of a product whose sums fill the registers.
pub(super) const ROWS: usize = 6;

/// A row or a column of a tile. A side of 5 leaves the last one unused.
pub(super) type Line = [__m256; 6];

/// `base + factor × term`.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn plus(base: __m256, factor: f32, term: __m256) -> __m256 {
    _mm256_fmadd_ps(_mm256_set1_ps(factor), term, base)
}

/// From a tile's inputs to its transformed points.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn from_inputs<const SIDE: usize>([a, b, c, d, e, f]: Line) -> Line {
    let odd = sub(d, b);
    if SIDE == 5 {
        let (low, last) = (sub(b, c), plus(sub(e, c), -2.0, odd));
        let (first, second) = (plus(odd, 2.0, sub(a, c)), sub(odd, add(b, c)));
        return [first, second, plus(odd, 3.0, low), odd, last, last];
    }
    let (even, wide_even, wide_odd) = (sub(e, c), plus(e, -4.0, c), plus(d, -4.0, b));
    [
        plus(sub(wide_even, c), 4.0, a),
        add(wide_even, wide_odd),
        sub(wide_even, wide_odd),
        plus(even, 2.0, odd),
        plus(even, -2.0, odd),
        plus(sub(f, d), -4.0, odd),
    ]
}

/// From transformed points to the tile's `SIDE - 2` outputs.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn to_outputs<const SIDE: usize>([a, b, c, d, e, f]: Line) -> Line {
    let (sum, gap) = (add(b, c), sub(b, c));
    if SIDE == 5 {
        return [add(add(a, d), sum), plus(gap, 2.0, d), plus(add(sum, e), 4.0, d), a, a, a];
    }
    let (far_sum, far_gap) = (add(d, e), sub(d, e));
    let (first, last) = (add(add(a, sum), far_sum), plus(add(gap, f), 8.0, far_gap));
    [first, plus(gap, 2.0, far_gap), plus(sum, 4.0, far_sum), last, a, a]
}

/// The transpose of [`to_outputs`], for cotangents.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn from_outputs<const SIDE: usize>([a, b, c, d, ..]: Line) -> Line {
    let (even, far_even) = (add(a, c), plus(a, 4.0, c));
    if SIDE == 5 {
        return [a, add(even, b), sub(even, b), plus(far_even, 2.0, b), c, c];
    }
    let (odd, far_odd) = (add(b, d), plus(b, 4.0, d));
    let far = [plus(far_even, 2.0, far_odd), plus(far_even, -2.0, far_odd)];
    [a, add(even, odd), sub(even, odd), far[0], far[1], d]
}

/// A matrix in memory: its first element, and the floats between rows and between columns.
#[derive(Clone, Copy)]
pub(super) struct Strided(pub(super) *const f32, pub(super) usize, pub(super) usize);

/// Sets `HEIGHT` rows of a panel at `target` to `left × right`, or with `ADD` adds that to them.
/// `right` has `depth` rows of a panel, a multiple of `STEP`.
/// Both come with the floats between their rows.
///
/// # Safety
/// All three matrices lie within their allocations.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn multiply<const HEIGHT: usize, const STEP: usize, const ADD: bool>(
    Strided(left, left_row, left_column): Strided,
    (right, right_row): (*const f32, usize),
    (target, target_row): (*mut f32, usize),
    depth: usize,
) {
    let mut sums = [[_mm256_setzero_ps(); PANEL / LANES]; ROWS];
    // SAFETY: the caller's promise.
    unsafe {
        let (mut left, mut right) = (left, right);
        for _ in 0..depth / STEP {
            unrolled!(step < STEP => {
                let halves = [right.add(step * right_row), right.add(step * right_row + LANES)];
                let (low, high) = (_mm256_loadu_ps(halves[0]), _mm256_loadu_ps(halves[1]));
                unrolled!(row < HEIGHT => {
                    let factor = *left.add(row * left_row + step * left_column);
                    sums[row] = [plus(sums[row][0], factor, low), plus(sums[row][1], factor, high)];
                });
            });
            left = left.wrapping_add(STEP * left_column);
            right = right.wrapping_add(STEP * right_row);
        }
        unrolled!(row < HEIGHT => {
            unrolled!(half < 2 => {
                let (place, sum) = (target.add(row * target_row + half * LANES), sums[row][half]);
                _mm256_storeu_ps(place, if ADD { add(sum, _mm256_loadu_ps(place)) } else { sum });
            });
        });
    }
}
