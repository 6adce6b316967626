//! Cutting boards into tiles and transforming those, a chunk at a time, and the way back.

use std::ops::Range;

use super::lines::{from_inputs, from_outputs, to_outputs};
use super::product::ROWS;
use super::{PANEL, tile_side};
use crate::host_kernels::vector::{Arithmetic, unrolled, with_vector};
use crate::host_kernels::{Operand, Path};

/// So many tiles stay in a core's second cache once they are transformed.
const CHUNK_TILES: usize = 4 * ROWS;

/// The sizes of `[boards, height, width, channels]`.
#[derive(Clone, Copy)]
pub(super) struct Boards {
    count: usize,
    height: usize,
    width: usize,
    pub(super) channels: usize,
}

impl Boards {
    pub(super) fn of(operand: &Operand<'_>) -> Self {
        let [count, height, width, channels] = operand.sizes();
        Self { count, height, width, channels }
    }

    pub(super) fn with_channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }

    pub(super) fn tile_side(self) -> usize {
        tile_side([self.height, self.width])
    }

    pub(super) fn elements(self) -> usize {
        self.count * self.height * self.width * self.channels
    }

    pub(super) fn chunks(self) -> impl Iterator<Item = Range<usize>> {
        let span = self.tile_side() - 2;
        let tiles = self.count * self.height.div_ceil(span) * self.width.div_ceil(span);
        (0..tiles).step_by(CHUNK_TILES).map(move |start| start..tiles.min(start + CHUNK_TILES))
    }

    /// The floats between a chunk's transformed points. The spare line spreads them over the cache.
    pub(super) fn plane(self) -> usize {
        CHUNK_TILES * self.channels + PANEL
    }

    /// The floats of a transformed chunk: `[points, tiles, channels]`.
    pub(super) fn chunk_elements(self) -> usize {
        self.tile_side().pow(2) * self.plane()
    }

    /// The offsets of the points of `tile`, from `margin` before it, by row and then by column.
    /// Those off the board have none.
    #[inline(always)]
    fn locate<const SIDE: usize>(self, tile: usize, margin: usize) -> [[Option<usize>; 6]; 6] {
        let down = self.height.div_ceil(SIDE - 2);
        let across = self.width.div_ceil(SIDE - 2);
        let board = tile / across / down;
        let top = (tile / across % down * (SIDE - 2)).wrapping_sub(margin);
        let left = (tile % across * (SIDE - 2)).wrapping_sub(margin);
        let mut offsets = [[None; 6]; 6];
        unrolled!(row < SIDE - 2 + 2 * margin => {
            unrolled!(column < SIDE - 2 + 2 * margin => {
                let y = top.wrapping_add(row);
                let x = left.wrapping_add(column);
                if y < self.height && x < self.width {
                    let point = (board * self.height + y) * self.width + x;
                    offsets[row][column] = Some(point * self.channels);
                }
            });
        });
        offsets
    }

    fn check(self, chunk: &Range<usize>, values: &[f32], transformed: &[f32]) {
        assert!(self.channels.is_multiple_of(PANEL) && values.len() == self.elements());
        assert!(chunk.len() <= CHUNK_TILES && transformed.len() >= self.chunk_elements());
    }
}

/// Boards that are to be transformed.
pub(super) struct Source<'a> {
    pub(super) boards: Boards,
    pub(super) values: &'a [f32],
    /// Whether they are the cotangents of a convolution's outputs, and not its inputs.
    pub(super) is_cotangent: bool,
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
                match (source.boards.tile_side(), source.is_cotangent) {
                    (5, false) => source.transform_tiles::<V, 5, false>(chunk, points),
                    (5, true) => source.transform_tiles::<V, 5, true>(chunk, points),
                    (_, false) => source.transform_tiles::<V, 6, false>(chunk, points),
                    (_, true) => source.transform_tiles::<V, 6, true>(chunk, points),
                }
            }
        }
        self.boards.check(&chunk, self.values, points);
        assert!(self.zeros.len() >= self.boards.channels);
        // SAFETY: the path runs here, and the sizes have just been checked.
        unsafe { with_vector!(path, on(self, chunk, points.as_mut_ptr())) }
    }

    #[inline(always)]
    unsafe fn transform_tiles<V: Arithmetic, const SIDE: usize, const IS_COTANGENT: bool>(
        &self,
        chunk: Range<usize>,
        points: *mut f32,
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
        for tile in chunk.clone() {
            let offsets = boards.locate::<SIDE>(tile, usize::from(!IS_COTANGENT));
            unrolled!(row < span => {
                unrolled!(column < span => {
                    sources[row][column] = match offsets[row][column] {
                        Some(offset) => values.as_ptr().wrapping_add(offset),
                        None => zeros.as_ptr(),
                    };
                });
            });
            for register in 0..boards.channels / V::LANES {
                let channel = register * V::LANES;
                // SAFETY: each source is a point of the boards or the zeros, with all channels, and
                // each plane has room for the chunk.
                unsafe {
                    let mut rows = [[V::splat(0.0); 6]; 6];
                    unrolled!(column < span => {
                        let mut line = [V::splat(0.0); 6];
                        unrolled!(row < span => {
                            line[row] = V::load(sources[row][column].add(channel));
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
                                if let Some(skip) = skip {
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
