//! The type that a model computes in, and that its weights are held in where no step changes them.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::DType;
use crate::hlo::Graph;
use crate::host_kernels::{Path, to_bfloat16};
use crate::shard::Parameter;
use crate::spmd::{Devices, Layout};

/// The type of products, of activations on an accelerator, and of the matrices of a sampler, a frozen
/// model and a reference. Trained weights, optimiser, normalisation and softmax always stay in float32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// 32-bit floats.
    #[default]
    Float32,
    /// bfloat16, which accelerators multiply several times faster.
    Bfloat16,
    /// bfloat16 on an accelerator, and for a transformer on a processor that multiplies it faster.
    /// float32 elsewhere.
    Auto,
}

impl Precision {
    /// What it comes to for a transformer on `devices`. That is never [`Precision::Auto`].
    pub(crate) fn on(self, devices: &Devices) -> Self {
        self.settled(!devices.client().is_cpu())
    }

    /// Likewise, on an accelerator or else on this host's processor.
    pub(crate) fn settled(self, is_accelerator: bool) -> Self {
        self.narrow_if(is_accelerator || Path::fastest().favours_bfloat16())
    }

    /// With a value for [`Precision::Auto`].
    pub(crate) fn narrow_if(self, is_faster: bool) -> Self {
        match self {
            Self::Auto if is_faster => Self::Bfloat16,
            Self::Auto => Self::Float32,
            given => given,
        }
    }

    /// The type of a transformer's activations and cache in `graph`. The host's product rounds its
    /// sides itself, and XLA's CPU compiler would widen and round around every other operation.
    pub(crate) fn activations(self, graph: &Graph) -> DType {
        if graph.has_host_kernels { DType::F32 } else { self.dtype() }
    }

    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Float32 | Self::Auto => DType::F32,
            Self::Bfloat16 => DType::Bf16,
        }
    }

    /// That of its [`dtype`](Self::dtype), as settings and transformers spell it.
    pub(crate) fn name(self) -> &'static str {
        if self == Self::Bfloat16 { "bfloat16" } else { "float32" }
    }

    /// The type of `parameter` where it is only read. Scales are used in float32, and are few.
    pub(super) fn dtype_of(self, parameter: &Parameter) -> DType {
        if parameter.is_matrix() { self.dtype() } else { DType::F32 }
    }

    /// How `parameters` are held where they are only read.
    pub(crate) fn layouts(self, parameters: &[Parameter]) -> Vec<Layout> {
        let layout = |it: &Parameter| Layout::new(self.dtype_of(it), &it.dims, it.spec.clone());
        parameters.iter().map(layout).collect()
    }
}

/// Copies values that are float32 or bfloat16. Where the two differ, the sizes say which is which.
pub(super) fn convert_bytes(from: &[u8], to: &mut [u8]) {
    match from.len().cmp(&to.len()) {
        Ordering::Equal => to.copy_from_slice(from),
        Ordering::Greater => round_bytes(from, to),
        Ordering::Less => {
            for (&[low, high], wide) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
                *wide = [0, 0, low, high];
            }
        }
    }
}

/// Rounds the bytes of float32 weights to those of bfloat16, as a device does.
pub(super) fn round_bytes(wide: &[u8], narrow: &mut [u8]) {
    to_bfloat16(Path::fastest(), wide, narrow);
}
