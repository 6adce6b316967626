//! Matrix products.

use super::graph::{Gradient, Tensor};
use super::host::HostProduct;
use super::{Pullback, list};
use crate::{DType, Shape};

pub(super) const DOT: &str = "dot_general";

/// By default a TPU or GPU rounds float32 operands; whoever wants that asks for bfloat16.
pub(super) fn precision(dtype: DType) -> String {
    let level = if dtype == DType::Bf16 { "DEFAULT" } else { "HIGHEST" };
    format!("precision_config = [#stablehlo<precision {level}>, #stablehlo<precision {level}>]")
}

impl<'g> Tensor<'g> {
    /// A product in einsum notation, such as `"ti,oi->to"`. Each letter stands in at least two
    /// of the three terms, and at most once in each.
    pub fn dot(self, other: Self, formula: &str) -> Self {
        assert_eq!(self.dtype(), other.dtype(), "the operands of a product");
        self.dot_in(self.dtype(), other, formula)
    }

    /// [`Tensor::dot`] of both sides rounded to `factors`. The result has this tensor's type.
    pub(crate) fn dot_in(self, factors: DType, other: Self, formula: &str) -> Self {
        self.dot_as([factors, self.dtype()], other, formula)
    }

    /// [`Tensor::dot_in`] with a result of `dtype`, which keeps the float32 sums of bfloat16 products.
    pub(crate) fn dot_as(self, [factors, dtype]: [DType; 2], other: Self, formula: &str) -> Self {
        let terms =
            formula.split_once("->").and_then(|(from, to)| Some((from.split_once(',')?, to)));
        let ((left, right), result) = terms.expect("a formula like ti,oi->to");
        // The product lists the left operand's own dimensions first; swapping may save a transpose.
        let right_leads = result.chars().find(|&it| left.contains(it) != right.contains(it));
        if right_leads.is_some_and(|letter| right.contains(letter)) {
            return other.dot_as([factors, dtype], self, &format!("{right},{left}->{result}"));
        }
        assert_eq!((self.rank(), other.rank()), (left.len(), right.len()), "{left},{right}");
        let letters = |term: &str, keep: &dyn Fn(char) -> bool| -> String {
            term.chars().filter(|&letter| keep(letter)).collect()
        };
        let places = |of: &str, term: &str| -> Vec<usize> {
            of.chars().map(|letter| term.find(letter).expect("a letter in two terms")).collect()
        };
        let batch = letters(result, &|letter| left.contains(letter) && right.contains(letter));
        let summed = letters(left, &|letter| !result.contains(letter));
        let natural = batch.clone()
            + &letters(left, &|letter| !right.contains(letter))
            + &letters(right, &|letter| !left.contains(letter));
        let (both, sizes) = (format!("{left}{right}"), [self.dims(), other.dims()].concat());
        for (letter, size) in both.chars().zip(&sizes) {
            assert_eq!(Some(*size), both.find(letter).map(|at| sizes[at]), "the size of {letter}");
        }
        let dims: Vec<_> = places(&natural, &both).into_iter().map(|at| sizes[at]).collect();

        let details = format!(
            "{{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{}], \
             rhs_batching_dimensions = [{}], lhs_contracting_dimensions = [{}], \
             rhs_contracting_dimensions = [{}]>, {}}}",
            list(places(&batch, left)),
            list(places(&batch, right)),
            list(places(&summed, left)),
            list(places(&summed, right)),
            precision(factors),
        );
        let formulas = [format!("{natural},{right}->{left}"), format!("{natural},{left}->{right}")];
        let rule = rule(factors, formulas);
        let graph = self.graph;
        let product =
            match HostProduct::new([self, other], factors, [left, right], [&batch, &summed]) {
                Some(host) => {
                    let product = host.compute(graph, &dims).with_gradient(&[self, other], rule);
                    graph.host_products.borrow_mut().insert(product.value, host);
                    product.convert(dtype)
                }
                None => {
                    let sides = [self, other].map(|side| side.convert(factors));
                    graph.op(DOT, &sides, details, Shape::new(dtype, &dims), Gradient::rule(rule))
                }
            };
        product.transpose(&places(result, &natural))
    }
}

/// `formulas` take the cotangent and the other operand to each operand's gradient.
fn rule(factors: DType, formulas: [String; 2]) -> impl for<'g> Fn(&Pullback<'g>) -> Tensor<'g> {
    move |at| {
        let dtypes = [factors, at.inputs[at.wanted].dtype()];
        at.cotangent.dot_as(dtypes, at.inputs[1 - at.wanted], &formulas[at.wanted])
    }
}
