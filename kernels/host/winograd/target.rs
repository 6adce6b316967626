//! From the products of tiles' points back to boards.

use std::ops::Range;

use super::lines::to_outputs;
use super::tiles::Boards;
use crate::host_kernels::Path;
use crate::host_kernels::vector::{Arithmetic, prefetch, unrolled, with_vector};

/// A convolution's result, and what is done to it on its way there.
pub(super) struct Target<'a> {
    pub(super) boards: Boards,
    pub(super) values: &'a mut [f32],
    /// It is added first.
    pub(super) skip: Option<&'a [f32]>,
    /// A ReLU follows it.
    pub(super) bias: Option<&'a [f32]>,
}

impl Target<'_> {
    /// Transforms the `products` of one of the boards' [chunks](Boards::chunks) back.
    pub(super) fn write(&mut self, path: Path, chunk: Range<usize>, products: &[f32]) {
        #[inline(always)]
        unsafe fn on<V: Arithmetic>(target: &mut Target<'_>, chunk: Range<usize>, from: &[f32]) {
            // SAFETY: the caller's promise.
            unsafe {
                match target.boards.tile_side() {
                    5 => target.write_tiles::<V, 5>(chunk, from.as_ptr()),
                    _ => target.write_tiles::<V, 6>(chunk, from.as_ptr()),
                }
            }
        }
        self.boards.check(&chunk, self.values, products);
        assert!(self.skip.is_none_or(|skip| skip.len() == self.values.len()));
        assert!(self.bias.is_none_or(|bias| bias.len() == self.boards.channels));
        // SAFETY: the path runs here, and the sizes have just been checked.
        unsafe { with_vector!(path, on(self, chunk, products)) }
    }

    #[inline(always)]
    unsafe fn write_tiles<V: Arithmetic, const SIDE: usize>(
        &mut self,
        chunk: Range<usize>,
        products: *const f32,
    ) {
        let Self { boards, skip, bias, .. } = *self;
        let result = self.values.as_mut_ptr();
        for tile in chunk.clone() {
            let offsets = boards.locate::<SIDE>(tile, 0);
            for register in 0..boards.channels / V::LANES {
                let channel = register * V::LANES;
                // SAFETY: each plane holds the chunk, and each offset is that of a point on the
                // boards, which like the bias has all channels.
                unsafe {
                    let mut columns = [[V::splat(0.0); 6]; 6];
                    let mut source = products.add((tile - chunk.start) * boards.channels + channel);
                    unrolled!(row < SIDE => {
                        let mut line = [V::splat(0.0); 6];
                        for vector in &mut line[..SIDE] {
                            *vector = V::load(source);
                            source = source.wrapping_add(boards.plane());
                        }
                        let line = to_outputs::<V, SIDE>(line);
                        unrolled!(column < SIDE - 2 => { columns[column][row] = line[column]; });
                    });
                    unrolled!(column < SIDE - 2 => {
                        let line = to_outputs::<V, SIDE>(columns[column]);
                        unrolled!(row < SIDE - 2 => {
                            if let Some(offset) = offsets[row][column] {
                                let mut sum = line[row];
                                let ahead = offset + channel + boards.tile_step::<SIDE>();
                                prefetch(result.wrapping_add(ahead));
                                if let Some(skip) = skip {
                                    prefetch(skip.as_ptr().wrapping_add(ahead));
                                    sum = sum.add(V::load(skip.as_ptr().add(offset + channel)));
                                }
                                if let Some(bias) = bias {
                                    sum = sum.add(V::load(bias.as_ptr().add(channel))).relu();
                                }
                                sum.store(result.add(offset + channel));
                            }
                        }, 0 1 2 3);
                    }, 0 1 2 3);
                }
            }
        }
    }
}
