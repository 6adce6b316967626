//! Tests of the packer.

mod allocation;
#[path = "../ring/allocator.rs"]
mod allocator;
mod columns;
#[cfg(feature = "cli")]
mod command;
mod fill;
mod lengths_file;
mod planning;
mod properties;
mod streaming;
mod tries;

use keepfed::pack::{Buckets, Histogram, Layout, Options, Packer, Plan};

fn options(buckets: &[usize]) -> Options {
    Options::new(Buckets::new(buckets.iter().copied()).unwrap())
}

fn plan(options: Options, lengths: &[usize]) -> Plan {
    let mut plan = Plan::default();
    Packer::new(options).unwrap().plan(lengths.iter().copied(), &mut plan).unwrap();
    plan
}

fn layout(options: Options, lengths: &[usize]) -> Layout {
    let mut layout = Layout::default();
    layout.arrange(&plan(options, lengths));
    layout
}

fn histogram(lengths: &[usize]) -> Histogram {
    let mut histogram = Histogram::default();
    lengths.iter().for_each(|&length| histogram.add(length, 1).unwrap());
    histogram
}

/// The episodes of a layout, row after row.
fn episodes(layout: &Layout) -> Vec<usize> {
    layout.rows().iter().flatten().map(|segment| segment.episode()).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: keepfed::Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not name {cause:?}");
}
