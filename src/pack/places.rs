//! Gives each episode a place in the patterns, without a comparison sort.

use super::patterns::Packing;

/// The episodes that are grouped by length at a time: few enough to stay in the cache, so that
/// the time for one does not grow with their number.
const MIN_CHUNK: usize = 1 << 15;
/// With long rows a chunk is larger, this many times the longest episode, lest groups be tiny.
const CHUNK_PER_LENGTH: usize = 16;

/// The same place in consecutive rows of one pattern, all for episodes of one length.
#[derive(Clone, Debug)]
struct Run {
    /// What is still free is `slot..end` of `by_run`; `slot` is in `row`.
    slot: u32,
    end: u32,
    row: u32,
    /// The run that takes this length when this one is full.
    next: u32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Places {
    runs: Vec<Run>,
    /// By length: the run that takes the next such episode.
    open_runs: Vec<u32>,
    /// The episodes, pattern after pattern, and within a pattern run after run.
    by_run: Vec<u32>,
    /// The chunk's episodes, in a group for each of `present`.
    grouped: Vec<u32>,
    present: Vec<u32>,
    /// By length: where its group ends. All zero between chunks.
    group_ends: Vec<u32>,
}

impl Places {
    /// Sets `row_of` for the episodes whose length is not 0. `packing` must hold exactly those.
    pub(super) fn assign(&mut self, packing: &Packing, lengths: &[u32], row_of: &mut [u32]) {
        let longest = packing.iter().next().map_or(0, |(_, parts)| parts[0].length);
        self.open(packing, longest);
        let size = MIN_CHUNK.max(CHUNK_PER_LENGTH * longest);
        for (index, chunk) in lengths.chunks(size).enumerate() {
            self.group(chunk, (index * size) as u32);
            self.fill_runs(row_of);
        }
    }

    /// Lists the episodes row after row, and where each row starts.
    pub(super) fn gather(&self, packing: &Packing, members: &mut Vec<u32>, starts: &mut Vec<u32>) {
        members.clear();
        members.reserve(self.by_run.len());
        starts.clear();
        starts.push(0);
        for (pattern, parts) in packing.iter() {
            let block = &self.by_run[members.len()..];
            let width = parts.iter().map(|part| part.times).sum();
            let repeats = pattern.repeats as usize;
            for repeat in 0..repeats {
                members.extend((0..width).map(|place| block[place * repeats + repeat]));
                starts.push(members.len() as u32);
            }
        }
    }

    /// Chains the runs of each length.
    fn open(&mut self, packing: &Packing, longest: usize) {
        if self.open_runs.len() <= longest {
            let size = (longest + 1).next_power_of_two();
            (self.open_runs, self.group_ends) = (vec![0; size], vec![0; size]);
        }
        self.runs.clear();
        let (mut start, mut row) = (0, 0);
        for (pattern, parts) in packing.iter() {
            let repeats = pattern.repeats as u32;
            for part in parts {
                let open = &mut self.open_runs[part.length];
                // The run chained last is filled first, so chain backwards to keep arrival order.
                for place in (0..part.times as u32).rev() {
                    let slot = start + place * repeats;
                    // A stale `next` is never followed: a length has as many places as episodes.
                    self.runs.push(Run { slot, end: slot + repeats, row, next: *open });
                    *open = self.runs.len() as u32 - 1;
                }
                start += part.times as u32 * repeats;
            }
            row += repeats;
        }
        self.by_run.resize(start as usize, 0);
    }

    /// A counting sort of the episodes from `first` on, which have these lengths.
    fn group(&mut self, lengths: &[u32], first: u32) {
        self.grouped.resize(lengths.len(), 0);
        self.present.clear();
        let (ends, grouped) = (&mut self.group_ends[..], &mut self.grouped[..]);
        for &length in lengths {
            if ends[length as usize] == 0 {
                self.present.push(length);
            }
            ends[length as usize] += 1;
        }
        let mut start = 0;
        for &length in &self.present {
            start += std::mem::replace(&mut ends[length as usize], start);
        }
        for (&length, episode) in lengths.iter().zip(first..) {
            let end = &mut ends[length as usize];
            grouped[*end as usize] = episode;
            *end += 1;
        }
    }

    fn fill_runs(&mut self, row_of: &mut [u32]) {
        let mut start = 0;
        for &length in &self.present {
            let end = std::mem::take(&mut self.group_ends[length as usize]) as usize;
            let mut group = &self.grouped[start..end];
            start = end;
            let open = &mut self.open_runs[length as usize];
            while length > 0 && !group.is_empty() {
                let run = &mut self.runs[*open as usize];
                let count = (run.end - run.slot).min(group.len() as u32);
                let episodes;
                (episodes, group) = group.split_at(count as usize);
                self.by_run[run.slot as usize..][..episodes.len()].copy_from_slice(episodes);
                for (&episode, row) in episodes.iter().zip(run.row..) {
                    row_of[episode as usize] = row;
                }
                run.slot += count;
                run.row += count;
                if run.slot == run.end {
                    *open = run.next;
                }
            }
        }
    }
}
