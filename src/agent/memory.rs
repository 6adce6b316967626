//! What a run will hold in this machine's memory, and in its accelerators'.

use super::{Settings, objective, planning};
use crate::error::{At, Result, ensure};
use crate::model::Architecture;
use crate::model::packed::{ROW_AXES, TOKEN_COLUMNS};
use crate::run::{Need, check_memory};
use crate::shard::{Memory, Mesh, Platform, check_cache};
use crate::spmd::Devices;

/// A position's token columns, and the loss's three numbers for it.
const POSITION_BYTES: f64 = (TOKEN_COLUMNS + 3) as f64 * 4.0;
/// The prediction may be too high by this factor, and a run that fits must not be refused.
const PREDICTION_ERROR: f64 = 1.1;

/// Refuses `settings` that cannot fit, before any weights are loaded.
pub(super) fn check(
    settings: &Settings,
    architecture: &Architecture,
    devices: &Devices,
) -> Result<()> {
    check_cache(settings.actors.sampler.cache_size(), settings.max_tokens()).at("actors")?;
    let on_a_device = step_memory(settings, architecture, devices)?.peak();
    check_with_step(on_a_device, settings, architecture, devices)
}

/// Whether `settings` fit with the planner's whole margin. [`check`] gives them the benefit of the doubt.
pub(super) fn fits_safely(
    settings: &Settings,
    architecture: &Architecture,
    devices: &Devices,
) -> Result<bool> {
    let required = step_memory(settings, architecture, devices)?.required();
    let on_a_device = (required as f64 * PREDICTION_ERROR) as u64;
    Ok(check_with_step(on_a_device, settings, architecture, devices).is_ok())
}

fn check_with_step(
    on_a_device: u64,
    settings: &Settings,
    architecture: &Architecture,
    devices: &Devices,
) -> Result<()> {
    let Settings { learner, actors, .. } = settings;
    let platform = devices.client().platform();
    let positions = objective::most_rows(settings) as f64 * settings.longest_row() as f64;
    let mut step = positions * POSITION_BYTES;
    if devices.client().is_cpu() {
        step += devices.mesh().devices() as f64 * on_a_device as f64;
    } else if let Some(limit) = devices.memory_bytes() {
        let gpus = devices.client().devices().len();
        let beside = of_actors_on_the_learners_gpu(settings, architecture, gpus)?;
        check_device(on_a_device, beside, limit)?;
    }
    let mut needs = vec![Need {
        part: "the learner",
        bytes: step,
        settings: "batch.buckets or batch.micro_batch_tokens, or set learner.recompute or lora.rank",
    }];
    if actors.device.is_cpu_beside(&learner.device, platform) {
        // However it is split, the devices of one actor together hold at least what one would.
        let whole = sampler_memory(settings, architecture, None, &Mesh::default().for_model()?)?;
        needs.push(Need {
            part: "the actors",
            bytes: actors.count as f64 * whole.peak() as f64,
            settings: "batch.buckets, sampling.max_tokens, actors.sampler.slots or actors.count, \
                       or set actors.sampler.cache_tokens",
        });
    }
    check_memory(&needs)
}

/// The most that this host's actors take of one GPU of the learner's, among its `gpus`.
pub(super) fn of_actors_on_the_learners_gpu(
    settings: &Settings,
    architecture: &Architecture,
    gpus: usize,
) -> Result<u64> {
    let actors = &settings.actors;
    if actors.count == 0 || !actors.device.shares_gpu_with(&settings.learner.device) {
        return Ok(0);
    }
    let peak = |mesh: &Mesh| {
        sampler_memory(settings, architecture, Some(Platform::Gpu), mesh).map(|it| it.peak())
    };
    if actors.device.is_auto() {
        // Their own plans may spread them evenly.
        let spread = Some(actors.device.ids.len()).filter(|&named| named > 0).unwrap_or(gpus);
        let whole = peak(&Mesh::default().for_model()?)?;
        return Ok(whole.saturating_mul(actors.count as u64) / spread.max(1) as u64);
    }
    let mesh = actors.device.model_mesh()?;
    let have_their_own = actors.device.ids.len() >= actors.count * mesh.devices();
    let together = if have_their_own { 1 } else { actors.count as u64 };
    Ok(peak(&mesh)?.saturating_mul(together))
}

fn check_device(step: u64, actors: u64, limit: u64) -> Result<()> {
    let gigabytes = |bytes: u64| format!("{:.1} GB", bytes as f64 / 1e9);
    let beside = match actors {
        0 => String::new(),
        bytes => format!(", the actors {} of the same one", gigabytes(bytes)),
    };
    ensure!(
        step as f64 + actors as f64 <= limit as f64 * PREDICTION_ERROR,
        "the model does not fit: the learner's step needs about {} of a device{beside}, and that \
         has {}; `keepfed plan CONFIG --topology ...` finds a mesh or a cluster that fits",
        gigabytes(step),
        gigabytes(limit)
    );
    Ok(())
}

fn step_memory(
    settings: &Settings,
    architecture: &Architecture,
    devices: &Devices,
) -> Result<Memory> {
    let mesh = devices.mesh();
    let row_length = settings.longest_row();
    let rows = (settings.batch.micro_batch_tokens / row_length / mesh.size(&ROW_AXES)).max(1);
    let platform = match devices.client().platform() {
        "cpu" => None,
        "cuda" => Some(Platform::Gpu),
        _ => Some(Platform::Tpu),
    };
    let workload = planning::training(settings, architecture, row_length);
    workload.memory(platform, mesh, rows, settings.learner.recompute)
}

fn sampler_memory(
    settings: &Settings,
    architecture: &Architecture,
    platform: Option<Platform>,
    mesh: &Mesh,
) -> Result<Memory> {
    let workload = planning::sampling(settings, architecture);
    workload.memory(platform, mesh, settings.actors.sampler.slots, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_fits_a_gpu_only_without_the_actors_is_refused_with_both_sizes() {
        const GB: u64 = 1_000_000_000;
        check_device(70 * GB, 0, 76 * GB).unwrap();
        let message = check_device(70 * GB, 20 * GB, 76 * GB).unwrap_err().to_string();
        for part in ["70.0 GB", "the actors 20.0 GB", "76.0 GB", "keepfed plan"] {
            assert!(message.contains(part), "{message}");
        }
    }
}
