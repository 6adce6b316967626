//! Offline packing: all lengths are known.

use std::mem;

use super::forest::Forest;
use super::patterns::{Packing, Strategy};
use super::stock::Stock;
use super::{Histogram, Options, Plan, Sequence, Summary};
use crate::error::ensure;
use crate::{Error, Result};

/// What [`Packer::plan`] would make of some lengths.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forecast {
    /// The counts of episodes, tokens, rows and drops.
    pub summary: Summary,
    /// Each declared row length, ascending, with its number of rows.
    pub rows_by_bucket: Vec<(usize, u64)>,
}

/// Plans rows for episodes whose lengths are all known. It keeps its working memory between plans.
#[derive(Clone, Debug)]
pub struct Packer {
    options: Options,
    stock: Stock,
    /// Pairs of length and count, longest first.
    counts: Vec<(usize, u64)>,
    best: Packing,
    trial: Packing,
}

impl Packer {
    /// The most episodes in one plan.
    pub const MAX_EPISODES: usize = u32::MAX as usize - 1;

    /// A packer with these settings.
    pub fn new(options: Options) -> Result<Self> {
        options.check()?;
        let stock = Stock::new(options.buckets.largest());
        let best = Packing::default();
        Ok(Self { options, stock, counts: Vec::new(), trial: best.clone(), best })
    }

    /// The settings.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Packs episodes of these lengths into the bucket that costs least, filler rows included; of
    /// equals, the shortest. Episodes are numbered from 0. An error leaves `plan` empty.
    pub fn plan(
        &mut self,
        lengths: impl IntoIterator<Item = usize>,
        plan: &mut Plan,
    ) -> Result<()> {
        self.plan_with_cost(lengths.into_iter(), plan).map(drop)
    }

