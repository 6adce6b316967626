//! The tiles in StableHLO: a loop over tiles of queries, and in it one over the keys that they see.
//!
//! Arrays are `[tiles × kv_heads, side, width]`. A group's queries lie one under another, so one
//! product serves all that share a key.

use super::tile::{EMPTY, Pair, finish};
use super::visits::{Side, Visits};
use super::{Line, Window};
use crate::DType;
use crate::hlo::Tensor;

/// The result, and the normalisers `[tokens, kv_heads, group, 1]`.
pub(super) fn forward(line: Line<'_>) -> [Tensor<'_>; 2] {
    let (tiles, graph) = (Tiles::new(line), line.lasts.graph());
    let [count, rows, size] = tiles.queries.sizes();
    // A last dimension of 1 would be padded to 128 on a TPU.
    let first =
        [tiles.queries.full_like(0.0), graph.scalar(DType::F32, 0.0).broadcast(&[count, rows])];
    let [attended, normalizers] = graph.count_to(line.tiles(), first, |tile, done| {
        let empty = [(0, 1), (1, 1), (2, size)].map(|(at, width)| {
            graph.scalar(DType::F32, EMPTY[at]).broadcast(&[tiles.heads, rows, width])
        });
        let sums = tiles.over_keys(tile, empty, |_, pair, sums| pair.attend(sums));
        let ([attended, normalizers], start) = (finish(sums, done[0].dtype()), tiles.start(tile));
        let normalizers = normalizers.reshape(&[tiles.heads, rows]);
        [done[0].with_window(start, attended), done[1].with_window(start, normalizers)]
    });
    [attended, normalizers.unsqueeze(2)].map(|it| tiles.join(it, line.queries))
}

/// The gradients of queries, keys and values, `given` what [`Pair::slopes`] needs.
pub(super) fn backward<'g>(line: Line<'g>, given: [Tensor<'g>; 3]) -> [Tensor<'g>; 3] {
    let (tiles, graph) = (Tiles::new(line), line.lasts.graph());
    let given = given.map(|it| cut(it, line.side));
    let zeros = |like: Tensor<'g>| graph.scalar(DType::F32, 0.0).broadcast(&like.dims());
    let first = [tiles.queries.full_like(0.0), zeros(tiles.keys), zeros(tiles.values)];
    let gradients = graph.count_to(line.tiles(), first, |tile, [done, keys, values]| {
        let given = given.map(|it| tiles.read(it, tile));
        let first = [zeros(given[0]), keys, values];
        let [queries, keys, values] = tiles.over_keys(tile, first, |other, pair, sums| {
            let (slopes, start) = (pair.slopes(given), tiles.start(other));
            let [keys, values] = slopes.of_keys_and_values();
            [
                sums[0] + slopes.of_queries(),
                sums[1].add_to_window(start, keys),
                sums[2].add_to_window(start, values),
            ]
        });
        [done.with_window(tiles.start(tile), queries.convert(done.dtype())), keys, values]
    });
    let like = [line.queries, line.keys, line.values];
    [0, 1, 2].map(|at| tiles.join(gradients[at].convert(like[at].dtype()), like[at]))
}

struct Tiles<'g> {
    line: Line<'g>,
    heads: usize,
    queries: Tensor<'g>,
    keys: Tensor<'g>,
    values: Tensor<'g>,
    visits: Visits<'g>,
}

impl<'g> Tiles<'g> {
    fn new(line: Line<'g>) -> Self {
        let [queries, keys, values] =
            [line.queries, line.keys, line.values].map(|it| cut(it, line.side));
        let heads = line.keys.dims()[1];
        Self { line, heads, queries, keys, values, visits: line.visits(Side::Queries) }
    }

    fn start(&self, tile: Tensor<'g>) -> Tensor<'g> {
        tile * self.heads as f64
    }

    fn read(&self, array: Tensor<'g>, tile: Tensor<'g>) -> Tensor<'g> {
        array.window(self.start(tile), self.heads)
    }

    /// Calls `body` with each tile of keys that the queries of `tile` see, from their own backwards.
    fn over_keys(
        &self,
        tile: Tensor<'g>,
        first: [Tensor<'g>; 3],
        body: impl FnOnce(Tensor<'g>, Pair<Tensor<'g>>, [Tensor<'g>; 3]) -> [Tensor<'g>; 3],
    ) -> [Tensor<'g>; 3] {
        let Line { lasts, window, side, span, .. } = self.line;
        let graph = tile.graph();
        let [_, rows, size] = self.queries.sizes();
        let places_in = |tile: Tensor<'g>| {
            graph.iota(DType::I32, &[side], 0) + tile.convert(DType::I32) * side as f64
        };
        let part = |line: Tensor<'g>, tile: Tensor<'g>| line.window(tile * side as f64, side);
        let column = |part: Tensor<'g>| part.broadcast(&[rows / side, side]).reshape(&[rows, 1]);
        let entry = |vector: Tensor<'g>, index| vector.window(index, 1).reshape(&[]);
        let queries = self.read(self.queries, tile);
        let places = column(places_in(tile));
        let window = window.map(|it| Window { floors: column(part(it.floors, tile)), ..it });
        graph.repeat((entry(self.visits.counts, tile), span), first, |turn, sums| {
            let other = entry(self.visits.others, tile * span as f64 + turn);
            let [keys, values] = [self.keys, self.values].map(|it| self.read(it, other));
            let seen_by = [places_in(other), part(lasts, other)];
            let window = window.map(|it| Window { positions: part(it.positions, other), ..it });
            body(other, Pair { queries, keys, values, places, seen_by, window, size }, sums)
        })
    }

    /// The inverse of [`cut`], to the dimensions of `like` but for the last.
    fn join(&self, array: Tensor<'g>, like: Tensor<'g>) -> Tensor<'g> {
        let (side, [_, rows, width], mut dims) = (self.line.side, array.sizes(), like.dims());
        *dims.last_mut().expect("a last dimension") = width;
        let by_head = array.reshape(&[self.line.tiles(), self.heads * rows / side, side, width]);
        by_head.transpose(&[0, 2, 1, 3]).reshape(&dims)
    }
}

/// From `[tokens, kv_heads, .., width]`.
fn cut(array: Tensor<'_>, side: usize) -> Tensor<'_> {
    let dims = array.dims();
    let (tiles, width) = (dims[0] / side, dims[dims.len() - 1]);
    let group: usize = dims[2..dims.len() - 1].iter().product();
    let by_head = array.reshape(&[tiles, side, dims[1] * group, width]).transpose(&[0, 2, 1, 3]);
    by_head.reshape(&[tiles * dims[1], group * side, width])
}
