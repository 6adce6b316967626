//! From a plan to the recipe's programs, and from a run's settings to a plan.

use super::Settings;
use super::objective::{self, Goal};
use crate::device_kernels::Attention;
use crate::error::Result;
use crate::model::packed::ROW_AXES;
use crate::model::{Architecture, Precision, Sampler, SamplerSettings};
use crate::shard::{Job, Plan, TP, Workload};
use crate::spmd::{Devices, Program, ShardMap};

/// The programs that the learner, or an actor, runs under `plan`.
pub fn planned_programs(
    architecture: &Architecture,
    workload: &Workload,
    plan: &Plan,
) -> Result<Vec<Program>> {
    let precision = if workload.bfloat16 { Precision::Bfloat16 } else { Precision::Float32 };
    if let Job::Sample { prefill_rows, prefill_tokens } = workload.job {
        let (slots, decode_rows) = (plan.rows_per_device, plan.rows_per_device);
        let sizes = SamplerSettings { slots, decode_rows, prefill_rows, prefill_tokens, precision };
        return Sampler::largest_programs(&plan.mesh, architecture, &sizes, workload.row_length);
    }
    let mut settings = Settings::default();
    (settings.learner.precision, settings.learner.recompute) = (precision, plan.recompute);
    settings.learner.mosaic = workload.mosaic;
    let dims = [plan.micro_batches, micro_batch_rows(plan), workload.row_length];
    Ok(vec![objective::program(
        &ShardMap::new(&plan.mesh),
        architecture,
        &settings,
        Goal::Reward,
        dims,
    )?])
}

fn micro_batch_rows(plan: &Plan) -> usize {
    plan.rows_per_device * plan.mesh.size(&ROW_AXES)
}

/// The learner's devices, and the settings of its step, which a plan may have changed.
pub(super) fn open_learner(
    settings: &Settings,
    architecture: &Architecture,
    note: impl FnOnce(&str),
) -> Result<(Devices, Settings)> {
    let (device, mut settings) = (&settings.learner.device, settings.clone());
    if !device.is_auto() {
        return Ok((device.open()?, settings));
    }
    let (batch, longest) = (&settings.batch, settings.max_tokens());
    let row_length = batch.buckets.iter().copied().max().unwrap_or(longest);
    let rows = (batch.groups * batch.group_size).div_ceil(row_length / longest);
    let mut workload = Workload::new(architecture.shape().clone(), row_length, rows);
    workload.bfloat16 = settings.learner.precision == Precision::Bfloat16;
    workload.recompute = settings.learner.recompute.then_some(true);
    workload.snapshot = settings.checkpoint.background && settings.saves();
    let (devices, plan) = device.open_planned(&workload)?;
    let tokens = micro_batch_rows(&plan) * row_length;
    (settings.batch.micro_batch_tokens, settings.learner.recompute) = (tokens, plan.recompute);
    note(&format!(
        "planned mesh {}, batch.micro_batch_tokens = {tokens}, learner.recompute = {}",
        plan.mesh, plan.recompute
    ));
    Ok((devices, settings))
}

/// Turns `learner.mosaic` off, with a warning, unless the kernel agrees with its twin in every bucket.
pub(super) fn check_mosaic(
    devices: &Devices,
    architecture: &Architecture,
    settings: &mut Settings,
    note: impl FnOnce(&str),
) {
    if !settings.learner.mosaic {
        return;
    }
    let (shape, tp) = (architecture.shape(), devices.mesh().size(&[TP]));
    let (kv_heads, dtype) = (shape.kv_heads.div_ceil(tp), settings.learner.precision.dtype());
    let checked = settings.batch.buckets.iter().try_for_each(|&tokens| {
        let dims = [2, tokens, kv_heads, shape.heads / tp / kv_heads, shape.head_size];
        Attention::Mosaic.check(devices, dtype, dims)
    });
    if let Err(error) = checked {
        let (platform, error) = (devices.client().platform(), error.to_string());
        let cause = error.lines().next().unwrap_or_default();
        note(&format!(
            "warning: learner.mosaic is ignored, and attention stays in StableHLO: \
             on these {platform} devices the Mosaic kernel failed its check: {cause}"
        ));
        settings.learner.mosaic = false;
    }
}

pub(super) fn open_actor(settings: &Settings, architecture: &Architecture) -> Result<Devices> {
    let device = &settings.actors.device;
    if !device.is_auto() {
        return device.open();
    }
    let SamplerSettings { slots, prefill_rows, prefill_tokens, precision, .. } =
        settings.actors.sampler;
    let mut workload = Workload::new(architecture.shape().clone(), settings.max_tokens(), slots);
    workload.job = Job::Sample { prefill_rows, prefill_tokens };
    // One actor is one replica, with all the slots.
    (workload.bfloat16, workload.rows_per_device) = (precision == Precision::Bfloat16, Some(slots));
    Ok(device.open_planned(&workload)?.0)
}
