//! The cache's pages: how many sequences use each, and an index that finds them by their tokens.
//!
//! A page that nobody uses stays in the index until it is needed for something else.

use std::collections::BTreeSet;

use crate::shard::PAGE_TOKENS;

/// Fills up the tokens of a page that is not full.
const NO_TOKEN: u32 = u32::MAX;
/// The name of what comes before a first page.
const ROOT: u64 = 0;

/// Entries sort by their tokens, so the best match for some tokens is one of their two neighbours.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// The name of the page before.
    parent: u64,
    tokens: [u32; PAGE_TOKENS],
    page: usize,
}

impl Entry {
    fn new(parent: u64, tokens: &[u32], page: usize) -> Self {
        let mut entry = Self { parent, tokens: [NO_TOKEN; PAGE_TOKENS], page };
        entry.tokens[..tokens.len()].copy_from_slice(tokens);
        entry
    }
}

#[derive(Clone, Default)]
struct Page {
    references: usize,
    /// Its place among the free pages, of which the lowest is taken first.
    release: u64,
    entry: Option<Entry>,
    /// Of a full page in the index. It stands for all tokens up to the page's end, so pages that
    /// were computed twice have the same.
    name: u64,
}

/// The first `length` tokens of a sequence, and the pages that hold them.
#[derive(Default)]
pub(super) struct Prefix {
    pub(super) pages: Vec<usize>,
    pub(super) length: usize,
}

pub(super) struct PagePool {
    pages: Vec<Page>,
    /// By [`Page::release`].
    free: BTreeSet<(u64, usize)>,
    index: BTreeSet<Entry>,
    releases: u64,
    names: u64,
}

impl PagePool {
    pub(super) fn new(pages: usize) -> Self {
        Self {
            pages: vec![Page::default(); pages],
            free: (0..pages).map(|page| (0, page)).collect(),
            index: BTreeSet::new(),
            releases: 0,
            names: ROOT,
        }
    }

    pub(super) fn free_pages(&self) -> usize {
        self.free.len()
    }

    #[cfg(test)]
    pub(super) fn references(&self) -> Vec<usize> {
        self.pages.iter().map(|page| page.references).collect()
    }

    /// A page to write to: one that cannot be found again, or else the least recently used.
    pub(super) fn allocate(&mut self) -> usize {
        let &(_, page) = self.free.first().expect("a free page");
        self.unlist(page);
        self.retain(page);
        page
    }

    pub(super) fn retain(&mut self, page: usize) {
        let Page { references, release, .. } = &mut self.pages[page];
        if *references == 0 {
            self.free.remove(&(*release, page));
        }
        *references += 1;
    }

    pub(super) fn release(&mut self, page: usize) {
        let Page { references, release, entry, .. } = &mut self.pages[page];
        *references -= 1;
        if *references == 0 {
            self.releases += 1;
            *release = if entry.is_some() { self.releases } else { 0 };
            self.free.insert((*release, page));
        }
    }

    /// Enters in the index that `page` begins with `tokens`, and follows the listed page `before`.
    pub(super) fn list(&mut self, before: Option<usize>, page: usize, tokens: &[u32]) {
        self.unlist(page);
        let parent = before.map_or(ROOT, |before| self.pages[before].name);
        if tokens.len() == PAGE_TOKENS {
            self.names += 1;
            self.pages[page].name = match self.best_match(parent, tokens) {
                Some((twin, PAGE_TOKENS)) => self.pages[twin].name,
                _ => self.names,
            };
        }
        let entry = Entry::new(parent, tokens, page);
        self.pages[page].entry = Some(entry);
        self.index.insert(entry);
    }

    pub(super) fn clear_index(&mut self) {
        for entry in std::mem::take(&mut self.index) {
            self.pages[entry.page].entry = None;
        }
    }

    /// The longest prefix of `tokens` that the index has.
    pub(super) fn find(&self, tokens: &[u32]) -> Prefix {
        let mut prefix = Prefix::default();
        let mut parent = ROOT;
        for tokens in tokens.chunks(PAGE_TOKENS) {
            let Some((page, common)) = self.best_match(parent, tokens) else { break };
            prefix.pages.push(page);
            prefix.length += common;
            if common < PAGE_TOKENS {
                break;
            }
            parent = self.pages[page].name;
        }
        prefix
    }

    /// The page after `parent` that begins with the most of `tokens`, and with how many.
    fn best_match(&self, parent: u64, tokens: &[u32]) -> Option<(usize, usize)> {
        let wanted = Entry::new(parent, tokens, 0);
        let neighbours =
            [self.index.range(..wanted).next_back(), self.index.range(wanted..).next()];
        let siblings = neighbours.into_iter().flatten().filter(|entry| entry.parent == parent);
        let matches = siblings.map(|entry| (entry.page, common_length(&entry.tokens, tokens)));
        matches.filter(|&(_, common)| common > 0).max_by_key(|&(_, common)| common)
    }

    fn unlist(&mut self, page: usize) {
        if let Some(entry) = self.pages[page].entry.take() {
            self.index.remove(&entry);
        }
    }
}

/// How many tokens both begin with.
pub(super) fn common_length(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}
