//! Which sequences have pages, and which go into each call. It knows no device.
//!
//! A sequence waits for pages, is queued for the model, and rests once it has drawn. Pages go to
//! the oldest first, and it may take them from the youngest, which computes its tokens again
//! later. So the oldest always advances.

mod sharing;

use std::collections::{BTreeMap, BTreeSet};

use super::pool::PagePool;
use super::programs::{Call, CallSize, Choice, PageCopy};
use super::queue::CallQueues;
use super::sequence::{Continuation, Drawn, Sequence, SequenceId};
use crate::error::{Error, ErrorKind, Result};
use crate::shard::PAGE_TOKENS;

/// The youngest sequence leaves so many pages free for each older one to grow into. Otherwise it
/// would lose what it computes at once.
const HEADROOM_PAGES: usize = 1;

pub(super) struct Scheduler {
    pool: PagePool,
    queues: CallQueues,
    sequences: BTreeMap<SequenceId, Sequence>,
    /// Those with pending tokens that are not queued.
    waiting: BTreeSet<SequenceId>,
    /// Those under way that have pages.
    holders: BTreeSet<SequenceId>,
    /// Those that have ended, and whose pages stay for their owner until anyone needs them.
    kept: BTreeSet<SequenceId>,
    by_owner: BTreeSet<(u64, SequenceId)>,
    headroom_pages: usize,
    /// It counts the changes of weights.
    version: u64,
    next_id: SequenceId,
}

