//! The sides of a product, and the 32-bit words that its inner loop reads them as.

use std::marker::PhantomData;
use std::ops::Range;

use crate::host_kernels::bfloat16::Rounding;
use crate::host_kernels::vector::{Vector, prefetch};

/// In words.
pub(super) const CACHE_LINE: usize = 16;

/// One side of a product. A line is what one row or column of the result sums over.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    pub(super) values: &'a [f32],
    /// Whether each of `values` is two bfloat16.
    pub(super) is_narrow: bool,
    /// How a product in bfloat16 gets there otherwise.
    pub(super) rounding: Rounding,
    pub(super) count: usize,
    /// The elements from line to line, and along a line. One of them is 1.
    pub(super) steps: [usize; 2],
    /// Which lines these are, if not all. Those then have a step of 1 along them.
    pub(super) chosen: Option<&'a [usize]>,
    /// The floats from line to line in the result.
    pub(super) result_step: usize,
}

impl Lines<'_> {
    pub(super) fn of_batch(self, matrix: usize, batch: usize) -> Self {
        let size = self.values.len() / batch;
        Self { values: &self.values[matrix * size..][..size], ..self }
    }

    #[inline(always)]
    pub(super) fn number(&self, line: usize) -> usize {
        self.chosen.map_or(line, |chosen| chosen[line])
    }
}

/// Every method needs the processor to have the register, and `side` to hold the lines and terms
/// that it names.
pub(super) trait Words {
    type Register: Vector;
    /// The terms of a line that one word holds.
    const TERMS: usize;

    /// In each lane, `sum` plus the products of the two words' terms.
    unsafe fn plus(
        sum: Self::Register,
        one: Self::Register,
        other: Self::Register,
    ) -> Self::Register;

    /// Copies the `terms` of `lines` to `panels`, as `[panel, words, width]`. Lanes past the last
    /// line may hold anything.
    unsafe fn pack(
        side: &Lines<'_>,
        lines: Range<usize>,
        terms: Range<usize>,
        width: usize,
        panels: &mut [f32],
    );

    /// The words from line to line, if [`Words::line`] finds them in place.
    fn line_step(side: &Lines<'_>) -> Option<usize>;

    /// The words of a `line` whose terms lie side by side. Those that have to be made go to `copy`.
    unsafe fn line(
        side: &Lines<'_>,
        line: usize,
        terms: Range<usize>,
        copy: &mut [f32],
    ) -> *const f32;
}

/// Each word is one float32.
pub(super) struct Floats<V>(PhantomData<V>);

impl<V: Vector> Words for Floats<V> {
    type Register = V;
    const TERMS: usize = 1;

    #[inline(always)]
    unsafe fn plus(sum: V, one: V, other: V) -> V {
        // SAFETY: the caller's promise.
        unsafe { sum.plus(one, other) }
    }

    #[inline(always)]
    unsafe fn pack(
        side: &Lines<'_>,
        lines: Range<usize>,
        terms: Range<usize>,
        width: usize,
        panels: &mut [f32],
    ) {
        let (size, whole) = (terms.len() * width, lines.len() / width);
        if whole * width < lines.len() {
            panels[whole * size..][..size].fill(0.0);
        }
        if side.steps[1] == 1 {
            let source =
                |at| &side.values[side.number(lines.start + at) * side.steps[0]..][terms.clone()];
            let square = if width.is_multiple_of(4) { lines.len() / 4 * 4 } else { 0 };
            let mut panel =
                |at| panels[at / width * size..][..size].as_mut_ptr().wrapping_add(at % width);
            for at in (0..square).step_by(4) {
                // SAFETY: the panel has `width` floats for each term, four of them from here on.
                unsafe { transpose([0, 1, 2, 3].map(|it| source(at + it)), panel(at), width) };
            }
            for at in square..lines.len() {
                // SAFETY: likewise, one from here on.
                unsafe { transpose([source(at)], panel(at), width) };
            }
            return;
        }
        for (at, term) in terms.enumerate() {
            let source = &side.values[term * side.steps[1]..][lines.clone()];
            // Rows this far apart are not followed by the processor's own prefetcher.
            for line in (0..source.len()).step_by(CACHE_LINE) {
                prefetch(source.as_ptr().wrapping_add(8 * side.steps[1] + line));
            }
            for panel in 0..whole {
                panels[panel * size + at * width..][..width]
                    .copy_from_slice(&source[panel * width..][..width]);
            }
            if let rest @ [_, ..] = &source[whole * width..] {
                panels[whole * size + at * width..][..rest.len()].copy_from_slice(rest);
            }
        }
    }

    #[inline(always)]
    fn line_step(side: &Lines<'_>) -> Option<usize> {
        Some(side.steps[0])
    }

    #[inline(always)]
    unsafe fn line(
        side: &Lines<'_>,
        line: usize,
        terms: Range<usize>,
        _: &mut [f32],
    ) -> *const f32 {
        side.values.as_ptr().wrapping_add(side.number(line) * side.steps[0] + terms.start)
    }
}

/// Writes each term of the equally long `lines` side by side, every `step` floats from `target` on.
#[inline(always)]
unsafe fn transpose<const N: usize>(lines: [&[f32]; N], target: *mut f32, step: usize) {
    for term in 0..lines[0].len() {
        // SAFETY: the caller's promise.
        unsafe {
            let column: [f32; N] = std::array::from_fn(|at| *lines[at].get_unchecked(term));
            target.add(term * step).cast::<[f32; N]>().write(column);
        }
    }
}
