//! The matrix product of one transformed point, in blocks whose sums fill the registers.

use super::PANEL;
use crate::host_kernels::vector::{Arithmetic, prefetch, unrolled};

/// The rows of a whole block.
pub(super) const ROWS: usize = 6;
/// The terms in one turn of the loop of [`set`].
const DEPTH_STEP: usize = 4;

/// A matrix that is read a float at a time. Steps are in floats.
#[derive(Clone, Copy)]
pub(super) struct Strided {
    pub(super) start: *const f32,
    pub(super) row_step: usize,
    pub(super) column_step: usize,
}

/// A matrix whose columns lie together in panels.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub(super) start: *mut f32,
    pub(super) row_step: usize,
    pub(super) panel_step: usize,
}

impl Panels {
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut f32 {
        let offset = row * self.row_step + column / PANEL * self.panel_step + column % PANEL;
        self.start.wrapping_add(offset)
    }

    /// The floats between a block's registers, which are whole panels or else share one.
    #[inline(always)]
    fn register_step<V: Arithmetic>(self) -> usize {
        if V::LANES == PANEL { self.panel_step } else { V::LANES }
    }
}

/// `left` is `[rows, depth]`, `right` is `[depth, columns]`, and `target` is `[rows, columns]`.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) left: Strided,
    pub(super) right: Panels,
    pub(super) target: Panels,
    /// An even number.
    pub(super) rows: usize,
    pub(super) depth: usize,
    /// Whole panels.
    pub(super) columns: usize,
}

/// Sets the target of each of the `points`' products to `left × right`. Their depth is a multiple
/// of [`DEPTH_STEP`]. They come from a closure so that their constant steps reach the inner loop.
///
/// # Safety
/// The processor has the register, and all matrices lie within their allocations.
#[inline(always)]
pub(super) unsafe fn set<V: Arithmetic>(points: usize, mut product: impl FnMut(usize) -> Product) {
    for point in 0..points {
        // SAFETY: the caller's promise.
        unsafe { product(point).multiply::<V, false>() };
    }
}

/// As [`set`], but it adds to the targets, and takes any depth.
#[inline(always)]
pub(super) unsafe fn add<V: Arithmetic>(points: usize, mut product: impl FnMut(usize) -> Product) {
    for point in 0..points {
        // SAFETY: the caller's promise.
        unsafe { product(point).multiply::<V, true>() };
    }
}

impl Product {
    #[inline(always)]
    unsafe fn multiply<V: Arithmetic, const ADD: bool>(self) {
        let mut column = 0;
        while column < self.columns {
            // SAFETY: as for `set`, and no strip is wider than what is left.
            column += unsafe {
                if const { V::LANES == PANEL } {
                    match (self.columns - column) / PANEL {
                        1 => self.strip::<V, 1, ADD>(column),
                        2 => self.strip::<V, 2, ADD>(column),
                        // Two narrower strips are faster than a wide one and its rest.
                        3 | 5 | 6 => self.strip::<V, 3, ADD>(column),
                        _ => self.strip::<V, 4, ADD>(column),
                    }
                } else if const { cfg!(target_arch = "aarch64") } {
                    self.strip::<V, 4, ADD>(column)
                } else {
                    // There are 16 registers, and not 32.
                    self.strip::<V, 2, ADD>(column)
                }
            };
        }
    }

    /// All rows of the `WIDE` registers from `column` on. It returns how many columns those are.
    #[inline(always)]
    unsafe fn strip<V: Arithmetic, const WIDE: usize, const ADD: bool>(
        self,
        column: usize,
    ) -> usize {
        let mut row = 0;
        while row < self.rows {
            // SAFETY: as for `set`, and no block is higher than what is left.
            unsafe {
                match self.rows - row {
                    2 => self.block::<V, 2, WIDE, ADD>(row, column),
                    4 => self.block::<V, 4, WIDE, ADD>(row, column),
                    _ => self.block::<V, ROWS, WIDE, ADD>(row, column),
                }
            }
            row += ROWS;
        }
        WIDE * V::LANES
    }

    #[inline(always)]
    unsafe fn block<V: Arithmetic, const HEIGHT: usize, const WIDE: usize, const ADD: bool>(
        self,
        top: usize,
        column: usize,
    ) {
        let Self { left, right, target, depth, .. } = self;
        let mut factors = left.start.wrapping_add(top * left.row_step);
        let mut terms = right.at(0, column);
        // A layer's filters come from the last cache, and lie in the order of their use. So each
        // block of this strip asks for a panel of the next, which may be the next point's.
        let mut ahead = right.at(0, column + WIDE * V::LANES + top / ROWS * PANEL);
        // SAFETY: as for `set`.
        unsafe {
            let mut sums = [[V::splat(0.0); WIDE]; HEIGHT];
            macro_rules! add_term {
                () => {
                    let mut parts = [V::splat(0.0); WIDE];
                    unrolled!(part < WIDE => {
                        parts[part] = V::load(terms.wrapping_add(part * right.register_step::<V>()));
                    }, 0 1 2 3);
                    unrolled!(row < HEIGHT => {
                        let factor = V::splat(*factors.wrapping_add(row * left.row_step));
                        unrolled!(part < WIDE => {
                            sums[row][part] = sums[row][part].plus(factor, parts[part]);
                        }, 0 1 2 3);
                    });
                    factors = factors.wrapping_add(left.column_step);
                    terms = terms.wrapping_add(right.row_step);
                };
            }
            if ADD {
                for _ in 0..depth {
                    add_term!();
                }
            } else {
                for _ in 0..depth / DEPTH_STEP {
                    unrolled!(term < DEPTH_STEP => {
                        add_term!();
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(PANEL);
                    }, 0 1 2 3);
                }
            }
            unrolled!(row < HEIGHT => {
                unrolled!(part < WIDE => {
                    let place = target.at(top + row, column).add(part * target.register_step::<V>());
                    let sum = sums[row][part];
                    (if ADD { sum.add(V::load(place)) } else { sum }).store(place);
                }, 0 1 2 3);
            });
        }
    }
}
