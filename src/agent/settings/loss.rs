//! The loss's settings, and what each preset makes of those that are not given.

use crate::error::{Result, ensure};
use crate::settings::{check_ranges, choice, section};

section! {
    /// The loss. What is `None` comes from the preset.
    LossSettings {
        /// A published method, as values for the settings below.
        preset: Preset = Preset::default(),
        /// What a token is credited with.
        advantage: Option<Advantage> = None,
        /// What counts equally.
        average: Option<Average> = None,
        /// The divisor of [`Average::Fixed`]. Zero is the most tokens that a turn can have.
        fixed_length: usize = 0,
        /// What the policy's ratio is taken over.
        ratio: Option<Ratio> = None,
        /// How far the ratio may fall below 1 before it gives no gradient.
        clip_low: Option<f64> = None,
        /// How far the ratio may rise above 1.
        clip_high: Option<f64> = None,
        /// Updates of the weights on each batch. The clip can bind only from the second on.
        updates: Option<usize> = None,
        /// Whether groups of equal reward are dropped, and the batch is refilled.
        dynamic_sampling: Option<bool> = None,
        /// The weight of the distance of a token's log-probability from the sampler's.
        anchor: Option<f64> = None,
        /// The weight of the divergence from the model that training began with.
        kl: f64 = 0.0,
        /// The weight of the entropy bonus.
        entropy_bonus: f64 = 0.0,
        /// How episodes from older weights are corrected for.
        importance: Importance = Importance::default(),
        /// The cap on a token's weight, which is its probability now over that when sampled.
        importance_cap: f64 = 2.0,
        /// The least weight that [`Importance::Masked`] keeps.
        importance_floor: f64 = 0.5,
        /// GAE's discount for each sampled token.
        gamma: f64 = 1.0,
        /// GAE's decay.
        lambda: f64 = 0.95,
        /// The weight of half the value head's squared error.
        value_weight: f64 = 0.5,
    }
}

choice! {
    /// A published method.
    Preset {
        /// Normalised advantages, averaged over episodes.
        Grpo,
        /// Neither rewards nor lengths are normalised.
        DrGrpo,
        /// The baseline is the mean of the group's other episodes.
        Rloo,
        /// Dynamic sampling, a higher upper clip, and an average over tokens.
        Dapo,
        /// One ratio for each episode, with a narrow clip.
        Gspo,
        /// A value head, and GAE.
        Ppo,
    }
}

choice! {
    /// What a token is credited with.
    Advantage {
        /// `(reward - mean) / (sample standard deviation + 1e-6)` over its group.
        Normalized,
        /// `reward - mean`.
        Centered,
        /// The reward minus the mean of the others.
        LeaveOneOut,
        /// The generalised estimate from a value head, whitened over the step.
        Gae,
    }
}

choice! {
    /// What counts equally in the loss.
    Average {
        /// Each episode.
        Sequences,
        /// Each sampled token.
        Tokens,
        /// Each sampled token, over the number of episodes times `loss.fixed_length`.
        Fixed,
    }
}

choice! {
    /// What the ratio of the policy to that at the step's start is taken over.
    Ratio {
        /// Each token.
        Token,
        /// Each episode: the geometric mean over its sampled tokens.
        Sequence,
    }
}

choice! {
    /// A token's weight, from its probability at the step's start over that when it was sampled.
    Importance {
        /// That quotient, up to the cap.
        Truncated,
        /// That quotient between the floor and the cap, and zero outside.
        Masked,
        /// Always 1.
        None,
    }
}

/// The settings that a preset has a say in, all decided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::agent) struct LossMethod {
    pub(in crate::agent) advantage: Advantage,
    pub(in crate::agent) average: Average,
    pub(in crate::agent) ratio: Ratio,
    pub(in crate::agent) clip_low: f64,
    pub(in crate::agent) clip_high: f64,
    pub(in crate::agent) updates: usize,
    pub(in crate::agent) dynamic_sampling: bool,
    pub(in crate::agent) anchor: f64,
}

impl Preset {
    fn method(self) -> LossMethod {
        let grpo = LossMethod {
            advantage: Advantage::Normalized,
            average: Average::Sequences,
            ratio: Ratio::Token,
            clip_low: 0.2,
            clip_high: 0.2,
            updates: 1,
            dynamic_sampling: false,
            anchor: 0.3,
        };
        // The anchor has to match the advantages, which are smaller when they are not normalised,
        // and larger where whitening blows up a solved task's noise.
        let fixed = LossMethod { average: Average::Fixed, anchor: 0.1, ..grpo };
        let tokens = LossMethod { average: Average::Tokens, updates: 2, ..grpo };
        match self {
            Self::Grpo => grpo,
            Self::DrGrpo => LossMethod { advantage: Advantage::Centered, ..fixed },
            Self::Rloo => LossMethod { advantage: Advantage::LeaveOneOut, ..fixed },
            Self::Dapo => LossMethod { clip_high: 0.28, dynamic_sampling: true, ..tokens },
            Self::Gspo => LossMethod {
                ratio: Ratio::Sequence,
                clip_low: 3e-4,
                clip_high: 4e-4,
                updates: 2,
                ..grpo
            },
            Self::Ppo => LossMethod { advantage: Advantage::Gae, anchor: 1.0, ..tokens },
        }
    }
}

impl LossMethod {
    pub(in crate::agent) fn has_value_head(&self) -> bool {
        self.advantage == Advantage::Gae
    }

    /// Without a value head, an episode needs another to be compared with.
    pub(in crate::agent) fn least_episodes(&self) -> usize {
        if self.has_value_head() { 1 } else { 2 }
    }
}

impl LossSettings {
    pub(in crate::agent) fn method(&self) -> LossMethod {
        let preset = self.preset.method();
        LossMethod {
            advantage: self.advantage.unwrap_or(preset.advantage),
            average: self.average.unwrap_or(preset.average),
            ratio: self.ratio.unwrap_or(preset.ratio),
            clip_low: self.clip_low.unwrap_or(preset.clip_low),
            clip_high: self.clip_high.unwrap_or(preset.clip_high),
            updates: self.updates.unwrap_or(preset.updates),
            dynamic_sampling: self.dynamic_sampling.unwrap_or(preset.dynamic_sampling),
            anchor: self.anchor.unwrap_or(preset.anchor),
        }
    }

    pub(super) fn check(&self, group_size: usize) -> Result<()> {
        let method = self.method();
        check_ranges(&[
            ("batch.group_size", group_size, method.least_episodes(), 1 << 12),
            ("loss.updates", method.updates, 1, 256),
            ("loss.fixed_length", self.fixed_length, 0, 1 << 24),
        ])?;
        ensure!(
            group_size > 1 || !method.dynamic_sampling,
            "loss.dynamic_sampling would drop every group of batch.group_size = 1"
        );
        check_ranges(&[
            ("loss.clip_low", method.clip_low, 0.0, 1.0),
            ("loss.clip_high", method.clip_high, 0.0, 1e3),
            ("loss.kl", self.kl, 0.0, 1e3),
            ("loss.entropy_bonus", self.entropy_bonus, 0.0, 1e3),
            ("loss.anchor", method.anchor, 0.0, 1e3),
            ("loss.importance_cap", self.importance_cap, 1.0, 1e9),
            ("loss.importance_floor", self.importance_floor, 0.0, 1.0),
            ("loss.gamma", self.gamma, 0.0, 1.0),
            ("loss.lambda", self.lambda, 0.0, 1.0),
            ("loss.value_weight", self.value_weight, 0.0, 1e3),
        ])
    }
}
