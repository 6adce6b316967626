//! Grouped-query attention: over the sampler's cache, and over packed rows a tile at a time.

mod check;
mod grid;
mod loops;
mod tile;

use crate::DType;
use crate::hlo::Tensor;
use crate::host_kernels::cached_attention::{NAME, SIZE_STEP};
use crate::shard::attention_tile;

/// Attention of `queries` `[rows, tokens, kv_heads, group, size]` over `keys` and `values`
/// `[rows, kv_heads, context, size]`, where `visible` `[rows, tokens, context]` is true.
/// Every query must see some key. The result has the queries' shape.
fn attention<'g>([queries, keys, values]: [Tensor<'g>; 3], visible: Tensor<'g>) -> Tensor<'g> {
    let [.., size] = queries.sizes::<5>();
    let scores =
        queries.dot(keys, "rtkgd,rksd->rktgs").convert(DType::F32) * (size as f64).powf(-0.5);
    let mask = visible.select(scores.constant(0.0), scores.constant(f64::NEG_INFINITY));
    let shares = (scores + mask.unsqueeze(1).unsqueeze(3)).softmax();
    shares.convert(values.dtype()).dot(values, "rktgs,rksd->rtkgd")
}

/// [`attention`] over `layer` of the caches `[slots, layers, kv_heads, length, size]`. `rows` has a
/// slot, a first position and a count of tokens for each; the results past that count mean nothing.
/// A token sees the last `window` places, its own included.
pub(crate) fn cached_attention<'g>(
    [queries, keys, values]: [Tensor<'g>; 3],
    rows: Tensor<'g>,
    layer: Tensor<'g>,
    window: Option<Tensor<'g>>,
) -> Tensor<'g> {
    let (graph, [count, tokens, .., size]) = (queries.graph(), queries.sizes::<5>());
    if graph.has_host_kernels && queries.dtype() == DType::F32 && size.is_multiple_of(SIZE_STEP) {
        let window = window.unwrap_or_else(|| layer.constant(u32::MAX.into()));
        return Tensor::call(NAME, &[queries, keys, values, rows, layer, window], &queries.dims());
    }
    let own = Tensor::stack([rows.slice(1, 0..1).reshape(&[count]), layer]);
    let positions = rows.slice(1, 1..2) + graph.iota(DType::U32, &[tokens], 0);
    let length = keys.dims()[3];
    let places = graph.iota(DType::U32, &[length], 0);
    let mut visible = places.at_most(positions.unsqueeze(2));
    if let Some(window) = window {
        // Padding may lie past the cache's end, and must see some key too.
        let last = positions.minimum(positions.constant((length - 1) as f64));
        visible = visible & (last - within_window(last, window)).unsqueeze(2).at_most(places);
    }
    attention([queries, keys.take(own), values.take(own)], visible)
}

/// How many tokens before its own each token sees, at its `positions` in a segment, through a `window`
/// of at least 1. With these for positions [`Attention::packed`] slides, and skips the hidden tiles.
pub(crate) fn within_window<'g>(positions: Tensor<'g>, window: Tensor<'g>) -> Tensor<'g> {
    positions.minimum(window - 1.0)
}

/// How the tile algorithm is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attention {
    StableHlo,
    /// For TPUs alone.
    Mosaic,
}

/// All rows as one, filled up to whole tiles.
#[derive(Clone, Copy)]
struct Line<'g> {
    /// `[tokens, kv_heads, group, size]`
    queries: Tensor<'g>,
    /// `[tokens, kv_heads, size]`, like `values`.
    keys: Tensor<'g>,
    values: Tensor<'g>,
    /// `[tokens]`: the first place that each token sees.
    starts: Tensor<'g>,
    side: usize,
}

impl Attention {
    /// [`attention`] within packed rows: each token sees itself and the `positions` `[rows, tokens]`
    /// before it. Keys and values are `[rows, tokens, kv_heads, size]`.
    pub(crate) fn packed<'g>(
        self,
        [queries, keys, values]: [Tensor<'g>; 3],
        positions: Tensor<'g>,
    ) -> Tensor<'g> {
        let [rows, tokens] = positions.sizes();
        let side = attention_tile(tokens);
        if self == Self::StableHlo && side.is_none() {
            return whole_rows([queries, keys, values], positions);
        }
        // A TPU's registers are 128 wide.
        let (side, total) = (side.unwrap_or(tokens.next_multiple_of(128)), rows * tokens);
        let [queries_, keys, values, positions] = [queries, keys, values, positions].map(|it| {
            let (filler, inner) = (total.next_multiple_of(side) - total, &it.dims()[2..]);
            let line = it.reshape(&[&[total], inner].concat());
            let zeros = || it.constant(0.0).broadcast(&[&[filler], inner].concat());
            if filler == 0 { line } else { Tensor::concatenate(&[line, zeros()], 0) }
        });
        let starts = positions.graph().iota(DType::U32, &positions.dims(), 0) - positions;
        let line = Line { queries: queries_, keys, values, starts, side };
        self.tiled(line, tokens).slice(0, 0..total).reshape(&queries.dims())
    }

    /// No segment is longer than `longest`.
    fn tiled<'g>(self, line: Line<'g>, longest: usize) -> Tensor<'g> {
        let Line { queries, keys, values, starts, side } = line;
        let span =
            (longest.div_ceil(side) + usize::from(!longest.is_multiple_of(side))).min(line.tiles());
        let [attended, normalizers] = match self {
            Self::StableHlo => loops::forward(line, span),
            Self::Mosaic => grid::forward(line, span),
        };
        let known = [attended, normalizers].map(Tensor::stop_gradient);
        attended.with_gradients(&[queries, keys, values, starts, known[0], known[1]], move |at| {
            let [queries, keys, values, starts, attended, normalizers] = at.inputs[..] else {
                unreachable!("six inputs")
            };
            let line = Line { queries, keys, values, starts, side };
            let baselines =
                (at.cotangent.convert(DType::F32) * attended.convert(DType::F32)).row_sum();
            let given = [at.cotangent, normalizers, baselines];
            let gradients = match self {
                Self::StableHlo => loops::backward(line, span, given),
                Self::Mosaic => grid::backward(line, span, given),
            };
            gradients.map(Some).into()
        })
    }
}

impl<'g> Line<'g> {
    fn tiles(self) -> usize {
        self.starts.dims()[0] / self.side
    }

    /// For each tile of queries, the first tile of keys that it sees. Starts never fall, so the
    /// first query decides.
    fn first_tiles(self) -> Tensor<'g> {
        let starts = self.starts.reshape(&[self.tiles(), self.side]).slice(1, 0..1);
        starts.reshape(&[self.tiles()]) / self.side as f64
    }
}

/// Every row as one tile, differentiated by the builder. It is also the tiles' twin.
pub(super) fn whole_rows<'g>(
    [queries, keys, values]: [Tensor<'g>; 3],
    positions: Tensor<'g>,
) -> Tensor<'g> {
    let places = positions.graph().iota(DType::U32, &positions.dims()[1..], 0);
    let visible =
        (places - positions).unsqueeze(2).at_most(places) & places.at_most(places.unsqueeze(1));
    let [keys, values] = [keys, values].map(|it| it.transpose(&[0, 2, 1, 3]));
    attention([queries, keys, values], visible)
}
