//! Bin packing on counts: a row is composed once, and repeated while the stock lasts.

use std::cmp::Reverse;
use std::ops::Range;

use super::Options;
use super::compose::{OpenRow, Part};
use super::stock::Stock;

/// How a row is filled around the longest episode left. Neither is always the better.
#[derive(Clone, Copy, Debug)]
pub(super) enum Strategy {
    /// The rows of first fit decreasing.
    LongestFirst,
    /// The same, but a pair may close the row.
    Pairs,
}

/// `repeats` rows that hold the same lengths.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    parts: Range<usize>,
    tokens: usize,
    pub(super) repeats: u64,
}

/// A whole packing, without the episodes' identities.
#[derive(Clone, Debug, Default)]
pub(super) struct Packing {
    parts: Vec<Part>,
    patterns: Vec<Pattern>,
    open_row: Vec<Part>,
    /// The rows that it needs of each bucket, as [`Self::cost`] last counted them.
    rows: Vec<u64>,
}

impl Packing {
    /// Each pattern with its parts. The longest episode is the first part of the first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Pattern, &[Part])> {
        self.patterns.iter().map(|pattern| (pattern, &self.parts[pattern.parts.clone()]))
    }

    /// Packs the whole stock.
    pub(super) fn pack(
        &mut self,
        stock: &mut Stock,
        row_length: usize,
        max_segments: usize,
        strategy: Strategy,
    ) {
        self.parts.clear();
        self.patterns.clear();
        while let Some(longest) = stock.at_most(row_length) {
            let parts = &mut self.open_row;
            let mut row = OpenRow { stock, parts, gap: row_length, segments: max_segments };
            row.put(longest, 1);
            match strategy {
                Strategy::LongestFirst => row.fill(),
                Strategy::Pairs => row.fill_with_pair(),
            }
            let tokens = row_length - row.gap;
            self.repeat_open_row(stock, tokens);
        }
    }

    /// Counts the rows of patterns that were packed into the bucket `index`, and prices them.
    pub(super) fn cost(&mut self, options: &Options, index: usize) -> u128 {
        let buckets = &options.buckets;
        self.rows.clear();
        self.rows.resize(buckets.lengths().len(), 0);
        for pattern in &self.patterns {
            let index =
                if options.mix_buckets { buckets.index_holding(pattern.tokens) } else { index };
            self.rows[index] += pattern.repeats;
        }
        let costs = self.rows_by_bucket(options).map(|(length, rows)| options.cost(rows, length));
        costs.fold(0, u128::saturating_add)
    }

    pub(super) fn rows_by_bucket(&self, options: &Options) -> impl Iterator<Item = (usize, u64)> {
        options.buckets.lengths().iter().copied().zip(self.rows.iter().copied())
    }

    fn repeat_open_row(&mut self, stock: &mut Stock, tokens: usize) {
        let row = &mut self.open_row;
        row.sort_unstable_by_key(|part| Reverse(part.length));
        row.dedup_by(|part, kept| {
            let same = part.length == kept.length;
            kept.times += if same { part.times } else { 0 };
            same
        });
        let lasts = |part: &Part| stock.count(part.length) / part.times as u64;
        let again = row.iter().map(lasts).min().unwrap_or(0);
        if again > 0 {
            row.iter().for_each(|part| stock.take(part.length, again * part.times as u64));
        }
        let start = self.parts.len();
        self.parts.append(row);
        self.patterns.push(Pattern { parts: start..self.parts.len(), tokens, repeats: 1 + again });
    }
}
