//! Time for deadlines, which stands still while the whole job is paused.

use std::time::{Duration, Instant};

/// Of a longer gap between two readings only this counts. The gap is this process's own, as after
/// Ctrl-Z, and those that it waits for may have stood still too.
pub(super) const LONGEST_GAP: Duration = Duration::from_millis(500);

pub(crate) struct PausableClock {
    shown: Instant,
    read: Instant,
}

impl PausableClock {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self { shown: now, read: now }
    }

    /// Compare it only with other readings of this clock.
    pub(crate) fn now(&mut self) -> Instant {
        self.at(Instant::now())
    }

    fn at(&mut self, real: Instant) -> Instant {
        self.shown += (real - self.read).min(LONGEST_GAP);
        self.read = real;
        self.shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_gaps_count_in_full_and_a_pause_hardly() {
        let mut clock = PausableClock::new();
        let start = clock.read;
        let shown = [100, 400, 60_400, 60_500]
            .map(|millis| (clock.at(start + Duration::from_millis(millis)) - start).as_millis());
        assert_eq!(shown, [100, 400, 900, 1000]);
    }
}
