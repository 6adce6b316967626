//! The tiles in Mosaic: a grid of heads, tiles, and steps over the tiles on the other side.
//!
//! Arrays are `[heads × tokens, width]`. A step past the last tile that counts names that tile
//! again, so nothing is fetched for it, and computes nothing.

use super::tile::{EMPTY, Pair, finish};
use super::visits::{Side, Visits};
use super::{Line, Window};
use crate::device_kernels::mosaic::{Call, Point, Value};
use crate::hlo::Tensor;
use crate::{DType, Shape};

/// As [`loops::forward`](super::loops::forward).
pub(super) fn forward(line: Line<'_>) -> [Tensor<'_>; 2] {
    let (size, dtype) = (line.keys.dims()[2], line.queries.dtype());
    let results = Walk { line, own: Side::Queries }.run(
        "attention",
        &[],
        &[(1, EMPTY[0]), (1, EMPTY[1]), (size, EMPTY[2])],
        &[(size, dtype), (1, DType::F32)],
        |pair, _, sums| pair.attend([sums[0], sums[1], sums[2]]).into(),
        |sums| finish([sums[0], sums[1], sums[2]], dtype).into(),
    );
    [results[0], results[1]]
}

/// As [`loops::backward`](super::loops::backward). A sum must stay in one place while it grows, so
/// the queries' gradient is one kernel and that of keys and values another.
pub(super) fn backward<'g>(line: Line<'g>, given: [Tensor<'g>; 3]) -> [Tensor<'g>; 3] {
    let (size, dtype) = (line.keys.dims()[2], line.queries.dtype());
    let gradients = |own: Side, name: &str, count: usize| {
        Walk { line, own }.run(
            name,
            &given,
            &vec![(size, 0.0); count],
            &vec![(size, dtype); count],
            |pair, given, sums| {
                let slopes = pair.slopes([given[0], given[1], given[2]]);
                let terms = match own {
                    Side::Queries => vec![slopes.of_queries()],
                    Side::Keys => slopes.of_keys_and_values().into(),
                };
                sums.iter().zip(terms).map(|(&sum, term)| sum + term).collect()
            },
            |sums| sums.iter().map(|sum| sum.convert(dtype)).collect(),
        )
    };
    let queries = gradients(Side::Queries, "attention_queries", 1);
    let others = gradients(Side::Keys, "attention_keys", 2);
    [queries[0], others[0], others[1]]
}

/// A kernel that sums for each tile of its `own` side.
struct Walk<'g> {
    line: Line<'g>,
    own: Side,
}

