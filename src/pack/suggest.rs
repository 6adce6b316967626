//! The best buckets for a histogram, by dynamic programming.

use std::ops::Range;

use super::{Buckets, Histogram};
use crate::Result;
use crate::error::ensure;

/// The most buckets times candidate lengths, which bounds time and memory.
const MAX_TABLE: usize = 1 << 25;

impl Buckets {
    /// At most `count` buckets, each a multiple of `multiple`, that leave the least padding when
    /// every episode is alone in the shortest one that holds it. The result is exact. The largest
    /// holds the longest episode.
    ///
    /// ```
    /// use keepfed::pack::{Buckets, Histogram};
    ///
    /// let mut lengths = Histogram::default();
    /// lengths.add(100, 900)?;
    /// lengths.add(1000, 100)?;
    /// assert_eq!(Buckets::suggest(&lengths, 2, 128)?.lengths(), [128, 1024]);
    /// # Ok::<(), keepfed::Error>(())
    /// ```
    pub fn suggest(histogram: &Histogram, count: usize, multiple: usize) -> Result<Self> {
        let (max_count, max_length) = (Self::MAX_COUNT, Self::MAX_LENGTH);
        ensure!((1..=max_count).contains(&count), "ask for 1 to {max_count} buckets, not {count}");
        ensure!(multiple > 0, "the buckets' multiple is 0; give at least 1");
        let mut search =
            BucketSearch { lengths: vec![0], episodes: vec![0], ..BucketSearch::default() };
        for (length, episodes) in histogram.iter().filter(|&(length, _)| length > 0) {
            let rounded = length.checked_next_multiple_of(multiple).unwrap_or(usize::MAX);
            ensure!(
                rounded <= max_length,
                "{length} tokens, rounded up to a multiple of {multiple}, \
                 do not fit the longest possible row, {max_length}"
            );
            search.add(rounded, episodes);
        }
        let candidates = search.lengths.len() - 1;
        ensure!(candidates > 0, "there is no episode with a token to suggest buckets for");
        let count = count.min(candidates);
        ensure!(
            count * candidates <= MAX_TABLE,
            "{count} buckets among {candidates} lengths are too many to search; give a larger multiple"
        );
        Self::new(search.solve(count))
    }
}

#[derive(Default)]
struct BucketSearch {
    /// 0, then the candidate buckets, ascending.
    lengths: Vec<usize>,
    /// By candidate: the episodes that fit it.
    episodes: Vec<u64>,
    /// By candidate: the least padded size of those episodes, with the buckets allowed so far.
    least: Vec<u64>,
    /// The same with one bucket more, and the bucket below the candidate that reaches it.
    improved: Vec<(u64, u32)>,
}

impl BucketSearch {
    fn add(&mut self, length: usize, episodes: u64) {
        let last = self.lengths.len() - 1;
        if self.lengths[last] == length {
            self.episodes[last] += episodes;
        } else {
            self.lengths.push(length);
            self.episodes.push(self.episodes[last] + episodes);
        }
    }

    fn solve(mut self, count: usize) -> Vec<usize> {
        let size = self.lengths.len();
        self.least = (0..size).map(|top| self.padded(0, top)).collect();
        self.improved = vec![(0, 0); size];
        let mut choices: Vec<Vec<u32>> = Vec::new();
        for _ in 1..count {
            self.improve(1..size, 0..size);
            let below;
            (self.least, below) = self.improved.iter().copied().unzip();
            choices.push(below);
        }
        let mut tops = vec![size - 1];
        for below in choices.iter().rev() {
            tops.push(below[tops[tops.len() - 1]] as usize);
        }
        tops.into_iter().filter(|&top| top > 0).map(|top| self.lengths[top]).collect()
    }

    /// The padded size of the episodes that fit the candidate `top` but not `below`.
    fn padded(&self, below: usize, top: usize) -> u64 {
        (self.episodes[top] - self.episodes[below]) * self.lengths[top] as u64
    }

    /// The best bucket below a candidate never falls as the candidate grows, so solving the middle
    /// of `tops` splits the search for both halves.
    fn improve(&mut self, tops: Range<usize>, belows: Range<usize>) {
        if tops.is_empty() {
            return;
        }
        let top = tops.start.midpoint(tops.end - 1);
        let size = |below| (self.least[below] + self.padded(below, top), below);
        let best = (belows.start..belows.end.min(top)).map(size).min();
        let (size, below) = best.expect("every candidate has one below it");
        self.improved[top] = (size, below as u32);
        self.improve(tops.start..top, belows.start..below + 1);
        self.improve(top + 1..tops.end, below..belows.end);
    }
}
