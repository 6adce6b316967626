//! Matrix products for XLA to call, in float32 or with both sides rounded to bfloat16.
//!
//! It gains on XLA's own in four ways. It reads a layer's matrix where it lies in its stack, and adds
//! a gradient to where that lies. It repacks only the smaller side, so decoding passes over the weights
//! once. It skips rows of zeros, which is what unused rows and padding are. And it has bfloat16.

mod block;
#[cfg(target_arch = "x86_64")]
mod pairs;
#[cfg(test)]
mod tests;
mod widened;
mod words;

use super::bfloat16::Rounding;
use super::call::Shared;
use super::vector::with_vector;
use super::{Operand, Path, Threads};
use block::{Block, GROUP, multiply};
use widened::multiply_widened;
use words::Lines;

/// `(left, right, form, three starts)` gives `[batch, left's lines, right's lines]` in float32. A side
/// is `[batch, lines, depth]`, or if it is transposed `[batch, depth, lines]`. It may be bfloat16, if
/// the product rounds and its last size is even. The starts say at which entry of their first
/// dimension both sides and the result lie in their arrays, as for a `dynamic_slice`.
pub(crate) const NAME: &str = "keepfed_product";

/// Lines are shared out among tasks in multiples of the widest panel.
const PANEL: usize = 48;
/// The most lines that are packed at a time, which then stay in a core's second cache.
/// With AVX-512 that cache is twice as large.
const PACKED_LINES: usize = 144;
/// Below this many multiplications, waking another thread costs more than it brings.
const LEAST_SHARED: usize = 1 << 23;

/// What is known of a product when its program is built.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Form {
    pub(crate) batch: usize,
    /// The left side's and the right's, like `is_transposed`.
    pub(crate) lines: [usize; 2],
    pub(crate) depth: usize,
    pub(crate) is_transposed: [bool; 2],
    /// Whether the sides are rounded to bfloat16. Sums are always float32.
    pub(crate) rounds: bool,
    /// Which sides are then dithered.
    pub(crate) is_weights: [bool; 2],
    /// Whether the product is added to what the result holds.
    pub(crate) adds: bool,
    /// The elements in one entry of the result's array.
    pub(crate) result_entry: usize,
}

impl Form {
    pub(crate) fn words(self) -> [usize; 11] {
        let Self { batch, lines, depth, is_transposed, rounds, is_weights, adds, result_entry } =
            self;
        let flags = [is_transposed, is_weights, [rounds, adds]].map(|it| it.map(usize::from));
        let mut words = [batch, lines[0], lines[1], depth, result_entry, 0, 0, 0, 0, 0, 0];
        words[5..].copy_from_slice(flags.as_flattened());
        words
    }

    fn read(words: &Operand<'_>) -> Self {
        let [batch, left, right, depth, result_entry] = std::array::from_fn(|at| words.integer(at));
        let [is_transposed, is_weights, [rounds, adds]] =
            [5, 7, 9].map(|at| [at, at + 1].map(|at| words.integer(at) > 0));
        Self {
            batch,
            lines: [left, right],
            depth,
            is_transposed,
            rounds,
            is_weights,
            adds,
            result_entry,
        }
    }
}

pub(crate) fn run(path: Path, operands: &[Operand<'_>], result: &mut [f32], threads: Threads<'_>) {
    let form = Form::read(&operands[2]);
    let window = |start: &Operand<'_>, entry: usize, size: usize, whole: usize| {
        let first = (start.integer(0) * entry).min(whole.checked_sub(size).expect("room"));
        first..first + size
    };
    let [left, right] = [0, 1].map(|side| {
        let Operand { dims, values } = operands[side];
        let is_narrow = operands[side].is_narrow();
        let count = form.lines[side];
        let steps = if form.is_transposed[side] { [1, count] } else { [form.depth, 1] };
        assert!(!is_narrow || form.rounds && (steps[0] * steps[1]).is_multiple_of(2));
        let size = (form.batch * count * form.depth) >> u8::from(is_narrow);
        let entry = values.len() / dims[0] as usize;
        let values = &values[window(&operands[3 + side], entry, size, values.len())];
        let rounding = if form.is_weights[side] { Rounding::Dithered } else { Rounding::Nearest };
        Lines { values, is_narrow, rounding, count, steps, chosen: None, result_step: 1 }
    });
    let size = form.batch * left.count * right.count;
    let own = window(&operands[5], form.result_entry, size, result.len());
    without_zeros(path, form, [left, right], &mut result[own], threads);
}

