//! One step of the learner as one program, whatever the loss.
//!
//! The program loops over the micro-batches that hold data, and is told their number as an
//! argument. So a short batch needs no other program, and the host has nothing to do in between.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::feed::Input;
use super::weights::layouts;
use super::{Optimizer, Precision, Weights};
use crate::DType;
use crate::error::Result;
use crate::hlo::{Keep, Tensor};
use crate::pjrt::Completion;
use crate::shard::{Parameter, Parameters, Spec};
use crate::spmd::{Array, Devices, Layout, Program, ShardMap};

/// How far a running statistic moves toward each batch's, as in PyTorch.
const STATISTICS_RATE: f64 = 0.1;

/// This device's share of the loss and then of `SUMS - 1` statistics, which are summed over
/// micro-batches and devices. Beside them, by name, the value of each running statistic.
pub(crate) type Sums<'g, const SUMS: usize> = ([Tensor<'g>; SUMS], BTreeMap<String, Tensor<'g>>);

/// A step's program while it is built.
pub(crate) struct Builder<'a, 'g> {
    map: &'g ShardMap,
    parameters: &'a [Parameter],
    precision: Precision,
    frozen: Vec<Tensor<'g>>,
    trained: Vec<Tensor<'g>>,
    schedule: Tensor<'g>,
    micro_batches: Tensor<'g>,
    /// What the loss is given. Micro-batches are the first dimension.
    pub(crate) batch: Vec<Tensor<'g>>,
}

impl<'a, 'g> Builder<'a, 'g> {
    /// A step that makes this number of `updates`, each with the gradient of the whole `batch`.
    pub(crate) fn new(
        map: &'g ShardMap,
        Parameters { frozen, trained: parameters }: &'a Parameters,
        precision: Precision,
        updates: usize,
        batch: &[Layout],
    ) -> Result<Self> {
        let frozen = map.inputs(&precision.layouts(frozen))?;
        let trained = map.inputs(&layouts(parameters))?;
        let [schedule, micro_batches] = control_layouts(updates);
        let schedule = map.input(&schedule)?;
        let micro_batches = map.input(&micro_batches)?;
        let batch = map.inputs(batch)?;
        Ok(Self { map, parameters, precision, frozen, trained, schedule, micro_batches, batch })
    }

