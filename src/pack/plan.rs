//! Which episodes share a row.

use super::forest::Tries;
use super::patterns::Packing;
use super::places::Places;
use super::{Options, Segment, Summary};

/// The rows that [`Packer::plan`](super::Packer::plan) chose. Reuse it to avoid allocation.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// By episode; 0 for one that has no row.
    pub(super) lengths: Vec<u32>,
    /// By episode: the leading tokens that have no place of their own. Empty if none is shared.
    shared: Vec<u32>,
    /// `[micro_batch_rows, row_length]` of each bucket in use, ascending.
    pub(super) shapes: Vec<[usize; 2]>,
    pub(super) devices: usize,
    summary: Summary,
    row_of: Vec<u32>,
    /// The episodes, row after row; row `r` has `members[starts[r]..starts[r + 1]]`.
    members: Vec<u32>,
    starts: Vec<u32>,
    places: Places,
}

impl Plan {
    /// The bucket that was chosen: the longest in use if they are mixed, and the shortest declared
    /// one if there are no rows.
    pub fn row_length(&self) -> usize {
        self.row_lengths().last().unwrap_or(0)
    }

    /// The buckets in use, ascending: one, unless [`Options::mix_buckets`] is set.
    pub fn row_lengths(&self) -> impl Iterator<Item = usize> {
        self.shapes.iter().map(|&[_, row_length]| row_length)
    }

    /// The counts of episodes, tokens, rows and drops.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The episodes of each row.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        (0..self.summary.rows as usize).map(|row| self.row(row))
    }

    /// The row of `episode`; none if it was dropped, empty or not in the plan.
    pub fn row_of(&self, episode: usize) -> Option<usize> {
        self.lengths.get(episode).filter(|&&length| length > 0)?;
        Some(self.row_of[episode] as usize)
    }

    /// The episodes that have no row: those that were dropped or empty.
    pub fn left_out(&self) -> impl Iterator<Item = usize> {
        (0..self.lengths.len()).filter(|&episode| self.lengths[episode] == 0)
    }

    pub(super) fn segments(&self, row: usize) -> impl Iterator<Item = Segment> {
        self.row(row).iter().map(|&episode| {
            let shared = self.shared.get(episode as usize).copied().unwrap_or(0);
            Segment::new(episode, self.lengths[episode as usize]).sharing(shared)
        })
    }

    fn row(&self, row: usize) -> &[u32] {
        &self.members[self.starts[row] as usize..self.starts[row + 1] as usize]
    }

    pub(super) fn clear(&mut self) {
        self.lengths.clear();
        self.shared.clear();
        self.shapes.clear();
        self.summary = Summary::default();
    }

    /// Makes this the plan in which the episodes of `lengths` fill `packing`.
    pub(super) fn assign(&mut self, packing: &Packing, options: &Options, summary: Summary) {
        let shape = |row_length| [options.micro_batch_rows(row_length), row_length];
        let in_use = packing.rows_by_bucket(options).filter(|&(_, rows)| rows > 0);
        self.shapes.extend(in_use.map(|(row_length, _)| shape(row_length)));
        if self.shapes.is_empty() {
            self.shapes.push(shape(options.buckets.lengths()[0]));
        }
        self.devices = options.devices;
        self.summary = summary;
        self.row_of.resize(self.lengths.len(), 0);
        self.places.assign(packing, &self.lengths, &mut self.row_of);
        self.places.gather(packing, &mut self.members, &mut self.starts);
    }

    /// Moves the episodes into `tries`, which `packed` has as its episodes.
    pub(super) fn share(&mut self, tries: &Tries, packed: &Self) {
        self.shared.extend(tries.shared().iter().map(|&tokens| tokens as u32));
        self.shapes.clone_from(&packed.shapes);
        let Summary { tokens, rows, capacity, .. } = packed.summary;
        let shared_tokens = self.summary.tokens - tokens;
        self.summary = Summary { tokens, shared_tokens, rows, capacity, ..self.summary };
        self.members.clear();
        self.starts.truncate(1);
        for (row, in_row) in packed.rows().enumerate() {
            for episode in in_row.iter().flat_map(|&trie| tries.members(trie as usize)) {
                self.members.push(episode as u32);
                self.row_of[episode] = row as u32;
            }
            self.starts.push(self.members.len() as u32);
        }
    }
}
