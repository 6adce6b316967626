//! Streaming packing: episodes arrive one at a time.

use super::compose::{OpenRow, Part};
use super::stock::Stock;
use super::waiting::Waiting;
use super::{Layout, Options, Segment, Summary};
use crate::error::ensure;
use crate::{Error, Result};

/// How many episodes a [`Stream`] may hold back, and for how long.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Window {
    /// The most episodes that wait. For a good fill, allow several micro-batches' worth.
    pub episodes: usize,
    /// The longest wait, in the units of the caller's clock.
    pub max_wait: u64,
}

impl Window {
    /// The largest window.
    pub const MAX_EPISODES: usize = 1 << 22;

    /// A window with these bounds.
    pub fn new(episodes: usize, max_wait: u64) -> Self {
        Self { episodes, max_wait }
    }
}

/// Packs episodes as they arrive, a micro-batch at a time.
///
/// Every micro-batch holds the oldest waiting episode, so none sees more micro-batches leave than
/// the window holds episodes. The clock is the caller's (milliseconds, steps or arrivals), which
/// keeps the result deterministic.
///
/// ```
/// use keepfed::pack::{Buckets, Layout, Options, Stream, Window};
///
/// let mut stream = Stream::new(Options::new(Buckets::new([8])?), Window::new(3, 100))?;
/// let mut layout = Layout::default();
/// for (episode, length) in [(0, 5), (1, 6), (2, 3)] {
///     stream.push(episode, length, 0)?;
///     while stream.pop(0, &mut layout) {
///         let episodes = layout.rows().iter().flatten().map(|segment| segment.episode());
///         assert!(episodes.eq([0, 2]));
///     }
/// }
/// assert_eq!(stream.deadline(), Some(100));
/// assert!(!stream.pop(99, &mut layout) && stream.pop(100, &mut layout));
/// # Ok::<(), keepfed::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stream {
    options: Options,
    max_wait: u64,
    /// The latest time of an arrival.
    clock: u64,
    stock: Stock,
    waiting: Waiting,
    summary: Summary,
    /// The lengths of the micro-batch in the making, row after row.
    parts: Vec<Part>,
    /// The same with the episodes named; row `r` has `segments[starts[r]..starts[r + 1]]`.
    segments: Vec<Segment>,
    starts: Vec<usize>,
}

impl Stream {
    /// An empty stream.
    pub fn new(options: Options, window: Window) -> Result<Self> {
        options.check()?;
        let Window { episodes, max_wait } = window;
        ensure!(
            (1..=Window::MAX_EPISODES).contains(&episodes),
            "a window of {episodes} episodes is out of range; give 1 to {}",
            Window::MAX_EPISODES
        );
        let largest = options.buckets.largest();
        Ok(Self {
            options,
            max_wait,
            clock: 0,
            stock: Stock::new(largest),
            waiting: Waiting::new(episodes, largest),
            summary: Summary::default(),
            parts: Vec::new(),
            starts: Vec::new(),
            segments: Vec::new(),
        })
    }

    /// Adds an episode under a number of the caller's choice, at the time `now`. Returns whether it
    /// will come out: one that is dropped or empty will not. A full window is an error, so call
    /// [`pop`](Self::pop) between pushes. An error changes nothing.
    pub fn push(&mut self, episode: u32, length: usize, now: u64) -> Result<bool> {
        let name = |error: Error| error.at(format_args!("episode {episode}"));
        if !self.options.admits(length).map_err(name)? {
            self.summary.leave_out(length, 1);
            return Ok(false);
        }
        let is_full = self.waiting.is_full();
        ensure!(!is_full, "the window is full; pop a micro-batch before the next push");
        // A clock that steps back must not put an earlier deadline behind a later one.
        self.clock = self.clock.max(now);
        self.waiting.push(episode, length, self.clock.saturating_add(self.max_wait));
        self.stock.add(length, 1);
        Ok(true)
    }

    /// Puts a micro-batch into `layout` if the window is full or the oldest episode's wait is
    /// over at `now`, and says whether it did. Call it until it returns false.
    pub fn pop(&mut self, now: u64, layout: &mut Layout) -> bool {
        let is_due = self.waiting.is_full() || self.deadline().is_some_and(|due| due <= now);
        is_due && self.flush(layout)
    }

    /// Puts a micro-batch into `layout` if any episode waits, and says whether it did.
    pub fn flush(&mut self, layout: &mut Layout) -> bool {
        let Some(oldest) = self.waiting.oldest_first().next() else { return false };
        let row_length = self.choose(oldest.length);
        self.summary.tokens += self.compose(row_length);
        self.name_episodes();
        let rows = self.starts.len() - 1;
        self.summary.episodes += self.segments.len() as u64;
        self.summary.add_rows(rows as u64, row_length);

        let starts = &self.starts;
        let segments = |row: usize| self.segments[starts[row]..starts[row + 1]].iter().copied();
        let shape = [self.options.micro_batch_rows(row_length), row_length];
        layout.deal(0..rows, segments, shape, self.options.devices);
        true
    }

    /// When the oldest episode's wait is over; none if nothing waits.
    pub fn deadline(&self) -> Option<u64> {
        self.waiting.oldest_first().next().map(|oldest| oldest.deadline)
    }

    /// The number of episodes that wait.
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// What has come out, and what was left out, since the start.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The bucket that holds the oldest episode at the least cost a token; of equals, the shortest.
    fn choose(&mut self, oldest: usize) -> usize {
        let buckets = &self.options.buckets;
        let candidates = buckets.index_holding(oldest)..buckets.lengths().len();
        let (mut chosen, mut least) = (buckets.largest(), f64::INFINITY);
        if candidates.len() == 1 {
            return chosen;
        }
        for index in candidates {
            let row_length = self.options.buckets.lengths()[index];
            let cost = self.options.cost(1, row_length) as f64 / self.compose(row_length) as f64;
            for part in &self.parts {
                self.stock.add(part.length, part.times as u64);
            }
            if cost < least {
                (chosen, least) = (row_length, cost);
            }
        }
        chosen
    }

    /// Moves a micro-batch's lengths from the stock to `parts`, and returns their sum.
    ///
    /// Episodes go in by age while any other would still fit behind them; the rest of the row is
    /// chosen for its fit. Longest first alone would silt the window up with short episodes.
    fn compose(&mut self, row_length: usize) -> u64 {
        let Self { options, stock, waiting, parts, starts, .. } = self;
        parts.clear();
        starts.clear();
        starts.push(0);
        let mut by_age = waiting.oldest_first().map(|entry| entry.length).peekable();
        let mut tokens = 0;
        for _ in 0..options.micro_batch_rows(row_length) {
            let Some(longest) = stock.at_most(row_length) else { break };
            let segments = options.segments_per_row();
            let mut row = OpenRow { stock, parts, gap: row_length, segments };
            while let Some(&length) = by_age.peek() {
                if length <= row_length && row.stock.count(length) > 0 {
                    let leaves_room = length + longest <= row.gap && row.segments > 1;
                    if row.gap < row_length && !leaves_room {
                        break;
                    }
                    row.put(length, 1);
                }
                by_age.next();
            }
            row.fill_with_pair();
            tokens += (row_length - row.gap) as u64;
            starts.push(starts[starts.len() - 1] + (segments - row.segments));
        }
        tokens
    }

    /// Gives each place in `parts` to the oldest episode of its length.
    fn name_episodes(&mut self) {
        self.segments.clear();
        for &Part { length, times } in &self.parts {
            let oldest = |_| Segment::new(self.waiting.take(length), length as u32);
            self.segments.extend((0..times).map(oldest));
        }
    }
}