impl Scheduler {
    /// `pages` hold at least the longest sequence. `most_pages` would hold all at that length.
    pub(super) fn new(pages: usize, most_pages: usize, sizes: [[CallSize; 2]; 2]) -> Self {
        Self {
            pool: PagePool::new(pages),
            queues: CallQueues::new(sizes),
            sequences: BTreeMap::new(),
            waiting: BTreeSet::new(),
            holders: BTreeSet::new(),
            kept: BTreeSet::new(),
            by_owner: BTreeSet::new(),
            headroom_pages: if pages < most_pages { HEADROOM_PAGES } else { 0 },
            version: 0,
            next_id: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.queues.is_empty()
    }

    /// The length of a sequence that rests.
    pub(super) fn resting_length(&self, id: SequenceId) -> Option<usize> {
        let sequence = &self.sequences[&id];
        let rests = sequence.ticket.is_none() && !self.waiting.contains(&id);
        rests.then_some(sequence.tokens.len())
    }

    pub(super) fn start(&mut self, continuation: Continuation) -> SequenceId {
        let id = self.next_id;
        self.next_id += 1;
        self.by_owner.extend(continuation.owner.map(|owner| (owner, id)));
        self.sequences.insert(id, Sequence::new(continuation));
        self.waiting.insert(id);
        id
    }

    /// Continues a sequence that rests.
    pub(super) fn feed(&mut self, id: SequenceId, tokens: &[u32]) {
        sequence_mut(&mut self.sequences, id).tokens.extend(tokens);
        self.waiting.insert(id);
    }

    /// Ends a sequence, wherever it is.
    pub(super) fn release(&mut self, id: SequenceId) {
        self.stop(id);
        self.kept.remove(&id);
        let mut sequence = self.sequences.remove(&id).expect("a sequence");
        sequence.truncate(0, &mut self.pool);
        if let Some(owner) = sequence.owner {
            self.by_owner.remove(&(owner, id));
        }
    }

    /// Has `run` make one call, unless the scheduler is idle, and returns what was drawn.
    pub(super) fn step(
        &mut self,
        run: impl FnOnce(&Call<'_>) -> Result<Vec<Choice>>,
    ) -> Result<Vec<Drawn>> {
        if self.is_idle() {
            return Ok(Vec::new());
        }
        let copies = self.admit();
        let (size, ids) = self.queues.pop_call();
        assert!(!ids.is_empty(), "the oldest sequence always gets its pages");
        let chunks = ids.iter().map(|id| self.sequences[id].chunk(size.tokens)).collect();
        let choices = run(&Call { copies, size, chunks })?;

        let mut drawn = Vec::with_capacity(ids.len());
        for (id, Choice { token, log_probability }) in ids.into_iter().zip(choices) {
            let sequence = sequence_mut(&mut self.sequences, id);
            sequence.advance(size.tokens, self.version, &mut self.pool);
            let pending = sequence.pending();
            sequence.ticket = (pending > 0).then(|| self.queues.push(id, pending));
            if pending == 0 {
                let reused_tokens = sequence.reused_tokens.expect("set as it advanced");
                drawn.push(Drawn {
                    number: sequence.number,
                    token,
                    log_probability,
                    reused_tokens,
                });
            }
        }
        match drawn.iter().all(|it| it.log_probability.is_finite()) {
            true => Ok(drawn),
            false => Err(Error::new(ErrorKind::NotFinite, "the model's logits are not finite")),
        }
    }

    /// Queues the waiting sequences, up to the first that there are no pages for. It returns the
    /// copies to make before the model runs.
    fn admit(&mut self) -> Vec<PageCopy> {
        let mut copies = Vec::new();
        // For older sequences that await a prefix.
        let mut promised_pages = 0;
        let mut next = 0;
        while let Some(&id) = self.waiting.range(next..).next() {
            next = id + 1;
            let partial = self.seek_prefix(id);
            let sequence = &self.sequences[&id];
            if let Some(awaited) = sequence.awaited {
                let own_pages = sequence.needed_pages() - awaited.length / PAGE_TOKENS;
                promised_pages += own_pages + self.headroom_pages;
                continue;
            }
            let missing = sequence.needed_pages() - sequence.pages.len();
            if missing > 0 && !self.make_room(id, missing, promised_pages) {
                break;
            }
            let sequence = sequence_mut(&mut self.sequences, id);
            if missing > 0 {
                sequence.pages.extend((0..missing).map(|_| self.pool.allocate()));
                self.holders.insert(id);
            }
            if let Some(partial) = partial {
                let target = sequence.pages[sequence.cached / PAGE_TOKENS];
                copies.push(PageCopy { source: partial.page, target });
                sequence.cached += partial.tokens;
            }
            sequence.seeks_prefix = false;
            sequence.ticket = Some(self.queues.push(id, sequence.pending()));
            self.waiting.remove(&id);
        }
        copies
    }

    /// Frees `missing` pages for `id`, unless it has to wait for older sequences to end.
    fn make_room(&mut self, id: SequenceId, missing: usize, promised_pages: usize) -> bool {
        let is_youngest = self.holders.last().is_none_or(|&youngest| youngest <= id);
        let spare = match is_youngest && !self.queues.is_empty() {
            true => promised_pages + self.headroom_pages * self.holders.len(),
            false => 0,
        };
        while self.pool.free_pages() < missing + spare {
            // With nothing queued the older ones all rest, and their tools may never answer.
            let eldest_victim = if self.queues.is_empty() { 0 } else { id };
            let youngest = self.holders.range(eldest_victim..).rfind(|&&other| other != id);
            let Some(&victim) = self.kept.first().or(youngest) else { return false };
            self.evict(victim, self.sequences[&victim].pages.len() - 1);
        }
        true
    }

    /// Leaves a sequence only its first `pages`.
    fn evict(&mut self, id: SequenceId, pages: usize) {
        if pages == 0 && self.kept.contains(&id) {
            return self.release(id);
        }
        let sequence = sequence_mut(&mut self.sequences, id);
        sequence.truncate(pages, &mut self.pool);
        sequence.seeks_prefix = true;
        if let Some(ticket) = sequence.ticket.take() {
            self.queues.remove(ticket);
            self.waiting.insert(id);
        }
        if pages == 0 {
            self.holders.remove(&id);
        }
    }

    /// Takes a sequence off every list of those under way, and lists its last page.
    fn stop(&mut self, id: SequenceId) {
        let sequence = sequence_mut(&mut self.sequences, id);
        if let Some(ticket) = sequence.ticket.take() {
            self.queues.remove(ticket);
        }
        sequence.list_pages(sequence.cached / PAGE_TOKENS, self.version, &mut self.pool);
        self.waiting.remove(&id);
        self.holders.remove(&id);
    }
}

/// Not a method, so that the scheduler's other fields can be borrowed beside it.
fn sequence_mut(sequences: &mut BTreeMap<SequenceId, Sequence>, id: SequenceId) -> &mut Sequence {
    sequences.get_mut(&id).expect("a sequence")
}

#[cfg(test)]
mod tests;
