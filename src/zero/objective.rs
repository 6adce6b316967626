//! The loss, its optimiser, and the batches that it takes.

use std::sync::Arc;

use super::game::ValueTargets;
use super::{Method, OptimizerSettings, Settings};
use crate::DType;
use crate::device_kernels::BoardKernels;
use crate::error::Result;
use crate::hlo::Tensor;
use crate::model::evaluator::{BoardNetwork, Widths};
use crate::model::feed::{Feed, StepProgram};
use crate::model::tower::Tower;
use crate::model::{AdamW, Optimizer, Precision, TowerShape, step};
use crate::pjrt::as_bytes;
use crate::shard::{DATA, Mesh, Parameters, Spec};
use crate::spmd::{Devices, Layout, Program, ShardMap};

/// A batch on the host.
pub(super) struct ExampleBatch {
    widths: Widths,
    search_value_share: f32,
    pub(super) words: Vec<u32>,
    /// For each example: the policy, the ownership, whether it has one, the value and the komi.
    pub(super) numbers: Vec<f32>,
}

/// The parts of an example that its game fills in. They come as zeros.
pub(super) struct ExampleRow<'b> {
    pub(super) words: &'b mut [u32],
    pub(super) policy: &'b mut [f32],
    /// Empty, unless the network predicts them.
    pub(super) owners: &'b mut [f32],
}

impl ExampleBatch {
    pub(super) fn new(network: &TowerShape, search_value_share: f32) -> Self {
        Self {
            widths: network.widths(),
            search_value_share,
            words: Vec::new(),
            numbers: Vec::new(),
        }
    }

    /// Adds an example. It has ownership if its game was counted.
    pub(super) fn add(&mut self, targets: ValueTargets, komi: f32) -> ExampleRow<'_> {
        let ValueTargets { result, search_value, is_counted } = targets;
        let Widths { words, actions, owners, .. } = self.widths;
        let first_word = self.words.len();
        let first_number = self.numbers.len();
        self.words.resize(first_word + words, 0);
        self.numbers.resize(first_number + actions + owners, 0.0);
        let value = result + self.search_value_share * (search_value - result);
        self.numbers.extend([f32::from(is_counted), value, komi]);
        let (policy, rest) = self.numbers[first_number..].split_at_mut(actions);
        ExampleRow { words: &mut self.words[first_word..], policy, owners: &mut rest[..owners] }
    }
}

pub(super) struct Objective {
    pub(super) program: Arc<StepProgram>,
    optimizer: AdamW,
}

impl Objective {
    pub(super) fn new(devices: &Devices, settings: &Settings) -> Result<Self> {
        Self::with(devices, settings, settings.network.kernels(devices, settings.precision))
    }

    fn with(devices: &Devices, settings: &Settings, kernels: BoardKernels) -> Result<Self> {
        let program = program(devices.mesh(), settings, kernels)?;
        let program = StepProgram::new(devices, &program, (1, &layouts(settings)), None)?;
        Ok(Self { program, optimizer: settings.optimizer.adamw() })
    }

    /// The step that starts from `version`.
    pub(super) fn pack(&self, batch: &ExampleBatch, version: u64, rate: f64) -> Feed {
        let columns = vec![as_bytes(&batch.words).to_vec(), as_bytes(&batch.numbers).to_vec()];
        self.program.feed(&self.optimizer.schedule(version, rate, 1), 1, columns)
    }
}

/// One micro-batch, since the normalisations look at the whole batch.
fn layouts(settings: &Settings) -> [Layout; 2] {
    let batch = settings.learner.batch;
    let Widths { dtype, words, actions, owners, .. } = settings.network.widths();
    [(dtype, words), (DType::F32, actions + owners + 3)]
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
    let Widths { actions, owners: points, .. } = settings.network.widths();
    let layouts = layouts(settings);
    let all = Parameters { frozen: Vec::new(), trained: parameters.clone() };
    let step = step::Builder::new(map, &all, Precision::Float32, 1, &layouts)?;
    Ok(step.finish(&optimizer, |weights, batch| {
        let policy = batch[1].slice(1, 0..actions);
        let end = actions + points;
        let [has_owners, value, komi] =
            [0, 1, 2].map(|at| batch[1].slice(1, end + at..end + at + 1));
        let named = parameters.iter().map(|it| it.name.clone()).zip(weights.iter().copied());
        let (found, measured) =
            Tower::new(map, &settings.network, kernels, named).train([batch[0], komi]);
        let log_policy = found.logits.log_softmax();
        let errors = [
            -(policy * log_policy),
            (found.value - value) * (found.value - value),
            found.ownership.map_or(value.full_like(0.0), |it| {
                ownership_error(it, batch[1].slice(1, actions..end)) * has_owners / points as f64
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
