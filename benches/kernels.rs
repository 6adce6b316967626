//! Each host kernel on every path of this processor, beside its scalar twin, and memcpy for scale.

// The kernels are private, so they are compiled into this program too.
#[path = "../kernels/host/mod.rs"]
#[allow(unsafe_code, unused)]
mod host_kernels;
#[path = "../src/random.rs"]
#[allow(unused)]
mod random;

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use host_kernels::product::Form;
use host_kernels::puct::{Child, Rule};
use host_kernels::{
    Appender, Crc32c, Operand, Path, Threads, adamw, cached_attention, packed_attention, product,
    reduction, winograd,
};

fn on_every_path(
    criterion: &mut Criterion,
    name: &str,
    work: Throughput,
    mut kernel: impl FnMut(Path),
) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(work);
    for path in Path::available() {
        group.bench_function(format!("{path:?}"), |bencher| {
            bencher.iter(|| kernel(black_box(path)))
        });
    }
}

fn floats(count: usize) -> Vec<f32> {
    let mut random = random::Random::new(1);
    (0..count).map(|_| random.normal() as f32).collect()
}

fn search(criterion: &mut Criterion) {
    let (numbers, rule) = (floats(362), Rule { reach: 40.0, first_play: -0.2, loss: 1.0 });
    let children = Vec::from_iter((0..64).zip(&numbers).map(|(id, &value_sum)| Child {
        visits: id as f32,
        in_flight: (id % 2) as f32,
        value_sum,
        prior: 0.01,
        id,
    }));
    on_every_path(criterion, "puct", Throughput::Elements(64), |path| {
        black_box(rule.best(path, f32::MIN, 64, black_box(&children).iter().copied()));
    });
    let (legal, mut shares) = (Vec::from_iter((0..362).filter(|at| at % 6 > 0)), Vec::new());
    on_every_path(criterion, "masked-softmax", Throughput::Elements(legal.len() as u64), |path| {
        host_kernels::masked_softmax(path, &numbers, legal.iter().copied(), black_box(&mut shares));
    });
    let (words, mut planes) =
        (Vec::from_iter(numbers[..361].iter().map(|it| it.to_bits())), floats(17 * 361));
    on_every_path(criterion, "planes", Throughput::Elements(planes.len() as u64), |path| {
        host_kernels::bits_to_planes(path, &words, black_box(&mut planes));
    });
}

fn bytes(criterion: &mut Criterion) {
    let (record, mut target) = (vec![7u8; 10 << 10], vec![0; 10 << 10]);
    let (mut group, paths) = (criterion.benchmark_group("crc32c-copy"), Crc32c::available());
    group.throughput(Throughput::Bytes(record.len() as u64));
    for (name, path) in [("fastest", paths[0]), ("Scalar", paths[paths.len() - 1])] {
        group.bench_function(name, |bencher| bencher.iter(|| path.copy(0, &record, &mut target)));
    }
    group.bench_function("memcpy", |bencher| {
        bencher.iter(|| black_box(&mut target).copy_from_slice(&record))
    });
    group.finish();

    let (episode, mut rows) = (floats(250), vec![1.0; 250 << 16]);
    on_every_path(criterion, "row-filling", Throughput::Bytes(4 * rows.len() as u64), |path| {
        Appender::fill_on(Some(path), black_box(&mut rows), 0.0, |out| {
            (0..1 << 16).for_each(|_| out.copy(&episode, &[]))
        });
    });
    let values = Vec::from_iter(floats(1 << 14).into_iter().flat_map(f32::to_le_bytes));
    let mut narrow = vec![0; values.len() / 2];
    on_every_path(criterion, "bfloat16", Throughput::Elements(1 << 14), |path| {
        host_kernels::to_bfloat16(path, &values, black_box(&mut narrow));
    });
}

