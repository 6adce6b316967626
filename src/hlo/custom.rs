//! Kernels from outside the compiler, and gradients that are given by hand.

use std::rc::Rc;

use super::graph::{Gradient, Kind, Node, Tensor};
use super::{JointPullback, Pullback, list};
use crate::{DType, Shape};

/// Only its first input is printed, so the others can stand for what a gradient depends on.
pub(super) const RESHAPE: &str = "reshape";
pub(super) const CUSTOM_CALL: &str = "custom_call";
const FFI: &str = "api_version = 4 : i32, backend_config = {}";

impl<'g> Tensor<'g> {
    /// Calls the host's kernel that is registered as `target`. It has no gradient.
    pub(crate) fn call(target: &str, operands: &[Self], dims: &[usize]) -> Self {
        Self::call_for_several(target, operands, [dims])[0]
    }

    /// As [`Tensor::call`], for a kernel with several results.
    pub(crate) fn call_for_several<const N: usize>(
        target: &str,
        operands: &[Self],
        dims: [&[usize]; N],
    ) -> [Self; N] {
        let shapes = dims.map(|dims| Shape::new(DType::F32, dims));
        let results = Self::call_with(target, FFI, operands, shapes.into());
        std::array::from_fn(|at| results[at])
    }

    /// As [`Tensor::call`], for a kernel that changes the `updated` arrays in place.
    pub(crate) fn call_in_place<const N: usize>(
        target: &str,
        operands: &[Self],
        updated: [Self; N],
    ) -> [Self; N] {
        let alias = |at: usize| {
            format!(
                "#stablehlo.output_operand_alias<output_tuple_indices = [{}], operand_index = {}, \
                 operand_tuple_indices = []>",
                list((N > 1).then_some(at)),
                operands.len() + at
            )
        };
        let attributes = format!("{FFI}, output_operand_aliases = [{}]", list((0..N).map(alias)));
        let shapes = updated.map(Self::shape);
        let results =
            Self::call_with(target, &attributes, &[operands, &updated].concat(), shapes.into());
        std::array::from_fn(|at| results[at])
    }

    /// Calls `target` on row-major arrays, with more `attributes`. It has no gradient.
    pub(crate) fn call_with(
        target: &str,
        attributes: &str,
        operands: &[Self],
        results: Vec<Shape>,
    ) -> Vec<Self> {
        let details = format!(
            "{{call_target_name = \"{target}\", {attributes}, operand_layouts = [{}], \
             result_layouts = [{}]}}",
            list(operands.iter().map(|operand| row_major(operand.rank()))),
            list(results.iter().map(|result| row_major(result.dims().len()))),
        );
        let kind = Kind::Op { name: CUSTOM_CALL, details, gradient: Gradient::Undefined };
        let graph = operands[0].graph;
        graph.push(Node { inputs: graph.values(operands), results, kind })
    }

    /// The same value, as a function of `inputs` whose gradient `rule` gives.
    pub(crate) fn with_gradient(
        self,
        inputs: &[Self],
        rule: impl for<'a> Fn(&Pullback<'a>) -> Tensor<'a> + 'static,
    ) -> Self {
        self.with_gradients(inputs, move |at| at.each(&rule))
    }

    /// As [`Tensor::with_gradient`], with one call of `rule` for `inputs` whose gradients share most
    /// of their work. Those that it only needs to know go last, and get no cotangent.
    pub(crate) fn with_gradients(
        self,
        inputs: &[Self],
        rule: impl for<'a> Fn(JointPullback<'a>) -> Vec<Option<Tensor<'a>>> + 'static,
    ) -> Self {
        let gradient = Gradient::Rule(Rc::new(move |at| {
            let (inputs, wanted) = (at.inputs[1..].to_vec(), at.wanted[1..].to_vec());
            [vec![None], rule(JointPullback { inputs, wanted, ..at })].concat()
        }));
        let inputs = [&[self.stop_gradient()], inputs].concat();
        self.graph.op(RESHAPE, &inputs, String::new(), self.shape(), gradient)
    }
}

fn row_major(rank: usize) -> String {
    format!("dense<[{}]> : tensor<{rank}xindex>", list((0..rank).rev()))
}
