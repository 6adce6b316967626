//! Matrix products in float32, for XLA to call.
//!
//! It gains on XLA's own in three ways. It reads a layer's matrix where it lies in its stack. It
//! repacks only the smaller side, so decoding passes over the weights once. And it skips rows of
//! zeros, which is what unused rows and padding are.

mod block;

use super::call::Shared;
use super::vector::with_vector;
use super::{Operand, Path, Threads};
use block::{Block, GROUP, Lines, multiply};

/// `(left, right, control)` gives `[batch, left's lines, right's lines]`. A side is
/// `[stack, batch, lines, depth]`, or if it is transposed `[stack, batch, depth, lines]`.
/// `control` is whether each is transposed, then which of its stack it is.
pub(crate) const NAME: &str = "keepfed_product";

/// Lines are shared out among tasks in multiples of the widest panel.
const PANEL: usize = 48;
/// The most lines that are packed at a time, which then stay in a core's second cache.
/// With AVX-512 that cache is twice as large.
const PACKED_LINES: usize = 144;
/// Below this many multiplications, waking another thread costs more than it brings.
const LEAST_SHARED: usize = 1 << 19;

pub(crate) fn run(path: Path, operands: &[Operand<'_>], result: &mut [f32], threads: Threads<'_>) {
    let [(left, batch, depth), (right, others, other_depth)] = [0, 1].map(|side| {
        let [_, batch, rows, columns] = operands[side].sizes();
        let values =
            &operands[side].values[operands[2].integer(2 + side) * batch * rows * columns..];
        let values = &values[..batch * rows * columns];
        let (count, depth, steps) = if operands[2].integer(side) == 0 {
            (rows, columns, [columns, 1])
        } else {
            (columns, rows, [1, columns])
        };
        (Lines { values, count, steps, chosen: None, result_step: 1 }, batch, depth)
    });
    assert_eq!((batch, depth), (others, other_depth));
    assert_eq!(result.len(), batch * left.count * right.count);
    let (mut left, area) = (Lines { result_step: right.count, ..left }, left.count * right.count);

    let is_zero = |line: usize| {
        let bits = |run: &[f32]| run.iter().fold(0, |bits, it| bits | it.to_bits());
        // All but the signs.
        left.values[line * depth..][..depth].chunks(PANEL).all(|run| bits(run) << 1 == 0)
    };
    let chosen: Vec<usize>;
    if batch == 1
        && left.steps[1] == 1
        && let Some(first) = (0..left.count).position(is_zero)
    {
        chosen = (0..first).chain((first + 1..left.count).filter(|&it| !is_zero(it))).collect();
        let rows = result.chunks_mut(right.count).enumerate();
        rows.filter(|it| chosen.binary_search(&it.0).is_err()).for_each(|it| it.1.fill(0.0));
        (left.count, left.chosen) = (chosen.len(), Some(&chosen[..]));
    }
    if left.count == 0 {
        return;
    }

    // The packed side lies along the registers. The result is then best written if that is the right.
    let is_skinny =
        left.count <= PACKED_LINES / 2 && right.count > left.count && right.steps[1] == 1;
    let (streamed, packed) = if is_skinny { (right, left) } else { (left, right) };
    let is_small = batch * left.count.max(8) * right.count * depth < LEAST_SHARED;
    let threads = if is_small { Threads::ONE } else { threads };
    let (panels, groups) = (packed.count.div_ceil(PANEL), streamed.count.div_ceil(GROUP));
    let most_lines = PACKED_LINES * if path.is_wide() { 2 } else { 1 };
    let across = match is_skinny {
        true => 1,
        false => packed.count.div_ceil(most_lines).next_multiple_of(threads.count).min(panels),
    };
    // A thread that starts late leaves its second task to the others.
    let down =
        (2 * threads.count - usize::from(threads.count == 1)).div_ceil(batch * across).min(groups);
    let result = Shared(result.as_mut_ptr());
    (threads.run)(batch * across * down, &|task| {
        let (matrix, result) = (task / (across * down), &result);
        let share = |at: usize, parts: usize, units: usize, unit: usize, count: usize| {
            at * units / parts * unit..count.min((at + 1) * units / parts * unit)
        };
        let block = Block {
            streamed: streamed.of_batch(matrix, batch),
            packed: packed.of_batch(matrix, batch),
            rows: share(task % down, down, groups, GROUP, streamed.count),
            columns: share(task / down % across, across, panels, PANEL, packed.count),
            depth,
            result: result.0.wrapping_add(matrix * area),
        };
        // SAFETY: the path runs here. The sizes were checked above, and tasks have different
        // matrices, rows or columns of the result.
        unsafe { with_vector!(path, multiply(&block)) }
    });
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    /// Small whole numbers, so that every order of summing gives the exact result.
    #[test]
    fn every_path_agrees_with_the_definition() {
        let three = Threads { count: 3, ..Threads::ONE };
        for_every_path(|path, length, random| {
            let mut sizes =
                [length, 1 + random.below(40), 1 + random.below(if cfg!(miri) { 9 } else { 350 })];
            let deep = if length % 23 == 0 { 1300 } else { 0 };
            sizes.rotate_left(length % 3);
            let (lines, depth, batch) =
                ([sizes[0], sizes[1]], sizes[2] + deep, 1 + random.below(4) / 3);
            let control = [random.below(3) / 2, random.below(2), random.below(2), random.below(2)];
            let place = |side: usize, matrix: usize, line: usize, at: usize| {
                let within = [line * depth + at, at * lines[side] + line][control[side]];
                (control[2 + side] * batch + matrix) * lines[side] * depth + within
            };
            let mut values = lines.map(|count| {
                Vec::from_iter((0..2 * batch * count * depth).map(|_| random.below(9) as f32 - 4.0))
            });
            for line in (0..lines[0]).filter(|_| length % 2 == 0 && random.below(3) == 0) {
                (0..depth).for_each(|at| values[0][place(0, 0, line, at)] = 0.0);
            }
            let dims = [0, 1].map(|side| {
                let last = [[lines[side], depth], [depth, lines[side]]][control[side]];
                [2, batch, last[0], last[1]].map(|size| size as i64)
            });
            let words = control.map(|it| f32::from_bits(it as u32));
            let operands = [(&dims[0][..], &values[0][..]), (&dims[1], &values[1]), (&[4], &words)]
                .map(|(dims, values)| Operand { dims, values });
            let mut result = vec![f32::NAN; batch * lines[0] * lines[1]];
            run(path, &operands, &mut result, three);
            for (at, found) in result.into_iter().enumerate() {
                let (matrix, own) =
                    (at / lines[1] / lines[0], [at / lines[1] % lines[0], at % lines[1]]);
                let factor = |side: usize, at| values[side][place(side, matrix, own[side], at)];
                let expected: f32 = (0..depth).map(|at| factor(0, at) * factor(1, at)).sum();
                assert_eq!(found, expected, "{path:?}, {lines:?}, {depth}, {control:?}");
            }
        });
    }
}
