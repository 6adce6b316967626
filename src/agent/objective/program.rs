//! The step's program.

use std::collections::BTreeMap;

use super::terms::{LossInputs, SUMS};
use super::{Goal, loss_columns};
use crate::DType;
use crate::agent::Settings;
use crate::agent::settings::LossMethod;
use crate::device_kernels::{Attention, Likelihood, advantage_estimates};
use crate::error::Result;
use crate::hlo::{Keep, Tensor};
use crate::model::packed::{self, Pass, ROW_AXES, TOKEN_COLUMNS};
use crate::model::transformer::Transformer;
use crate::model::{Architecture, Optimizer, step};
use crate::shard::TP;
use crate::spmd::{Layout, Program, ShardMap};

/// The loss's columns follow the tokens'. Under GAE, `CREDIT` holds rewards, and `IS_LAST` marks each
/// sequence's last sampled token. `STANDING` has its reward less the step's mean, because an
/// estimate's sign is mostly the value head's noise.
const WEIGHT: usize = TOKEN_COLUMNS;
const CREDIT: usize = WEIGHT + 1;
const SAMPLED: usize = WEIGHT + 2;
const IS_LAST: usize = WEIGHT + 3;
const STANDING: usize = WEIGHT + 4;

pub(super) fn columns(method: &LossMethod, dims: &[usize]) -> Vec<Layout> {
    let kinds = [(DType::U32, TOKEN_COLUMNS), (DType::F32, loss_columns(method))];
    kinds.map(|(dtype, count)| vec![packed::column(dtype, dims); count]).concat()
}

/// The step on columns of `dims`: micro-batches, rows and tokens.
pub(in crate::agent) fn program(
    map: &ShardMap,
    architecture: &Architecture,
    settings: &Settings,
    goal: Goal,
    dims: [usize; 3],
) -> Result<Program> {
    let mesh = map.mesh();
    let loss = &settings.loss;
    let method = settings.loss.method();
    let columns = columns(&method, &dims);
    let parameters = architecture.parameters(mesh)?;
    let precision = settings.learner.precision;
    let mut step = step::Builder::new(map, &parameters, precision, method.updates, &columns)?;
    let keep = if settings.learner.recompute { Keep::Nothing } else { Keep::Products };
    let attention = if settings.learner.mosaic { Attention::Mosaic } else { Attention::StableHlo };
    let pass = Pass { temperature: settings.sampling.temperature, keep, attention };
    let predict = |weights: &[_], columns: &[_]| {
        let model = Transformer::new(map, architecture, precision, weights);
        let (stream, found) = pass.predict(&model, columns, carries_loss(columns));
        let values = method.has_value_head().then(|| model.values(stream));
        (found, values)
    };

    // What no update may change is computed first, and joins the batch.
    let mut places = columns.len()..;
    let reference = if loss.kl > 0.0 {
        let weights = step.reference_weights()?;
        let found = step.survey(1, |columns| {
            let (likelihood, _) = predict(&weights, columns);
            vec![likelihood.log_probability]
        });
        step.batch.extend(found);
        places.next()
    } else {
        None
    };
    // With one update the policy is still the old one, which saves this pass.
    let old = (method.updates > 1 || method.has_value_head()).then(|| {
        let weights = step.first_weights();
        let found = step.survey(if method.has_value_head() { 3 } else { 1 }, |columns| {
            let (found, values) = predict(&weights, columns);
            let estimates = values.map(|values| {
                let inputs = [values, columns[CREDIT], mask(columns), columns[IS_LAST]];
                let advantages = advantage_estimates(inputs, loss.gamma, loss.lambda);
                [advantages + values, advantages]
            });
            [found.log_probability].into_iter().chain(estimates.into_iter().flatten()).collect()
        });
        if let [_, _, advantages] = found[..] {
            step.batch[CREDIT] = whiten(map, advantages, mask(&step.batch));
        }
        step.batch.extend(found.into_iter().take(2));
        places.start
    });

    Ok(step.finish(&Optimizer::AdamW(settings.optimizer()), |weights, columns| {
        let (Likelihood { log_probability: now, entropy }, values) = predict(weights, columns);
        let mut terms: [_; SUMS] = LossInputs {
            now,
            old: old.map_or(now.stop_gradient(), |at| columns[at]),
            sampled: columns[SAMPLED],
            reference: reference.map(|at| columns[at]),
            entropy,
            advantage: columns[CREDIT],
            standing: columns[if method.has_value_head() { STANDING } else { CREDIT }],
            value_error: values.zip(old).map(|(values, at)| values - columns[at + 1]),
            mask: mask(columns),
            segments: packed::segments(columns),
        }
        .terms(loss);
        match goal {
            Goal::Reward => {}
            Goal::Imitation => terms[0] = -now,
            #[cfg(feature = "unstable-bench")]
            Goal::ForwardOnly => terms[0] = -now.stop_gradient(),
        }
        // The devices along `tp` all compute these same terms.
        let weight = columns[WEIGHT] / mesh.size(&[TP]) as f64;
        (terms.map(|term| (term * weight).total()), BTreeMap::new())
    }))
}

fn mask<'g>(columns: &[Tensor<'g>]) -> Tensor<'g> {
    carries_loss(columns).convert(DType::F32)
}

fn carries_loss<'g>(columns: &[Tensor<'g>]) -> Tensor<'g> {
    columns[WEIGHT].constant(f32::MIN_POSITIVE.into()).at_most(columns[WEIGHT])
}

/// To mean 0 and sample variance 1 over all of the step's sampled tokens.
fn whiten<'g>(map: &ShardMap, values: Tensor<'g>, mask: Tensor<'g>) -> Tensor<'g> {
    let sum = |terms: Tensor<'g>| map.all_sum((terms * mask).total(), &ROW_AXES);
    let count = sum(mask);
    let total = sum(values);
    let centered = values - total / count;
    centered * (sum(centered * centered) / (count - 1.0 + 1e-6) + 1e-8).rsqrt()
}
