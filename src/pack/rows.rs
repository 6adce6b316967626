//! Writes rows into the caller's buffers, one column at a time.

use std::iter::{once, repeat};

use crate::Result;
use crate::error::ensure;
use crate::host_kernels::Appender;

/// Episodes lie anywhere in memory, so each is asked for this many episodes before its copy.
const LOOK_AHEAD: usize = 4;

/// One episode in a row: all of it, or in a trie what follows the tokens that it shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    episode: u32,
    shared: u32,
    length: u32,
}

impl Segment {
    pub(super) fn new(episode: u32, length: u32) -> Self {
        Self { episode, shared: 0, length }
    }

    /// This whole episode without its first `shared` tokens.
    pub(super) fn sharing(self, shared: u32) -> Self {
        Self { shared, length: self.length - shared, ..self }
    }

    /// The episode's number.
    pub fn episode(&self) -> usize {
        self.episode as usize
    }

    /// The episode's leading tokens that lie in earlier segments of the row; 0 outside a trie.
    pub fn shared(&self) -> usize {
        self.shared as usize
    }

    /// The places that it takes, never 0: the episode's length, less what is [`shared`](Self::shared).
    pub fn length(&self) -> usize {
        self.length as usize
    }

    fn episode_length(&self) -> usize {
        self.shared() + self.length()
    }

    pub(super) fn attention_cost(&self) -> u64 {
        (self.episode_length() as u64).pow(2) - u64::from(self.shared).pow(2)
    }
}

/// What an episode has for one column.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Values<'a, T = f32> {
    /// A value a token. Value `i` belongs to token `i` as a target, so the first is never used.
    PerToken(&'a [T]),
    /// The same value for every token.
    Constant(T),
}

/// Consecutive rows of a [`Layout`](super::Layout).
///
/// Each `write_` method sets every element of `out`, which must have [`elements`](Self::elements)
/// of them, row after row. The closures are given an episode's number. A buffer of another size,
/// or an episode of another length than was planned, is an error.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    segments: &'a [Segment],
    /// One more than there are rows.
    starts: &'a [usize],
    row_length: usize,
}

impl<'a> Rows<'a> {
    pub(super) fn new(segments: &'a [Segment], starts: &'a [usize], row_length: usize) -> Self {
        Self { segments, starts, row_length }
    }

    /// `[rows, row_length]`, filler rows included.
    pub fn shape(&self) -> [usize; 2] {
        [self.starts.len() - 1, self.row_length]
    }

