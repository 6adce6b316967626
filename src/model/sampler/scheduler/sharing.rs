//! How a sequence comes by pages that others have computed.
//!
//! The pool's index has only what the newest weights computed, and serves anyone. Sequences of one
//! owner, which are kin, also serve each other, whatever weights computed them.

use super::{Scheduler, sequence_mut};
use crate::model::sampler::pool::{Prefix, common_length};
use crate::model::sampler::sequence::{Awaited, Sequence, SequenceId};
use crate::shard::PAGE_TOKENS;

/// The end of a prefix that does not fill its page. It is copied, since each user writes on in it.
pub(super) struct PartialPage {
    pub(super) page: usize,
    pub(super) tokens: usize,
}

impl Scheduler {
    /// Other weights run the calls from now on.
    pub(in crate::model::sampler) fn change_weights(&mut self) {
        self.version += 1;
        self.pool.clear_index();
        // No staleness would count a prefix that has not served its owner yet, or a part of a
        // prompt that may wait for pages through any number of versions.
        let unserved = self.holders.iter().filter(|id| {
            let sequence = &self.sequences[id];
            sequence.has_unused_prefix || !sequence.has_drawn && self.waiting.contains(id)
        });
        for id in Vec::from_iter(unserved.copied()) {
            self.evict(id, 0);
        }
    }

    /// Ends a sequence, and keeps its pages for the next of its owner.
    #[cfg(any(test, feature = "serve"))]
    pub(in crate::model::sampler) fn keep(&mut self, id: SequenceId) {
        let sequence = &self.sequences[&id];
        if sequence.owner.is_none() || sequence.cached == 0 || sequence.has_unused_prefix {
            return self.release(id);
        }
        let computed = &sequence.tokens[..sequence.cached];
        let is_superseded = |other: &SequenceId| {
            let Sequence { tokens, cached, .. } = &self.sequences[other];
            self.kept.contains(other) && computed.starts_with(&tokens[..*cached])
        };
        for earlier in Vec::from_iter(self.owned_by(sequence.owner).filter(is_superseded)) {
            self.release(earlier);
        }
        self.stop(id);
        let sequence = sequence_mut(&mut self.sequences, id);
        sequence.truncate(sequence.cached.div_ceil(PAGE_TOKENS), &mut self.pool);
        self.kept.insert(id);
    }

    /// Releases what was kept for `owner`.
    #[cfg(any(test, feature = "serve"))]
    pub(in crate::model::sampler) fn disown(&mut self, owner: u64) {
        for id in Vec::from_iter(self.owned_by(Some(owner)).filter(|id| self.kept.contains(id))) {
            self.release(id);
        }
    }

    /// Gives a waiting sequence the full pages of the longest prefix that it may use, and returns
    /// the rest of that. If a longer one is being computed, the sequence awaits that instead.
    pub(super) fn seek_prefix(&mut self, id: SequenceId) -> Option<PartialPage> {
        let sequence = &self.sequences[&id];
        if !sequence.seeks_prefix || sequence.awaited.is_some_and(|it| self.is_coming(it, sequence))
        {
            return None;
        }
        let (Prefix { mut pages, length }, version) = self.longest_prefix(sequence);
        let awaited = self.worth_awaiting(id, length.max(sequence.cached));
        if let Some(Awaited { source, .. }) = awaited
            && self.sequences[&source].is_kin_of(sequence)
        {
            sequence_mut(&mut self.sequences, source).has_followers = true;
        }
        let sequence = sequence_mut(&mut self.sequences, id);
        sequence.awaited = awaited;
        if awaited.is_some() || length <= sequence.cached {
            return None;
        }
        let tokens = length % PAGE_TOKENS;
        let partial = pages.pop_if(|_| tokens > 0).map(|page| PartialPage { page, tokens });
        pages.iter().for_each(|&page| self.pool.retain(page));
        sequence.truncate(0, &mut self.pool);
        match pages.is_empty() {
            true => self.holders.remove(&id),
            false => self.holders.insert(id),
        };
        sequence.pages = pages;
        sequence.cached = length - tokens;
        sequence.version = version;
        sequence.has_unused_prefix = true;
        partial
    }

    /// With the version of the weights that computed its first token.
    fn longest_prefix(&self, sequence: &Sequence) -> (Prefix, u64) {
        let context = sequence.context();
        let mut longest = self.pool.find(context);
        let mut version = self.version;
        for kin in self.owned_by(sequence.owner).map(|id| &self.sequences[&id]) {
            if longest.length == context.len() {
                break;
            }
            let length = common_length(&kin.tokens[..kin.cached], context);
            if length > longest.length {
                longest =
                    Prefix { pages: kin.pages[..length.div_ceil(PAGE_TOKENS)].into(), length };
                version = kin.version;
            }
        }
        (longest, version)
    }

    /// A prefix beyond the `found` tokens that an older sequence is computing. A group always
    /// computes its prompt once. Others wait only to save a page, since waiting leaves rows empty.
    fn worth_awaiting(&self, id: SequenceId, found: usize) -> Option<Awaited> {
        let sequence = &self.sequences[&id];
        let context = sequence.context();
        if found == context.len() {
            return None;
        }
        self.queues.prefilling().filter(|&source| source < id).find_map(|source| {
            let other = &self.sequences[&source];
            let awaited = Awaited { source, length: common_length(&other.tokens, context) };
            let unit = if other.is_kin_of(sequence) { 1 } else { PAGE_TOKENS };
            let pays = awaited.length / unit > found / unit;
            (pays && self.is_coming(awaited, sequence)).then_some(awaited)
        })
    }

    fn is_coming(&self, awaited: Awaited, waiter: &Sequence) -> bool {
        self.sequences.get(&awaited.source).is_some_and(|source| {
            let may_serve = source.is_fresh(self.version) || source.is_kin_of(waiter);
            may_serve && source.ticket.is_some() && source.cached < awaited.length
        })
    }

    fn owned_by(&self, owner: Option<u64>) -> impl Iterator<Item = SequenceId> {
        let of_owner = |owner| self.by_owner.range((owner, 0)..=(owner, SequenceId::MAX));
        owner.into_iter().flat_map(of_owner).map(|&(_, id)| id)
    }
}