/// With the sizes of SmolLM2-135M. An element is one floating-point operation.
fn model(criterion: &mut Criterion) {
    let operand = |dims, values| Operand { dims, values };
    let (inputs, matrix, mut result) = (floats(256 * 576), floats(1536 * 576), floats(256 * 1536));
    for (name, rounds) in [("product", false), ("bfloat16-product", true)] {
        let form = Form {
            batch: 1,
            lines: [256, 1536],
            depth: 576,
            is_transposed: [false; 2],
            rounds,
            is_weights: [false, true],
            adds: false,
            result_entry: 0,
        };
        let form = form.words().map(|word| f32::from_bits(word as u32));
        let start = Operand { dims: &[], values: &[0.0] };
        let form = Operand { dims: &[form.len() as i64], values: &form };
        let operands = [
            operand(&[256, 576], &inputs),
            operand(&[1536, 576], &matrix),
            form,
            start,
            start,
            start,
        ];
        on_every_path(criterion, name, Throughput::Elements(2 * 256 * 1536 * 576), |path| {
            product::run(path, &operands, &mut result, Threads::ONE);
        });
    }
    let operands = [operand(&[256, 576], &inputs)];
    on_every_path(criterion, "row-sum", Throughput::Elements(256 * 576), |path| {
        reduction::sum(path, &operands, &mut result[..256], Threads::ONE);
    });
    // One sequence of 256 tokens, whose pages lie in reverse: its last token, and its last 32.
    let table = Vec::from_iter((0..16).rev().map(f32::from_bits));
    let cache = [16, 1, 3, 16, 64];
    for (name, tokens) in [("cached-attention", 1), ("cached-attention-prefill", 32)] {
        let [start, count, window] = [256 - tokens, tokens, 256].map(|it| [f32::from_bits(it)]);
        let dims = [1, tokens.into(), 3, 3, 64];
        let length = 576 * tokens as usize;
        let operands = [
            Operand { dims: &dims, values: &inputs[..length] },
            Operand { dims: &cache, values: &inputs[..3 * 256 * 64] },
            Operand { dims: &cache, values: &matrix[..3 * 256 * 64] },
            Operand { dims: &[1, 1], values: &start },
            Operand { dims: &[1, 1], values: &count },
            Operand { dims: &[1, 16], values: &table },
            Operand { dims: &[], values: &[0.0] },
            Operand { dims: &[], values: &window },
        ];
        let seen: u64 = (257 - u64::from(tokens)..=256).sum();
        on_every_path(criterion, name, Throughput::Elements(4 * 576 * seen), |path| {
            cached_attention::run(path, &operands, &mut result[..length], Threads::ONE);
        });
    }
}

/// A row of 512 tokens with SmolLM2's heads, and a stack of its matrices.
fn training(criterion: &mut Criterion) {
    const TOKENS: usize = 512;
    let queries = floats(TOKENS * 576);
    let keys = &queries[..TOKENS * 192];
    let lasts = [f32::from_bits(TOKENS as u32 - 1); TOKENS];
    let zeros = [0.0; TOKENS];
    let operand = |values| Operand { dims: &[TOKENS as i64, 3, 3, 64], values };
    let line = [&queries, keys, keys, &lasts, &zeros, &zeros].map(operand);
    let mut attended = queries.clone();
    let mut normalizers = vec![0.0; TOKENS * 9];
    let mut gradients = [&queries, keys, keys].map(<[f32]>::to_vec);
    let flops = 7 * 576 * TOKENS * TOKENS;
    on_every_path(criterion, "packed-attention", Throughput::Elements(flops as u64), |path| {
        packed_attention::forward(
            path,
            &line,
            &mut [&mut attended, &mut normalizers],
            Threads::ONE,
        );
        let given =
            [&queries, &normalizers, &normalizers].map(|values| Operand { dims: &[], values });
        let mut results = gradients.each_mut().map(|it| &mut it[..]);
        packed_attention::backward(path, &[&line[..], &given].concat(), &mut results, Threads::ONE);
    });

    let weights = floats(30 * 576 * 576);
    let numbers = [1e-5, 1.0, 1.0, 1.0, 0.1, 0.001, 1e-8, 0.0];
    let operands = [&weights[..], &numbers].map(|values| Operand { dims: &[], values });
    let mut state = [(); 3].map(|()| vec![1.0; weights.len()]);
    on_every_path(criterion, "adamw", Throughput::Elements(weights.len() as u64), |path| {
        adamw::run(path, &operands, &mut state.each_mut().map(|it| &mut it[..]), Threads::ONE);
    });
}

/// A layer of 64 filters on eight 19x19 boards. An element is one floating-point operation of the
/// direct method.
fn boards(criterion: &mut Criterion) {
    let values = floats(8 * 19 * 19 * 64);
    let mut result = values.clone();
    let work = Throughput::Elements(2 * 9 * 64 * values.len() as u64);
    let boards = || Operand { dims: &[8, 19, 19, 64], values: &values };
    let filters = Operand { dims: &[36, 4, 64, 16], values: &values[..36 * 64 * 64] };
    let operands = [boards(), filters, Operand { dims: &[64], values: &values[..64] }, boards()];
    on_every_path(criterion, "winograd", work.clone(), |path| {
        winograd::convolve(path, &operands, &mut result);
    });
    on_every_path(criterion, "winograd-gradient", work, |path| {
        winograd::correlate(path, &[boards(), boards()], &mut result[..36 * 64 * 64]);
    });
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    search(&mut criterion);
    bytes(&mut criterion);
    model(&mut criterion);
    training(&mut criterion);
    boards(&mut criterion);
    criterion.final_summary();
}
