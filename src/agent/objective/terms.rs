//! The loss of each token, and what is measured beside it.

use crate::agent::{Importance, LossSettings, Ratio};
use crate::device_kernels::segment_sums;
use crate::hlo::Tensor;

/// The loss, the tokens' summed weight, and six weighted sums for
/// [`Objective::measure`](super::Objective::measure).
pub(super) const SUMS: usize = 8;

/// Past this distance the anchor pulls no harder, as Huber's loss does. A few tokens that are far
/// off would otherwise give a gradient many times the usual, which Adam follows for a dozen steps.
const MOST_PULL: f64 = 0.5;

/// What is known at each position of packed rows. `now`, `old`, `sampled` and `reference` are
/// log-probabilities of its target.
#[derive(Clone, Copy)]
pub(super) struct LossInputs<'g> {
    pub(super) now: Tensor<'g>,
    /// When the step began.
    pub(super) old: Tensor<'g>,
    pub(super) sampled: Tensor<'g>,
    pub(super) reference: Option<Tensor<'g>>,
    pub(super) entropy: Tensor<'g>,
    pub(super) advantage: Tensor<'g>,
    /// Negative where the episode earned less than those that it is compared with.
    pub(super) standing: Tensor<'g>,
    /// The value head's estimate minus its target.
    pub(super) value_error: Option<Tensor<'g>>,
    /// 1 where the target was sampled.
    pub(super) mask: Tensor<'g>,
    pub(super) segments: Tensor<'g>,
}

/// The host's side of [`LossInputs::terms`]. A new term there belongs in these too.
impl LossSettings {
    /// Whether a term acts on an episode of this `staleness` that has no advantage. If none does,
    /// the episode is left out of its step.
    pub(super) fn acts_without_advantage(&self, staleness: u64) -> bool {
        let method = self.method();
        let is_anchored = method.anchor != 0.0 && staleness > 0;
        self.moves_untrained_weights() || self.kl != 0.0 || is_anchored || method.has_value_head()
    }

    /// Whether such a term also has a gradient at the first weights.
    pub(super) fn moves_untrained_weights(&self) -> bool {
        self.entropy_bonus != 0.0
    }
}

impl<'g> LossInputs<'g> {
    /// The terms of [`SUMS`], before their weights.
    pub(super) fn terms(self, loss: &LossSettings) -> [Tensor<'g>; SUMS] {
        let method = loss.method();
        let zero = self.now.full_like(0.0);
        let ratio = self.ratio(method.ratio);
        let low = ratio.constant(1.0 - method.clip_low);
        let high = ratio.constant(1.0 + method.clip_high);
        let unclipped = ratio * self.advantage;
        let clipped = ratio.minimum(high).maximum(low) * self.advantage;
        let (weight, is_within) = self.importance(loss);
        let mut total = -(weight * unclipped.minimum(clipped));

        let kl = self.reference.map(|reference| {
            let distance = (reference - self.now) * self.mask;
            distance.exp() - distance - 1.0
        });
        let value_loss = self.value_error.map(|error| error * error * 0.5);
        for (term, factor) in [
            (Some(self.entropy), -loss.entropy_bonus),
            (Some(self.anchor()), method.anchor),
            (kl, loss.kl),
            (value_loss, loss.value_weight),
        ] {
            total = term.filter(|_| factor != 0.0).map_or(total, |term| total + term * factor);
        }
        let unless = |holds: Tensor<'g>| holds.select(zero, zero + 1.0);
        [
            total,
            zero + 1.0,
            self.entropy,
            self.log_importance().abs(),
            unless(is_within),
            unless(unclipped.at_most(clipped)),
            kl.unwrap_or(zero),
            value_loss.unwrap_or(zero),
        ]
    }

    /// The log-ratio of the policy at the step's start to the sampler's.
    fn log_importance(self) -> Tensor<'g> {
        self.old - self.sampled
    }

    /// The squared distance from the sampler. An importance weight only shrinks the gradient of a
    /// token that the policy has left behind; this pulls it back. It is the tangent at the step's
    /// start, so on fresh data it is zero in a step's later updates too.
    fn anchor(self) -> Tensor<'g> {
        let log_ratio = self.log_importance() * self.mask;
        let pull = log_ratio
            .minimum(log_ratio.constant(MOST_PULL))
            .maximum(log_ratio.constant(-MOST_PULL));
        pull * ((log_ratio + self.now - self.old) * 2.0 - pull) * self.anchor_share(log_ratio)
    }

    /// The anchor's share of its weight. A failure that the policy has left behind is let go as
    /// fast as its importance weight falls, or the anchor alone would teach it again.
    fn anchor_share(self, log_ratio: Tensor<'g>) -> Tensor<'g> {
        let zero = log_ratio.constant(0.0);
        zero.at_most(self.standing).select(log_ratio.constant(1.0), log_ratio.minimum(zero).exp())
    }

    fn ratio(self, over: Ratio) -> Tensor<'g> {
        // Masked, since no weight of zero could cancel an overflow.
        let log_ratio = (self.now - self.old) * self.mask;
        if over == Ratio::Token {
            return log_ratio.exp();
        }
        let [sum, count] = [log_ratio, self.mask].map(|it| segment_sums(it, self.segments));
        (sum / (count + 1e-9)).exp()
    }

    /// Each token's weight, which has no gradient, and whether it lay within the bounds.
    fn importance(self, loss: &LossSettings) -> (Tensor<'g>, Tensor<'g>) {
        let log_ratio = self.log_importance();
        let [floor, cap] =
            [loss.importance_floor, loss.importance_cap].map(|it| log_ratio.constant(it.ln()));
        let capped = log_ratio.minimum(cap).exp();
        let is_below = log_ratio.at_most(cap);
        match loss.importance {
            Importance::Truncated => (capped, is_below),
            Importance::Masked => {
                let is_within = is_below & floor.at_most(log_ratio);
                (is_within.select(capped, log_ratio.constant(0.0)), is_within)
            }
            Importance::None => (log_ratio.constant(1.0), cap.equals(cap)),
        }
    }
}

#[cfg(test)]
mod tests;
