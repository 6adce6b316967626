//! AdamW and SGD with momentum, with clipping, warm-up and decay.

use crate::DType;
use crate::error::{Result, ensure};
use crate::hlo::Tensor;
use crate::host_kernels::adamw;
use crate::settings::{choice, section};

/// The share of the rate that `decay_share` leaves at the run's very end.
const FADED_RATE: f64 = 0.05;

section! {
    /// The optimiser's settings. They mean what they do in PyTorch.
    AdamW {
        /// The step size after warm-up.
        learning_rate: f64 = 1e-5,
        /// Steps over which the rate rises in a line.
        warmup_steps: u64 = 0,
        /// How it falls after them.
        decay: Decay = Decay::None,
        /// The step at which it has fallen, warm-up included. Zero is the run's last.
        decay_steps: u64 = 0,
        /// What it falls to.
        final_learning_rate: f64 = 0.0,
        /// At each of these steps the rate drops to a tenth.
        drops: Vec<u64> = Vec::new(),
        /// Over this last share of the run, the rate falls in a line to a twentieth.
        decay_share: f64 = 0.0,
        /// Decay of the gradient's mean.
        beta1: f64 = 0.9,
        /// Decay of the gradient's mean square.
        beta2: f64 = 0.999,
        /// Added to the root of the mean square.
        epsilon: f64 = 1e-8,
        /// Decoupled decay. It applies to matrices, not to the scales of normalisations.
        weight_decay: f64 = 0.0,
        /// The whole gradient is scaled down to this norm. Zero turns that off.
        max_gradient_norm: f64 = 1.0,
    }
}

choice! {
    /// How the learning rate falls.
    Decay {
        /// It stays.
        None,
        /// In a line.
        Linear,
        /// Along half a period of the cosine.
        Cosine,
    }
}

impl AdamW {
    /// The rate of the step that starts from `version`, when the share `done` of the run is over.
    pub(crate) fn rate(&self, version: u64, done: f64) -> f64 {
        let drops = self.drops.iter().filter(|&&step| step <= version).count();
        let left = if self.decay_share > 0.0 { (1.0 - done) / self.decay_share } else { 1.0 };
        let fading = FADED_RATE + (1.0 - FADED_RATE) * left.clamp(0.0, 1.0);
        self.decayed_rate(version, done) * 0.1f64.powi(drops as i32) * fading
    }

    fn decayed_rate(&self, version: u64, done: f64) -> f64 {
        if version < self.warmup_steps {
            return self.learning_rate * ((version + 1) as f64 / self.warmup_steps as f64);
        }
        // A run that is limited by time or games is taken to keep its pace.
        let last =
            if self.decay_steps > 0 { self.decay_steps as f64 } else { version as f64 / done };
        let span = (last - self.warmup_steps as f64).max(1.0);
        let share = ((version - self.warmup_steps) as f64 / span).min(1.0);
        let fallen = match self.decay {
            Decay::None => 0.0,
            Decay::Linear => share,
            Decay::Cosine => (1.0 - (std::f64::consts::PI * share).cos()) / 2.0,
        };
        self.learning_rate - fallen * (self.learning_rate - self.final_learning_rate)
    }

    /// What changes from step to step goes in as data, so that nothing compiles again.
    pub(crate) fn schedule(&self, version: u64, rate: f64, updates: usize) -> Vec<[f32; 3]> {
        let entry = |update: u64| {
            let count = version * updates as u64 + update;
            let unbias = |beta: f64| 1.0 / (1.0 - beta.powf(count as f64));
            [rate, unbias(self.beta1), unbias(self.beta2)].map(|value| value as f32)
        };
        (1..=updates as u64).map(entry).collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, value, std::ops::Range { start, end }) in [
            ("learning_rate", self.learning_rate, 0.0..f64::INFINITY),
            ("final_learning_rate", self.final_learning_rate, 0.0..f64::INFINITY),
            ("beta1", self.beta1, 0.0..1.0),
            ("beta2", self.beta2, 0.0..1.0),
            ("epsilon", self.epsilon, 1e-30..1.0),
            ("weight_decay", self.weight_decay, 0.0..f64::INFINITY),
            ("max_gradient_norm", self.max_gradient_norm, 0.0..f64::INFINITY),
        ] {
            ensure!(
                start <= value && value < end,
                "optimizer.{name} is {value}: it must be at least {start:?} and below {end}"
            );
        }
        ensure!(
            self.decay != Decay::None || self.decay_steps == 0 && self.final_learning_rate == 0.0,
            "optimizer.decay_steps and final_learning_rate need optimizer.decay: `linear` or `cosine`"
        );
        ensure!(
            self.final_learning_rate <= self.learning_rate,
            "optimizer.final_learning_rate is above optimizer.learning_rate"
        );
        Ok(())
    }
}

