//! How boards are cut into tiles, and those into chunks.

use std::ops::Range;

use super::product::ROWS;
use super::{PANEL, tile_side};
use crate::host_kernels::Operand;
use crate::host_kernels::vector::unrolled;

/// So many tiles stay in a core's second cache once they are transformed.
const CHUNK_TILES: usize = 4 * ROWS;

/// The sizes of `[boards, height, width, channels]`.
#[derive(Clone, Copy)]
pub(super) struct Boards {
    pub(super) count: usize,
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

    pub(super) fn tiles_per_board(self) -> usize {
        let span = self.tile_side() - 2;
        self.height.div_ceil(span) * self.width.div_ceil(span)
    }

    pub(super) fn chunks(self) -> impl Iterator<Item = Range<usize>> {
        let tiles = self.count * self.tiles_per_board();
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

    /// The floats from a point to its place in the next tile. The processor does not foresee so
    /// many rows at once, so the transforms ask for that tile themselves.
    #[inline(always)]
    pub(super) fn tile_step<const SIDE: usize>(self) -> usize {
        (SIDE - 2) * self.channels
    }

    /// The offsets of the points of `tile`, from `margin` before it, by row and then by column.
    /// Those off the board have none.
    #[inline(always)]
    pub(super) fn locate<const SIDE: usize>(
        self,
        tile: usize,
        margin: usize,
    ) -> [[Option<usize>; 6]; 6] {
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

    pub(super) fn check(self, chunk: &Range<usize>, values: &[f32], transformed: &[f32]) {
        assert!(self.channels.is_multiple_of(PANEL) && values.len() == self.elements());
        assert!(chunk.end <= self.count * self.tiles_per_board());
        assert!(chunk.len() <= CHUNK_TILES && transformed.len() >= self.chunk_elements());
    }
}
