//! AdamW and SGD with momentum, with clipping and warm-up.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::hlo::Tensor;

/// The optimiser's settings. They mean what they do in PyTorch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AdamW {
    /// The step size after warm-up.
    pub learning_rate: f64,
    /// Steps over which the rate rises in a line.
    pub warmup_steps: u64,
    /// Decay of the gradient's mean.
    pub beta1: f64,
    /// Decay of the gradient's mean square.
    pub beta2: f64,
    /// Added to the root of the mean square.
    pub epsilon: f64,
    /// Decoupled decay. It applies to matrices, not to the scales of normalisations.
    pub weight_decay: f64,
    /// The whole gradient is scaled down to this norm. Zero turns that off.
    pub max_gradient_norm: f64,
}

impl Default for AdamW {
    fn default() -> Self {
        Self {
            learning_rate: 1e-5,
            warmup_steps: 0,
            beta1: 0.9,
            beta2: 0.999,
            epsilon: 1e-8,
            weight_decay: 0.0,
            max_gradient_norm: 1.0,
        }
    }
}

impl AdamW {
    /// The rate of the step that starts from `version`.
    pub(crate) fn rate(&self, version: u64) -> f64 {
        self.learning_rate * ((version + 1) as f64 / self.warmup_steps.max(1) as f64).min(1.0)
    }

    /// What changes from step to step goes in as data, so that nothing compiles again.
    pub(crate) fn schedule(&self, version: u64, updates: usize) -> Vec<[f32; 3]> {
        let entry = |update: u64| {
            let count = version * updates as u64 + update;
            let unbias = |beta: f64| 1.0 / (1.0 - beta.powf(count as f64));
            [self.rate(version), unbias(self.beta1), unbias(self.beta2)].map(|value| value as f32)
        };
        (1..=updates as u64).map(entry).collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, value, range) in [
            ("learning_rate", self.learning_rate, 0.0..f64::INFINITY),
            ("beta1", self.beta1, 0.0..1.0),
            ("beta2", self.beta2, 0.0..1.0),
            ("epsilon", self.epsilon, 1e-30..1.0),
            ("weight_decay", self.weight_decay, 0.0..f64::INFINITY),
            ("max_gradient_norm", self.max_gradient_norm, 0.0..f64::INFINITY),
        ] {
            let (least, limit) = (range.start, range.end);
            ensure!(
                range.contains(&value),
                "optimizer.{name} is {value}: it must be at least {least:?} and below {limit}"
            );
        }
        Ok(())
    }

    fn update<'g>(
        &self,
        [weight, mean, square]: [Tensor<'g>; 3],
        gradient: Tensor<'g>,
        schedule: Tensor<'g>,
        decays: bool,
    ) -> [Tensor<'g>; 3] {
        let [rate, mean_unbias, square_unbias] = [0, 1, 2].map(|at| schedule.slice(0, at..at + 1));
        let mean = mean * self.beta1 + gradient * (1.0 - self.beta1);
        let square = square * self.beta2 + gradient * gradient * (1.0 - self.beta2);
        let mut direction = mean * mean_unbias / ((square * square_unbias).sqrt() + self.epsilon);
        if decays && self.weight_decay > 0.0 {
            direction = direction + weight * self.weight_decay;
        }
        [weight - direction * rate, mean, square]
    }
}

/// How a gradient changes the weights.
pub(crate) enum Optimizer {
    AdamW(AdamW),
    /// It keeps its velocity as the mean, and of a schedule uses only the rate.
    Sgd {
        momentum: f64,
        max_gradient_norm: f64,
    },
}

impl Optimizer {
    /// The factor that clips a gradient of `norm`.
    pub(super) fn clip<'g>(&self, norm: Tensor<'g>) -> Tensor<'g> {
        let (Self::AdamW(AdamW { max_gradient_norm, .. }) | Self::Sgd { max_gradient_norm, .. }) =
            *self;
        let one = norm.constant(1.0);
        if max_gradient_norm == 0.0 {
            return one;
        }
        (norm.constant(max_gradient_norm) / (norm + 1e-6)).minimum(one)
    }

    /// The next weight, mean and mean square.
    pub(super) fn update<'g>(
        &self,
        state @ [weight, velocity, square]: [Tensor<'g>; 3],
        gradient: Tensor<'g>,
        schedule: Tensor<'g>,
        decays: bool,
    ) -> [Tensor<'g>; 3] {
        match self {
            Self::AdamW(adamw) => adamw.update(state, gradient, schedule, decays),
            Self::Sgd { momentum, .. } => {
                let velocity = velocity * *momentum + gradient;
                [weight - velocity * schedule.slice(0, 0..1), velocity, square]
            }
        }
    }
}
