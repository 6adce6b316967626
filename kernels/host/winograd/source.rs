//! From boards to their tiles' transformed points.

use std::ops::Range;

use super::lines::{from_inputs, from_outputs};
use super::tiles::Boards;
use crate::host_kernels::Path;
use crate::host_kernels::vector::{Arithmetic, prefetch, unrolled, with_vector};

/// `relu(input × scale + shift)`, which a pre-activation network has before each convolution.
#[derive(Clone, Copy)]
pub(super) struct Norm<'a> {
    /// `[channels]`
    pub(super) scale: &'a [f32],
    /// `[channels]`, or `[boards, channels]`.
    pub(super) shift: &'a [f32],
}

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Inputs,
    /// The inputs are what the norm makes of the boards.
    BeforeNorm(Norm<'a>),
    /// That of a convolution's outputs.
    Cotangent,
}

/// Boards that are to be transformed.
pub(super) struct Source<'a> {
    pub(super) boards: Boards,
    pub(super) values: &'a [f32],
    pub(super) role: Role<'a>,
    /// A point's worth, for what lies off the board.
    pub(super) zeros: &'a [f32],
}

impl Source<'_> {
    /// Transforms one of the boards' [chunks](Boards::chunks) into `points`.
    pub(super) fn transform(&self, path: Path, chunk: Range<usize>, points: &mut [f32]) {
        #[inline(always)]
        unsafe fn on<V: Arithmetic>(source: &Source<'_>, chunk: Range<usize>, points: *mut f32) {
            // SAFETY: the caller's promise.
            unsafe {
                match source.boards.tile_side() {
                    5 => source.with_side::<V, 5>(chunk, points),
                    _ => source.with_side::<V, 6>(chunk, points),
                }
            }
        }
        self.boards.check(&chunk, self.values, points);
        let Boards { count, channels, .. } = self.boards;
        assert!(self.zeros.len() >= channels);
        if let Role::BeforeNorm(Norm { scale, shift }) = self.role {
            assert!(scale.len() == channels && [channels, count * channels].contains(&shift.len()));
        }
        // SAFETY: the path runs here, and the sizes have just been checked.
        unsafe { with_vector!(path, on(self, chunk, points.as_mut_ptr())) }
    }

    /// Each role gets a loop of its own.
    #[inline(always)]
    unsafe fn with_side<V: Arithmetic, const SIDE: usize>(
        &self,
        chunk: Range<usize>,
        points: *mut f32,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.role {
                Role::Inputs => self.transform_tiles::<V, SIDE, false>(chunk, points, None),
                Role::BeforeNorm(norm) => {
                    self.transform_tiles::<V, SIDE, false>(chunk, points, Some(norm))
                }
                Role::Cotangent => self.transform_tiles::<V, SIDE, true>(chunk, points, None),
            }
        }
    }

    #[inline(always)]
    unsafe fn transform_tiles<V: Arithmetic, const SIDE: usize, const IS_COTANGENT: bool>(
        &self,
        chunk: Range<usize>,
        points: *mut f32,
        norm: Option<Norm<'_>>,
    ) {
        let Self { boards, values, zeros, .. } = *self;
        let span = if IS_COTANGENT { SIDE - 2 } else { SIDE };
        macro_rules! apply {
            ($line:expr) => {
                match IS_COTANGENT {
                    true => from_outputs::<V, SIDE>($line),
                    false => from_inputs::<V, SIDE>($line),
                }
            };
        }
        let mut sources = [[zeros.as_ptr(); 6]; 6];
        // A norm would turn the zeros around a board into something else.
        let mut on_board = [[0.0; 6]; 6];
        let tiles_per_board = boards.tiles_per_board();
        for tile in chunk.clone() {
            let norm = norm.map(|Norm { scale, shift }| {
                let start = tile / tiles_per_board * boards.channels % shift.len();
                Norm { scale, shift: &shift[start..] }
            });
            let offsets = boards.locate::<SIDE>(tile, usize::from(!IS_COTANGENT));
            unrolled!(row < span => {
                unrolled!(column < span => {
                    sources[row][column] = match offsets[row][column] {
                        Some(offset) => values.as_ptr().wrapping_add(offset),
                        None => zeros.as_ptr(),
                    };
                    on_board[row][column] = f32::from(offsets[row][column].is_some());
                });
            });
            for register in 0..boards.channels / V::LANES {
                let channel = register * V::LANES;
                // SAFETY: each source is a point of the boards or the zeros, with all channels like
                // the norm, and each plane has room for the chunk.
                unsafe {
                    let [scale, shift] = match norm {
                        Some(Norm { scale, shift }) => [
                            V::load(scale.as_ptr().add(channel)),
                            V::load(shift.as_ptr().add(channel)),
                        ],
                        None => [V::splat(0.0); 2],
                    };
                    let mut rows = [[V::splat(0.0); 6]; 6];
                    unrolled!(column < span => {
                        let mut line = [V::splat(0.0); 6];
                        unrolled!(row < span => {
                            let source = sources[row][column].add(channel);
                            line[row] = V::load(source);
                            // Earlier tiles have brought the first two rows and columns.
                            if IS_COTANGENT || row >= 2 && column >= 2 {
                                prefetch(source.wrapping_add(boards.tile_step::<SIDE>()));
                            }
                            if norm.is_some() {
                                let activation = shift.plus(line[row], scale).relu();
                                line[row] = activation.mul(V::splat(on_board[row][column]));
                            }
                        });
                        let line = apply!(line);
                        unrolled!(row < SIDE => { rows[row][column] = line[row]; });
                    });
                    let mut target = points.add((tile - chunk.start) * boards.channels + channel);
                    unrolled!(row < SIDE => {
                        let line = apply!(rows[row]);
                        for vector in &line[..SIDE] {
                            vector.store(target);
                            target = target.wrapping_add(boards.plane());
                        }
                    });
                }
            }
        }
    }
}