/// Where a point of the grid lies. The arrays are by [`Side`].
struct Place<'k> {
    heads: [Value<'k>; 2],
    tiles: [Value<'k>; 2],
    counts: Value<'k>,
}

impl<'g> Walk<'g> {
    /// `sums` are widths with first values, and `results` widths with types. `add` takes a pair, its
    /// tiles of `given`, and the sums.
    fn run(
        &self,
        name: &str,
        given: &[Tensor<'g>],
        sums: &[(usize, f64)],
        results: &[(usize, DType)],
        add: impl for<'k> Fn(Pair<Value<'k>>, &[Value<'k>], &[Value<'k>]) -> Vec<Value<'k>>,
        finish: impl for<'k> Fn(&[Value<'k>]) -> Vec<Value<'k>>,
    ) -> Vec<Tensor<'g>> {
        let Line { queries, keys, values, lasts, window, side, span } = self.line;
        let ([tokens, kv_heads, group, size], tiles) = (queries.sizes(), self.line.tiles());
        let (heads, steps, like) = match self.own {
            Side::Queries => (kv_heads * group, span, queries),
            Side::Keys => (kv_heads, group * span, keys),
        };
        let Visits { counts, others } = self.line.visits(self.own);
        let visits = Tensor::concatenate(&[counts, others], 0);
        let mut call = Call::new(name, [heads, tiles, steps], side, visits);
        let block = |of: Side, point: Point<'_>| {
            let place = self.place(point);
            (place.heads[of as usize] * point.number(tiles) + place.tiles[of as usize]).id()
        };
        let tile = |of: Side, point: Point<'_>| self.place(point).tiles[of as usize].id();
        call.row_input(lasts, |it| tile(Side::Keys, it));
        for (arrays, of) in
            [(&[keys, values][..], Side::Keys), (&[queries], Side::Queries), (given, Side::Queries)]
        {
            arrays.iter().for_each(|&array| call.input(by_head(array), |it| block(of, it)));
        }
        if let Some(Window { floors, positions }) = window {
            call.input(floors.unsqueeze(1), |it| tile(Side::Queries, it));
            call.row_input(positions, |it| tile(Side::Keys, it));
        }
        for &(width, dtype) in results {
            call.output(Shape::new(dtype, &[heads * tokens, width]), |it| block(self.own, it));
        }
        sums.iter().for_each(|&(width, _)| call.scratch(width));

        let results = call.finish(|point, [inputs, outputs, scratch]| {
            let (place, step) = (self.place(point), point.indices[2]);
            let load_sums = || Vec::from_iter(scratch.iter().map(|it| it.load()));
            step.at_most(point.number(0)).then(|| {
                scratch.iter().zip(sums).for_each(|(it, sum)| it.fill(sum.1));
            });
            place.counts.then(|| {
                let inputs = Vec::from_iter(inputs.iter().map(|it| it.load()));
                let [places, firsts] = [0, 1].map(|dim| {
                    point.iota([side, side], dim) + place.tiles[dim] * point.number(side)
                });
                let (&[lasts, keys, values, queries], rest) =
                    inputs.split_first_chunk().expect("four inputs");
                let (given, rest) = rest.split_at(given.len());
                let window =
                    rest.first_chunk().map(|&[floors, positions]| Window { floors, positions });
                let seen_by = [firsts, lasts];
                let pair = Pair { queries, keys, values, places, seen_by, window, size };
                let next = add(pair, given, &load_sums());
                scratch.iter().zip(next).for_each(|(it, sum)| it.store(sum));
            });
            point.number(steps - 1).at_most(step).then(|| {
                outputs.iter().zip(finish(&load_sums())).for_each(|(it, result)| it.store(result));
            });
        });
        results.into_iter().map(|result| by_token(result, like)).collect()
    }

    fn place<'k>(&self, point: Point<'k>) -> Place<'k> {
        let [head, tile, step] = point.indices;
        let group = point.number(self.line.queries.dims()[2]);
        let span = point.number(self.line.span);
        // A tile of keys makes its visits once for each of the heads that share it.
        let member = step / span;
        let visit = step - member * span;
        let counts = (visit + point.number(1)).at_most(point.prefetched(tile));
        let other = point.prefetched(point.number(self.line.tiles()) + tile * span + visit);
        match self.own {
            Side::Queries => Place { heads: [head, head / group], tiles: [tile, other], counts },
            Side::Keys => {
                Place { heads: [head * group + member, head], tiles: [other, tile], counts }
            }
        }
    }
}

/// From `[tokens, .., width]`.
fn by_head(array: Tensor<'_>) -> Tensor<'_> {
    let (dims, elements) = (array.dims(), array.shape().elements());
    let (tokens, width) = (dims[0], dims[dims.len() - 1]);
    let heads = elements / tokens / width;
    array.reshape(&[tokens, heads, width]).transpose(&[1, 0, 2]).reshape(&[heads * tokens, width])
}

/// The inverse of [`by_head`], to the dimensions of `like` but for the last.
fn by_token<'g>(array: Tensor<'g>, like: Tensor<'g>) -> Tensor<'g> {
    let ([rows, width], mut dims) = (array.sizes(), like.dims());
    *dims.last_mut().expect("a last dimension") = width;
    array.reshape(&[rows / dims[0], dims[0], width]).transpose(&[1, 0, 2]).reshape(&dims)
}
