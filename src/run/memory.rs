//! Refusing a run that cannot fit in this machine's memory, before it takes any.

use crate::error::{Result, ensure};
use crate::os;

/// A part of a run, and what it will hold at its peak.
pub(crate) struct Need {
    pub(crate) part: &'static str,
    pub(crate) bytes: f64,
    /// The settings that make it smaller.
    pub(crate) settings: &'static str,
}

/// Fails if `needs` together pass the memory that there is.
pub(crate) fn check_memory(needs: &[Need]) -> Result<()> {
    let Some(limit) = os::memory_limit() else { return Ok(()) };
    let total: f64 = needs.iter().map(|need| need.bytes).sum();
    let Some(largest) = needs.iter().max_by(|a, b| a.bytes.total_cmp(&b.bytes)) else {
        return Ok(());
    };
    let gigabytes = |bytes: f64| format!("{:.1} GB", bytes / 1e9);
    let parts = needs.iter().map(|need| format!("{} for {}", gigabytes(need.bytes), need.part));
    ensure!(
        total <= limit as f64,
        "this run needs about {} of memory ({}), and there are {}: lower {}",
        gigabytes(total),
        parts.collect::<Vec<_>>().join(", "),
        gigabytes(limit as f64),
        largest.settings
    );
    Ok(())
}
