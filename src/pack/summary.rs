//! The account of what went in and what came out.

/// What was packed. Every episode that went in is packed, dropped or empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Episodes in rows.
    pub episodes: u64,
    /// Tokens in rows. One that episodes share counts once.
    pub tokens: u64,
    /// The episodes' further tokens, which need no place since another episode has them.
    pub shared_tokens: u64,
    /// Rows that hold an episode. Filler rows are not counted.
    pub rows: u64,
    /// The summed length of those rows.
    pub capacity: u64,
    /// Episodes left out because they are longer than the largest bucket.
    pub dropped_episodes: u64,
    /// The tokens of those episodes.
    pub dropped_tokens: u64,
    /// Episodes without a token, which need no row.
    pub empty_episodes: u64,
}

impl Summary {
    /// The share of the rows' positions that hold a token; 0 without rows.
    pub fn fill(&self) -> f64 {
        self.tokens as f64 / self.capacity.max(1) as f64
    }

    pub(super) fn add_rows(&mut self, rows: u64, row_length: usize) {
        self.rows += rows;
        self.capacity += rows * row_length as u64;
    }

    /// Counts `count` episodes that get no row.
    pub(super) fn leave_out(&mut self, length: usize, count: u64) {
        if length == 0 {
            self.empty_episodes += count;
        } else {
            self.dropped_episodes += count;
            self.dropped_tokens =
                self.dropped_tokens.saturating_add((length as u64).saturating_mul(count));
        }
    }
}
