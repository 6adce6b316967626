//! Each episode's advantage and weight, worked out over the whole step.

use crate::agent::admission::ScoredGroup;
use crate::agent::trajectory::Trajectory;
use crate::agent::{Advantage, Average};

/// In double precision, equal rewards give exactly zero; in single precision their rounding error
/// would be blown up. GAE needs the model's values, so it gets the rewards as they are.
pub(super) fn advantages(kind: Advantage, rewards: &[f32]) -> Vec<f32> {
    let count = rewards.len() as f64;
    let mean = rewards.iter().map(|&reward| f64::from(reward)).sum::<f64>() / count;
    let deviations = || rewards.iter().map(|&reward| f64::from(reward) - mean);
    let divisor = match kind {
        Advantage::Normalized => {
            (deviations().map(|it| it * it).sum::<f64>() / (count - 1.0)).sqrt() + 1e-6
        }
        Advantage::Centered => 1.0,
        Advantage::LeaveOneOut => (count - 1.0) / count,
        Advantage::Gae => return rewards.to_vec(),
    };
    deviations().map(|deviation| (deviation / divisor) as f32).collect()
}

/// The weight of each sampled token of an episode among `groups`.
pub(super) fn weigher(
    average: Average,
    fixed_length: usize,
    groups: &[ScoredGroup],
) -> impl Fn(&Trajectory) -> f32 + use<> {
    let all = || groups.iter().flat_map(|group| &group.episodes);
    let count = all().count();
    let tokens = all().map(Trajectory::sampled_tokens).sum::<usize>();
    move |episode| match average {
        Average::Sequences => 1.0 / (count * episode.sampled_tokens()) as f32,
        Average::Tokens => 1.0 / tokens as f32,
        Average::Fixed => 1.0 / (count * fixed_length) as f32,
    }
}
