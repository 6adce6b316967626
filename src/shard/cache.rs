//! The sizes of the sampler's key-value cache, which the sampler and the planner must agree on.

use crate::error::{Result, ensure};

/// The tokens in a page.
pub(crate) const PAGE_TOKENS: usize = 16;
/// Attention gathers so many pages of each row at once.
const BLOCK_PAGES: usize = 16;

/// The pages of a cache for `slots` sequences of up to `max_tokens`. Without a size of its own in
/// `cache_tokens`, it holds them all at that length.
pub(crate) fn cache_pages(cache_tokens: Option<usize>, slots: usize, max_tokens: usize) -> usize {
    cache_tokens.map_or(slots * max_tokens.div_ceil(PAGE_TOKENS), |it| it.div_ceil(PAGE_TOKENS))
}

/// The pages of a block, for page tables of `table_pages`.
pub(crate) fn cache_block_pages(table_pages: usize) -> usize {
    table_pages.min(BLOCK_PAGES)
}

pub(crate) fn check_cache(cache_tokens: Option<usize>, max_tokens: usize) -> Result<()> {
    let tokens = cache_tokens.unwrap_or(max_tokens);
    ensure!(
        tokens >= max_tokens,
        "sampler.cache_tokens is {tokens}, too few for one sequence of {max_tokens} tokens: raise \
         it, or lower sampling.max_tokens"
    );
    Ok(())
}
