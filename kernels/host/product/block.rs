//! One task's block of a product. One side is packed into panels a few registers wide, and the other
//! streams past them, as many lines at a time as the registers can sum.

use std::cell::Cell;
use std::ops::Range;

use super::words::{CACHE_LINE, Floats, Lines, Words};
use crate::host_kernels::vector::{Vector, prefetch, unrolled};

/// A multiple of the lines that any path sums at a time.
pub(super) const GROUP: usize = 24;
/// The most words that are summed in one pass. Eight lines of them stay in the first cache.
const MOST_DEPTH: usize = 640;
/// A transposed side is copied this many lines at a time, which is whole cache lines.
const COPIED_LINES: usize = 2 * GROUP;

macro_rules! each_line {
    ($at:ident => $body:block) => {
        unrolled!($at < HEIGHT => $body, 0 1 2 3 4 5 6 7)
    };
}

thread_local! {
    static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

pub(super) struct Block<'a> {
    pub(super) streamed: Lines<'a>,
    pub(super) packed: Lines<'a>,
    /// The task's lines of each.
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    pub(super) depth: usize,
    pub(super) result: *mut f32,
    /// Whether the product is added to what the result holds.
    pub(super) adds: bool,
}

/// # Safety
/// The processor has `V`. Both sides hold their lines, and the block's elements of the result are
/// this call's alone.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(block: &Block<'_>) {
    // SAFETY: the caller's promise.
    unsafe { multiply_words::<Floats<V>>(block) }
}

/// # Safety
/// As for [`multiply`].
#[inline(always)]
pub(super) unsafe fn multiply_words<W: Words>(block: &Block<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        // The widest registers also come in twice the number.
        if W::Register::LANES == 16 {
            by_lines::<W, 8, 3>(block)
        } else {
            by_lines::<W, 6, 2>(block)
        }
    }
}

/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn by_lines<W: Words, const HEIGHT: usize, const SPAN: usize>(block: &Block<'_>) {
    let Block { streamed, packed, ref rows, ref columns, depth, .. } = *block;
    let width = SPAN * W::Register::LANES;
    let all_words = depth.div_ceil(W::TERMS);
    // Even, so that a pass begins at a whole pair of bfloat16.
    let pass_words = all_words.div_ceil(all_words.div_ceil(MOST_DEPTH)).next_multiple_of(2);
    let packed_words = columns.len().next_multiple_of(width) * pass_words;
    // An odd number of cache lines, so that the copies of lines do not meet in the cache.
    let copy_step = (pass_words.div_ceil(CACHE_LINE) | 1) * CACHE_LINE;
    let mut scratch = SCRATCH.take();
    scratch.resize(scratch.len().max(CACHE_LINE + packed_words + COPIED_LINES * copy_step), 0.0);
    let aligned = scratch.as_ptr().addr().wrapping_neg() / 4 % CACHE_LINE;
    let (panels, copied) = scratch[aligned..].split_at_mut(packed_words);
    for first_term in (0..depth).step_by(pass_words * W::TERMS) {
        let terms = first_term..depth.min(first_term + pass_words * W::TERMS);
        let pass =
            Pass { words: terms.len().div_ceil(W::TERMS), adds: block.adds || first_term > 0 };
        // SAFETY: the caller's promise.
        unsafe { W::pack(&packed, columns.clone(), terms.clone(), width, panels) };
        for row in rows.clone().step_by(HEIGHT) {
            let own = row..rows.end.min(row + HEIGHT);
            let mut lines = [std::ptr::null(); HEIGHT];
            // SAFETY: either way there are enough lines of these terms; a short group repeats its last.
            unsafe {
                if streamed.steps[1] == 1 {
                    let mut copies = copied.chunks_mut(copy_step);
                    each_line!(at => {
                        let copy = copies.next().unwrap_unchecked();
                        lines[at] = W::line(&streamed, (row + at).min(own.end - 1), terms.clone(), copy);
                    });
                    across::<W, HEIGHT, SPAN, 1>(block, lines, own, panels, pass);
                } else {
                    let within = (row - rows.start) % COPIED_LINES;
                    if within == 0 {
                        let ahead = row..rows.end.min(row + COPIED_LINES);
                        W::pack(&streamed, ahead, terms.clone(), HEIGHT, copied);
                    }
                    each_line!(at => { lines[at] = copied.as_ptr().add(within * pass.words + at); });
                    across::<W, HEIGHT, SPAN, HEIGHT>(block, lines, own, panels, pass);
                }
            }
        }
    }
    SCRATCH.set(scratch);
}

