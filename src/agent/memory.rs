//! What a run will hold in this machine's memory.

use super::Settings;
use crate::error::Result;
use crate::model::packed::ROW_AXES;
use crate::model::{Architecture, Precision, SamplerSettings};
use crate::run::{Need, check_memory};
use crate::shard::{Job, Mesh, Workload};
use crate::spmd::Devices;

/// A position's token, segment, place and target, and the loss's three numbers for it.
const POSITION_BYTES: f64 = 7.0 * 4.0;

/// Refuses `settings` that cannot fit. An accelerator's own memory is its compiler's to judge.
pub(super) fn check(
    settings: &Settings,
    architecture: &Architecture,
    devices: &Devices,
) -> Result<()> {
    let Settings { batch, learner, actors, .. } = settings;
    let platform = devices.client().platform();
    let row_length = batch.buckets.iter().copied().max().unwrap_or(1);
    // A step's input has room for a row for each episode.
    let mut step = (batch.groups * batch.group_size) as f64 * row_length as f64 * POSITION_BYTES;
    if platform == "cpu" {
        step += step_bytes(settings, architecture, devices.mesh(), row_length)?;
    }
    let mut needs = vec![Need {
        part: "the learner",
        bytes: step,
        settings: "batch.buckets or batch.micro_batch_tokens, or set learner.recompute or lora.rank",
    }];
    if actors.device.is_cpu_beside(&learner.device, platform) {
        needs.push(Need {
            part: "the actors",
            bytes: actors.count as f64 * actor_bytes(settings, architecture)?,
            settings: "batch.buckets, sampling.max_tokens, actors.sampler.slots or actors.count",
        });
    }
    check_memory(&needs)
}

fn step_bytes(
    settings: &Settings,
    architecture: &Architecture,
    mesh: &Mesh,
    row_length: usize,
) -> Result<f64> {
    let rows = (settings.batch.micro_batch_tokens / row_length / mesh.size(&ROW_AXES)).max(1);
    let mut workload = Workload::new(architecture.shape().clone(), row_length, rows);
    workload.bfloat16 = settings.learner.precision == Precision::Bfloat16;
    let memory = workload.memory(mesh, rows, settings.learner.recompute)?;
    let each = match architecture.lora {
        // Frozen weights have no next version, no gradient and no moments.
        Some(_) => {
            (memory.weights / 2) as f64 + memory.activations as f64 + memory.workspace as f64
        }
        None => memory.peak() as f64,
    };
    Ok(mesh.devices() as f64 * each)
}

fn actor_bytes(settings: &Settings, architecture: &Architecture) -> Result<f64> {
    let SamplerSettings { slots, prefill_rows, prefill_tokens, precision, .. } =
        settings.actors.sampler;
    let mut workload = Workload::new(architecture.shape().clone(), settings.max_tokens(), slots);
    workload.job = Job::Sample { prefill_rows, prefill_tokens };
    workload.bfloat16 = precision == Precision::Bfloat16;
    // However it is split, the devices of one actor together hold at least what one would.
    Ok(workload.memory(&Mesh::default().for_model()?, slots, false)?.peak() as f64)
}
