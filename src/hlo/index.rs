//! Reading and writing at computed places.
//!
//! `indices` is `[.., k]`: its last dimension holds a place in the table's first `k` dimensions.

use super::graph::{Gradient, Tensor};
use super::host::Origin;
use super::list;
use super::print::{combiner, integers};
use crate::Shape;

impl<'g> Tensor<'g> {
    /// The entries of this table at `indices`, shaped `[.., k]` for places in its first `k`
    /// dimensions. A place outside the table reads the nearest entry, and gets no gradient.
    pub fn take(self, indices: Self) -> Self {
        let (table, (places, depth)) = (self.dims(), indices.places_and_depth());
        let dims = [&places, &table[depth..]].concat();
        let sizes = [&vec![1; depth], &table[depth..]].concat();
        let details = format!(
            "{{dimension_numbers = #stablehlo.gather<offset_dims = [{}], collapsed_slice_dims = \
             [{indexed}], start_index_map = [{indexed}], index_vector_dim = {}>, slice_sizes = {}}}",
            list(places.len()..dims.len()),
            places.len(),
            integers(sizes),
            indexed = list(0..depth),
        );
        let gradient = Gradient::rule(|at| {
            let add = combiner("add", at.cotangent.dtype());
            at.inputs[0].full_like(0.0).scatter(at.inputs[1], at.cotangent, &add)
        });
        let shape = Shape::new(self.dtype(), &dims);
        self.graph.op("gather", &[self, indices], details, shape, gradient)
    }

    /// This table with `entries` at `indices`, which are as for [`Tensor::take`]. Places outside
    /// the table are skipped. It has no gradient.
    pub fn put(self, indices: Self, entries: Self) -> Self {
        let scalar = Shape::new(self.dtype(), &[]);
        let replace = format!(
            "({{ ^bb0(%old: {scalar}, %new: {scalar}): stablehlo.return %new : {scalar} }})"
        );
        self.scatter(indices, entries, &replace)
    }

    /// So many entries along the first dimension, from the scalar `start` on. A window that would
    /// pass the end is moved back. It has no gradient.
    pub(crate) fn window(self, start: Self, size: usize) -> Self {
        let shape = Shape::new(self.dtype(), &[&[size], &self.dims()[1..]].concat());
        let details = format!("{{slice_sizes = {}}}", integers(shape.dims().iter().copied()));
        let inputs = [vec![self], self.corner(start)].concat();
        let window = self.graph.op("dynamic_slice", &inputs, details, shape, Gradient::Undefined);
        let origin = Origin { stack: self.value, index: start.value };
        self.graph.origins.borrow_mut().insert(window.value, origin);
        window
    }

    /// This array with `part` in the place of [`Tensor::window`].
    pub(crate) fn with_window(self, start: Self, part: Self) -> Self {
        let inputs = [vec![self, part], self.corner(start)].concat();
        let name = "dynamic_update_slice";
        self.graph.op(name, &inputs, String::new(), self.shape(), Gradient::Undefined)
    }

    /// This array with `term` added to a [`Tensor::window`], or to one entry if it has a dimension less.
    pub(crate) fn add_to_window(self, start: Self, term: Self) -> Self {
        let product = self.graph.host_products.borrow().get(&term.value).copied();
        if let Some(product) = product.filter(|_| self.dtype() == term.dtype()) {
            return product.add_to(self, start);
        }
        let term = if term.rank() < self.rank() { term.unsqueeze(0) } else { term };
        self.with_window(start, self.window(start, term.dims()[0]) + term)
    }

    fn corner(self, start: Self) -> Vec<Self> {
        [vec![start], vec![start.constant(0.0); self.rank() - 1]].concat()
    }

    fn scatter(self, indices: Self, entries: Self, region: &str) -> Self {
        let (places, depth) = indices.places_and_depth();
        assert_eq!(entries.dims(), [&places, &self.dims()[depth..]].concat(), "scattered entries");
        let details = format!(
            "{region} {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{}], \
             inserted_window_dims = [{indexed}], scatter_dims_to_operand_dims = [{indexed}], \
             index_vector_dim = {}>}}",
            list(places.len()..entries.rank()),
            places.len(),
            indexed = list(0..depth),
        );
        let inputs = [self, indices, entries];
        self.graph.op("scatter", &inputs, details, self.shape(), Gradient::Undefined)
    }

    fn places_and_depth(self) -> (Vec<usize>, usize) {
        let mut places = self.dims();
        let depth = places.pop().expect("indices with a last dimension");
        (places, depth)
    }
}