    /// The whole model as the step finds it.
    pub(crate) fn first_weights(&self) -> Vec<Tensor<'g>> {
        self.working(&self.trained)
    }

    /// The whole model with the trained weights of [`StepProgram::new`](super::feed::StepProgram::new)'s reference.
    pub(crate) fn reference_weights(&self) -> Result<Vec<Tensor<'g>>> {
        Ok(self.working(&self.map.inputs(&self.precision.layouts(self.parameters))?))
    }

    /// Runs `body` on each micro-batch before any update. It returns `count` arrays of floats with
    /// the dimensions of the batch's first, and these come back stacked.
    pub(crate) fn survey(
        &self,
        count: usize,
        body: impl FnOnce(&[Tensor<'g>]) -> Vec<Tensor<'g>>,
    ) -> Vec<Tensor<'g>> {
        let graph = self.map.graph();
        let dims = self.batch[0].dims();
        let zeros = vec![graph.scalar(DType::F32, 0.0).broadcast(&dims); count];
        let stacks = [&[graph.iota(DType::U32, &[dims[0], 1], 0)], &self.batch[..]].concat();
        graph.scan_first(self.micro_batches, &zeros, &stacks, |found, slices| {
            let pairs = found.iter().zip(body(&slices[1..]));
            pairs.map(|(stack, new)| stack.put(slices[0], new)).collect()
        })
    }

    /// The program that lowers `loss(weights, micro_batch)`. It reports means over its updates.
    pub(crate) fn finish<const SUMS: usize>(
        self,
        optimizer: &Optimizer,
        loss: impl FnOnce(&[Tensor<'g>], &[Tensor<'g>]) -> Sums<'g, SUMS>,
    ) -> Program {
        let map = self.map;
        let count = self.parameters.len();
        let [updates, _] = self.schedule.sizes();
        let moments = vec![layouts(self.parameters); optimizer.moments()].concat();
        let moments = map.inputs(&moments).expect("the layouts of the weights");
        let state = [&self.trained[..], &moments].concat();
        let mut next = if updates == 1 {
            self.update(&state, self.schedule.reshape(&[3]), optimizer, loss)
        } else {
            let zeros = map.graph().scalar(DType::F32, 0.0).broadcast(&[1 + SUMS]);
            let first = [&state[..], &[zeros]].concat();
            let end = state.len();
            map.graph().scan(&first, &[self.schedule], Keep::Nothing, |carried, schedule| {
                let mut next = self.update(&carried[..end], schedule[0], optimizer, loss);
                next[end] = carried[end] + next[end] / updates as f64;
                next
            })
        };
        let figures = next.pop().expect("the figures");

        // New weights get new memory, so the old ones can be published while this step runs.
        for (&weight, parameter) in next.iter().zip(self.parameters) {
            map.output(weight, parameter.spec.clone());
        }
        moments.iter().zip(&next[count..]).for_each(|(&old, &new)| map.update(old, new));
        let weight_norm = self.norm(&next[..count], |_| true).reshape(&[1]);
        map.output(Tensor::concatenate(&[weight_norm, figures], 0), Spec::default());
        map.program()
    }

    /// The next `state`, of weights and then moments, followed by a vector of the gradient's norm and the sums.
    fn update<const SUMS: usize>(
        &self,
        state: &[Tensor<'g>],
        schedule: Tensor<'g>,
        optimizer: &Optimizer,
        loss: impl FnOnce(&[Tensor<'g>], &[Tensor<'g>]) -> Sums<'g, SUMS>,
    ) -> Vec<Tensor<'g>> {
        let Self { map, parameters, micro_batches, .. } = *self;
        let graph = map.graph();
        let count = parameters.len();
        let working = self.working(&state[..count]);
        let mut zeros: Vec<_> = state[..count].iter().map(|weight| weight.full_like(0.0)).collect();
        zeros.push(graph.vector(DType::F32, &[0.0; SUMS]));
        let mut totals = graph.scan_first(micro_batches, &zeros, &self.batch, |totals, batch| {
            let (sums, measured) = loss(&working, batch);
            let mut next = sums[0].add_gradients(&working[self.frozen.len()..], totals);
            for (at, parameter) in parameters.iter().enumerate() {
                if let Some(&statistic) = measured.get(&parameter.name) {
                    next[at] = totals[at] + statistic.convert(DType::F32);
                }
            }
            next.push(totals[count] + Tensor::stack(sums));
            next
        });
        let sums = self.sum_everywhere(totals.pop().expect("the sums"));

        let copies = |at: usize| parameters[at].spec.replicated_axes(map.mesh());
        let gradients: Vec<_> = (0..count).map(|at| map.all_sum(totals[at], &copies(at))).collect();
        let gradient_norm = self.norm(&gradients, |it| !it.is_statistic());
        let clip = optimizer.clip(gradient_norm);
        let update = |at: usize| {
            let mut own = Vec::from_iter(state[at..].iter().copied().step_by(count));
            if parameters[at].is_statistic() {
                let terms = micro_batches.convert(DType::F32) * map.mesh().size(&copies(at)) as f64;
                own[0] = own[0] + (gradients[at] / terms - own[0]) * STATISTICS_RATE;
                return own;
            }
            optimizer.update(&own, [gradients[at], clip], schedule, parameters[at].is_matrix())
        };
        let updated: Vec<_> = (0..count).map(update).collect();
        let figures = Tensor::concatenate(&[gradient_norm.reshape(&[1]), sums], 0);
        (0..state.len()).map(|at| updated[at % count][at / count]).chain([figures]).collect()
    }

    /// The whole model. On an accelerator its layers' matrices are rounded here, once an update.
    fn working(&self, trained: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
        let dtype = self.precision.dtype();
        let round = |(&weight, it): (&Tensor<'g>, &Parameter)| {
            if it.is_stacked() && it.is_matrix() { weight.as_factor(dtype) } else { weight }
        };
        self.frozen.iter().copied().chain(trained.iter().zip(self.parameters).map(round)).collect()
    }

    fn norm(&self, shards: &[Tensor<'g>], counts: fn(&Parameter) -> bool) -> Tensor<'g> {
        let mesh = self.map.mesh();
        let squares =
            shards.iter().zip(self.parameters).filter(|it| counts(it.1)).map(|(&shard, it)| {
                shard.row_squares().total() / mesh.size(&it.spec.replicated_axes(mesh)) as f64
            });
        self.sum_everywhere(squares.reduce(|sum, square| sum + square).expect("a parameter")).sqrt()
    }

    fn sum_everywhere(&self, term: Tensor<'g>) -> Tensor<'g> {
        self.map.all_sum(term, &Vec::from_iter(self.map.mesh().axes().map(|(name, _)| name)))
    }
}

pub(super) fn control_layouts(updates: usize) -> [Layout; 2] {
    [Layout::replicated(DType::F32, &[updates, 3]), Layout::replicated(DType::I32, &[])]
}

/// All that training changes. A clone is a snapshot: later steps leave it whole.
#[derive(Clone)]
pub(crate) struct State {
    /// The steps that have been applied.
    pub(crate) version: u64,
    pub(crate) weights: Weights,
    /// Each parameter's first moment, then each one's second. SGD's first step lets go of those.
    pub(crate) moments: Arc<Vec<Array>>,
}

/// A step that has been queued.
pub(crate) struct Queued {
    pub(crate) completion: Completion,
    /// The new weights' norm, the gradient's norm before clipping, the loss, and the loss's statistics.
    pub(crate) sums: Array,
}

impl State {
    pub(crate) fn new(
        devices: &Devices,
        parameters: &[Parameter],
        weights: Weights,
    ) -> Result<Self> {
        let layouts = layouts(parameters);
        let moments = layouts.iter().chain(&layouts).map(|layout| devices.zeros(layout));
        Ok(Self { version: 0, weights, moments: Arc::new(moments.collect::<Result<_>>()?) })
    }

    /// Queues a step, and becomes its result.
    pub(crate) fn advance(&mut self, input: &Input) -> Result<Queued> {
        let mut arguments: Vec<_> = self.weights.arrays().map(Array::lend).collect();
        arguments.extend(input.arrays.iter().chain(&*input.program.reference).map(Array::lend));
        let count = input.program.moments;
        match Arc::get_mut(&mut self.moments).map(std::mem::take) {
            Some(moments) => arguments.extend(moments.into_iter().take(count).map(Array::donate)),
            None => arguments.extend(self.moments[..count].iter().map(Array::lend)),
        }
        let (mut outputs, completion) = input.program.compiled.run(arguments)?;
        let sums = outputs.pop().expect("the sums");
        self.moments = Arc::new(outputs.split_off(self.weights.trained.len()));
        self.weights.trained = Arc::new(outputs);
        self.version += 1;
        Ok(Queued { completion, sums })
    }
}
