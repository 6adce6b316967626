//! A small use of each kernel, with its plain twin, for trying them on a new machine.

use super::attention::{subtree_ends, whole_rows};
use super::{
    Attention, BoardKernels, Distribution, Likelihood, PagedRows, Visibility, advantage_estimates,
    sample,
};
use crate::DType;
use crate::hlo::Tensor;
use crate::shard::PAGE_TOKENS;
use crate::spmd::ShardMap;

/// It takes float32 arrays of normal numbers, and gives arrays that the twin must match.
pub(crate) struct Probe {
    pub(crate) name: &'static str,
    pub(crate) inputs: &'static [&'static [usize]],
    /// Whether it also computes in bfloat16.
    pub(crate) has_bfloat16: bool,
    pub(crate) build: for<'g> fn(Form<'g>, &[Tensor<'g>]) -> Vec<Tensor<'g>>,
}

/// Which program a probe builds.
#[derive(Clone, Copy)]
pub(crate) struct Form<'g> {
    pub(crate) map: &'g ShardMap,
    pub(crate) dtype: DType,
    pub(crate) is_twin: bool,
}

const QUERIES: &[usize] = &[2, 384, 2, 2, 64];
const KEYS: &[usize] = &[2, 384, 2, 64];
const CACHE: &[usize] = &[24, 2, 2, PAGE_TOKENS, 64];
const BOARDS: &[usize] = &[4, 9, 9, 32];
const VOCABULARY: usize = 4500;

/// Those that every device must pass.
pub(crate) const PROBES: [Probe; 7] = [
    Probe {
        name: "matrix product",
        inputs: &[&[200, 384], &[256, 384]],
        has_bfloat16: true,
        build: product,
    },
    Probe {
        name: "attention",
        inputs: &[QUERIES, KEYS, KEYS, QUERIES],
        has_bfloat16: true,
        build: |form, inputs| packed_attention(Attention::StableHlo, form, inputs),
    },
    Probe {
        name: "attention over the cache",
        inputs: &[&[3, 1, 2, 2, 64], CACHE, CACHE],
        has_bfloat16: true,
        build: attention_over_the_cache,
    },
    Probe {
        name: "log-probabilities",
        inputs: &[&[2, 150, 32], &[VOCABULARY, 32], &[2, 150]],
        has_bfloat16: true,
        build: log_probabilities,
    },
    Probe { name: "drawing tokens", inputs: &[&[64, 1000]], has_bfloat16: false, build: draws },
    Probe {
        name: "advantage estimates",
        inputs: &[&[2, 100], &[2, 100]],
        has_bfloat16: false,
        build: advantages,
    },
    Probe {
        name: "convolution",
        inputs: &[BOARDS, &[3, 3, 32, 32], BOARDS],
        has_bfloat16: true,
        build: convolution,
    },
];

/// For TPUs alone.
pub(crate) const MOSAIC_PROBE: Probe = Probe {
    name: "Mosaic attention",
    inputs: &[QUERIES, KEYS, KEYS, QUERIES],
    has_bfloat16: true,
    build: |form, inputs| packed_attention(Attention::Mosaic, form, inputs),
};

impl<'g> Form<'g> {
    /// A constant of `dims`, with the `entry` of each row-major place.
    fn table(self, dtype: DType, dims: &[usize], entry: impl Fn(usize) -> usize) -> Tensor<'g> {
        let entries = Vec::from_iter((0..dims.iter().product()).map(|at| entry(at) as f64));
        self.map.graph().vector(dtype, &entries).reshape(dims)
    }
}

/// `result`, and the gradients of its product with `cotangent`.
fn with_gradients<'g>(
    result: Tensor<'g>,
    cotangent: Tensor<'g>,
    of: &[Tensor<'g>],
) -> Vec<Tensor<'g>> {
    let result = result.convert(DType::F32);
    [vec![result], (result * cotangent).total().gradients(of)].concat()
}

fn product<'g>(form: Form<'g>, inputs: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
    let [left, right] = [0, 1].map(|at| inputs[at].convert(form.dtype));
    let product = left.dot(right, "ri,oi->ro").convert(DType::F32);
    vec![product, (product * product).row_sum(), product.row_max()]
}

fn packed_attention<'g>(
    kernel: Attention,
    form: Form<'g>,
    inputs: &[Tensor<'g>],
) -> Vec<Tensor<'g>> {
    let tokens = QUERIES[1];
    // The first row is one episode. The second has a trie with two branches, and another episode.
    let positions =
        Vec::from_iter([0..tokens as u32, 0..270, 40..100, 0..54].into_iter().flatten());
    let ends = Vec::from_iter(positions.chunks(tokens).flat_map(subtree_ends));
    let [subtree_ends, positions] = [ends, positions]
        .map(|column| form.table(DType::U32, &QUERIES[..2], |at| column[at] as usize));
    let seen = Visibility { subtree_ends, positions, window: None };
    let heads = [0, 1, 2].map(|at| inputs[at].convert(form.dtype));
    let attended = match form.is_twin {
        true => whole_rows(heads, seen),
        false => kernel.packed(heads, seen),
    };
    with_gradients(attended, inputs[3], &inputs[..3])
}

fn attention_over_the_cache<'g>(form: Form<'g>, inputs: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
    // The first row is longer than a block of pages.
    let rows = PagedRows {
        starts: form.table(DType::U32, &[3, 1], |row| [300, 7, 40][row]),
        counts: form.table(DType::U32, &[3, 1], |_| 1),
        tables: form.table(DType::U32, &[3, 20], |at| 7 * at % CACHE[0]),
    };
    let layer = form.map.graph().scalar(DType::U32, 1.0);
    vec![rows.attend([0, 1, 2].map(|at| inputs[at].convert(form.dtype)), layer, None)]
}

fn log_probabilities<'g>(form: Form<'g>, inputs: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
    let dims = inputs[2].dims();
    let [hidden, table] = [inputs[0] * 0.2, inputs[1]].map(|it| it.convert(form.dtype));
    let targets = form.table(DType::U32, &dims, |at| at * 7919 % VOCABULARY);
    let found = match form.is_twin {
        true => Distribution::new(form.map, hidden.dot(table, "rtw,vw->rtv"), 1.0)
            .log_probability(targets),
        false => {
            let everywhere = targets.equals(targets);
            Likelihood::new(form.map, [hidden, table, targets, everywhere], form.dtype, 1.0)
                .log_probability
        }
    };
    with_gradients(found, inputs[2], &inputs[..2])
}

fn draws<'g>(form: Form<'g>, inputs: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
    let keys =
        form.table(DType::U32, &[inputs[0].dims()[0], 2], |at| at * 2_654_435_761 % (1 << 32));
    let distribution = Distribution::new(form.map, inputs[0], 0.7);
    let drawn = sample(&distribution, keys);
    vec![drawn, distribution.log_probability(drawn)]
}

fn advantages<'g>(form: Form<'g>, inputs: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
    let dims = inputs[0].dims();
    let mask = form.table(DType::F32, &dims, |at| usize::from(at % 25 >= 5));
    let is_last = form.table(DType::F32, &dims, |at| usize::from(at % 25 == 24));
    vec![advantage_estimates([inputs[0], inputs[1], mask, is_last], 0.99, 0.9)]
}

fn convolution<'g>(form: Form<'g>, inputs: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
    let kernels = BoardKernels::choose(form.map.graph(), BOARDS[3], form.dtype);
    with_gradients(kernels.convolve(inputs[0], inputs[1]), inputs[2], &inputs[..2])
}