/// A row-major float32 matrix as a side of [`on_this_thread`].
#[derive(Clone, Copy)]
pub(super) enum Side<'a> {
    /// `[lines, depth]`
    Plain(&'a [f32]),
    /// `[depth, lines]`
    Transposed(&'a [f32]),
}

/// Sets `result` to the float32 product of `sides`, for other kernels.
pub(super) fn on_this_thread(path: Path, sides: [Side<'_>; 2], depth: usize, result: &mut [f32]) {
    let [left, right] = sides.map(|side| {
        let (Side::Plain(values) | Side::Transposed(values)) = side;
        let count = values.len() / depth;
        let steps = if matches!(side, Side::Plain(_)) { [depth, 1] } else { [1, count] };
        Lines {
            values,
            is_narrow: false,
            rounding: Rounding::Nearest,
            count,
            steps,
            chosen: None,
            result_step: 1,
        }
    });
    assert_eq!(result.len(), left.count * right.count);
    let block = Block {
        streamed: Lines { result_step: right.count, ..left },
        packed: right,
        rows: 0..left.count,
        columns: 0..right.count,
        depth,
        result: result.as_mut_ptr(),
        adds: false,
    };
    // SAFETY: the path runs here, and the sizes fit together.
    unsafe { with_vector!(path, multiply(&block)) }
}

/// Leaves out the left side's rows of zeros: any lines, or if it is transposed its last terms.
fn without_zeros(
    path: Path,
    mut form: Form,
    [left, right]: [Lines<'_>; 2],
    result: &mut [f32],
    threads: Threads<'_>,
) {
    let mut left = Lines { result_step: right.count, ..left };
    let rows = left.values.chunks(left.steps[0] * left.steps[1]);
    let is_zero = |row: &[f32]| {
        let bits = |run: &[f32]| run.iter().fold(0, |bits, it| bits | it.to_bits());
        // All but the signs.
        row.chunks(PANEL).all(|run| bits(run) << 1 == 0)
    };
    let chosen: Vec<usize>;
    if form.batch == 1 && !left.is_narrow {
        if form.is_transposed[0] {
            form.depth -= rows.rev().take_while(|row| is_zero(row)).count().min(form.depth - 1);
        } else {
            chosen = rows.enumerate().filter(|(_, row)| !is_zero(row)).map(|(at, _)| at).collect();
            if chosen.len() < left.count {
                let rows = result.chunks_mut(right.count).enumerate();
                let skipped =
                    rows.filter(|(at, _)| !form.adds && chosen.binary_search(at).is_err());
                skipped.for_each(|(_, row)| row.fill(0.0));
                left.count = chosen.len();
                left.chosen = Some(&chosen);
            }
        }
    }
    if left.count > 0 {
        share_out(path, form, [left, right], result, threads);
    }
}

fn share_out(
    path: Path,
    form: Form,
    [left, right]: [Lines<'_>; 2],
    result: &mut [f32],
    threads: Threads<'_>,
) {
    let Form { batch, depth, adds, .. } = form;
    // The packed side lies along the registers. The result is then best written if that is the right.
    let is_skinny =
        left.count <= PACKED_LINES / 2 && right.count > left.count && right.steps[1] == 1;
    let (streamed, packed) = if is_skinny { (right, left) } else { (left, right) };
    let is_small = batch * left.count.max(16) * right.count * depth < LEAST_SHARED;
    let threads = if is_small { Threads::ONE } else { threads };
    let panels = packed.count.div_ceil(PANEL);
    let groups = streamed.count.div_ceil(GROUP);
    let most_lines = PACKED_LINES * if path.is_wide() { 2 } else { 1 };
    let across = match is_skinny {
        true => 1,
        false => packed.count.div_ceil(most_lines).next_multiple_of(threads.count).min(panels),
    };
    // A thread that starts late leaves its second task to the others.
    let down =
        (2 * threads.count - usize::from(threads.count == 1)).div_ceil(batch * across).min(groups);
    let area = result.len() / batch;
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
            adds,
        };
        // SAFETY: the path runs here. The sizes were checked by `run`, and tasks
        // have different matrices, rows or columns of the result.
        unsafe {
            match form.rounds {
                #[cfg(target_arch = "x86_64")]
                true if path.has_bfloat16() => pairs::multiply_pairs(&block),
                true => with_vector!(path, multiply_widened(&block)),
                false => with_vector!(path, multiply(&block)),
            }
        }
    });
}
