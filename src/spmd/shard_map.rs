//! Programs written for one shard, with explicit collectives.

use std::cell::RefCell;

use super::module::{Port, module};
use super::{Devices, Layout};
use crate::DType;
use crate::error::Result;
use crate::hlo::{Graph, Tensor};
use crate::shard::{Mesh, Spec};

/// Builds the body that every device of a mesh runs on its own shards.
///
/// A gradient taken in it is that of the sum of all devices' scalars. So a loss that several
/// devices compute alike is divided by their number, and the gradient of an input that several
/// hold is summed over them with [`ShardMap::all_sum`].
pub struct ShardMap {
    mesh: Mesh,
    graph: Graph,
    inputs: RefCell<Vec<Port>>,
    outputs: RefCell<Vec<Port>>,
}

/// A whole program, as StableHLO text.
pub struct Program {
    text: String,
    pub(super) mesh: Mesh,
    pub(super) outputs: Vec<Layout>,
    /// How many of its results are [updates](ShardMap::update).
    pub(crate) updates: usize,
}

impl Program {
    /// The mesh that it was built for.
    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The text that a plugin compiles.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl ShardMap {
    /// An empty program on `mesh`.
    pub fn new(mesh: &Mesh) -> Self {
        let (inputs, outputs) = Default::default();
        Self { mesh: mesh.clone(), graph: Graph::new(), inputs, outputs }
    }

    /// An empty program for `devices` alone: on the CPU plugin it calls the host's kernels.
    pub(crate) fn for_devices(devices: &Devices) -> Self {
        let mut map = Self::new(devices.mesh());
        map.graph.has_host_kernels = devices.has_host_kernels;
        map
    }

    /// The mesh.
    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The graph, for constants and loops.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Declares the next argument, and returns this device's shard of it.
    pub fn input(&self, layout: &Layout) -> Result<Tensor<'_>> {
        let shard = layout.shard_shape(&self.mesh)?;
        let tensor = self.graph.parameter(shard.clone());
        let port = Port { name: tensor.name(), shard, layout: layout.clone(), alias: None };
        self.inputs.borrow_mut().push(port);
        Ok(tensor)
    }

    /// Declares the next arguments.
    pub fn inputs(&self, layouts: &[Layout]) -> Result<Vec<Tensor<'_>>> {
        layouts.iter().map(|layout| self.input(layout)).collect()
    }

    /// Declares the next result, of which `shard` is this device's part under `spec`.
    pub fn output(&self, shard: Tensor<'_>, spec: Spec) {
        let sizes = shard.dims().into_iter().enumerate();
        let dims: Vec<_> = sizes.map(|(dim, size)| size * self.mesh.size(spec.axes(dim))).collect();
        let layout = Layout::new(shard.dtype(), &dims, spec);
        layout.shard_shape(&self.mesh).unwrap_or_else(|error| panic!("an output's spec: {error}"));
        let port = Port { name: shard.name(), shard: shard.shape(), layout, alias: None };
        self.outputs.borrow_mut().push(port);
        self.graph.add_result(shard);
    }

    /// Declares the next result as the new value of `input`, in its memory when that is donated.
    pub fn update(&self, input: Tensor<'_>, shard: Tensor<'_>) {
        assert_eq!(input.shape(), shard.shape(), "an update keeps its input's shape");
        let mut inputs = self.inputs.borrow_mut();
        let port = inputs.iter_mut().find(|port| port.name == input.name()).expect("an input");
        port.alias = Some(self.outputs.borrow().len());
        self.output(shard, port.layout.spec.clone());
    }

    /// Joins the shards of the devices along `axes`, in dimension `dim`.
    pub fn all_gather<'g>(&self, shard: Tensor<'g>, axes: &[&str], dim: usize) -> Tensor<'g> {
        self.groups(axes).map_or(shard, |groups| shard.all_gather(groups, dim))
    }

    /// Sums over the devices along `axes`, and leaves each its part of dimension `dim`.
    pub fn reduce_scatter<'g>(&self, term: Tensor<'g>, axes: &[&str], dim: usize) -> Tensor<'g> {
        self.groups(axes).map_or(term, |groups| term.reduce_scatter(groups, dim))
    }

    /// Cuts dimension `split` among the devices along `axes`, and joins what each gets in `join`.
    pub fn all_to_all<'g>(
        &self,
        shard: Tensor<'g>,
        axes: &[&str],
        split: usize,
        join: usize,
    ) -> Tensor<'g> {
        self.groups(axes).map_or(shard, |groups| shard.all_to_all(groups, split, join))
    }

    /// Sums over the devices along `axes`.
    pub fn all_sum<'g>(&self, term: Tensor<'g>, axes: &[&str]) -> Tensor<'g> {
        self.groups(axes).map_or(term, |groups| term.all_sum(groups))
    }

    /// The maximum over the devices along `axes`. It has no gradient.
    pub fn all_max<'g>(&self, term: Tensor<'g>, axes: &[&str]) -> Tensor<'g> {
        self.groups(axes).map_or(term, |groups| term.all_max(groups))
    }

    /// This device's place along `axis`, as an unsigned scalar.
    pub fn axis_index(&self, axis: &str) -> Tensor<'_> {
        let Some(groups) = self.groups(&[axis]) else { return self.graph.scalar(DType::U32, 0.0) };
        let (stride, size) = (groups[0][1] as f64, groups[0].len() as f64);
        let outer = self.graph.partition_id() / stride;
        outer - outer / size * size
    }

    /// `None` when each device is alone along `axes`, and so has nothing to exchange.
    fn groups(&self, axes: &[&str]) -> Option<Vec<Vec<usize>>> {
        for axis in axes {
            assert!(self.mesh.axes().any(|(name, _)| name == *axis), "the mesh has no axis {axis}");
        }
        (self.mesh.size(axes) > 1).then(|| self.mesh.groups(axes))
    }

    /// The program of all that has been declared.
    pub fn program(&self) -> Program {
        let (inputs, outputs) = (self.inputs.borrow(), self.outputs.borrow());
        Program {
            text: module(&self.mesh, &inputs, &outputs, &self.graph.print()),
            mesh: self.mesh.clone(),
            outputs: outputs.iter().map(|port| port.layout.clone()).collect(),
            updates: inputs.iter().filter(|port| port.alias.is_some()).count(),
        }
    }
}
