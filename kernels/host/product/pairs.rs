//! Words of two bfloat16, which AVX-512 multiplies and adds to a float32 in one instruction.
//!
//! Float32 sides are rounded while they are packed, so no rounded copy of a matrix exists in memory.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::Range;

use super::block::{Block, multiply_words};
use super::words::{Lines, Words};
use crate::host_kernels::bfloat16::{DITHER_FACTOR, Rounding};
use crate::host_kernels::vector::{prefetch, unrolled};

const LANES: usize = 16;
/// The terms in one register.
const RUN: usize = 2 * LANES;

/// # Safety
/// As for [`multiply`](super::block::multiply), on a path that has bfloat16 products.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512bf16")]
pub(super) unsafe fn multiply_pairs(block: &Block<'_>) {
    // SAFETY: the caller's promise.
    unsafe { multiply_words::<Pairs>(block) }
}

struct Pairs;

impl Words for Pairs {
    type Register = __m512;
    const TERMS: usize = 2;

    #[inline(always)]
    unsafe fn plus(sum: __m512, one: __m512, other: __m512) -> __m512 {
        // SAFETY: the caller's promise, and any bits are a register of either type.
        unsafe {
            _mm512_dpbf16_ps(
                sum,
                transmute::<__m512, __m512bh>(one),
                transmute::<__m512, __m512bh>(other),
            )
        }
    }

    #[inline(always)]
    unsafe fn pack(
        side: &Lines<'_>,
        lines: Range<usize>,
        terms: Range<usize>,
        width: usize,
        panels: &mut [f32],
    ) {
        let size = terms.len().div_ceil(2) * width;
        let panels = &mut panels[..lines.len().next_multiple_of(LANES).div_ceil(width) * size];
        // SAFETY: the caller's promise. The panels have room for whole registers of lines.
        unsafe {
            match side.steps[1] {
                1 => pack_along(side, lines, terms, width, panels.as_mut_ptr()),
                _ => pack_across(side, lines, terms, width, panels.as_mut_ptr()),
            }
        }
    }

    #[inline(always)]
    fn line_step(side: &Lines<'_>) -> Option<usize> {
        side.is_narrow.then_some(side.steps[0] / 2)
    }

    #[inline(always)]
    unsafe fn line(
        side: &Lines<'_>,
        line: usize,
        terms: Range<usize>,
        copy: &mut [f32],
    ) -> *const f32 {
        let first = side.number(line) * side.steps[0] + terms.start;
        if side.is_narrow {
            return side.values.as_ptr().wrapping_add(first / 2);
        }
        let runs = copy[..terms.len().div_ceil(RUN) * LANES].as_chunks_mut::<LANES>().0;
        let mut done = 0;
        for run in runs {
            // SAFETY: the caller's promise.
            unsafe {
                _mm512_storeu_ps(run.as_mut_ptr(), load(side, first + done, terms.len() - done))
            };
            done += RUN;
        }
        copy.as_ptr()
    }
}

/// The `count` elements from `first` on, at most a [`RUN`], in bfloat16 and followed by zeros.
///
/// # Safety
/// `side` has them.
#[inline(always)]
unsafe fn load(side: &Lines<'_>, first: usize, count: usize) -> __m512 {
    let mask = if count >= RUN { u32::MAX } else { (1 << count) - 1 };
    let values = side.values.as_ptr();
    // SAFETY: the caller's promise. What the mask leaves out is not read.
    unsafe {
        if side.is_narrow {
            let source = values.cast::<i16>().wrapping_add(first);
            return _mm512_castsi512_ps(_mm512_maskz_loadu_epi16(mask, source));
        }
        let low = _mm512_maskz_loadu_ps(mask as u16, values.wrapping_add(first));
        let high =
            _mm512_maskz_loadu_ps((mask >> LANES) as u16, values.wrapping_add(first + LANES));
        let [low, high] = match side.rounding {
            Rounding::Nearest => [low, high],
            Rounding::Dithered => [dithered(low), dithered(high)],
        };
        transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(high, low))
    }
}

/// The float32 values of what [`Rounding::Dithered`] gives.
///
/// # Safety
/// The processor has AVX-512.
#[inline(always)]
unsafe fn dithered(values: __m512) -> __m512 {
    // SAFETY: the caller's promise.
    unsafe {
        let bits = _mm512_castps_si512(values);
        let factor = _mm512_set1_epi32(DITHER_FACTOR.into());
        let added = _mm512_mullo_epi16(_mm512_srli_epi32::<16>(bits), factor);
        // Some NaNs would carry over into zero.
        let is_number = _mm512_cmp_ps_mask::<_CMP_ORD_Q>(values, values);
        let raised = _mm512_mask_add_epi32(bits, is_number, bits, added);
        _mm512_castsi512_ps(_mm512_and_si512(raised, _mm512_set1_epi32(-1 << 16)))
    }
}

