//! Sums over the points of boards, which XLA does without vectors.

use super::PANEL;
use crate::host_kernels::{Operand, Path};

/// Rows are summed in single precision in runs of this many, so that the error does not grow with
/// the batch.
const RUN_ROWS: usize = 128;

pub(crate) fn sum_rows(path: Path, operands: &[Operand<'_>], result: &mut [f32]) {
    let [groups, rows, channels] = operands[0].sizes();
    assert!(result.len() == groups * channels && channels.is_multiple_of(PANEL));
    let panels = channels / PANEL;
    let mut totals = vec![[0f64; PANEL]; panels];
    let groups = operands[0].values.chunks(rows * channels);
    for (group, result) in groups.zip(result.chunks_mut(channels)) {
        totals.fill([0.0; PANEL]);
        for run in group.as_chunks::<PANEL>().0.chunks(RUN_ROWS * panels) {
            for (panel, total) in totals.iter_mut().enumerate() {
                let sums = path.compiled(
                    #[inline(always)]
                    || {
                        let mut sums = [0f32; PANEL];
                        for row in run[panel..].iter().step_by(panels) {
                            sums.iter_mut().zip(row).for_each(|(sum, term)| *sum += term);
                        }
                        sums
                    },
                );
                total.iter_mut().zip(sums).for_each(|(total, sum)| *total += f64::from(sum));
            }
        }
        result.iter_mut().zip(totals.as_flattened()).for_each(|(to, &from)| *to = from as f32);
    }
}
