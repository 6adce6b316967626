//! Tells a reward that has fallen from one that is only noisy.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A collapse takes at least this share of the peak,
const LEAST_FALL: f64 = 0.2;
/// and this many standard errors. The peak is the luckiest of many windows, so it is well above 3.
const LEAST_ERRORS: f64 = 6.0;

/// The mean reward of the 20 steps that end with one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Level {
    /// The last of them.
    pub step: u64,
    /// Their mean reward.
    pub reward: f64,
    /// Its standard error, from the spread between the steps.
    pub standard_error: f64,
}

/// The reward lies far below where it has been.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Collapse {
    /// Where it was highest.
    pub peak: Level,
    /// Where it is.
    pub now: Level,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CollapseWatch {
    peak: Option<Level>,
    /// It lasts until half of the least fall has been made up, so that noise does not repeat the news.
    #[serde(skip)]
    pub(super) collapse: Option<Collapse>,
}

impl CollapseWatch {
    /// Returns a collapse when it begins.
    pub(super) fn observe(&mut self, now: Level) -> Option<Collapse> {
        let peak = self.peak.filter(|peak| peak.reward >= now.reward).unwrap_or(now);
        self.peak = Some(peak);
        let noise = LEAST_ERRORS * peak.standard_error.hypot(now.standard_error);
        let least = LEAST_FALL * peak.reward.abs();
        let was_collapsed = self.collapse.is_some();
        let threshold = if was_collapsed { least / 2.0 } else { least.max(noise) };
        self.collapse = (peak.reward - now.reward > threshold).then_some(Collapse { peak, now });
        self.collapse.filter(|_| !was_collapsed)
    }
}

impl fmt::Display for Collapse {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peak, now } = self;
        write!(
            out,
            "from {:.3} at step {} to {:.3} at step {}",
            peak.reward, peak.step, now.reward, now.step
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::metrics::{Mean, RewardWindow};
    use crate::random::Random;

    /// The steps at which a collapse begins, when each of eight prompts is solved with `chance(step)`.
    fn warnings(seed: u64, chance: impl Fn(u64) -> f64) -> Vec<u64> {
        let mut random = Random::new(seed);
        let mut window = RewardWindow::default();
        let mut watch = CollapseWatch::default();
        let step = |step| {
            let solved = (0..8).filter(|_| random.uniform() < chance(step)).count();
            window.add(Mean { sum: solved as f64, count: 8 });
            Some(watch.observe(window.level(step)?)?.now.step)
        };
        (1..=2000).filter_map(step).collect()
    }

    #[test]
    fn a_fall_is_told_once_and_noise_never() {
        for seed in 0..10 {
            let falls = warnings(seed, |step| if step < 500 { 0.95 } else { 0.4 });
            assert!(matches!(falls[..], [500..530]), "seed {seed}: {falls:?}");
            for chance in [0.05, 0.5, 0.95] {
                assert_eq!(warnings(seed, |_| chance), [0; 0], "seed {seed}, chance {chance}");
            }
        }
    }
}
