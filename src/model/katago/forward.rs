//! From positions to predictions. Each size of board is compiled apart, so no point needs a mask.

use super::layers::{Activation, Block, Dense, Norm, TensorId};
use super::{GLOBALS, KataGoNetwork};
use crate::DType;
use crate::device_kernels::BoardKernels;
use crate::hlo::Tensor;
use crate::model::evaluator::{BoardNetwork, NamedTensors, Widths};
use crate::spmd::{Layout, ShardMap};

/// A network on a board of one size.
pub(crate) struct OnBoard<'n> {
    pub(crate) network: &'n KataGoNetwork,
    pub(crate) size: usize,
}

impl OnBoard<'_> {
    /// Whether the kernels for 3x3 convolutions take this tensor. The stem has too few inputs.
    fn is_for_kernels(&self, tensor: TensorId) -> bool {
        let is_3x3 = matches!(self.network.tensors[tensor].dims[..], [3, 3, _, _]);
        is_3x3 && tensor != self.network.layers.stem
    }
}

impl BoardNetwork for OnBoard<'_> {
    fn widths(&self) -> Widths {
        let points = self.size * self.size;
        let dtype = DType::U32;
        Widths { dtype, words: points, scalars: GLOBALS, actions: points + 1, owners: points }
    }

    fn channel_step(&self) -> usize {
        let tensors = self.network.tensors.iter().enumerate();
        let filters = tensors.filter(|&(id, _)| self.is_for_kernels(id));
        let channels = filters.fold(1 << 12, |all, (_, it)| all | it.dims[2] | it.dims[3]);
        1 << channels.trailing_zeros()
    }

    fn layouts(&self) -> Vec<Layout> {
        self.network.layouts()
    }

    fn fold<'g>(
        &self,
        _: &'g ShardMap,
        kernels: BoardKernels,
        weights: Vec<Tensor<'g>>,
    ) -> NamedTensors<'g> {
        let prepare = |(id, tensor)| match self.is_for_kernels(id) {
            true => kernels.prepare(tensor, [self.size; 2]),
            false => tensor,
        };
        let names = (0..).map(|id: TensorId| format!("{id:08}"));
        names.zip(weights.into_iter().enumerate().map(prepare)).collect()
    }

    fn predict<'g>(
        &self,
        _: &'g ShardMap,
        kernels: BoardKernels,
        folded: NamedTensors<'g>,
        [words, globals]: [Tensor<'g>; 2],
    ) -> Tensor<'g> {
        let pass = ForwardPass { board: self, kernels, tensors: folded.into_values().collect() };
        let layers = &self.network.layers;
        let from_globals = pass.multiply(globals, layers.from_globals);
        let filters = pass.tensors[layers.stem];
        // A 1x1 convolution is stored as a matrix.
        let filters =
            if filters.dims().len() == 2 { filters.unsqueeze(0).unsqueeze(0) } else { filters };
        let stem = kernels.convolve_bits([words, filters, from_globals], [self.size; 2]);
        let trunk = pass.normalize(pass.blocks(stem, &layers.blocks), &layers.last_norm);
        let [value, lead, ownership] = pass.value_head(trunk);
        Tensor::concatenate(&[pass.policy_head(trunk), value, lead, ownership], 1)
    }
}

/// Boards are `[positions, size, size, channels]`, and rows `[positions, channels]`.
struct ForwardPass<'a, 'g> {
    board: &'a OnBoard<'a>,
    kernels: BoardKernels,
    tensors: Vec<Tensor<'g>>,
}

