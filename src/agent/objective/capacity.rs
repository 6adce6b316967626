//! How many rows a step's columns have room for.
//!
//! A program's columns are uploaded whole, used or not. So each bucket has room for episodes of
//! `sampling.max_tokens`, and one more program takes the rare step whose episodes have more.

use crate::agent::Settings;

/// The rows of `row_length` that hold any step in which no episode has more tokens than a sequence may.
pub(super) fn usual_rows(settings: &Settings, row_length: usize) -> usize {
    rows(settings, settings.max_tokens(), row_length)
}

/// The longest rows that hold any step at all.
pub(in crate::agent) fn most_rows(settings: &Settings) -> usize {
    rows(settings, settings.max_episode_tokens(), settings.longest_row())
}

fn rows(settings: &Settings, episode_tokens: usize, row_length: usize) -> usize {
    let episodes = settings.batch.groups * settings.batch.group_size;
    // The packer does no worse than first fit, which leaves at most one row half empty.
    let half_full = (2 * episodes * episode_tokens).div_ceil(row_length);
    half_full.clamp(1, episodes * settings.max_sequences())
}