/// How a gradient changes the weights.
pub(crate) enum Optimizer {
    AdamW(AdamW),
    /// Of a schedule it uses only the rate.
    Sgd {
        momentum: f64,
        max_gradient_norm: f64,
    },
}

impl Optimizer {
    /// The arrays that it keeps for each parameter: the gradient's mean and mean square, or a velocity.
    pub(super) fn moments(&self) -> usize {
        if matches!(self, Self::AdamW(_)) { 2 } else { 1 }
    }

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

    /// The next `state` of one parameter: its weight, and then its moments. `clip` is the gradient's factor.
    pub(super) fn update<'g>(
        &self,
        state: &[Tensor<'g>],
        [gradient, clip]: [Tensor<'g>; 2],
        schedule: Tensor<'g>,
        decays: bool,
    ) -> Vec<Tensor<'g>> {
        let [rate, mean_unbias, square_unbias] = [0, 1, 2].map(|at| schedule.slice(0, at..at + 1));
        match (self, state) {
            (
                Self::AdamW(AdamW { beta1, beta2, epsilon, weight_decay, .. }),
                &[weight, mean, square],
            ) => {
                let weight_decay = if decays { *weight_decay } else { 0.0 };
                let graph = weight.graph();
                if graph.has_host_kernels {
                    let fixed = graph
                        .vector(DType::F32, &[1.0 - beta1, 1.0 - beta2, *epsilon, weight_decay]);
                    let numbers = Tensor::concatenate(&[schedule, clip.reshape(&[1]), fixed], 0);
                    return Tensor::call_in_place(
                        adamw::NAME,
                        &[weight, numbers],
                        [gradient, mean, square],
                    )
                    .into();
                }
                let gradient = gradient * clip;
                let mean = mean * *beta1 + gradient * (1.0 - beta1);
                let square = square * *beta2 + gradient * gradient * (1.0 - beta2);
                let mut direction =
                    mean * mean_unbias / ((square * square_unbias).sqrt() + *epsilon);
                if weight_decay > 0.0 {
                    direction = direction + weight * weight_decay;
                }
                vec![weight - direction * rate, mean, square]
            }
            (Self::Sgd { momentum, .. }, &[weight, velocity]) => {
                let velocity = velocity * *momentum + gradient * clip;
                vec![weight - velocity * rate, velocity]
            }
            _ => unreachable!("a weight and its moments"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of transformers' `linear` and `cosine_with_min_lr` schedules.
    #[test]
    fn after_warm_up_the_rate_falls_to_its_end_and_stays() {
        for (decay, final_learning_rate, expected) in [
            (Decay::None, 0.0, [1.0; 6]),
            (Decay::Linear, 0.0, [1.0, 0.75, 0.5, 0.25, 0.0, 0.0]),
            (Decay::Cosine, 0.1, [1.0, 0.868198, 0.55, 0.231802, 0.1, 0.1]),
        ] {
            let plain = AdamW { learning_rate: 1.0, warmup_steps: 2, ..AdamW::default() };
            let optimizer = AdamW { decay, decay_steps: 6, final_learning_rate, ..plain };
            for (version, rate) in (0..).zip([0.5, 1.0].into_iter().chain(expected)) {
                let is_right = |found: f64| (found - rate).abs() < 1e-6;
                assert!(is_right(optimizer.rate(version, 0.0)), "{decay:?} at {version}");
                let to_the_end = AdamW { decay_steps: 0, ..optimizer.clone() };
                let done = (version as f64 / 6.0).min(1.0);
                assert!(is_right(to_the_end.rate(version, done)), "{decay:?} at {done}");
            }
        }
    }
}
