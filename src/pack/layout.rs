//! Deals rows to micro-batches and devices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::{Plan, Rows, Segment};
use crate::error::ensure;
use crate::{Error, Result};

/// The most rows that [`Layout::pad_to`] pads to.
const MAX_PADDED_ROWS: usize = 1 << 28;

/// A device's load while one micro-batch is dealt. The fields are in order of precedence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    in_micro_batch: u64,
    before: u64,
    device: usize,
    rows: usize,
}

/// A plan's rows as an array `[micro_batches, rows_per_micro_batch, row_length]`.
///
/// Device `d` of `n` has the `d`-th of `n` equal runs of rows in each micro-batch. Filler rows,
/// which hold only padding, make up the shape. Reuse a layout to avoid allocation.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    shape: [usize; 3],
    devices: usize,
    /// Row `r` has `segments[starts[r]..starts[r + 1]]`.
    segments: Vec<Segment>,
    starts: Vec<usize>,
    /// The attention cost and the number of each row to deal.
    by_cost: Vec<(Reverse<u64>, usize)>,
    lightest: BinaryHeap<Reverse<Load>>,
    device_costs: Vec<u64>,
    places: Vec<Option<usize>>,
}

impl Layout {
    /// Lays out all rows of `plan`, at its [`Plan::row_length`], in the fewest micro-batches.
    ///
    /// A row's attention cost is the sum of its episodes' squared lengths. Devices wait for each
    /// other at every micro-batch, so rows of like cost share one; in it the costliest row left
    /// goes to the least loaded device that has room.
    pub fn arrange(&mut self, plan: &Plan) {
        let shape = plan.shapes.last().copied().unwrap_or_default();
        self.deal(0..plan.rows().len(), |row| plan.segments(row), shape, plan.devices);
    }

    /// Lays out only the rows that have `row_length`, one of the [`Plan::row_lengths`] of a plan
    /// with mixed buckets.
    pub fn arrange_bucket(&mut self, plan: &Plan, row_length: usize) -> Result<()> {
        let Some(index) = plan.row_lengths().position(|length| length == row_length) else {
            let message = format!("the plan has no rows of {row_length}; use its row_lengths");
            return Err(Error::invalid(message));
        };
        let shorter = plan.row_lengths().take(index).last().unwrap_or(0);
        let rows = (0..plan.rows().len()).filter(|&row| {
            let tokens = plan.segments(row).map(|segment| segment.length()).sum();
            (shorter + 1..=row_length).contains(&tokens)
        });
        self.deal(rows, |row| plan.segments(row), plan.shapes[index], plan.devices);
        Ok(())
    }

    /// Appends micro-batches of filler rows until there are `micro_batches`, for a program that
    /// is compiled for a fixed number.
    pub fn pad_to(&mut self, micro_batches: usize) -> Result<()> {
        let [needed, rows, _] = self.shape;
        ensure!(
            needed <= micro_batches,
            "the rows need {needed} micro-batches, not {micro_batches}; allow more, or larger ones"
        );
        ensure!(
            micro_batches.saturating_mul(rows) <= MAX_PADDED_ROWS,
            "{micro_batches} micro-batches of {rows} rows are past the limit of {MAX_PADDED_ROWS} rows"
        );
        self.shape[0] = micro_batches;
        self.starts.resize(micro_batches * rows + 1, self.segments.len());
        Ok(())
    }

    /// `[micro_batches, rows_per_micro_batch, row_length]`.
    pub fn shape(&self) -> [usize; 3] {
        self.shape
    }

    /// The whole array.
    pub fn rows(&self) -> Rows<'_> {
        self.view(0..self.shape[0] * self.shape[1])
    }

    /// `count` rows of the whole array, from row `first` on.
    pub fn rows_from(&self, first: usize, count: usize) -> Result<Rows<'_>> {
        let all = self.shape[0] * self.shape[1];
        let fits = first <= all && count <= all - first;
        ensure!(fits, "{count} rows from row {first} on pass the {all} that there are");
        Ok(self.view(first..first + count))
    }

    /// The micro-batches, in order.
    pub fn micro_batches(&self) -> impl ExactSizeIterator<Item = Rows<'_>> {
        let [count, rows, _] = self.shape;
        (0..count).map(move |index| self.view(index * rows..(index + 1) * rows))
    }

    /// What `device` has of each micro-batch, in order; nothing for a device that is not there.
    pub fn shards(&self, device: usize) -> impl ExactSizeIterator<Item = Rows<'_>> {
        let [count, rows, _] = self.shape;
        (0..if device < self.devices { count } else { 0 }).map(move |index| {
            let share = rows / self.devices;
            let start = index * rows + device * share;
            self.view(start..start + share)
        })
    }

    fn view(&self, rows: Range<usize>) -> Rows<'_> {
        let starts = self.starts.get(rows.start..=rows.end).unwrap_or(&[0]);
        Rows::new(&self.segments, starts, self.shape[2])
    }

    /// Lays out `rows` in micro-batches of the given shape.
    pub(super) fn deal<Segments: Iterator<Item = Segment>>(
        &mut self,
        rows: impl Iterator<Item = usize>,
        segments_of: impl Fn(usize) -> Segments,
        [micro_batch_rows, row_length]: [usize; 2],
        devices: usize,
    ) {
        let cost = |row| segments_of(row).map(|segment| segment.attention_cost()).sum();
        self.by_cost.clear();
        self.by_cost.extend(rows.map(|row| (Reverse(cost(row)), row)));
        self.by_cost.sort_unstable();

        let micro_batches = self.by_cost.len().div_ceil(micro_batch_rows.max(1));
        self.shape = [micro_batches, micro_batch_rows, row_length];
        self.devices = devices;
        self.device_costs.clear();
        self.device_costs.resize(devices, 0);
        self.segments.clear();
        self.starts.clear();
        self.starts.push(0);
        for micro_batch in 0..micro_batches {
            self.place(micro_batch);
            for &place in &self.places {
                if let Some(row) = place {
                    self.segments.extend(segments_of(row));
                }
                self.starts.push(self.segments.len());
            }
        }
    }

    /// Chooses the row for each place of one micro-batch.
    fn place(&mut self, micro_batch: usize) {
        let rows = self.shape[1];
        let share = rows / self.devices;
        self.places.clear();
        self.places.resize(rows, None);
        self.lightest.clear();
        let idle = |(device, &before)| Reverse(Load { in_micro_batch: 0, before, device, rows: 0 });
        self.lightest.extend(self.device_costs.iter().enumerate().map(idle));
        for &(Reverse(cost), row) in self.by_cost[micro_batch * rows..].iter().take(rows) {
            let Reverse(mut load) = self.lightest.pop().expect("there are as many places as rows");
            self.places[load.device * share + load.rows] = Some(row);
            load.rows += 1;
            load.in_micro_batch = load.in_micro_batch.saturating_add(cost);
            self.device_costs[load.device] = load.before.saturating_add(load.in_micro_batch);
            if load.rows < share {
                self.lightest.push(Reverse(load));
            }
        }
    }
}
