//! The rewards that an episode has been given.

use std::collections::BTreeMap;

use crate::agent::trajectory::{EpisodeNotes, Trajectory};
use crate::error::{Result, ensure};
use crate::run::hide_keys;

/// Numbers by the name of a reward.
type Named = BTreeMap<String, f64>;

#[derive(Default)]
pub(in crate::agent) struct Earnings(Named);

impl Earnings {
    #[cfg(feature = "serve")]
    pub(in crate::agent) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// After an error the episode is lost.
    pub(in crate::agent) fn add(&mut self, rewards: Named, weights: &Named) -> Result<()> {
        for (name, value) in rewards {
            let name = hide_keys(&name);
            ensure!(
                name.len() <= EpisodeNotes::MAX_NAME_BYTES,
                "a reward's name is too long: {name:.64}"
            );
            let sum = self.0.entry(name.to_string()).or_default();
            *sum += value;
            Self::check(&name, *sum)?;
            let most = EpisodeNotes::MAX_REWARDS;
            ensure!(self.0.len() <= most, "it has more than {most} named rewards");
        }
        self.weighted_sum(weights).map_or(Ok(()), |sum| Self::check("", sum))
    }

    pub(in crate::agent) fn pay(self, trajectory: &mut Trajectory, weights: &Named) {
        trajectory.reward = self.weighted_sum(weights).map(|sum| sum as f32);
        let named = self.0.into_iter().filter(|(name, _)| !name.is_empty());
        trajectory.notes.rewards = named.map(|(name, value)| (name, value as f32)).collect();
    }

    /// A record holds each reward in float32.
    pub(in crate::agent) fn check(name: &str, value: f64) -> Result<()> {
        let shown = || if name.is_empty() { String::new() } else { format!(" `{name}`") };
        ensure!((value as f32).is_finite(), "the reward{} is {value}", shown());
        Ok(())
    }

    fn weighted_sum(&self, weights: &Named) -> Option<f64> {
        let weight = |name| weights.get(name).copied().unwrap_or(1.0);
        self.0.iter().map(|(name, value)| weight(name) * value).reduce(|sum, term| sum + term)
    }
}