    /// As [`plan`](Self::plan), with episodes that begin alike laid out as a trie. One that is too
    /// large for a row is split, and its prefix repeated. The plan never costs more than one that
    /// shares nothing. A model needs [`Rows::write_subtree_ends`](super::Rows::write_subtree_ends)
    /// to read such rows. Unlike `plan`, this allocates.
    ///
    /// ```
    /// use keepfed::pack::{Buckets, Layout, Options, Packer, Plan, Sequence};
    ///
    /// let episodes: [&[u32]; 2] = [&[1, 2, 3, 4, 5], &[1, 2, 3, 6]];
    /// let mut packer = Packer::new(Options::new(Buckets::new([8])?))?;
    /// let (mut plan, mut layout) = (Plan::default(), Layout::default());
    /// packer.plan_tries(&episodes.map(|tokens| Sequence { tokens, context: 3 }), &mut plan)?;
    /// layout.arrange(&plan);
    ///
    /// let mut ids = [0; 8];
    /// layout.rows().write_tokens(&mut ids, 0, |episode| episodes[episode])?;
    /// assert_eq!(ids, [1, 2, 3, 4, 5, 3, 6, 0]);
    /// layout.rows().write_subtree_ends(&mut ids)?;
    /// assert_eq!(ids, [7, 7, 5, 5, 5, 7, 7, 8]);
    /// # Ok::<(), keepfed::Error>(())
    /// ```
    pub fn plan_tries(&mut self, episodes: &[Sequence<'_>], plan: &mut Plan) -> Result<()> {
        plan.clear();
        ensure!(
            self.options.max_segments.is_none(),
            "max_segments cannot be kept in rows of tries; leave it unset, or plan from lengths"
        );
        for (episode, &Sequence { tokens, context }) in episodes.iter().enumerate() {
            ensure!(
                context <= tokens.len(),
                "episode {episode} has a context of {context} tokens, but only {} in all",
                tokens.len()
            );
        }
        let plain_cost = self.plan_with_cost(episodes.iter().map(|it| it.tokens.len()), plan)?;
        let kept = (0..episodes.len()).filter(|&episode| plan.row_of(episode).is_some());
        let forest = Forest::new(episodes, kept);
        let longest = plan.lengths.iter().max().map_or(0, |&length| length as usize);
        let buckets = self.options.buckets.clone();

        // Of equal costs, fewer tokens win: kernels skip some of the work on padding.
        let mut least = (plain_cost, plan.summary().tokens);
        let mut best = None;
        for &row_length in &buckets.lengths()[buckets.index_holding(longest)..] {
            let tries = forest.cut(row_length);
            let mut rows = Plan::default();
            let cost = self.plan_with_cost(tries.lengths(), &mut rows)?;
            if (cost, rows.summary().tokens) < least {
                least = (cost, rows.summary().tokens);
                best = Some((tries, rows));
            }
        }
        if let Some((tries, rows)) = best {
            plan.share(&tries, &rows);
        }
        Ok(())
    }

    fn plan_with_cost(
        &mut self,
        lengths: impl Iterator<Item = usize>,
        plan: &mut Plan,
    ) -> Result<u128> {
        plan.clear();
        let counted = self.count(lengths, &mut plan.lengths);
        self.stock.drain_into(&mut self.counts);
        let mut summary = counted.inspect_err(|_| plan.clear())?;
        let cost = self.choose(&mut summary);
        plan.assign(&self.best, &self.options, summary);
        Ok(cost)
    }

    /// Packs a histogram without naming its episodes, in a time that does not grow with the counts.
    pub fn forecast(&mut self, histogram: &Histogram) -> Result<Forecast> {
        let mut summary = Summary::default();
        self.counts.clear();
        for (length, count) in histogram.iter().rev() {
            if self.options.admits(length)? {
                self.counts.push((length, count));
            } else {
                summary.leave_out(length, count);
            }
        }
        self.choose(&mut summary);
        Ok(Forecast { summary, rows_by_bucket: self.best.rows_by_bucket(&self.options).collect() })
    }

    /// Stocks the episodes that fit and counts the others, whose length is kept as 0.
    fn count(
        &mut self,
        lengths: impl Iterator<Item = usize>,
        kept: &mut Vec<u32>,
    ) -> Result<Summary> {
        let mut summary = Summary::default();
        kept.reserve(lengths.size_hint().0.min(Self::MAX_EPISODES));
        for (episode, length) in lengths.enumerate() {
            ensure!(
                episode < Self::MAX_EPISODES,
                "more than {episode} episodes; plan them in parts"
            );
            let name = move |error: Error| error.at(format_args!("episode {episode}"));
            if self.options.admits(length).map_err(name)? {
                self.stock.add(length, 1);
                kept.push(length as u32);
            } else {
                summary.leave_out(length, 1);
                kept.push(0);
            }
        }
        Ok(summary)
    }

    /// Leaves the cheapest packing of `counts` in `best`, adds it to `summary`, and returns its cost.
    fn choose(&mut self, summary: &mut Summary) -> u128 {
        let Self { options, stock, counts, best, trial } = self;
        summary.episodes = counts.iter().map(|&(_, count)| count).sum();
        summary.tokens = counts.iter().map(|&(length, count)| length as u64 * count).sum();
        let shortest =
            options.buckets.index_holding(counts.first().map_or(0, |&(length, _)| length));
        let mut least = None;
        for (index, &row_length) in options.buckets.lengths().iter().enumerate().skip(shortest) {
            let full_rows = summary.tokens.div_ceil(row_length as u64);
            let bound = if options.mix_buckets { 0 } else { options.cost(full_rows, row_length) };
            for strategy in [Strategy::LongestFirst, Strategy::Pairs] {
                if least.is_some_and(|least| least <= bound) {
                    break;
                }
                counts.iter().for_each(|&(length, count)| stock.add(length, count));
                trial.pack(stock, row_length, options.segments_per_row(), strategy);
                let cost = trial.cost(options, index);
                if least.is_none_or(|least| cost < least) {
                    least = Some(cost);
                    mem::swap(best, trial);
                }
            }
        }
        for (row_length, rows) in best.rows_by_bucket(options) {
            summary.add_rows(rows, row_length);
        }
        least.expect("the largest bucket holds every episode")
    }
}
