//! Products and reductions by the host's kernels, in programs for the CPU plugin.

use super::graph::{Graph, Tensor, Value};
use crate::DType;
use crate::host_kernels::product::{self, Form};

/// With all operands below this many elements, XLA's own operation is as fast.
const LEAST_ELEMENTS: usize = 1 << 15;
/// Likewise for a reduction of shorter rows.
const LEAST_WIDTH: usize = 64;

/// Where a loop's slice or a window comes from. Neither has a gradient.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) stack: Value,
    pub(super) index: Value,
}

/// A product that the host's kernel takes. Its sides are read where they lie, which saves XLA's copies.
#[derive(Clone, Copy)]
pub(super) struct HostProduct {
    sides: [Origin; 2],
    form: Form,
}

impl HostProduct {
    /// That of `operands` in `dtype`, whose `terms` are letters. Its dimensions are those of `batch`,
    /// then each operand's own. There is none if the kernel does not suit.
    pub(super) fn new(
        operands: [Tensor<'_>; 2],
        dtype: DType,
        terms: [&str; 2],
        [batch, summed]: [&str; 2],
    ) -> Option<Self> {
        let graph = operands[0].graph;
        // XLA's own bfloat16 is slower at any size.
        let rounds = dtype == DType::Bf16;
        let is_large = operands.iter().any(|it| it.shape().elements() >= LEAST_ELEMENTS);
        if !graph.has_host_kernels || !(rounds || dtype == DType::F32 && is_large) {
            return None;
        }
        let side = |at: usize| {
            let rest = terms[at].strip_prefix(batch)?;
            let is_transposed = !rest.ends_with(summed);
            let first = if is_transposed {
                rest.starts_with(summed).then_some(summed.len())?
            } else {
                rest.len() - summed.len()
            };
            let dims = operands[at].dims();
            let ends = [0, batch.len(), batch.len() + first, dims.len()];
            let [batch, rows, columns]: [usize; 3] =
                [0, 1, 2].map(|at| dims[ends[at]..ends[at + 1]].iter().product());
            let is_readable = match operands[at].dtype() {
                DType::Bf16 => rounds && columns.is_multiple_of(2),
                other => other == DType::F32,
            };
            let [lines, depth] = if is_transposed { [columns, rows] } else { [rows, columns] };
            (is_readable && !dims.is_empty()).then_some(Side { batch, lines, depth, is_transposed })
        };
        let left = side(0)?;
        let right = side(1)?;
        let origin = |operand: Tensor<'_>| {
            let known = graph.origins.borrow().get(&operand.value).copied();
            known.unwrap_or_else(|| Origin {
                stack: operand.value,
                index: graph.scalar(DType::U32, 0.0).value,
            })
        };
        let sides = operands.map(origin);
        let weights = graph.weights.borrow();
        let form = Form {
            batch: left.batch,
            lines: [left.lines, right.lines],
            depth: left.depth,
            is_transposed: [left.is_transposed, right.is_transposed],
            rounds,
            is_weights: [0, 1].map(|at| {
                weights.contains(&operands[at].value) || weights.contains(&sides[at].stack)
            }),
            adds: false,
            result_entry: 0,
        };
        Some(Self { sides, form })
    }

    /// In float32. It has no gradient.
    pub(super) fn compute<'g>(self, graph: &'g Graph, dims: &[usize]) -> Tensor<'g> {
        Tensor::call(product::NAME, &self.operands(graph.scalar(DType::U32, 0.0)), dims)
    }

    /// `sums` with the product added from the entry `start` on, in place. It has no gradient.
    pub(super) fn add_to<'g>(self, sums: Tensor<'g>, start: Tensor<'g>) -> Tensor<'g> {
        let result_entry = sums.dims()[1..].iter().product();
        let adding = Self { form: Form { adds: true, result_entry, ..self.form }, ..self };
        Tensor::call_in_place(product::NAME, &adding.operands(start), [sums])[0]
    }

    fn operands(self, result_start: Tensor<'_>) -> [Tensor<'_>; 6] {
        let graph = result_start.graph;
        let [left, right] = self.sides.map(|side| graph.tensor(side.stack));
        let [left_start, right_start] = self.sides.map(|side| graph.tensor(side.index));
        let form = graph.vector(DType::U32, &self.form.words().map(|word| word as f64));
        [left, right, form, left_start, right_start, result_start]
    }
}

struct Side {
    batch: usize,
    lines: usize,
    depth: usize,
    is_transposed: bool,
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
