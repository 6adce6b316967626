//! Reductions.

use super::graph::{Gradient, Tensor};
use super::host::host_reduce;
use super::print::{combiner, integers};
use crate::host_kernels::reduction::{MAXIMUM, SQUARES, SUM};
use crate::{DType, Shape};

impl<'g> Tensor<'g> {
    /// The sum over the dimensions `over`, which are removed.
    pub fn sum(self, over: &[usize]) -> Self {
        if let Some((&last, others)) = over.split_last()
            && last + 1 == self.rank()
            && let Some(sums) = host_reduce(self, SUM)
        {
            let sums = sums.with_gradient(&[self], move |at| {
                at.cotangent.unsqueeze(last).broadcast(&at.inputs[0].dims())
            });
            return sums.sum(others);
        }
        let summed = over.to_vec();
        let gradient = Gradient::rule(move |at| {
            let dims = at.inputs[0].dims();
            let mut kept = dims.clone();
            summed.iter().for_each(|&dim| kept[dim] = 1);
            at.cotangent.reshape(&kept).broadcast(&dims)
        });
        self.reduce("add", 0.0, over, gradient)
    }

    /// The sum of all elements.
    pub fn total(self) -> Self {
        self.sum(&(0..self.rank()).collect::<Vec<_>>())
    }

    /// The sum of the squares over the last dimension, which stays with size 1.
    pub(crate) fn row_squares(self) -> Self {
        let Some(sums) = host_reduce(self, SQUARES) else { return (self * self).row_sum() };
        let sums = sums.unsqueeze(self.rank() - 1);
        sums.with_gradient(&[self], |at| at.inputs[0] * (at.cotangent * 2.0))
    }

    /// The sum over the last dimension, which stays with size 1.
    pub fn row_sum(self) -> Self {
        let last = self.rank() - 1;
        self.sum(&[last]).unsqueeze(last)
    }

    /// The maximum over the last dimension, which stays with size 1. It has no gradient, so
    /// stop the gradient first.
    pub fn row_max(self) -> Self {
        let last = self.rank() - 1;
        let plain = || self.reduce("maximum", f64::NEG_INFINITY, &[last], Gradient::Undefined);
        host_reduce(self, MAXIMUM).unwrap_or_else(plain).unsqueeze(last)
    }

    /// The softmax over the last dimension.
    pub fn softmax(self) -> Self {
        let odds = (self - self.stop_gradient().row_max()).exp();
        let total = odds.stop_gradient().row_sum().broadcast(&self.dims());
        // The sum's share of the gradient is folded in here. That keeps fewer arrays of this size.
        let gradient = Gradient::rule(|at| {
            (at.cotangent - (at.cotangent * at.output).row_sum()) / at.inputs[1]
        });
        self.graph.op("divide", &[odds, total], String::new(), self.shape(), gradient)
    }

    /// The logarithm of [`Tensor::softmax`].
    pub fn log_softmax(self) -> Self {
        let shifted = self - self.stop_gradient().row_max();
        shifted - shifted.exp().row_sum().log()
    }

    fn reduce(self, combine: &str, identity: f64, over: &[usize], gradient: Gradient) -> Self {
        if over.is_empty() {
            return self;
        }
        // Sums of many bfloat16 values lose most of their digits.
        let wide = if self.dtype() == DType::Bf16 { self.convert(DType::F32) } else { self };
        let sizes = self.dims().into_iter().enumerate();
        let dims: Vec<_> = sizes.filter(|(dim, _)| !over.contains(dim)).map(|it| it.1).collect();
        let (region, over) = (combiner(combine, wide.dtype()), integers(over.iter().copied()));
        let (details, shape) =
            (format!("{region} {{dimensions = {over}}}"), Shape::new(wide.dtype(), &dims));
        let inputs = [wide, wide.constant(identity)];
        self.graph.op("reduce", &inputs, details, shape, gradient).convert(self.dtype())
    }
}