    /// The number of elements in one column.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// Each row's segments, from left to right. A filler row has none.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a [Segment]> + use<'a> {
        let segments = self.segments;
        self.starts.windows(2).map(move |bounds| &segments[bounds[0]..bounds[1]])
    }

    /// The sum of the episodes' squared lengths, less the squares of what they share.
    pub fn attention_cost(&self) -> u64 {
        self.iter().flatten().map(Segment::attention_cost).fold(0, u64::saturating_add)
    }

    /// Writes the tokens, or any column that stays beside them, and `padding` after them.
    pub fn write_tokens<'e, T: Copy + 'e>(
        &self,
        out: &mut [T],
        padding: T,
        mut tokens: impl FnMut(usize) -> &'e [T],
    ) -> Result<()> {
        self.copy(out, padding, 0, |episode| Values::PerToken(tokens(episode)))
    }

    /// Writes the token that each position predicts. An episode's last position predicts nothing
    /// and gets `padding`, so no target crosses into the next episode.
    pub fn write_targets<'e, T: Copy + 'e>(
        &self,
        out: &mut [T],
        padding: T,
        mut tokens: impl FnMut(usize) -> &'e [T],
    ) -> Result<()> {
        self.copy(out, padding, 1, |episode| Values::PerToken(tokens(episode)))
    }

    /// Writes loss weights, or any column that belongs to the targets: position `p` gets the value
    /// of token `p + 1`. An episode's last position and the padding get zero.
    pub fn write_column<'e, T: Copy + Default + 'e>(
        &self,
        out: &mut [T],
        values: impl FnMut(usize) -> Values<'e, T>,
    ) -> Result<()> {
        self.copy(out, T::default(), 1, values)
    }

    /// As [`write_column`](Self::write_column), for values that are computed, such as a mask times
    /// a scale: `value(episode, token)` is called for every token but an episode's first, and
    /// those whose place another episode has.
    pub fn write_column_with<T: Copy + Default>(
        &self,
        out: &mut [T],
        mut value: impl FnMut(usize, usize) -> T,
    ) -> Result<()> {
        self.write(out, T::default(), |_, segment, out| {
            out.append(segment.length() - 1, |before, piece| {
                for (out, token) in piece.iter_mut().zip(segment.shared() + before + 1..) {
                    *out = value(segment.episode(), token);
                }
            });
            out.repeat(T::default(), 1);
            Ok(())
        })
    }

    /// Writes segment ids: 1, 2, ... within each row, and 0 for padding. In a trie they tell whose
    /// loss a place carries, and not what it attends to.
    pub fn write_segments(&self, out: &mut [u32]) -> Result<()> {
        self.write(out, 0, |index, segment, out| {
            out.repeat(index as u32 + 1, segment.length());
            Ok(())
        })
    }

    /// Writes each token's position in its episode, from 0, and 0 for padding.
    pub fn write_positions(&self, out: &mut [u32]) -> Result<()> {
        self.write(out, 0, |_, segment, out| {
            out.count(segment.shared..segment.shared + segment.length);
            Ok(())
        })
    }

    /// Writes, for each place of a row, the place after the last token that continues it. Token
    /// `i` attends to token `j` when `j <= i < ends[j]`. Padding attends only to itself.
    pub fn write_subtree_ends(&self, out: &mut [u32]) -> Result<()> {
        self.check_size(out)?;
        for (segments, ends) in self.iter().zip(out.chunks_mut(self.row_length.max(1))) {
            let mut start = 0;
            for (index, segment) in segments.iter().enumerate() {
                let mut end = start + segment.length();
                // The places that every segment so far has continued.
                let mut open = &mut ends[start..end];
                for later in &segments[index + 1..] {
                    let continued = later.shared().saturating_sub(segment.shared());
                    open.split_off_mut(continued..).unwrap_or_default().fill(end as u32);
                    if open.is_empty() {
                        break;
                    }
                    end += later.length();
                }
                open.fill(end as u32);
                start += segment.length();
            }
            for (place, end) in ends.iter_mut().enumerate().skip(start) {
                *end = place as u32 + 1;
            }
        }
        Ok(())
    }

    /// Writes the `cu_seqlens` of variable-length attention kernels: 0, then where each segment
    /// ends in the flattened rows. A row's padding is a segment of its own. Returns how many
    /// offsets that makes; the rest of `out` repeats the last, for kernels with a fixed shape.
    /// Rows in which a prefix is shared are refused.
    pub fn write_cumulative_lengths(&self, out: &mut [u32]) -> Result<usize> {
        ensure!(
            self.iter().flatten().all(|segment| segment.shared == 0),
            "cumulative lengths cannot describe a shared prefix; write subtree ends"
        );
        let (elements, needed) = (self.elements(), self.cumulative_lengths_needed());
        ensure!(
            i32::try_from(elements).is_ok(),
            "{elements} tokens are too many for 32-bit offsets; write a micro-batch at a time"
        );
        ensure!(
            out.len() >= needed,
            "the buffer has {} offsets, but {needed} are needed",
            out.len()
        );
        let mut end = 0;
        for (out, length) in out.iter_mut().zip(once(0).chain(self.spans()).chain(repeat(0))) {
            end += length as u32;
            *out = end;
        }
        Ok(needed)
    }

    /// The least room that [`write_cumulative_lengths`](Self::write_cumulative_lengths) needs.
    pub fn cumulative_lengths_needed(&self) -> usize {
        1 + self.spans().count()
    }

    /// The lengths of the segments and of the runs of padding, in order.
    fn spans(&self) -> impl Iterator<Item = usize> {
        self.iter().flat_map(|segments| {
            let lengths = segments.iter().map(Segment::length);
            let padding = self.row_length - lengths.clone().sum::<usize>();
            lengths.chain((padding > 0).then_some(padding))
        })
    }

    /// Writes each episode's values from the one at `shift` on, and pads the positions left over.
    fn copy<'e, T: Copy + 'e>(
        &self,
        out: &mut [T],
        padding: T,
        shift: usize,
        mut values: impl FnMut(usize) -> Values<'e, T>,
    ) -> Result<()> {
        let segments = &self.segments[self.starts[0]..self.starts[self.starts.len() - 1]];
        let mut later = segments.iter().map(|segment| values(segment.episode()));
        let mut coming: [_; LOOK_AHEAD] = std::array::from_fn(|_| later.next());
        let mut turn = 0;
        self.write(out, padding, |_, segment, out| {
            let newest = later.next();
            let values = std::mem::replace(&mut coming[turn % LOOK_AHEAD], newest);
            turn += 1;
            let len = segment.length() - shift;
            match values.expect("every segment has values") {
                Values::PerToken(values) => {
                    let upcoming =
                        if let Some(Values::PerToken(next)) = newest { next } else { &[] };
                    out.copy(&as_planned(segment, values)?[segment.shared() + shift..], upcoming);
                }
                Values::Constant(value) => out.repeat(value, len),
            }
            out.repeat(padding, shift);
            Ok(())
        })
    }

    /// Has `write` append each segment, given with its index in its row, and pads the rest.
    fn write<T: Copy>(
        &self,
        out: &mut [T],
        padding: T,
        mut write: impl FnMut(usize, Segment, &mut Appender<T>) -> Result<()>,
    ) -> Result<()> {
        self.check_size(out)?;
        Appender::fill(out, padding, |out| {
            for segments in self.iter() {
                let mut unused = self.row_length;
                for (index, &segment) in segments.iter().enumerate() {
                    write(index, segment, out)?;
                    unused -= segment.length();
                }
                out.repeat(padding, unused);
            }
            Ok(())
        })
    }

    fn check_size<T>(&self, out: &[T]) -> Result<()> {
        let [rows, row_length] = self.shape();
        ensure!(
            out.len() == self.elements(),
            "the buffer has {} elements, but {rows} rows of {row_length} need {}",
            out.len(),
            self.elements()
        );
        Ok(())
    }
}

fn as_planned<T>(segment: Segment, values: &[T]) -> Result<&[T]> {
    ensure!(
        values.len() == segment.episode_length(),
        "episode {} was planned with {} tokens but has {} values; give one value a token",
        segment.episode,
        segment.episode_length(),
        values.len()
    );
    Ok(values)
}
