//! Joins sequences that begin alike into tries that fit a row.
//!
//! A trie in depth-first order is a list of sequences, each without the places that it shares with
//! the one before it. So two tries are joined by appending one list to the other.

use std::collections::BTreeSet;

/// An episode's tokens, or those of one of its branches.
#[derive(Clone, Copy, Debug)]
pub struct Sequence<'a> {
    /// All of them, from the first.
    pub tokens: &'a [u32],
    /// How many come before the first that carries loss. Only these are taken from another
    /// sequence, so no place has loss for two.
    pub context: usize,
}

/// The sequences that have a row, in the order of their tokens.
pub(super) struct Forest<'a> {
    sequences: &'a [Sequence<'a>],
    leaves: Vec<Leaf>,
}

struct Leaf {
    sequence: usize,
    /// The leading tokens that it has in common with the next leaf.
    in_common: usize,
}

/// One way to cut a [`Forest`] into tries.
pub(super) struct Tries {
    tries: Vec<Trie>,
    /// By sequence: the next in its trie.
    next: Vec<Option<usize>>,
    /// By sequence: the places that it takes from the one before it.
    shared: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Trie {
    /// The sequence with the least context. It is laid out whole, so the others can share tokens
    /// that it is trained on.
    first: usize,
    last: usize,
    places: usize,
}

/// The tries from `first_trie` on have `depth` leading tokens in common, and more may follow.
struct Fork {
    depth: usize,
    first_trie: usize,
}

impl<'a> Forest<'a> {
    /// Of the `sequences` whose numbers are `kept`.
    pub(super) fn new(sequences: &'a [Sequence<'a>], kept: impl Iterator<Item = usize>) -> Self {
        let mut sorted = Vec::from_iter(kept);
        sorted.sort_by_key(|&sequence| sequences[sequence].tokens);
        let leaf = |(at, &sequence): (usize, &usize)| {
            let next = sorted.get(at + 1).map_or(&[][..], |&next| sequences[next].tokens);
            let pairs = sequences[sequence].tokens.iter().zip(next);
            Leaf { sequence, in_common: pairs.take_while(|(own, other)| own == other).count() }
        };
        Self { sequences, leaves: sorted.iter().enumerate().map(leaf).collect() }
    }

    /// Tries of at most `row_length` places. The deepest forks are joined first, so what is
    /// repeated is the shortest prefix that will do.
    pub(super) fn cut(&self, row_length: usize) -> Tries {
        let count = self.sequences.len();
        let mut cut = Tries { tries: Vec::new(), next: vec![None; count], shared: vec![0; count] };
        let mut forks: Vec<Fork> = Vec::new();
        for &Leaf { sequence, in_common } in &self.leaves {
            let mut first_trie = cut.tries.len();
            let places = self.sequences[sequence].tokens.len();
            cut.tries.push(Trie { first: sequence, last: sequence, places });
            while let Some(fork) = forks.pop_if(|fork| fork.depth > in_common) {
                self.join(&mut cut, &fork, row_length);
                first_trie = fork.first_trie;
            }
            if forks.last().is_none_or(|fork| fork.depth < in_common) {
                forks.push(Fork { depth: in_common, first_trie });
            }
        }
        cut
    }

    /// Joins the tries of `fork` by first fit decreasing.
    fn join(&self, cut: &mut Tries, fork: &Fork, row_length: usize) {
        let context = |trie: Trie| self.sequences[trie.first].context;
        // A place has one target, so the last token in common has a place on each side of the fork.
        let shared = |trie: Trie| fork.depth.min(context(trie)).saturating_sub(1);
        let parts = cut.tries.split_off(fork.first_trie);
        let added = |(part, &trie): (usize, &Trie)| (trie.places - shared(trie), part);
        let mut waiting = BTreeSet::from_iter(parts.iter().enumerate().map(added));
        while let Some((_, part)) = waiting.pop_last() {
            let mut trie = parts[part];
            while let Some(&(places, part)) =
                waiting.range(..(row_length - trie.places + 1, 0)).next_back()
            {
                waiting.remove(&(places, part));
                let mut pair = [trie, parts[part]];
                pair.sort_by_key(|&trie| (context(trie), trie.first));
                let [front, back] = pair;
                cut.next[front.last] = Some(back.first);
                cut.shared[back.first] = shared(back);
                let places = front.places + back.places - shared(back);
                trie = Trie { first: front.first, last: back.last, places };
            }
            cut.tries.push(trie);
        }
    }
}

impl Tries {
    /// The places of each trie.
    pub(super) fn lengths(&self) -> impl Iterator<Item = usize> {
        self.tries.iter().map(|trie| trie.places)
    }

    /// The sequences of one trie, in depth-first order.
    pub(super) fn members(&self, trie: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.tries[trie].first), |&sequence| self.next[sequence])
    }

    /// By sequence: the leading places that it has from others.
    pub(super) fn shared(&self) -> &[usize] {
        &self.shared
    }
}
