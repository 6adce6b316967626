//! Which pairs of tiles hold a key that a query sees. No other pair is computed.

use super::{Line, Window};
use crate::DType;
use crate::device_kernels::segments::sums_to_the_end;
use crate::hlo::Tensor;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Queries,
    Keys,
}

/// For each tile of one side, the tiles of the other that it is paired with.
#[derive(Clone, Copy)]
pub(super) struct Visits<'g> {
    /// `[tiles]`: how many, from 1 to the line's `span`.
    pub(super) counts: Tensor<'g>,
    /// `[tiles × span]`: which, from its own outwards. Past its count, the last one is repeated.
    pub(super) others: Tensor<'g>,
}

impl<'g> Line<'g> {
    pub(super) fn visits(self, own: Side) -> Visits<'g> {
        let graph = self.lasts.graph();
        let dims = [self.tiles(), self.span];
        let tiles = graph.iota(DType::I32, &dims, 0);
        let steps = graph.iota(DType::I32, &dims, 1);
        let at = |distances| match own {
            Side::Queries => tiles - distances,
            Side::Keys => tiles + distances,
        };
        let near = at(steps);
        let last_tile = near.constant((self.tiles() - 1) as f64);
        let exists = near.constant(0.0).at_most(near) & near.at_most(last_tile);
        let is_paired = exists & self.sees(tiles.maximum(near), tiles.minimum(near));

        let from_here = sums_to_the_end(is_paired.convert(DType::I32));
        let counts = from_here.slice(1, 0..1);
        // A distance with no pair gets a place past the list's end, which is skipped.
        let places = is_paired.select(counts - from_here, steps.constant(self.span as f64));
        let farthest = is_paired.select(steps, steps.constant(0.0)).row_max();
        let others = at(farthest.broadcast(&dims).put(Tensor::stack([tiles, places]), steps));
        Visits { counts: counts.reshape(&dims[..1]), others: others.reshape(&[dims[0] * dims[1]]) }
    }

    /// Whether each tile of `queries` may see a key of that of `keys`, which is not a later one.
    /// Without a window this is exact: a subtree that reaches a later tile holds its first query.
    fn sees(self, queries: Tensor<'g>, keys: Tensor<'g>) -> Tensor<'g> {
        let by_tile = |values: Tensor<'g>| values.reshape(&[self.tiles(), self.side]);
        let of = |values: Tensor<'g>, tiles: Tensor<'g>| {
            values.reshape(&[self.tiles()]).take(tiles.unsqueeze(2))
        };
        let lasts = by_tile(self.lasts);
        let is_reached = (queries * self.side as f64).at_most(of(lasts.row_max(), keys));
        let Some(Window { floors, positions }) = self.window else { return is_reached };

        // Only keys whose subtree leaves their tile matter, and only queries before a tile's first root.
        let [floors, positions] = [floors, positions].map(by_tile);
        let [tile, place] = [0, 1].map(|dim| lasts.graph().iota(DType::I32, &lasts.dims(), dim));
        let never = place.constant(i32::MAX.into());
        let leaves = ((tile + 1.0) * self.side as f64).at_most(lasts);
        let deepest = leaves.select(positions, place.constant(-1.0)).row_max();
        let first_root = row_min(positions.equals(place.constant(0.0)).select(place, never));
        let lowest = row_min(first_root.at_most(place).select(never, floors));
        let is_in_window = of(lowest, queries).at_most(of(deepest, keys));
        queries.equals(keys).select(is_reached, is_reached & is_in_window)
    }
}

fn row_min(values: Tensor<'_>) -> Tensor<'_> {
    -(-values).row_max()
}
