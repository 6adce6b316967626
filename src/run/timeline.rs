//! Who was busy when: `timeline.jsonl`.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

pub(super) const FILE: &str = "timeline.jsonl";

/// A span of time, and how much of it was work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stretch {
    /// Unix time.
    pub(super) start: f64,
    pub(super) seconds: f32,
    pub(super) busy: f32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TimelineEntry {
    pub(super) lane: String,
    #[serde(flatten)]
    pub(super) stretch: Stretch,
}

/// Adds up idle time, and cuts it into stretches that grow with the age of the run.
pub(super) struct Meter {
    born: Instant,
    since: Instant,
    idle: Duration,
}

impl Stretch {
    pub(super) fn new(start: Instant, end: Instant, idle: Duration) -> Self {
        let length = end - start;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            start: now.saturating_sub(start.elapsed()).as_millis() as f64 / 1e3,
            seconds: length.as_secs_f32(),
            busy: 1.0 - idle.div_duration_f32(length).min(1.0),
        }
    }
}

impl Meter {
    pub(super) fn new(born: Instant) -> Self {
        Self { born, since: born, idle: Duration::ZERO }
    }

    /// Adds `idle` time that ended at `now`, and returns the stretch up to then if one is due.
    pub(super) fn advance(&mut self, idle: Duration, now: Instant) -> Option<Stretch> {
        self.idle += idle;
        let due =
            ((now - self.born) / 1000).clamp(Duration::from_millis(250), Duration::from_secs(30));
        (now - self.since >= due).then(|| {
            let start = std::mem::replace(&mut self.since, now);
            Stretch::new(start, now, std::mem::take(&mut self.idle))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_spans_are_joined_and_long_ones_stand_alone() {
        let origin = Instant::now();
        let millis = Duration::from_millis;
        let mut meter = Meter::new(origin);
        let found = [(100, 100), (0, 200), (100, 400), (1000, 1400), (0, 3400)]
            .map(|(idle, now)| meter.advance(millis(idle), origin + millis(now)))
            .map(|stretch| stretch.map(|it| (it.seconds, it.busy)));
        assert_eq!(found, [None, None, Some((0.4, 0.5)), Some((1.0, 0.0)), Some((2.0, 1.0))]);
    }
}
