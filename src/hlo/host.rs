//! Products and reductions by the host's kernels, in programs for the CPU plugin.

use super::graph::{Tensor, Value};
use crate::DType;
use crate::host_kernels::product;

/// With all operands below this many elements, XLA's own operation is as fast.
const LEAST_ELEMENTS: usize = 1 << 15;
/// Likewise for a reduction of shorter rows.
const LEAST_WIDTH: usize = 64;

/// Where a loop's slice comes from. Neither has a gradient.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) stack: Value,
    pub(super) index: Value,
}

/// The product of `operands`, whose `terms` are letters, with the dimensions `dims`: those of
/// `batch`, then each operand's own. It has no gradient. There is none if the kernel does not suit.
pub(super) fn host_dot<'g>(
    operands: [Tensor<'g>; 2],
    terms: [&str; 2],
    [batch, summed]: [&str; 2],
    dims: &[usize],
) -> Option<Tensor<'g>> {
    let graph = operands[0].graph;
    let is_large = operands.iter().any(|it| it.shape().elements() >= LEAST_ELEMENTS);
    if !graph.has_host_kernels || operands[0].dtype() != DType::F32 || !is_large {
        return None;
    }
    let number = |value: usize| graph.scalar(DType::U32, value as f64);
    let side = |at: usize| {
        let (operand, rest) = (operands[at], terms[at].strip_prefix(batch)?);
        let is_transposed = !rest.ends_with(summed);
        let first = if is_transposed {
            rest.starts_with(summed).then_some(summed.len())?
        } else {
            rest.len() - summed.len()
        };
        let (own, ends) = (operand.dims(), [0, batch.len(), batch.len() + first, terms[at].len()]);
        let [count, rows, columns] =
            [0, 1, 2].map(|at| own[ends[at]..ends[at + 1]].iter().product());
        // XLA would copy a slice out of its stack.
        let (whole, index) = match graph.origins.borrow().get(&operand.value) {
            Some(origin) => (graph.tensor(origin.stack), graph.tensor(origin.index)),
            None => (operand, number(0)),
        };
        let stack = whole.shape().elements() / operand.shape().elements();
        Some((whole.reshape(&[stack, count, rows, columns]), number(is_transposed.into()), index))
    };
    let (left, right) = (side(0)?, side(1)?);
    let control = Tensor::stack([left.1, right.1, left.2, right.2]);
    Some(Tensor::call(product::NAME, &[left.0, right.0, control], dims))
}

/// `values` without their last dimension, which the kernel `target` reduces. It has no gradient.
/// There is none if the kernel does not suit.
pub(super) fn host_reduce<'g>(values: Tensor<'g>, target: &str) -> Option<Tensor<'g>> {
    let (mut dims, elements) = (values.dims(), values.shape().elements());
    let width = dims.pop().filter(|&width| width >= LEAST_WIDTH && elements >= LEAST_ELEMENTS)?;
    (values.graph.has_host_kernels && values.dtype() == DType::F32).then(|| {
        let rows = elements / width;
        Tensor::call(target, &[values.reshape(&[rows, width])], &[rows]).reshape(&dims)
    })
}
