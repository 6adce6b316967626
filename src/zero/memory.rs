//! What a run will hold in this machine's memory.

use super::Settings;
use super::settings::data_mesh;
use crate::error::{Result, ensure};
use crate::os;
use crate::run::{Need, check_memory};
use crate::spmd::Devices;

const FLOAT32: f64 = 4.0;
/// Arrays of a unit's size that a step holds at its peak, for each unit of the tower, by the
/// CPU compiler's own account of the laptop's network.
const ARRAYS_IN_A_STEP: f64 = 2.2;
/// Three batches are queued, and one more is being packed.
const BATCHES_IN_FLIGHT: f64 = 4.0;
/// Arrays of a unit's size that an evaluation holds, whatever the depth.
const ARRAYS_IN_AN_EVALUATION: f64 = 3.0;
/// The weights, their next version, the gradient and two moments.
const COPIES_OF_THE_WEIGHTS: f64 = 5.0;
/// A move and its prior, in a node of a tree.
const EDGE_BYTES: f64 = 8.0;

/// Refuses `settings` that cannot fit. An accelerator's own memory is its compiler's to judge.
pub(super) fn check(settings: &Settings, example_bytes: usize, devices: &Devices) -> Result<()> {
    let Settings { network, learner, workers, search, replay, .. } = settings;
    let platform = devices.client().platform();
    let weights = FLOAT32 * network.parameter_count() as f64;
    let points = network.points() as f64;
    let unit = FLOAT32 * points * network.filters as f64;

    let batch = learner.batch as f64 * FLOAT32 * points * network.planes as f64;
    let mut step = BATCHES_IN_FLIGHT * batch;
    if devices.client().is_cpu() {
        let units = (1 + 2 * network.blocks) as f64;
        step += learner.batch as f64 * ARRAYS_IN_A_STEP * units * unit;
        step += devices.mesh().devices() as f64 * COPIES_OF_THE_WEIGHTS * weights;
    }
    // As in a plan for the CPU, the other half is left to the workers and the window.
    let half = os::memory_limit().map_or(f64::INFINITY, |all| all as f64 / 2.0);
    ensure!(
        step <= half,
        "this run needs about {:.1} GB for the learner, which gets half of the memory, {:.1} GB: \
         lower learner.batch, or the network's size",
        step / 1e9,
        half / 1e9
    );
    let mut worker = workers.games as f64
        * f64::from(search.simulations)
        * network.actions() as f64
        * EDGE_BYTES;
    if workers.device.is_cpu_beside(&learner.device, platform) {
        worker += (workers.games * workers.leaves) as f64 * ARRAYS_IN_AN_EVALUATION * unit;
        worker += data_mesh(&workers.device)?.devices() as f64 * weights;
    }
    check_memory(&[
        Need { part: "the learner", bytes: step, settings: "learner.batch, or the network's size" },
        Need {
            part: "the workers",
            bytes: workers.count as f64 * worker,
            settings: "workers.count, workers.games, workers.leaves or search.simulations",
        },
        Need {
            part: "the window",
            bytes: replay.examples as f64 * example_bytes as f64,
            settings: "replay.examples",
        },
    ])
}
