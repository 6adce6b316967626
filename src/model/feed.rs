//! A step's data, on its way from the host to the devices.

use std::sync::Arc;

use super::Weights;
use super::step::control_layouts;
use crate::error::{Result, ensure};
use crate::host_kernels::crc32c;
use crate::pjrt::as_bytes;
use crate::spmd::{Array, Compiled, Devices, Layout, Program};

/// A step's program on its devices.
pub(crate) struct StepProgram {
    devices: Devices,
    pub(super) compiled: Compiled,
    /// Those of a [`Feed`]'s columns.
    layouts: Vec<Layout>,
    pub(super) reference: Arc<Vec<Array>>,
    /// How many arrays its optimiser keeps.
    pub(super) moments: usize,
    /// The same in every process that has built the same program.
    pub(crate) fingerprint: u32,
}

/// What one step needs beside the state, on the host.
pub(crate) struct Feed {
    pub(crate) program: Arc<StepProgram>,
    columns: Vec<Vec<u8>>,
}

/// The same on the devices.
pub(crate) struct Input {
    pub(super) program: Arc<StepProgram>,
    pub(super) arrays: Vec<Array>,
}

impl StepProgram {
    /// Compiles what a [`Builder`](super::step::Builder) made for this number of `updates` on `batch`.
    pub(crate) fn new(
        devices: &Devices,
        program: &Program,
        (updates, batch): (usize, &[Layout]),
        reference: Option<&Weights>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            devices: devices.clone(),
            compiled: devices.compile(program)?,
            layouts: [&control_layouts(updates)[..], batch].concat(),
            reference: reference.map(|it| Arc::clone(&it.trained)).unwrap_or_default(),
            moments: program.updates,
            fingerprint: crc32c(program.text().as_bytes()),
        }))
    }

    /// For a step with an [`AdamW::schedule`](super::AdamW::schedule), on the first `micro_batches` of `batch`.
    pub(crate) fn feed(
        self: &Arc<Self>,
        schedule: &[[f32; 3]],
        micro_batches: usize,
        batch: Vec<Vec<u8>>,
    ) -> Feed {
        let count = [micro_batches as i32];
        let control = [as_bytes(schedule.as_flattened()).to_vec(), as_bytes(&count).to_vec()];
        Feed { program: Arc::clone(self), columns: control.into_iter().chain(batch).collect() }
    }

    /// Uploads what [`Feed::cut`] made for this process.
    pub(crate) fn upload_cut(self: &Arc<Self>, mut cut: &[u8]) -> Result<Input> {
        let arrays = self.layouts.iter().map(|layout| {
            self.devices.scatter_with(layout, |_, shard| {
                ensure!(shard.len() <= cut.len(), "a step's data is cut short");
                shard.copy_from_slice(cut.split_off(..shard.len()).expect("checked above"));
                Ok(())
            })
        });
        Ok(Input { arrays: arrays.collect::<Result<_>>()?, program: Arc::clone(self) })
    }
}

impl Input {
    /// Whether its step runs on the CPU plugin.
    pub(crate) fn is_on_host(&self) -> bool {
        self.program.devices.client().is_cpu()
    }
}

impl Feed {
    fn each(&self) -> impl Iterator<Item = (&Layout, &Vec<u8>)> {
        self.program.layouts.iter().zip(&self.columns)
    }

    pub(crate) fn upload(&self) -> Result<Input> {
        let arrays = self.each().map(|(layout, bytes)| self.program.devices.scatter(layout, bytes));
        Ok(Input { arrays: arrays.collect::<Result<_>>()?, program: Arc::clone(&self.program) })
    }

    /// Appends what the process that holds `places` needs of it.
    pub(crate) fn cut(&self, places: &[usize], out: &mut Vec<u8>) -> Result<()> {
        self.each()
            .try_for_each(|(layout, bytes)| self.program.devices.cut(layout, bytes, places, out))
    }
}
