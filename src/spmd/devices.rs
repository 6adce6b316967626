//! A client's devices, arranged as a mesh.

use std::ops::Range;
use std::sync::Arc;

use super::array::Placement;
use super::region::runs;
use super::{Array, Layout, Part, Program};
use crate::error::{Result, ensure};
use crate::os::Block;
use crate::pjrt::{Argument, Client, Completion, Executable};
use crate::shard::Mesh;

/// The devices that a mesh's programs run on.
#[derive(Clone)]
pub struct Devices {
    client: Client,
    mesh: Mesh,
    /// For each place that this process holds, the client's device.
    order: Vec<usize>,
    pub(crate) part: Arc<Part>,
    /// Whether programs for these devices call the host's kernels.
    pub(super) has_host_kernels: bool,
}

/// A [`Program`] that is ready to run.
pub struct Compiled {
    executable: Executable,
    outputs: Vec<Arc<Placement>>,
}

impl Devices {
    /// Lays `mesh` over the client's devices with the indices in `order`, row-major.
    pub fn new(client: Client, mesh: Mesh, order: Vec<usize>) -> Result<Self> {
        let (needed, present) = (mesh.devices(), client.devices().len());
        ensure!(
            needed <= present,
            "mesh {mesh} needs {needed} devices, and the {} plugin has {present}",
            client.platform()
        );
        let distinct = order.iter().collect::<std::collections::BTreeSet<_>>().len();
        ensure!(
            order.len() == needed
                && distinct == needed
                && order.iter().all(|&index| index < present),
            "mesh {mesh} needs {needed} different devices below {present}, not {order:?}"
        );
        let ids = order.iter().map(|&index| client.devices()[index].id()).collect();
        let part = Part { ids, held: (0..needed).collect(), written: (0..needed).collect() };
        Ok(Self::of_part(client, mesh, order, part))
    }

    pub(crate) fn of_part(client: Client, mesh: Mesh, order: Vec<usize>, part: Part) -> Self {
        let has_host_kernels = client.has_host_kernels();
        Self { client, mesh, order, part: Arc::new(part), has_host_kernels }
    }

    /// These devices, for programs that leave everything to the compiler.
    pub(crate) fn without_host_kernels(self) -> Self {
        Self { has_host_kernels: false, ..self }
    }

    /// The client that owns the devices.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The memory that programs may use on each, if the plugin tells.
    pub(crate) fn memory_bytes(&self) -> Option<u64> {
        self.client.memory_bytes(*self.order.first()?)
    }

    /// How they are arranged.
    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// Compiles `program` for these devices.
    pub fn compile(&self, program: &Program) -> Result<Compiled> {
        let (built, own) = (&program.mesh, &self.mesh);
        ensure!(built == own, "the program was built for mesh {built}, not {own}");
        let outputs = program.outputs.iter().map(|layout| Placement::new(layout, self));
        let outputs = outputs.collect::<Result<_>>()?;
        let executable = self.client.compile_for(program.text(), &self.part.ids)?;
        Ok(Compiled { executable, outputs })
    }

    /// Splits a whole row-major array over the devices.
    pub fn scatter(&self, layout: &Layout, bytes: &[u8]) -> Result<Array> {
        let shape = layout.shape();
        ensure!(bytes.len() == shape.bytes(), "{shape} does not have {} bytes", bytes.len());
        let placement = Placement::new(layout, self)?;
        if placement.shard != *shape {
            return self.scatter_from(layout, |offset, run| {
                run.copy_from_slice(&bytes[offset..offset + run.len()]);
                Ok(())
            });
        }
        let shards = self.order.iter().map(|&device| self.client.upload(device, shape, bytes));
        Ok(Array { shards: shards.collect::<Result<_>>()?, placement })
    }

    /// Makes an array one shard at a time, so that the host never holds the whole of it.
    /// `fill` writes the given region's elements, row-major, over what the last call left.
    pub fn scatter_with(
        &self,
        layout: &Layout,
        mut fill: impl FnMut(&[Range<usize>], &mut [u8]) -> Result<()>,
    ) -> Result<Array> {
        let placement = Placement::new(layout, self)?;
        let mut part = Block::zeroed(placement.shard.bytes())?;
        let mut filled = None;
        let mut shards = Vec::new();
        for (&device, region) in self.order.iter().zip(&placement.regions) {
            if filled.replace(region) != Some(region) {
                fill(region, &mut part)?;
            }
            if shards.len() + 1 == self.order.len() {
                shards.push(self.client.adopt(device, &placement.shard, part)?);
                break;
            }
            shards.push(self.client.upload(device, &placement.shard, &part)?);
        }
        Ok(Array { placement, shards })
    }

    /// The inverse of [`Array::visit`]: `read` fills each stretch of a shard, given that stretch's
    /// offset in the whole row-major array.
    pub(crate) fn scatter_from(
        &self,
        layout: &Layout,
        mut read: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Array> {
        self.scatter_with(layout, |region, mut part| {
            runs(layout.shape(), region).try_for_each(|run| {
                let bytes = part.split_off_mut(..run.len()).expect("a part of the region's size");
                read(run.start, bytes)
            })
        })
    }

    /// An array of zeros.
    pub fn zeros(&self, layout: &Layout) -> Result<Array> {
        self.scatter_with(layout, |_, _| Ok(()))
    }
}

impl Compiled {
    /// Queues the program, and returns its outputs without waiting for them.
    pub fn run(&self, arguments: Vec<Argument<'_>>) -> Result<(Vec<Array>, Completion)> {
        let (outputs, completion) = self.executable.execute(arguments)?;
        let placements = self.outputs.iter().cloned();
        let arrays = placements.zip(outputs).map(|(placement, shards)| Array { placement, shards });
        Ok((arrays.collect(), completion))
    }
}
