//! Packer benchmarks, and a check that planning time grows linearly: `cargo bench --bench pack`.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use criterion::{BenchmarkId, Criterion, Throughput};
use keepfed::pack::{
    Buckets, Histogram, Layout, MicroBatch, Options, Packer, Plan, Stream, Window,
};

#[path = "pack/episodes.rs"]
mod episodes;

use episodes::{Columns, Episode};

/// The most that ten times the sequences may cost.
const MAX_GROWTH: f64 = 12.0;

/// Lengths from 8 to `longest`, as many in each octave, in an order without a pattern.
fn lengths(count: usize, longest: usize) -> Vec<usize> {
    let scrambled = |index: u64| {
        let mixed = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ (mixed >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) as f64 / u64::MAX as f64
    };
    let length = |index| (8.0 * (longest as f64 / 8.0).powf(scrambled(index))) as usize;
    (0..count as u64).map(length).collect()
}

fn options(buckets: &[usize]) -> Options {
    Options::new(Buckets::new(buckets.iter().copied()).unwrap())
}

/// Plans `count` sequences into rows of `row_length` at each call.
fn planning(count: usize, row_length: usize) -> impl FnMut() {
    let lengths = lengths(count, row_length);
    let (mut packer, mut plan) = (Packer::new(options(&[row_length])).unwrap(), Plan::default());
    move || packer.plan(black_box(&lengths).iter().copied(), black_box(&mut plan)).unwrap()
}

fn plan(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("plan");
    group.throughput(Throughput::Elements(1_000_000));
    for row_length in [512, 32_768] {
        group.bench_function(BenchmarkId::new("million", row_length), |bencher| {
            bencher.iter(planning(1_000_000, row_length));
        });
    }
}

/// What a learner does for one optimiser step, short of filling.
fn step(criterion: &mut Criterion) {
    let lengths = lengths(512, 8192);
    let mut options = options(&[2048, 8192, 32_768]);
    (options.devices, options.micro_batch) = (8, MicroBatch::Tokens(1 << 18));
    let mut packer = Packer::new(options).unwrap();
    let (mut plan, mut layout) = (Plan::default(), Layout::default());
    criterion.bench_function("step/512", |bencher| {
        bencher.iter(|| {
            packer.plan(lengths.iter().copied(), &mut plan).unwrap();
            black_box(&mut layout).arrange(&plan);
        });
    });
}

fn fill(criterion: &mut Criterion) {
    let lengths = lengths(4096, 512);
    let episodes: Vec<_> = lengths.iter().map(|&length| Episode::new(length)).collect();
    let (mut plan, mut layout) = (Plan::default(), Layout::default());
    Packer::new(options(&[512])).unwrap().plan(lengths, &mut plan).unwrap();
    layout.arrange(&plan);
    let mut columns = Columns::default();
    let mut group = criterion.benchmark_group("fill");
    group.throughput(Throughput::Elements(plan.summary().tokens));
    group.bench_function("six_columns", |bencher| {
        bencher.iter(|| black_box(&mut columns).write(layout.rows(), &episodes).unwrap());
    });
}

fn stream(criterion: &mut Criterion) {
    let lengths = lengths(100_000, 32_768);
    let mut stream = Stream::new(options(&[32_768]), Window::new(256, u64::MAX)).unwrap();
    let mut layout = Layout::default();
    let mut group = criterion.benchmark_group("stream");
    group.throughput(Throughput::Elements(lengths.len() as u64));
    group.bench_function("window_256", |bencher| {
        bencher.iter(|| {
            for (episode, &length) in (0..).zip(&lengths) {
                stream.push(episode, length, 0).unwrap();
                while stream.pop(0, black_box(&mut layout)) {}
            }
        });
    });
}

fn suggest(criterion: &mut Criterion) {
    let mut histogram = Histogram::default();
    lengths(1_000_000, 32_768).into_iter().for_each(|length| histogram.add(length, 1).unwrap());
    criterion.bench_function("suggest/8", |bencher| {
        bencher.iter(|| Buckets::suggest(&histogram, 8, 1).unwrap());
    });
}

/// The time for ten times `count` sequences over the time for `count`: a median of turns.
fn growth(count: usize, row_length: usize) -> f64 {
    let mut sizes = [count, 10 * count].map(|count| planning(count, row_length));
    let turn = |_| {
        let [few, many] = sizes.each_mut().map(|plan| {
            plan();
            let start = Instant::now();
            plan();
            start.elapsed()
        });
        many.div_duration_f64(few)
    };
    let mut ratios: Vec<_> = (0..15).map(turn).collect();
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

fn main() -> ExitCode {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    for benchmark in [plan, step, fill, stream, suggest] {
        benchmark(&mut criterion);
    }
    criterion.final_summary();
    // `cargo test --benches` runs an unoptimised build, whose times mean nothing.
    if cfg!(debug_assertions) {
        return ExitCode::SUCCESS;
    }
    let mut status = ExitCode::SUCCESS;
    for row_length in [512, 32_768] {
        for count in [10_000, 100_000, 1_000_000] {
            let growth = growth(count, row_length);
            println!("rows of {row_length}: 10 × {count} sequences take {growth:.1} times as long");
            if growth > MAX_GROWTH {
                eprintln!("that is more than the limit of {MAX_GROWTH}");
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}
