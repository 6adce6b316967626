//! Products in bfloat16 on a path that cannot multiply that type, and the twin of those that can.
//! Each term is rounded and widened again as it is packed.

use std::marker::PhantomData;
use std::ops::Range;

use super::block::{Block, multiply_words};
use super::words::{Floats, Lines, Words};
use crate::host_kernels::bfloat16::widen;
use crate::host_kernels::vector::Vector;

/// # Safety
/// As for [`multiply`](super::block::multiply).
#[inline(always)]
pub(super) unsafe fn multiply_widened<V: Vector>(block: &Block<'_>) {
    // SAFETY: the caller's promise.
    unsafe { multiply_words::<Widened<V>>(block) }
}

struct Widened<V>(PhantomData<V>);

impl<V: Vector> Words for Widened<V> {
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
        let size = terms.len() * width;
        let panels = &mut panels[..lines.len().div_ceil(width) * size];
        if !side.is_narrow {
            // SAFETY: the caller's promise.
            unsafe { Floats::<V>::pack(side, lines, terms, width, panels) };
            return panels.iter_mut().for_each(|word| *word = widen(side.rounding.apply(*word)));
        }
        for (lane, line) in lines.enumerate() {
            let words = panels[lane / width * size + lane % width..].iter_mut().step_by(width);
            for (word, term) in words.zip(terms.clone()) {
                let at = side.number(line) * side.steps[0] + term * side.steps[1];
                *word = halves(side.values[at / 2])[at % 2];
            }
        }
    }

    #[inline(always)]
    fn line_step(_: &Lines<'_>) -> Option<usize> {
        None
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
            let pairs = &side.values[first / 2..][..terms.len().div_ceil(2)];
            copy.as_chunks_mut()
                .0
                .iter_mut()
                .zip(pairs)
                .for_each(|(words, &pair)| *words = halves(pair));
        } else {
            let values = &side.values[first..][..terms.len()];
            copy.iter_mut()
                .zip(values)
                .for_each(|(word, &value)| *word = widen(side.rounding.apply(value)));
        }
        copy.as_ptr()
    }
}

#[inline(always)]
fn halves(pair: f32) -> [f32; 2] {
    [widen(pair.to_bits() as u16), widen((pair.to_bits() >> 16) as u16)]
}
