//! The transforms of one row or column of a tile, on a register of channels at a time.
//!
//! Each is safe where the processor has the register `V`.

use crate::host_kernels::vector::Arithmetic;

/// A row or a column of a tile. A side of 5 leaves the last one unused.
pub(super) type Line<V> = [V; 6];

/// `base + factor × term`
#[inline(always)]
unsafe fn plus<V: Arithmetic>(base: V, factor: f32, term: V) -> V {
    // SAFETY: the caller has the register.
    unsafe { base.plus(V::splat(factor), term) }
}

/// From a tile's inputs to its transformed points.
#[inline(always)]
pub(super) unsafe fn from_inputs<V: Arithmetic, const SIDE: usize>(line: Line<V>) -> Line<V> {
    let [a, b, c, d, e, f] = line;
    // SAFETY: the caller has the register.
    unsafe {
        let odd = d.sub(b);
        let even = e.sub(c);
        if SIDE == 5 {
            let last = plus(even, -2.0, odd);
            let first = plus(odd, 2.0, a.sub(c));
            return [first, odd.sub(b.add(c)), plus(odd, 3.0, b.sub(c)), odd, last, last];
        }
        let wide_even = plus(e, -4.0, c);
        let wide_odd = plus(d, -4.0, b);
        [
            plus(wide_even.sub(c), 4.0, a),
            wide_even.add(wide_odd),
            wide_even.sub(wide_odd),
            plus(even, 2.0, odd),
            plus(even, -2.0, odd),
            plus(f.sub(d), -4.0, odd),
        ]
    }
}

/// From transformed points to the tile's `SIDE - 2` outputs.
#[inline(always)]
pub(super) unsafe fn to_outputs<V: Arithmetic, const SIDE: usize>(line: Line<V>) -> Line<V> {
    let [a, b, c, d, e, f] = line;
    // SAFETY: the caller has the register.
    unsafe {
        let sum = b.add(c);
        let gap = b.sub(c);
        if SIDE == 5 {
            return [a.add(d).add(sum), plus(gap, 2.0, d), plus(sum.add(e), 4.0, d), a, a, a];
        }
        let far_sum = d.add(e);
        let far_gap = d.sub(e);
        let first = a.add(sum).add(far_sum);
        let last = plus(gap.add(f), 8.0, far_gap);
        [first, plus(gap, 2.0, far_gap), plus(sum, 4.0, far_sum), last, a, a]
    }
}

/// The transpose of [`to_outputs`], for cotangents.
#[inline(always)]
pub(super) unsafe fn from_outputs<V: Arithmetic, const SIDE: usize>(line: Line<V>) -> Line<V> {
    let [a, b, c, d, ..] = line;
    // SAFETY: the caller has the register.
    unsafe {
        let even = a.add(c);
        let far_even = plus(a, 4.0, c);
        if SIDE == 5 {
            return [a, even.add(b), even.sub(b), plus(far_even, 2.0, b), c, c];
        }
        let odd = b.add(d);
        let far_odd = plus(b, 4.0, d);
        let far = [plus(far_even, 2.0, far_odd), plus(far_even, -2.0, far_odd)];
        [a, even.add(odd), even.sub(odd), far[0], far[1], d]
    }
}
