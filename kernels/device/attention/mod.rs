//! Grouped-query attention: over the sampler's cache, and over packed rows a tile at a time.

mod cached;
mod check;
mod grid;
mod host;
mod loops;
mod tile;
mod visits;

pub(crate) use self::cached::PagedRows;
pub(super) use self::check::subtree_ends;
use crate::DType;
use crate::hlo::Tensor;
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

/// The first position that a token at each of `positions` sees through a `window` of at least 1.
fn first_in_window<'g>(positions: Tensor<'g>, window: Tensor<'g>) -> Tensor<'g> {
    positions - positions.minimum(window - 1.0)
}

/// What the tokens of packed rows see. A row holds tries in depth-first order, and an episode that
/// shares nothing is a trie with no forks.
#[derive(Clone, Copy)]
pub(crate) struct Visibility<'g> {
    /// `[rows, tokens]`: token `i` of a row sees token `j` when `j <= i < subtree_ends[j]`.
    pub(crate) subtree_ends: Tensor<'g>,
    /// `[rows, tokens]`: each token's depth in its trie.
    pub(crate) positions: Tensor<'g>,
    /// With one, a token sees only that many of those, counting back from its own.
    pub(crate) window: Option<Tensor<'g>>,
}

/// What computes attention over packed rows: the tile algorithm in one of its forms, or the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attention {
    StableHlo,
    /// For TPUs alone.
    Mosaic,
    /// The host's kernel. It takes the place of `StableHlo` wherever it suits.
    Host,
}

/// All rows as one, filled up to whole tiles.
#[derive(Clone, Copy)]
struct Line<'g> {
    /// `[tokens, kv_heads, group, size]`
    queries: Tensor<'g>,
    /// `[tokens, kv_heads, size]`, like `values`.
    keys: Tensor<'g>,
    values: Tensor<'g>,
    /// `[tokens]`: the last place that sees each token.
    lasts: Tensor<'g>,
    window: Option<Window<Tensor<'g>>>,
    side: usize,
    /// The most tiles that one trie lies in.
    span: usize,
}

/// A query sees a key only if its floor is at most the key's position.
#[derive(Clone, Copy)]
struct Window<T> {
    floors: T,
    positions: T,
}

impl Attention {
    /// [`attention`] within packed rows. Keys and values are `[rows, tokens, kv_heads, size]`.
    pub(crate) fn packed<'g>(
        self,
        heads: [Tensor<'g>; 3],
        visibility: Visibility<'g>,
    ) -> Tensor<'g> {
        let [rows, tokens] = visibility.positions.sizes();
        let suits_host = heads[0].graph().has_host_kernels
            && heads[0].dtype() == DType::F32
            && tokens >= host::LEAST_TOKENS;
        if self == Self::StableHlo && suits_host {
            return Self::Host.tiled(Line::new(heads, visibility, 1)).reshape(&heads[0].dims());
        }
        let side = attention_tile(tokens);
        if self == Self::StableHlo && side.is_none() {
            return whole_rows(heads, visibility);
        }
        // A TPU's registers are 128 wide.
        let line = Line::new(heads, visibility, side.unwrap_or(tokens.next_multiple_of(128)));
        self.tiled(line).slice(0, 0..rows * tokens).reshape(&heads[0].dims())
    }

    fn tiled(self, line: Line<'_>) -> Tensor<'_> {
        let Line { queries, keys, values, lasts, window, side, span } = line;
        let [attended, normalizers] = match self {
            Self::StableHlo => loops::forward(line),
            Self::Mosaic => grid::forward(line),
            Self::Host => host::forward(line),
        };
        let mut inputs = vec![queries, keys, values, lasts];
        inputs.extend([attended, normalizers].map(Tensor::stop_gradient));
        inputs.extend(window.iter().flat_map(|window| [window.floors, window.positions]));
        attended.with_gradients(&inputs, move |at| {
            let (&[queries, keys, values, lasts, attended, normalizers], rest) =
                at.inputs.split_first_chunk().expect("six inputs, and a window's two");
            let window =
                rest.first_chunk().map(|&[floors, positions]| Window { floors, positions });
            let line = Line { queries, keys, values, lasts, window, side, span };
            let baselines =
                (at.cotangent.convert(DType::F32) * attended.convert(DType::F32)).row_sum();
            let given = [at.cotangent, normalizers, baselines];
            let gradients = match self {
                Self::StableHlo => loops::backward(line, given),
                Self::Mosaic => grid::backward(line, given),
                Self::Host => host::backward(line, given),
            };
            gradients.map(Some).into()
        })
    }
}

impl<'g> Line<'g> {
    fn new(heads: [Tensor<'g>; 3], visibility: Visibility<'g>, side: usize) -> Self {
        let Visibility { subtree_ends, positions, window } = visibility;
        let [rows, tokens] = positions.sizes();
        let tiles = (rows * tokens).div_ceil(side);
        let filler = tiles * side - rows * tokens;
        let join = |array: Tensor<'g>| {
            let inner = &array.dims()[2..];
            let line = array.reshape(&[&[rows * tokens], inner].concat());
            let zeros = || array.constant(0.0).broadcast(&[&[filler], inner].concat());
            if filler == 0 { line } else { Tensor::concatenate(&[line, zeros()], 0) }
        };
        let signed = |numbers: Tensor<'g>| join(numbers).convert(DType::I32);
        let places = |dtype, count| positions.graph().iota(dtype, &[count], 0);
        let descendants = signed(subtree_ends - places(DType::U32, tokens) - 1.0);
        let window = window.map(|window| Window {
            floors: signed(first_in_window(positions, window)),
            positions: signed(positions),
        });
        let [queries, keys, values] = heads.map(join);
        let lasts = places(DType::I32, tiles * side) + descendants;
        // A row that is not whole tiles may begin anywhere in one.
        let span = (tokens.div_ceil(side) + usize::from(!tokens.is_multiple_of(side))).min(tiles);
        Self { queries, keys, values, lasts, window, side, span }
    }

    fn tiles(self) -> usize {
        self.lasts.dims()[0] / self.side
    }
}

/// Every row as one tile, differentiated by the builder. It is also the tiles' twin.
pub(super) fn whole_rows<'g>(
    [queries, keys, values]: [Tensor<'g>; 3],
    Visibility { subtree_ends, positions, window }: Visibility<'g>,
) -> Tensor<'g> {
    let places = positions.graph().iota(DType::U32, &positions.dims()[1..], 0);
    let of_queries = places.unsqueeze(1);
    let mut visible =
        places.at_most(of_queries) & of_queries.at_most((subtree_ends - 1.0).unsqueeze(1));
    if let Some(window) = window {
        let floors = first_in_window(positions, window);
        visible = visible & floors.unsqueeze(2).at_most(positions.unsqueeze(1));
    }
    let [keys, values] = [keys, values].map(|it| it.transpose(&[0, 2, 1, 3]));
    attention([queries, keys, values], visible)
}
