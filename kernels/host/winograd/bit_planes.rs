//! The convolution of planes of bits. Few are set, so each adds its filter to the points around it.

use super::PANEL;
use crate::host_kernels::vector::{Arithmetic, with_vector};
use crate::host_kernels::{Operand, Path};

pub(crate) fn convolve_bits(path: Path, operands: &[Operand<'_>], result: &mut [f32]) {
    // SAFETY: the path runs here.
    unsafe { with_vector!(path, scatter(operands, result)) }
}

/// # Safety
/// The processor has the register.
#[inline(always)]
unsafe fn scatter<V: Arithmetic>(operands: &[Operand<'_>], result: &mut [f32]) {
    let [filters, words, bias] = operands else { panic!("filters, words and a bias") };
    let [side, _, planes, outputs] = filters.sizes();
    let [count, height, width] = words.sizes();
    assert!(side % 2 == 1 && (1..=32).contains(&planes) && outputs.is_multiple_of(PANEL));
    assert!(bias.sizes() == [count, outputs] && result.len() == count * height * width * outputs);
    let margin = side / 2;
    let around =
        |line: usize, lines: usize| line.saturating_sub(margin)..lines.min(line + margin + 1);
    for (board, sums) in result.chunks_mut(height * width * outputs).enumerate() {
        for point in sums.chunks_mut(outputs) {
            point.copy_from_slice(&bias.values[board * outputs..][..outputs]);
        }
        for point in 0..height * width {
            let row = point / width;
            let column = point % width;
            let mut bits = words.integer(board * height * width + point) & ((1 << planes) - 1);
            while bits != 0 {
                let plane = bits.trailing_zeros() as usize;
                bits &= bits - 1;
                for y in around(row, height) {
                    for x in around(column, width) {
                        let tap = (row + margin - y) * side + column + margin - x;
                        let terms = &filters.values[(tap * planes + plane) * outputs..][..outputs];
                        let sums = &mut sums[(y * width + x) * outputs..][..outputs];
                        for register in 0..outputs / V::LANES {
                            let sum = sums.as_mut_ptr().wrapping_add(register * V::LANES);
                            let term = terms.as_ptr().wrapping_add(register * V::LANES);
                            // SAFETY: the caller's promise, and both slices hold this register.
                            unsafe { V::load(sum).add(V::load(term)).store(sum) };
                        }
                    }
                }
            }
        }
    }
}
