//! Kernels in Mosaic, the TPU's own language, as text in its stable form.
//!
//! A kernel runs once for each point of a grid. Its arrays are matrices, of which it sees one block
//! at each point: some whole rows, or a part of a matrix's only row.

mod value;

pub(super) use value::{Block, Point, Value};
use value::{Function, Id};

use crate::hlo::{Tensor, list};
use crate::{DType, Shape};

/// A kernel's call, while it is put together.
#[derive(Default)]
pub(super) struct Call<'g> {
    name: String,
    /// Only the last dimension has an order.
    grid: [usize; 3],
    block_rows: usize,
    /// A vector of integers that is known before any block is fetched, then the inputs.
    operands: Vec<Tensor<'g>>,
    outputs: Vec<Shape>,
    scratch: Vec<Shape>,
    /// For each input and output.
    windows: Vec<Window>,
}

/// What a point sees of an array.
struct Window {
    block: Shape,
    /// The function that says which block.
    locator: String,
}

impl<'g> Call<'g> {
    pub(super) fn new(
        name: &str,
        grid: [usize; 3],
        block_rows: usize,
        prefetched: Tensor<'g>,
    ) -> Self {
        Self { name: name.into(), grid, block_rows, operands: vec![prefetched], ..Self::default() }
    }

    /// All inputs come before the outputs.
    pub(super) fn input(&mut self, array: Tensor<'g>, block: impl Fn(Point<'_>) -> Id) {
        self.input_along(0, array, block);
    }

    /// A `vector` whose blocks are one row each, as long as the others are high.
    pub(super) fn row_input(&mut self, vector: Tensor<'g>, block: impl Fn(Point<'_>) -> Id) {
        self.input_along(1, vector.unsqueeze(0), block);
    }

    fn input_along(&mut self, dim: usize, array: Tensor<'g>, block: impl Fn(Point<'_>) -> Id) {
        assert!(self.outputs.is_empty(), "an input after an output");
        self.operands.push(array);
        self.locate(&array.shape(), dim, block);
    }

    pub(super) fn output(&mut self, shape: Shape, block: impl Fn(Point<'_>) -> Id) {
        self.locate(&shape, 0, block);
        self.outputs.push(shape);
    }

    /// A block of floats that lasts from one point to the next.
    pub(super) fn scratch(&mut self, width: usize) {
        self.scratch.push(Shape::new(DType::F32, &[self.block_rows, width]));
    }

    /// Cuts an array of `shape` into blocks along `dim`.
    fn locate(&mut self, shape: &Shape, dim: usize, block: impl Fn(Point<'_>) -> Id) {
        let function = Function::new(self.operands[0].dims()[0]);
        let mut corner = [function.point().number(0).id(); 2];
        corner[dim] = block(function.point());
        let mut dims = shape.dims().to_vec();
        dims[dim] = self.block_rows;
        let locator = function.print(&format!("block{}", self.windows.len()), &corner, "");
        self.windows.push(Window { block: Shape::new(shape.dtype(), &dims), locator });
    }

    /// `body` gets the blocks of the inputs, the outputs and the scratch.
    pub(super) fn finish(
        self,
        body: impl for<'k> FnOnce(Point<'k>, [&[Block<'k>]; 3]),
    ) -> Vec<Tensor<'g>> {
        let function = Function::new(self.operands[0].dims()[0]);
        let shapes = self.windows.iter().map(|window| &window.block).chain(&self.scratch);
        let block = |it: &Shape| function.block(it.dtype(), [it.dims()[0], it.dims()[1]]);
        let blocks = Vec::from_iter(shapes.map(block));
        let (inputs, rest) = blocks.split_at(self.operands.len() - 1);
        let (outputs, scratch) = rest.split_at(self.outputs.len());
        body(function.point(), [inputs, outputs, scratch]);

        let windows = self.windows.iter().enumerate().map(|(number, window)| {
            let bounds = list(window.block.dims());
            format!("{{transform_indices = @block{number}, window_bounds = array<i64: {bounds}>}}")
        });
        let order = ["parallel", "parallel", "arbitrary"]
            .map(|it| format!("#tpu.dimension_semantics<{it}>"));
        let attributes = format!(
            ", dimension_semantics = [{}], iteration_bounds = array<i64: {}>, scalar_prefetch = 1 : i64, \
             scratch_operands = {} : i64, tpu.core_type = #tpu.core_type<tc>, window_params = [{}]",
            list(order),
            list(self.grid),
            self.scratch.len(),
            list(windows),
        );
        let module = format!(
            "module attributes {{stable_mosaic.version = 9 : i64}} {{\n{}{}}}\n",
            function.print("main", &[], &attributes),
            String::from_iter(self.windows.iter().map(|window| &window.locator[..])),
        );
        let config = serde_json::json!({ "custom_call_config": {
            "body": base64(module.as_bytes()), "serialization_format": 1, "needs_layout_passes": true,
        }});
        let config = config.to_string().replace('"', "\\22");
        let attributes = format!("backend_config = \"{config}\", kernel_name = \"{}\"", self.name);
        Tensor::call_with("tpu_custom_call", &attributes, &self.operands, self.outputs)
    }
}

fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digits = bytes.chunks(3).flat_map(|three| {
        let bits = (0..3).fold(0, |bits, at| bits << 8 | usize::from(*three.get(at).unwrap_or(&0)));
        (0..4)
            .map(move |at| if at > three.len() { b'=' } else { DIGITS[bits >> (18 - 6 * at) & 63] })
    });
    digits.map(char::from).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn base64_gives_the_values_of_rfc_4648() {
        let found = ["", "foob", "fooba", "foobar"].map(|it| super::base64(it.as_bytes()));
        assert_eq!(found, ["", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy"]);
    }
}