impl<'g> ForwardPass<'_, 'g> {
    fn blocks(&self, input: Tensor<'g>, blocks: &[Block]) -> Tensor<'g> {
        blocks.iter().fold(input, |trunk, block| {
            let first = |filters| self.unit(trunk, None, &block.first_norm, filters, None);
            let bias = block.pooling.as_ref().map(|pooling| {
                self.multiply(self.pool(first(pooling.convolution), &pooling.norm), pooling.to_bias)
            });
            // A block that pools has no inner ones, so its bias can wait for the second norm.
            let middle = self.blocks(first(block.first), &block.inner);
            self.unit(middle, bias, &block.second_norm, block.second, Some(trunk))
        })
    }

    /// Adds each position's `bias` to its board, normalises, convolves, and adds `skip`.
    fn unit(
        &self,
        boards: Tensor<'g>,
        bias: Option<Tensor<'g>>,
        norm: &Norm,
        filters: TensorId,
        skip: Option<Tensor<'g>>,
    ) -> Tensor<'g> {
        if self.board.is_for_kernels(filters) && matches!(norm.activation, Activation::Relu) {
            let scale = self.tensors[norm.scale];
            let shift = self.tensors[norm.bias].unsqueeze(0);
            let shift = bias.map_or(shift, |bias| bias * scale + shift);
            let operands = [boards, self.tensors[filters], scale, shift];
            return self.kernels.normalize_and_convolve(operands, skip);
        }
        let boards = bias.map_or(boards, |bias| add_to_points(boards, bias));
        let convolved = self.convolve(self.normalize(boards, norm), filters);
        skip.map_or(convolved, |skip| skip + convolved)
    }

    fn policy_head(&self, trunk: Tensor<'g>) -> Tensor<'g> {
        let head = &self.board.network.layers.policy;
        let pooled = self.pool(self.convolve(trunk, head.pooling.convolution), &head.pooling.norm);
        let bias = self.multiply(pooled, head.pooling.to_bias);
        let boards = self.convolve(trunk, head.convolution);
        let points = self.unit(boards, Some(bias), &head.norm, head.to_points, None);
        let hidden = head.pass_hidden.as_ref().map_or(pooled, |layer| self.dense(pooled, layer));
        let pass = self.multiply(hidden, head.to_pass).slice(1, 0..1);
        Tensor::concatenate(&[first_channel(points), pass], 1)
    }

    /// The value, the lead and the ownership.
    fn value_head(&self, trunk: Tensor<'g>) -> [Tensor<'g>; 3] {
        let head = &self.board.network.layers.value;
        let boards = self.normalize(self.convolve(trunk, head.convolution), &head.norm);
        let mean = self.mean(boards);
        let size = self.centred_size();
        let pooled = Tensor::concatenate(&[mean, mean * size, mean * (size * size - 0.1)], 1);
        let hidden = self.dense(pooled, &head.hidden);
        let results = self.dense(hidden, &head.results);
        // Under superko every game has a result, so this is the chance of a win minus that of a loss.
        let value = ((results.slice(1, 0..1) - results.slice(1, 1..2)) * 0.5).tanh();
        let lead = self.dense(hidden, &head.scores).slice(1, 2..3) * f64::from(head.lead_points);
        [value, lead, first_channel(self.convolve(boards, head.to_ownership)).tanh()]
    }

    /// Each channel's mean, that mean scaled by the board's size, and its maximum.
    fn pool(&self, boards: Tensor<'g>, norm: &Norm) -> Tensor<'g> {
        let boards = self.normalize(boards, norm);
        let [positions, rows, columns, channels] = boards.sizes();
        let points = boards.reshape(&[positions, rows * columns, channels]).transpose(&[0, 2, 1]);
        let most = points.row_max().reshape(&[positions, channels]);
        let mean = self.mean(boards);
        Tensor::concatenate(&[mean, mean * self.centred_size(), most], 1)
    }

    fn mean(&self, boards: Tensor<'g>) -> Tensor<'g> {
        self.kernels.sum(boards, boards.dims()[0]) / self.board.size.pow(2) as f64
    }

    fn centred_size(&self) -> f64 {
        (self.board.size as f64 - 14.0) / 10.0
    }

    fn convolve(&self, boards: Tensor<'g>, filters: TensorId) -> Tensor<'g> {
        let weights = self.tensors[filters];
        if self.board.is_for_kernels(filters) {
            return self.kernels.convolve_prepared(boards, weights);
        }
        let [inputs, outputs] = weights.dims()[..] else { return boards.convolve(weights) };
        let [positions, rows, columns, _] = boards.sizes();
        let points = boards.reshape(&[positions * rows * columns, inputs]);
        self.multiply(points, filters).reshape(&[positions, rows, columns, outputs])
    }

    fn multiply(&self, rows: Tensor<'g>, matrix: TensorId) -> Tensor<'g> {
        rows.dot(self.tensors[matrix], "bi,io->bo")
    }

    fn dense(&self, rows: Tensor<'g>, layer: &Dense) -> Tensor<'g> {
        activate(self.multiply(rows, layer.matrix) + self.tensors[layer.bias], layer.activation)
    }

    fn normalize(&self, boards: Tensor<'g>, norm: &Norm) -> Tensor<'g> {
        activate(boards * self.tensors[norm.scale] + self.tensors[norm.bias], norm.activation)
    }
}

fn activate(input: Tensor<'_>, activation: Activation) -> Tensor<'_> {
    match activation {
        Activation::Identity => input,
        Activation::Relu => input.relu(),
        Activation::Mish => {
            // x · tanh(log(1 + eˣ)), with one exponential. Past 20 the fraction is 1.
            let power = input.minimum(input.full_like(20.0)).exp();
            let product = power * (power + 2.0);
            input * product / (product + 2.0)
        }
    }
}

fn add_to_points<'g>(boards: Tensor<'g>, rows: Tensor<'g>) -> Tensor<'g> {
    boards + rows.unsqueeze(1).unsqueeze(1).broadcast(&boards.dims())
}

/// As `[positions, points]`.
fn first_channel(boards: Tensor<'_>) -> Tensor<'_> {
    let [positions, rows, columns, _] = boards.sizes();
    boards.slice(3, 0..1).reshape(&[positions, rows * columns])
}
