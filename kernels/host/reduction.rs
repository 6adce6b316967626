//! The sum, the sum of squares or the maximum of each row, for XLA to call. Its own goes one element at a time.

use super::call::Shared;
use super::path::{BLOCK, join_lanes};
use super::{Operand, Path, Threads};

/// `[rows, width]` gives `[rows]`.
pub(crate) const SUM: &str = "keepfed_row_sum";
/// Likewise.
pub(crate) const SQUARES: &str = "keepfed_row_squares";
/// Likewise. A row that holds a NaN gives NaN.
pub(crate) const MAXIMUM: &str = "keepfed_row_maximum";

/// About so many elements make a task that is worth another thread.
const TASK_ELEMENTS: usize = 1 << 18;

pub(crate) fn sum(path: Path, operands: &[Operand<'_>], result: &mut [f32], threads: Threads<'_>) {
    run(path, &operands[0], result, threads, 0.0, |it| it, |one, other| one + other);
}

pub(crate) fn squares(
    path: Path,
    operands: &[Operand<'_>],
    result: &mut [f32],
    threads: Threads<'_>,
) {
    run(path, &operands[0], result, threads, 0.0, |it| it * it, |one, other| one + other);
}

pub(crate) fn maximum(
    path: Path,
    operands: &[Operand<'_>],
    result: &mut [f32],
    threads: Threads<'_>,
) {
    let join = |one: f32, other: f32| if (one > other) | one.is_nan() { one } else { other };
    run(path, &operands[0], result, threads, f32::NEG_INFINITY, |it| it, join);
}

fn run(
    path: Path,
    matrix: &Operand<'_>,
    result: &mut [f32],
    threads: Threads<'_>,
    identity: f32,
    term: impl Fn(f32) -> f32 + Copy + Sync,
    join: impl Fn(f32, f32) -> f32 + Copy + Sync,
) {
    let [rows, width] = matrix.sizes();
    assert!(rows == result.len() && width > 0);
    let (result, each) = (Shared(result.as_mut_ptr()), TASK_ELEMENTS.div_ceil(width));
    (threads.run)(rows.div_ceil(each), &|task| {
        let result = &result;
        path.compiled(
            #[inline(always)]
            || {
                for row in task * each..rows.min((task + 1) * each) {
                    let (blocks, rest) = matrix.values[row * width..][..width].as_chunks::<BLOCK>();
                    let mut lanes = [identity; BLOCK];
                    for block in blocks {
                        lanes = std::array::from_fn(|lane| join(lanes[lane], term(block[lane])));
                    }
                    let joined = rest.iter().copied().map(term).fold(join_lanes(lanes, join), join);
                    // SAFETY: the result has an element for each row, and this one is this task's.
                    unsafe { result.0.add(row).write(joined) };
                }
            },
        );
    });
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    /// Whole numbers, so that every order of summing is exact. The last row holds a NaN.
    #[test]
    fn every_path_agrees_with_the_definition() {
        for_every_path(|path, width, random| {
            let rows = if width > 1000 { 300 } else { 3 };
            let mut values = Vec::from_iter((0..rows * width).map(|_| -(random.below(99) as f32)));
            values[(rows - 1) * width + random.below(width)] = f32::NAN;
            let operands = [Operand { dims: &[rows as i64, width as i64], values: &values }];
            let (mut sums, mut maxima) = (vec![1.0; rows], vec![1.0; rows]);
            sum(path, &operands, &mut sums, Threads::ONE);
            maximum(path, &operands, &mut maxima, Threads::ONE);
            let mut square_sums = vec![1.0; rows];
            squares(path, &operands, &mut square_sums, Threads::ONE);
            assert_eq!(square_sums[0], values[..width].iter().map(|it| it * it).sum::<f32>());
            assert!(sums.pop().unwrap().is_nan() && maxima.pop().unwrap().is_nan());
            for (row, found) in values.chunks(width).zip(sums.into_iter().zip(maxima)) {
                assert_eq!(found, (row.iter().sum(), row.iter().copied().fold(f32::MIN, f32::max)));
            }
        });
    }
}
