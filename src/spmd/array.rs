//! Arrays that are split over a mesh.

use std::ops::Range;
use std::sync::Arc;

use super::Devices;
use super::region::runs;
use crate::error::{Result, ensure};
use crate::pjrt::{Argument, Buffer, Element, as_bytes_mut};
use crate::shard::{Mesh, Spec};
use crate::{DType, Shape};

/// A whole array's shape, and how it is split.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(super) shape: Shape,
    pub(super) spec: Spec,
}

impl Layout {
    /// An array of `dtype` and `dims`, split by `spec`.
    pub fn new(dtype: DType, dims: &[usize], spec: Spec) -> Self {
        Self { shape: Shape::new(dtype, dims), spec }
    }

    /// An array of which every device has a copy.
    pub fn replicated(dtype: DType, dims: &[usize]) -> Self {
        Self::new(dtype, dims, Spec::default())
    }

    /// The whole array's shape.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// How it is split.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub(super) fn shard_shape(&self, mesh: &Mesh) -> Result<Shape> {
        Ok(Shape::new(self.shape.dtype(), &self.spec.shard_dims(mesh, self.shape.dims())?))
    }
}

/// A layout on one mesh, worked out once.
pub(super) struct Placement {
    pub(super) shape: Shape,
    pub(super) shard: Shape,
    /// For each of this process's devices, the part that it holds.
    pub(super) regions: Vec<Vec<Range<usize>>>,
    /// One of them for each distinct part that this process writes out.
    owners: Vec<usize>,
}

impl Placement {
    pub(super) fn new(layout: &Layout, devices: &Devices) -> Result<Arc<Self>> {
        let (mesh, part) = (devices.mesh(), &devices.part);
        let copies = layout.spec.replicated_axes(mesh);
        let region = |&place| layout.spec.slice(mesh, layout.shape.dims(), place);
        let owns =
            |place| mesh.index(place, &copies) == 0 && part.written.binary_search(&place).is_ok();
        Ok(Arc::new(Self {
            shape: layout.shape.clone(),
            shard: layout.shard_shape(mesh)?,
            regions: part.held.iter().map(region).collect::<Result<_>>()?,
            owners: (0..part.held.len()).filter(|&at| owns(part.held[at])).collect(),
        }))
    }
}

/// An array with a shard on each device of a mesh.
pub struct Array {
    pub(super) placement: Arc<Placement>,
    pub(super) shards: Vec<Buffer>,
}

impl Array {
    /// The whole array's shape.
    pub fn shape(&self) -> &Shape {
        &self.placement.shape
    }

    /// This array as an argument that stays usable.
    pub fn lend(&self) -> Argument<'_> {
        Argument::Borrowed(&self.shards)
    }

    /// This array as an argument whose memory the program may reuse.
    pub fn donate<'a>(self) -> Argument<'a> {
        Argument::Donated(self.shards)
    }

    /// Waits for the whole array and copies it, row-major, into `bytes`.
    pub fn gather(&self, bytes: &mut [u8]) -> Result<()> {
        let shape = self.shape();
        ensure!(bytes.len() == shape.bytes(), "{shape} does not have {} bytes", bytes.len());
        let Placement { shard, owners, .. } = &*self.placement;
        if shard == shape {
            return self.shards[0].read(bytes);
        }
        assert_eq!(owners.len() * shard.bytes(), shape.bytes(), "other processes have the rest");
        self.visit(|offset, run| {
            bytes[offset..offset + run.len()].copy_from_slice(run);
            Ok(())
        })
    }

    /// Waits for the whole array and returns its elements.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(T::DTYPE == self.shape().dtype(), "{} does not hold {:?}", self.shape(), T::DTYPE);
        let mut values = vec![T::default(); self.shape().elements()];
        self.gather(as_bytes_mut(&mut values))?;
        Ok(values)
    }

    /// Brings one shard at a time to the host, and hands `write` each stretch of it with that
    /// stretch's offset in the whole row-major array.
    pub fn visit(&self, mut write: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let Placement { shape, regions, owners, .. } = &*self.placement;
        owners.iter().try_for_each(|&device| {
            self.shards[device].show(|mut rest| {
                runs(shape, &regions[device]).try_for_each(|run| {
                    let bytes = rest.split_off(..run.len()).expect("a shard of its region's size");
                    write(run.start, bytes)
                })
            })?
        })
    }
}
