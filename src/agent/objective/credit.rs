//! Each episode's advantage and weight, worked out over the whole step.

use std::ops::Range;

use crate::agent::admission::ScoredGroup;
use crate::agent::trajectory::Trajectory;
use crate::agent::{Advantage, Average};
use crate::pack::Sequence;

/// What all sequences of an episode have in common.
#[derive(Clone, Copy)]
pub(super) struct Credit {
    pub(super) advantage: f32,
    /// Its reward less the mean over the step's episodes.
    pub(super) standing: f32,
    /// Of each sampled token.
    pub(super) weight: f32,
}

pub(super) struct CreditedSequence<'e> {
    episode: &'e Trajectory,
    /// Where it lies among the episode's tokens.
    places: Range<usize>,
    /// From its first sampled token to its last, counted from its own start.
    pub(super) sampled: Range<usize>,
    pub(super) credit: Credit,
}

impl Credit {
    /// The sequences of `episode` in which something was sampled.
    pub(super) fn for_sequences(
        self,
        episode: &Trajectory,
    ) -> impl Iterator<Item = CreditedSequence<'_>> {
        episode.sequences().filter_map(move |places| {
            let is_sampled = |&token: &usize| episode.is_sampled(places.start + token);
            let first = (0..places.len()).find(is_sampled)?;
            let last = (0..places.len()).rfind(is_sampled)?;
            Some(CreditedSequence { episode, places, sampled: first..last + 1, credit: self })
        })
    }
}

impl<'e> CreditedSequence<'e> {
    pub(super) fn tokens(&self) -> &'e [u32] {
        &self.episode.tokens[self.places.clone()]
    }

    pub(super) fn log_probabilities(&self) -> &'e [f32] {
        &self.episode.log_probabilities[self.places.clone()]
    }

    pub(super) fn weight(&self, token: usize) -> f32 {
        if self.episode.is_sampled(self.places.start + token) { self.credit.weight } else { 0.0 }
    }

    pub(super) fn to_pack(&self) -> Sequence<'e> {
        Sequence { tokens: self.tokens(), context: self.sampled.start }
    }
}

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
