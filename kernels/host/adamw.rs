//! AdamW's update in one pass over memory, for XLA to call. Its own makes a pass for each result.

use super::call::Shared;
use super::{Operand, Path, Threads};

/// `(weights, numbers)` update the gradient, the mean and the mean square in place. The new weights
/// take the gradient's place. The numbers are the fields of [`Step`], in their order.
pub(crate) const NAME: &str = "keepfed_adamw";

const TASK_ELEMENTS: usize = 1 << 17;

#[derive(Clone, Copy)]
struct Step {
    rate: f32,
    mean_unbias: f32,
    square_unbias: f32,
    /// The factor of the gradient.
    clip: f32,
    /// `1 - beta1`, and then `1 - beta2`.
    mean_rate: f32,
    square_rate: f32,
    epsilon: f32,
    weight_decay: f32,
}

pub(crate) fn run(
    path: Path,
    operands: &[Operand<'_>],
    results: &mut [&mut [f32]],
    threads: Threads<'_>,
) {
    let weights = operands[0].values;
    let [rate, mean_unbias, square_unbias, clip, mean_rate, square_rate, epsilon, weight_decay] =
        operands[1].values.try_into().expect("eight numbers");
    let step = Step {
        rate,
        mean_unbias,
        square_unbias,
        clip,
        mean_rate,
        square_rate,
        epsilon,
        weight_decay,
    };
    assert!(results.iter().all(|it| it.len() == weights.len()));
    let results = [0, 1, 2].map(|at| Shared(results[at].as_mut_ptr()));
    (threads.run)(weights.len().div_ceil(TASK_ELEMENTS), &|task| {
        let first = task * TASK_ELEMENTS;
        let weights = &weights[first..weights.len().min(first + TASK_ELEMENTS)];
        // SAFETY: each result is as long as the weights, and this stretch of it is this task's.
        let [gradients, means, squares] = results
            .map(|it| unsafe { std::slice::from_raw_parts_mut(it.0.add(first), weights.len()) });
        path.compiled(
            #[inline(always)]
            || step.apply(weights, gradients, means, squares),
        );
    });
}

impl Step {
    #[inline(always)]
    fn apply(self, weights: &[f32], gradients: &mut [f32], means: &mut [f32], squares: &mut [f32]) {
        for (((weight, place), mean), square) in
            weights.iter().zip(gradients).zip(means).zip(squares)
        {
            let gradient = *place * self.clip;
            *mean += (gradient - *mean) * self.mean_rate;
            *square += (gradient * gradient - *square) * self.square_rate;
            let spread = (*square * self.square_unbias).sqrt() + self.epsilon;
            let direction = *mean * self.mean_unbias / spread + weight * self.weight_decay;
            *place = weight - direction * self.rate;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::path::for_every_path;
    use super::*;

    #[test]
    fn every_path_agrees_with_the_definition() {
        for_every_path(|path, length, random| {
            let length = length + if length == 1001 { TASK_ELEMENTS } else { 0 };
            let [weights, gradients, means, squares] = [(); 4]
                .map(|()| Vec::from_iter((0..length).map(|_| random.uniform() as f32 + 0.1)));
            let numbers = [0.01, 2.0, 3.0, -0.5, 0.1, 0.05, 0.001, 0.2];
            let operands = [&weights[..], &numbers].map(|values| Operand { dims: &[], values });
            let mut found = [gradients.clone(), means.clone(), squares.clone()];
            run(path, &operands, &mut found.each_mut().map(|it| &mut it[..]), Threads::ONE);
            for at in 0..length {
                let weight = f64::from(weights[at]);
                let gradient = -0.5 * f64::from(gradients[at]);
                let mean = 0.9 * f64::from(means[at]) + 0.1 * gradient;
                let square = 0.95 * f64::from(squares[at]) + 0.05 * gradient * gradient;
                let next = weight * (1.0 - 0.01 * 0.2)
                    - 0.01 * 2.0 * mean / ((3.0 * square).sqrt() + 0.001);
                for (found, expected) in found.iter().zip([next, mean, square]) {
                    assert!((f64::from(found[at]) - expected).abs() < 1e-6, "{path:?}, {length}");
                }
            }
        });
    }
}
