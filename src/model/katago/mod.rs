//! KataGo's networks, of model versions 8 to 15. They play on a board of any size.

mod file;
mod forward;
mod layers;

use std::io::Read;

pub(crate) use forward::OnBoard;

use self::layers::{Layers, StoredTensor};
use super::{TowerShape, Weights};
use crate::DType;
use crate::error::Result;
use crate::pjrt::as_bytes;
use crate::spmd::{Devices, Layout};

/// The planes and the global inputs of all these versions.
pub(crate) const PLANES: usize = 22;
pub(crate) const GLOBALS: usize = 19;

/// One of KataGo's networks.
pub(crate) struct KataGoNetwork {
    layers: Layers,
    /// The layers name these by their place.
    tensors: Vec<StoredTensor>,
}

impl KataGoNetwork {
    /// Whether a file that begins with `head` is one, of any version.
    pub(crate) fn is_one(head: &[u8]) -> bool {
        file::has_header(head)
    }

    /// From a file that has been unpacked, with its numbers as text or as floats.
    pub(crate) fn read(mut source: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes).map_err(|error| file::damaged(&error))?;
        file::parse(&bytes)
    }

    /// What a tower's sizes can say of it, on a board of `size`.
    pub(crate) fn shape(&self, size: usize) -> TowerShape {
        let blocks = self.layers.blocks.len();
        let filters = self.tensors[self.layers.stem].outputs();
        TowerShape { size, blocks, filters, planes: PLANES, ..TowerShape::default() }
    }

    pub(crate) fn parameter_count(&self) -> usize {
        self.tensors.iter().map(|tensor| tensor.values.len()).sum()
    }

    pub(crate) fn upload(&self, devices: &Devices) -> Result<Weights> {
        let parts = self.tensors.iter().zip(self.layouts());
        let arrays = parts.map(|(it, layout)| devices.scatter(&layout, as_bytes(&it.values)));
        Ok(Weights::new(arrays.collect::<Result<_>>()?))
    }

    fn layouts(&self) -> Vec<Layout> {
        self.tensors.iter().map(|it| Layout::replicated(DType::F32, &it.dims)).collect()
    }
}
