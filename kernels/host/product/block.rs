//! One task's block of a product. One side is packed into panels a few registers wide, and the other
//! streams past them, as many lines at a time as the registers can sum.

use std::cell::Cell;
use std::ops::Range;

use crate::host_kernels::vector::{Vector, prefetch, unrolled};

/// A multiple of the lines that any path sums at a time.
pub(super) const GROUP: usize = 24;
/// The most terms that are summed in one pass. Eight lines of them stay in the first cache.
const MOST_DEPTH: usize = 640;
/// A transposed side is copied this many lines at a time, which is whole cache lines.
const COPIED_LINES: usize = 2 * GROUP;
const CACHE_LINE: usize = 16;

macro_rules! each_line {
    ($at:ident => $body:block) => {
        unrolled!($at < HEIGHT => $body, 0 1 2 3 4 5 6 7)
    };
}

thread_local! {
    static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

/// One side of a product. A line is what one row or column of the result sums over.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    pub(super) values: &'a [f32],
    pub(super) count: usize,
    /// The floats from line to line, and along a line. One of them is 1.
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
    fn number(&self, line: usize) -> usize {
        self.chosen.map_or(line, |chosen| chosen[line])
    }

    /// Copies the `terms` of `lines` to `panels`, as `[panel, terms, width]`. Lanes past the last
    /// line get zeros.
    #[inline(always)]
    fn pack(&self, lines: Range<usize>, terms: Range<usize>, width: usize, panels: &mut [f32]) {
        let (size, whole) = (terms.len() * width, lines.len() / width);
        if whole * width < lines.len() {
            panels[whole * size..][..size].fill(0.0);
        }
        if self.steps[1] == 1 {
            let source =
                |at| &self.values[self.number(lines.start + at) * self.steps[0]..][terms.clone()];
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
            let source = &self.values[term * self.steps[1]..][lines.clone()];
            // Rows this far apart are not followed by the processor's own prefetcher.
            for line in (0..source.len()).step_by(CACHE_LINE) {
                prefetch(source.as_ptr().wrapping_add(8 * self.steps[1] + line));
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

pub(super) struct Block<'a> {
    pub(super) streamed: Lines<'a>,
    pub(super) packed: Lines<'a>,
    /// The task's lines of each.
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    pub(super) depth: usize,
    pub(super) result: *mut f32,
}

/// # Safety
/// The processor has `V`. Both sides hold their lines, and the block's elements of the result are
/// this call's alone.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(block: &Block<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        // The widest registers also come in twice the number.
        if V::LANES == 16 { by_lines::<V, 8, 3>(block) } else { by_lines::<V, 6, 2>(block) }
    }
}

#[inline(always)]
unsafe fn by_lines<V: Vector, const HEIGHT: usize, const SPAN: usize>(block: &Block<'_>) {
    let Block { streamed, packed, ref rows, ref columns, depth, .. } = *block;
    let (width, pass) = (SPAN * V::LANES, depth.div_ceil(depth.div_ceil(MOST_DEPTH)));
    let (mut scratch, packed_floats) =
        (SCRATCH.take(), columns.len().next_multiple_of(width) * pass);
    scratch.resize(scratch.len().max(CACHE_LINE + packed_floats + COPIED_LINES * pass), 0.0);
    let aligned = scratch.as_ptr().addr().wrapping_neg() / 4 % CACHE_LINE;
    let (panels, copied) = scratch[aligned..].split_at_mut(packed_floats);
    for first_term in (0..depth).step_by(pass) {
        let terms = first_term..depth.min(first_term + pass);
        packed.pack(columns.clone(), terms.clone(), width, panels);
        for row in rows.clone().step_by(HEIGHT) {
            let (own, mut lines) = (row..rows.end.min(row + HEIGHT), [copied.as_ptr(); HEIGHT]);
            // SAFETY: either way there are enough lines of these terms; a short group repeats its last.
            unsafe {
                if streamed.steps[1] == 1 {
                    each_line!(at => {
                        let line = streamed.number((row + at).min(own.end - 1));
                        lines[at] = streamed.values.as_ptr().add(line * streamed.steps[0] + first_term);
                    });
                    across::<V, HEIGHT, SPAN, 1>(block, lines, own, panels, terms.clone());
                } else {
                    let within = (row - rows.start) % COPIED_LINES;
                    if within == 0 {
                        let ahead = row..rows.end.min(row + COPIED_LINES);
                        streamed.pack(ahead, terms.clone(), HEIGHT, copied);
                    }
                    each_line!(at => { lines[at] = copied.as_ptr().add(within * terms.len() + at); });
                    across::<V, HEIGHT, SPAN, HEIGHT>(block, lines, own, panels, terms.clone());
                }
            }
        }
    }
    SCRATCH.set(scratch);
}

/// Multiplies `lines`, whose terms are `STEP` apart, with every panel.
///
/// # Safety
/// As for [`multiply`], and the lines hold `terms`.
#[inline(always)]
unsafe fn across<V: Vector, const HEIGHT: usize, const SPAN: usize, const STEP: usize>(
    block: &Block<'_>,
    lines: [*const f32; HEIGHT],
    rows: Range<usize>,
    panels: &[f32],
    terms: Range<usize>,
) {
    let Block { streamed, packed, columns, result, .. } = block;
    let (width, depth, adds) = (SPAN * V::LANES, terms.len(), terms.start > 0);
    // SAFETY: the caller's promise. Only whole registers are stored as vectors.
    unsafe {
        let mut targets = [*result; HEIGHT];
        each_line!(at => {
            targets[at] = result.add(streamed.number((rows.start + at).min(rows.end - 1)) * streamed.result_step);
        });
        for (column, panel) in columns.clone().step_by(width).zip(panels.chunks(depth * width)) {
            let count = width.min(columns.end - column);
            let is_whole = count.is_multiple_of(V::LANES)
                && packed.result_step == 1
                && packed.chosen.is_none();
            if is_whole {
                each_line!(at => {
                    unrolled!(part < SPAN => {
                        prefetch(targets[at].wrapping_add(column + (part + 1) * V::LANES - 1));
                    }, 0 1 2);
                });
            }
            // The next lines are fetched during the first panel.
            let (panel, ahead) =
                (panel.as_ptr(), (column == columns.start).then_some(HEIGHT * streamed.steps[0]));
            let sums = match count.div_ceil(V::LANES) {
                1 => sum::<V, HEIGHT, SPAN, STEP, 1>(lines, panel, depth, ahead),
                2 if SPAN > 2 => sum::<V, HEIGHT, SPAN, STEP, 2>(lines, panel, depth, ahead),
                _ => sum::<V, HEIGHT, SPAN, STEP, SPAN>(lines, panel, depth, ahead),
            };
            if is_whole {
                each_line!(at => {
                    unrolled!(part < SPAN => {
                        if at < rows.len() && part * V::LANES < count {
                            let (target, sum) = (targets[at].add(column + part * V::LANES), sums[at][part]);
                            (if adds { sum.plus(V::load(target), V::splat(1.0)) } else { sum }).store(target);
                        }
                    }, 0 1 2);
                });
                continue;
            }
            let tile = sums;
            for lane in 0..count {
                let offset = packed.number(column + lane) * packed.result_step;
                for (target, sums) in targets[..rows.len()].iter().zip(&tile) {
                    let (target, sum) =
                        (target.add(offset), *sums.as_ptr().cast::<f32>().add(lane));
                    *target = if adds { *target + sum } else { sum };
                }
            }
        }
    }
}

/// The products of `lines` with the first `WIDE` registers of a panel.
///
/// # Safety
/// The processor has `V`, and the lines and the panel hold `depth` terms.
#[inline(always)]
unsafe fn sum<
    V: Vector,
    const HEIGHT: usize,
    const SPAN: usize,
    const STEP: usize,
    const WIDE: usize,
>(
    lines: [*const f32; HEIGHT],
    mut panel: *const f32,
    depth: usize,
    ahead: Option<usize>,
) -> [[V; SPAN]; HEIGHT] {
    // SAFETY: the caller's promise.
    unsafe {
        let (mut sums, mut done) = ([[V::splat(0.0); SPAN]; HEIGHT], 0usize);
        macro_rules! add_term {
            () => {
                let mut parts = [V::splat(0.0); SPAN];
                unrolled!(part < WIDE => { parts[part] = V::load(panel.wrapping_add(part * V::LANES)); }, 0 1 2);
                each_line!(at => {
                    let factor = V::splat(*lines[at].wrapping_add(done.wrapping_mul(STEP)));
                    unrolled!(part < WIDE => { sums[at][part] = sums[at][part].plus(factor, parts[part]); }, 0 1 2);
                });
                (panel, done) = (panel.wrapping_add(SPAN * V::LANES), done.wrapping_add(1));
            };
        }
        for _ in 0..depth / CACHE_LINE {
            if let (1, Some(ahead)) = (STEP, ahead) {
                each_line!(at => { prefetch(lines[at].wrapping_add(ahead.wrapping_add(done))); });
            }
            for _ in 0..CACHE_LINE / 4 {
                unrolled!(term < 4 => { add_term!(); }, 0 1 2 3);
            }
        }
        while done < depth {
            add_term!();
        }
        sums
    }
}
