//! One sequence: its tokens, its page table, and how it draws.

use super::Draw;
use super::pool::PagePool;
use super::programs::Chunk;
use super::queue::Ticket;
use crate::random::Random;
use crate::shard::PAGE_TOKENS;

/// A sequence to draw tokens after.
pub(crate) struct Continuation {
    /// What its draws are called.
    pub(crate) number: u64,
    /// Its episode or group. What older weights have computed serves only the owner that they
    /// served before, whose staleness counts them.
    pub(crate) owner: Option<u64>,
    pub(crate) tokens: Vec<u32>,
    pub(crate) seed: u64,
    pub(crate) draw: Draw,
}

/// A token that was drawn. Its sequence rests until it goes on or is ended.
pub(crate) struct Drawn {
    pub(crate) number: u64,
    pub(crate) token: u32,
    pub(crate) log_probability: f32,
    /// The tokens of its prompt that were found in the cache.
    #[cfg_attr(not(feature = "serve"), allow(dead_code))]
    pub(crate) reused_tokens: usize,
}

/// Sequences are numbered as they start, so a higher one is younger.
pub(super) type SequenceId = u64;

/// A prefix that another sequence is computing.
#[derive(Clone, Copy)]
pub(super) struct Awaited {
    pub(super) source: SequenceId,
    pub(super) length: usize,
}

pub(super) struct Sequence {
    pub(super) number: u64,
    pub(super) owner: Option<u64>,
    pub(super) tokens: Vec<u32>,
    /// The page table. Only full pages are shared, so a page that is written has one user.
    pub(super) pages: Vec<usize>,
    /// The tokens that are in those pages. The rest are yet to go through the model.
    pub(super) cached: usize,
    /// Of the weights that computed the first of them.
    pub(super) version: u64,
    /// Its place in the queues. With one, it has pages for all of its tokens.
    pub(super) ticket: Option<Ticket>,
    pub(super) awaited: Option<Awaited>,
    /// Whether its kin await its prompt.
    pub(super) has_followers: bool,
    /// Whether others may have more of its tokens: it is new, or it has lost pages.
    pub(super) seeks_prefix: bool,
    /// Whether it has taken a prefix, and has not been through the model since.
    pub(super) has_unused_prefix: bool,
    /// Only a draw records which weights have served it.
    pub(super) has_drawn: bool,
    /// How many tokens were cached when it first went through the model.
    pub(super) reused_tokens: Option<usize>,
    draw: Draw,
    random: Random,
    /// For its next draw. Only a draw uses one up, so computing tokens again changes none.
    key: u64,
}

impl Sequence {
    pub(super) fn new(Continuation { number, owner, tokens, seed, draw }: Continuation) -> Self {
        let mut random = Random::new(seed);
        Self {
            number,
            owner,
            tokens,
            pages: Vec::new(),
            cached: 0,
            version: 0,
            ticket: None,
            awaited: None,
            has_followers: false,
            seeks_prefix: true,
            has_unused_prefix: false,
            has_drawn: false,
            reused_tokens: None,
            draw,
            key: random.next_u64(),
            random,
        }
    }

    /// What a prefix may hold. The last token must go through the model, since that is what draws.
    pub(super) fn context(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }

    pub(super) fn pending(&self) -> usize {
        self.tokens.len() - self.cached
    }

    pub(super) fn needed_pages(&self) -> usize {
        self.tokens.len().div_ceil(PAGE_TOKENS)
    }

    /// Whether no weights but `version` have computed any of it.
    pub(super) fn is_fresh(&self, version: u64) -> bool {
        self.cached == 0 || self.version == version
    }

    pub(super) fn is_kin_of(&self, other: &Self) -> bool {
        self.owner.is_some() && self.owner == other.owner
    }

    /// Its part in a call that takes up to `tokens` of it.
    pub(super) fn chunk(&self, tokens: usize) -> Chunk<'_> {
        Chunk {
            start: self.cached,
            tokens: &self.tokens[self.cached..][..self.chunk_length(tokens)],
            pages: &self.pages,
            key: self.key,
            draw: self.draw,
        }
    }

    /// With followers it leaves its last token for a later call, so that they all draw together.
    fn chunk_length(&self, tokens: usize) -> usize {
        tokens.min(self.pending() - usize::from(self.has_followers && self.pending() > 1))
    }

    /// Notes that the weights `version` have computed that chunk.
    pub(super) fn advance(&mut self, tokens: usize, version: u64, pool: &mut PagePool) {
        let start = self.cached;
        if start == 0 {
            self.version = version;
        }
        self.reused_tokens.get_or_insert(start);
        self.has_unused_prefix = false;
        self.cached += self.chunk_length(tokens);
        // Listing a page again for each token of a reply would cost more than it finds.
        if self.cached > start + 1 || self.cached.is_multiple_of(PAGE_TOKENS) {
            self.list_pages(start / PAGE_TOKENS, version, pool);
        }
        if self.pending() == 0 {
            self.has_drawn = true;
            self.has_followers = false;
            self.key = self.random.next_u64();
        }
    }

    /// Lets anyone find its pages from `first` on, unless older weights had a part in them.
    pub(super) fn list_pages(&self, first: usize, version: u64, pool: &mut PagePool) {
        if !self.is_fresh(version) {
            return;
        }
        for (at, tokens) in self.tokens[..self.cached].chunks(PAGE_TOKENS).enumerate().skip(first) {
            let before = at.checked_sub(1).map(|before| self.pages[before]);
            pool.list(before, self.pages[at], tokens);
        }
    }

    /// Keeps only its first `pages`. The last goes first, so it is also reused before the others.
    pub(super) fn truncate(&mut self, pages: usize, pool: &mut PagePool) {
        self.pages.drain(pages..).rev().for_each(|page| pool.release(page));
        self.cached = self.cached.min(pages * PAGE_TOKENS);
    }
}