/// A stretch of the sum.
#[derive(Clone, Copy)]
struct Pass {
    words: usize,
    adds: bool,
}

/// Multiplies `lines`, whose words are `STEP` apart, with every panel.
///
/// # Safety
/// As for [`multiply`], and the lines hold the pass's words.
#[inline(always)]
unsafe fn across<W: Words, const HEIGHT: usize, const SPAN: usize, const STEP: usize>(
    block: &Block<'_>,
    lines: [*const f32; HEIGHT],
    rows: Range<usize>,
    panels: &[f32],
    Pass { words: depth, adds }: Pass,
) {
    let Block { streamed, packed, columns, result, .. } = block;
    let lanes = W::Register::LANES;
    let width = SPAN * lanes;
    // SAFETY: the caller's promise. Only whole registers are stored as vectors.
    unsafe {
        let mut targets = [*result; HEIGHT];
        each_line!(at => {
            targets[at] = result.add(streamed.number((rows.start + at).min(rows.end - 1)) * streamed.result_step);
        });
        for (column, panel) in columns.clone().step_by(width).zip(panels.chunks(depth * width)) {
            let count = width.min(columns.end - column);
            let is_whole =
                count.is_multiple_of(lanes) && packed.result_step == 1 && packed.chosen.is_none();
            if is_whole {
                each_line!(at => {
                    unrolled!(part < SPAN => {
                        prefetch(targets[at].wrapping_add(column + (part + 1) * lanes - 1));
                    }, 0 1 2);
                });
            }
            // The next lines are fetched during the first panel.
            let ahead = W::line_step(streamed)
                .filter(|_| column == columns.start)
                .map(|step| HEIGHT * step);
            let panel = panel.as_ptr();
            let sums = match count.div_ceil(lanes) {
                1 => sum::<W, HEIGHT, SPAN, STEP, 1>(lines, panel, depth, ahead),
                2 if SPAN > 2 => sum::<W, HEIGHT, SPAN, STEP, 2>(lines, panel, depth, ahead),
                _ => sum::<W, HEIGHT, SPAN, STEP, SPAN>(lines, panel, depth, ahead),
            };
            if is_whole {
                each_line!(at => {
                    unrolled!(part < SPAN => {
                        if at < rows.len() && part * lanes < count {
                            let (target, sum) = (targets[at].add(column + part * lanes), sums[at][part]);
                            (if adds { sum.plus(W::Register::load(target), W::Register::splat(1.0)) } else { sum }).store(target);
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
/// The processor has the register, and the lines and the panel hold `depth` words.
#[inline(always)]
unsafe fn sum<
    W: Words,
    const HEIGHT: usize,
    const SPAN: usize,
    const STEP: usize,
    const WIDE: usize,
>(
    lines: [*const f32; HEIGHT],
    mut panel: *const f32,
    depth: usize,
    ahead: Option<usize>,
) -> [[W::Register; SPAN]; HEIGHT] {
    // SAFETY: the caller's promise.
    unsafe {
        let (mut sums, mut done) = ([[W::Register::splat(0.0); SPAN]; HEIGHT], 0usize);
        macro_rules! add_term {
            () => {
                let mut parts = [W::Register::splat(0.0); SPAN];
                unrolled!(part < WIDE => { parts[part] = W::Register::load(panel.wrapping_add(part * W::Register::LANES)); }, 0 1 2);
                each_line!(at => {
                    let factor = W::Register::splat(*lines[at].wrapping_add(done.wrapping_mul(STEP)));
                    unrolled!(part < WIDE => { sums[at][part] = W::plus(sums[at][part], factor, parts[part]); }, 0 1 2);
                });
                (panel, done) = (panel.wrapping_add(SPAN * W::Register::LANES), done.wrapping_add(1));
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