macro_rules! each_lane {
    ($at:ident => $body:block) => {
        unrolled!($at < LANES => $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
}

/// For lines whose terms lie side by side: squares of 16 words are turned over.
///
/// # Safety
/// As for [`Words::pack`], with a `width` of whole registers.
#[inline(always)]
unsafe fn pack_along(
    side: &Lines<'_>,
    lines: Range<usize>,
    terms: Range<usize>,
    width: usize,
    panels: *mut f32,
) {
    let words = terms.len().div_ceil(2);
    let next_lines = LANES * side.steps[0];
    for first in (0..lines.len()).step_by(LANES) {
        let mut starts = [0; LANES];
        // Lanes past the last line repeat it. Their sums are never stored.
        each_lane!(lane => {
            let line = (lines.start + first + lane).min(lines.end - 1);
            starts[lane] = side.number(line) * side.steps[0] + terms.start;
        });
        // SAFETY: the caller's promise.
        unsafe {
            let panel = panels.add(first / width * words * width + first % width);
            for word in (0..words).step_by(LANES) {
                let mut square = [_mm512_setzero_ps(); LANES];
                each_lane!(lane => {
                    prefetch_run(side, starts[lane] + 2 * word + next_lines);
                    square[lane] = load(side, starts[lane] + 2 * word, terms.len() - 2 * word);
                });
                let square = transposed(square);
                each_lane!(lane => {
                    if word + lane < words {
                        _mm512_storeu_ps(panel.add((word + lane) * width), square[lane]);
                    }
                });
            }
        }
    }
}

/// For lines that lie side by side: each two terms of 32 lines are interleaved.
///
/// # Safety
/// As for [`Words::pack`], with a `width` of whole half registers.
#[inline(always)]
unsafe fn pack_across(
    side: &Lines<'_>,
    lines: Range<usize>,
    terms: Range<usize>,
    width: usize,
    panels: *mut f32,
) {
    const HALF: usize = LANES / 2;
    let words = terms.len().div_ceil(2);
    let step = side.steps[1];
    // SAFETY: the caller's promise.
    unsafe {
        let order: [u16; RUN] = std::array::from_fn(|at| (at / 2 + at % 2 * RUN) as u16);
        let low_order = _mm512_loadu_epi16(order.as_ptr().cast());
        let high_order = _mm512_add_epi16(low_order, _mm512_set1_epi16(LANES as i16));
        for word in 0..words {
            let row = (terms.start + 2 * word) * step + lines.start;
            let has_second = 2 * word + 1 < terms.len();
            let mut panel = panels.add(word * width);
            let mut lane = 0;
            for first in (0..lines.len()).step_by(RUN) {
                let count = lines.len() - first;
                // Rows this far apart are not followed by the processor's own prefetcher.
                prefetch_run(side, row + first + 8 * step);
                prefetch_run(side, row + first + 9 * step);
                let one = _mm512_castps_si512(load(side, row + first, count));
                let other = _mm512_castps_si512(load(
                    side,
                    row + first + step,
                    if has_second { count } else { 0 },
                ));
                let low = _mm512_permutex2var_epi16(one, low_order, other);
                let high = _mm512_permutex2var_epi16(one, high_order, other);
                let halves = transmute::<[__m512i; 2], [__m256; 4]>([low, high]);
                unrolled!(half < count.div_ceil(HALF) => {
                    _mm256_storeu_ps(panel.add(lane), halves[half]);
                    lane += HALF;
                    if lane == width {
                        panel = panel.wrapping_add(words * width);
                        lane = 0;
                    }
                }, 0 1 2 3);
            }
        }
    }
}

/// Asks for the [`RUN`] of elements from `first` on, which may be anywhere.
#[inline(always)]
fn prefetch_run(side: &Lines<'_>, first: usize) {
    let values = side.values.as_ptr();
    if side.is_narrow {
        return prefetch(values.wrapping_add(first / 2));
    }
    prefetch(values.wrapping_add(first));
    prefetch(values.wrapping_add(first + LANES));
}

/// Each of four rounds interleaves row `i` with row `i + 8`, which rotates the bits of an element's
/// place by one.
///
/// # Safety
/// The processor has AVX-512.
#[inline(always)]
unsafe fn transposed(mut rows: [__m512; LANES]) -> [__m512; LANES] {
    // SAFETY: the caller's promise.
    unsafe {
        let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
        unrolled!(round < 4 => {
            let before = rows;
            each_lane!(row => {
                let order = if row.is_multiple_of(2) { low } else { high };
                rows[row] = _mm512_permutex2var_ps(before[row / 2], order, before[row / 2 + 8]);
            });
        }, 0 1 2 3);
    }
    rows
}
