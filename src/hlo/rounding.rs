//! Weights in bfloat16. Every device dithers them as the host does: `kernels/host/bfloat16.rs` says why.

use super::graph::{Gradient, Tensor};
use crate::host_kernels::DITHER_FACTOR;
use crate::{DType, Shape};

impl Tensor<'_> {
    /// These weights with the values that they have in `dtype`, and in their own type. The gradient
    /// passes unchanged.
    pub(crate) fn dithered(self, dtype: DType) -> Self {
        if dtype != DType::Bf16 || self.dtype() != DType::F32 {
            return self;
        }
        let bits = self.stop_gradient().same_bits(DType::U32);
        let added = ((bits >> 16.0) * f64::from(DITHER_FACTOR)) & f64::from(0xffff);
        let rounded = (bits + added) & f64::from(0xffff_0000_u32);
        // Some NaNs would carry over into zero.
        let rounded = self.equals(self).select(rounded.same_bits(DType::F32), self.stop_gradient());
        rounded.with_gradient(&[self], |at| at.cotangent)
    }

    /// These weights as a side of products in `dtype`. The host's product rounds them itself.
    pub(crate) fn as_factor(self, dtype: DType) -> Self {
        if self.graph.has_host_kernels {
            self.graph.weights.borrow_mut().insert(self.value);
            return self;
        }
        self.dithered(dtype).convert(dtype)
    }

    fn same_bits(self, dtype: DType) -> Self {
        let shape = Shape::new(dtype, &self.dims());
        self.graph.op("bitcast_convert", &[self], String::new(), shape, Gradient::Stop)
    }
}
