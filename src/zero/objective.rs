//! The loss, its optimiser, and the batches that it takes.

use std::sync::Arc;

use super::example::Example;
use super::{Method, OptimizerSettings, Settings};
use crate::DType;
use crate::device_kernels::BoardKernels;
use crate::error::Result;
use crate::go::Symmetry;
use crate::hlo::Tensor;
use crate::model::feed::{Feed, StepProgram};
use crate::model::tower::{Tower, board_kernels};
use crate::model::{AdamW, Optimizer, Precision, step};
use crate::pjrt::as_bytes;
use crate::shard::{DATA, Mesh, Parameters, Spec};
use crate::spmd::{Devices, Layout, Program, ShardMap};

/// A batch on the host.
#[derive(Default)]
pub(super) struct ExampleBatch {
    points: Vec<u32>,
    /// For each example: the policy, the ownership, whether it has one, the value and the komi.
    numbers: Vec<f32>,
}

impl ExampleBatch {
    pub(super) fn push(&mut self, example: &Example, symmetry: Symmetry, search_value_share: f32) {
        let size = example.view.size;
        let pass = example.view.size.pow(2);
        let first_point = self.points.len();
        let first_number = self.numbers.len();
        self.points.resize(first_point + pass, 0);
        example.view.write_words(symmetry, &mut self.points[first_point..]);
        self.numbers.resize(first_number + 2 * pass + 1, 0.0);
        let (policy, ownership) = self.numbers[first_number..].split_at_mut(pass + 1);
        symmetry.for_each(size, |point, seen| {
            policy[seen] = example.policy[point];
            ownership[seen] = example.ownership.as_ref().map_or(0.0, |owners| owners[point].into());
        });
        policy[pass] = example.policy[pass];
        let value = example.result + search_value_share * (example.search_value - example.result);
        self.numbers.extend([f32::from(example.ownership.is_some()), value, example.komi]);
    }
}

pub(super) struct Objective {
    pub(super) program: Arc<StepProgram>,
    optimizer: AdamW,
}

impl Objective {
    pub(super) fn new(devices: &Devices, settings: &Settings) -> Result<Self> {
        Self::with(devices, settings, board_kernels(devices, &settings.network, settings.precision))
    }

    fn with(devices: &Devices, settings: &Settings, kernels: BoardKernels) -> Result<Self> {
        let program = program(devices.mesh(), settings, kernels)?;
        let program = StepProgram::new(devices, &program, (1, &layouts(settings)), None)?;
        Ok(Self { program, optimizer: settings.optimizer.adamw() })
    }

    /// The step that starts from `version`.
    pub(super) fn pack(&self, batch: &ExampleBatch, version: u64, rate: f64) -> Feed {
        let columns = vec![as_bytes(&batch.points).to_vec(), as_bytes(&batch.numbers).to_vec()];
        self.program.feed(&self.optimizer.schedule(version, rate, 1), 1, columns)
    }
}

/// One micro-batch, since the normalisations look at the whole batch.
fn layouts(settings: &Settings) -> [Layout; 2] {
    let batch = settings.learner.batch;
    let points = settings.network.points();
    [(DType::U32, points), (DType::F32, 2 * points + 4)]
        .map(|(dtype, width)| Layout::new(dtype, &[1, batch, width], Spec::new(&[&[], &[DATA]])))
}

/// Its sums are the loss, the means of its parts (policy, value, ownership), and the entropy.
pub(super) fn program(mesh: &Mesh, settings: &Settings, kernels: BoardKernels) -> Result<Program> {
    let map = &ShardMap::new(mesh);
    let parameters = settings.network.parameters();
    let OptimizerSettings { method, momentum, max_gradient_norm, .. } = settings.optimizer;
    let optimizer = match method {
        Method::Adamw => Optimizer::AdamW(settings.optimizer.adamw()),
        Method::Sgd => Optimizer::Sgd { momentum, max_gradient_norm },
    };
    let loss = &settings.loss;
    let pass = settings.network.points();
    let layouts = layouts(settings);
    let all = Parameters { frozen: Vec::new(), trained: parameters.clone() };
    let step = step::Builder::new(map, &all, Precision::Float32, 1, &layouts)?;
    Ok(step.finish(&optimizer, |weights, batch| {
        let mut end = 0;
        let [policy, owners, has_owners, value, komi] = [pass + 1, pass, 1, 1, 1].map(|width| {
            end += width;
            batch[1].slice(1, end - width..end)
        });
        let named = parameters.iter().map(|it| it.name.clone()).zip(weights.iter().copied());
        let (found, measured) =
            Tower::new(map, &settings.network, kernels, named).train([batch[0], komi]);
        let log_policy = found.logits.log_softmax();
        let errors = [
            -(policy * log_policy),
            (found.value - value) * (found.value - value),
            found.ownership.map_or(value.full_like(0.0), |it| {
                ownership_error(it, owners) * has_owners / pass as f64
            }),
        ];
        let [policy, value, ownership] =
            errors.map(|it| it.total() / settings.learner.batch as f64);
        let mut total = policy + value * loss.value_weight + ownership * loss.ownership_weight;
        for (&weight, _) in weights
            .iter()
            .zip(&parameters)
            .filter(|(_, parameter)| parameter.is_matrix() && loss.l2 > 0.0)
        {
            total = total + (weight * weight).total() * (loss.l2 / mesh.devices() as f64);
        }
        let entropy = -(log_policy.exp() * log_policy).total() / settings.learner.batch as f64;
        ([total, policy, value, ownership, entropy], measured)
    }))
}

/// The cross-entropy between `tanh(found)` and `owners`, both as chances from -1 to 1.
fn ownership_error<'g>(found: Tensor<'g>, owners: Tensor<'g>) -> Tensor<'g> {
    let logit = found * 2.0;
    logit.relu() + (-logit.abs()).exp().log1p() - found * (owners + 1.0)
}

#[cfg(test)]
mod tests;
