//! The sequences that are ready for the model, in the order in which they became so.

use std::collections::BTreeMap;

use super::programs::CallSize;
use super::sequence::SequenceId;

const DECODE: usize = 0;
const PREFILL: usize = 1;

/// A sequence's place in the queues.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    kind: usize,
    turn: u64,
}

/// One for the sequences with one pending token, and one for those with more.
pub(super) struct CallQueues {
    /// A small and a full size of each one's call.
    sizes: [[CallSize; 2]; 2],
    by_turn: [BTreeMap<u64, SequenceId>; 2],
    turns: u64,
}

impl CallQueues {
    pub(super) fn new(sizes: [[CallSize; 2]; 2]) -> Self {
        Self { sizes, by_turn: Default::default(), turns: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_turn.iter().all(BTreeMap::is_empty)
    }

    pub(super) fn prefilling(&self) -> impl Iterator<Item = SequenceId> {
        self.by_turn[PREFILL].values().copied()
    }

    pub(super) fn push(&mut self, id: SequenceId, pending_tokens: usize) -> Ticket {
        let kind = if pending_tokens > 1 { PREFILL } else { DECODE };
        self.turns += 1;
        self.by_turn[kind].insert(self.turns, id);
        Ticket { kind, turn: self.turns }
    }

    pub(super) fn remove(&mut self, Ticket { kind, turn }: Ticket) {
        self.by_turn[kind].remove(&turn);
    }

    /// The next call, for the sequence that has waited longest and others of its kind.
    pub(super) fn pop_call(&mut self) -> (CallSize, Vec<SequenceId>) {
        let [decode, prefill] =
            self.by_turn.each_ref().map(|queue| *queue.keys().next().unwrap_or(&u64::MAX));
        let kind = if prefill < decode { PREFILL } else { DECODE };
        let queue = &mut self.by_turn[kind];
        let [small, full] = self.sizes[kind];
        let size = if queue.len() > small.rows { full } else { small };
        (size, (0..size.rows).map_while(|_| queue.pop_first()).map(|(_, id)| id).collect())
    }
}
