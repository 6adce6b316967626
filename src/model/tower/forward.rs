//! From positions to predictions, for training and for play.
//!
//! The blocks are written out, not looped over: some pool and some do not, and each has statistics.

use std::collections::BTreeMap;

use super::TowerShape;
use super::shape::PLANES;
use crate::DType;
use crate::device_kernels::{BoardKernels, unpack_bits};
use crate::hlo::Tensor;
use crate::model::evaluator::{BoardNetwork, NamedTensors, Widths};
use crate::model::weights;
use crate::shard::DATA;
use crate::spmd::{Layout, ShardMap};

const EPSILON: f64 = 1e-5;

/// The one scalar is what the komi adds to the lead of the side to move.
impl BoardNetwork for TowerShape {
    fn widths(&self) -> Widths {
        let points = self.points();
        let (dtype, words) = match self.game {
            Some(_) => (DType::F32, points * self.planes),
            None => (DType::U32, points),
        };
        let owners = if self.ownership { points } else { 0 };
        Widths { dtype, words, scalars: 1, actions: self.actions(), owners }
    }

    fn channel_step(&self) -> usize {
        self.filters
    }

    /// They are trained and published in float32, which the workers fold and round.
    fn layouts(&self) -> Vec<Layout> {
        weights::layouts(&self.parameters())
    }

    fn fold<'g>(
        &self,
        map: &'g ShardMap,
        kernels: BoardKernels,
        weights: Vec<Tensor<'g>>,
    ) -> NamedTensors<'g> {
        let named = self.parameters().into_iter().map(|it| it.name).zip(weights);
        Tower::new(map, self, kernels, named).fold()
    }

    fn predict<'g>(
        &self,
        map: &'g ShardMap,
        kernels: BoardKernels,
        folded: NamedTensors<'g>,
        inputs: [Tensor<'g>; 2],
    ) -> Tensor<'g> {
        let found = Tower::new(map, self, kernels, folded).predict(inputs);
        let owners = found.ownership.map(Tensor::tanh);
        Tensor::concatenate(
            &[&[found.logits, found.value, found.lead], owners.as_slice()].concat(),
            1,
        )
    }
}

/// All for the side to move.
pub(crate) struct Predictions<'g> {
    /// `[positions, actions]`
    pub(crate) logits: Tensor<'g>,
    /// `[positions, 1]`, from -1 to 1.
    pub(crate) value: Tensor<'g>,
    /// `[positions, points]`, before their `tanh`.
    pub(crate) ownership: Option<Tensor<'g>>,
    /// `[positions, 1]`: the area that the ownership predicts, after komi.
    pub(crate) lead: Tensor<'g>,
}

pub(crate) struct Tower<'a, 'g> {
    map: &'g ShardMap,
    shape: &'a TowerShape,
    kernels: BoardKernels,
    tensors: NamedTensors<'g>,
    /// In training, what each running statistic came to in this batch.
    measured: Option<NamedTensors<'g>>,
}

impl<'a, 'g> Tower<'a, 'g> {
    /// For play, `tensors` are those of [`Tower::fold`].
    pub(crate) fn new(
        map: &'g ShardMap,
        shape: &'a TowerShape,
        kernels: BoardKernels,
        tensors: impl IntoIterator<Item = (String, Tensor<'g>)>,
    ) -> Self {
        Self { map, shape, kernels, tensors: tensors.into_iter().collect(), measured: None }
    }

    /// The parameters for play: each 3x3 unit becomes prepared filters and a bias.
    fn fold(mut self) -> NamedTensors<'g> {
        for unit in self.shape.units() {
            let (scale, bias) = self.affine(&unit, self.running(&unit));
            let filters = self.kernels.prepare(self.filters(&unit) * scale, self.shape.board());
            self.tensors.retain(|name, _| !name.starts_with(&format!("{unit}.")));
            self.tensors
                .extend([(format!("{unit}.filters"), filters), (format!("{unit}.bias"), bias)]);
        }
        self.tensors
    }

    /// As [`Tower::predict`], but normalised over the batch on all devices. It also returns the
    /// batch's statistics, by their parameters' names.
    pub(crate) fn train(mut self, inputs: [Tensor<'g>; 2]) -> (Predictions<'g>, NamedTensors<'g>) {
        self.measured = Some(BTreeMap::new());
        (self.predict(inputs), self.measured.unwrap_or_default())
    }

    fn predict(&mut self, [points, komi]: [Tensor<'g>; 2]) -> Predictions<'g> {
        let shape = self.shape;
        let positions = points.dims()[0];
        let mut trunk = self.unit("stem", self.planes(points), None);
        for block in 0..shape.blocks {
            let inner = self.unit(&format!("blocks.{block}.first"), trunk, None);
            if shape.pools_in(block) {
                let pooled = self.dense(&format!("blocks.{block}.pooled"), self.pool(inner));
                trunk = trunk + self.kernels.repeat(pooled, &trunk.dims());
            }
            trunk = self.unit(&format!("blocks.{block}.second"), inner, Some(trunk));
        }

        let ownership = shape.ownership.then(|| self.per_point("ownership.points", trunk));
        let lead = ownership.map_or(komi, |it| it.stop_gradient().tanh().row_sum() + komi);
        let (logits, hidden) = if shape.game.is_some() {
            let planes = trunk.dot(self.get("head.unit", "weight"), "byxi,oi->byxo");
            let planes = self.normalize("head.unit", planes).relu();
            let features = planes.reshape(&[positions, planes.shape().elements() / positions]);
            let mut logits = self.dense("policy.output", features);
            if shape.plays_on_points() {
                logits =
                    logits + padded(self.per_point("policy.points", trunk), 1, shape.actions());
            }
            (logits, self.dense("value.hidden", features).relu())
        } else if shape.pooling {
            let features = [self.pool(trunk), lead * (2.0 / shape.size as f64)];
            let hidden = self.dense("value.hidden", Tensor::concatenate(&features, 1)).relu();
            let moves =
                [self.per_point("policy.points", trunk), self.dense("policy.output", hidden)];
            (Tensor::concatenate(&moves, 1), hidden)
        } else {
            let [policy, value] = ["policy.unit", "value.unit"].map(|unit| {
                let planes = trunk.dot(self.get(unit, "weight"), "byxi,oi->byxo");
                let planes = self.normalize(unit, planes).relu().transpose(&[0, 3, 1, 2]);
                planes.reshape(&[positions, planes.shape().elements() / positions])
            });
            (self.dense("policy.output", policy), self.dense("value.hidden", value).relu())
        };
        let mut value = self.dense("value.output", hidden).tanh();
        if shape.value_is_blacks {
            let black_moves = (points.slice(1, 0..1) >> (PLANES - 1) as f64) & 1.0;
            value = value * (black_moves.convert(DType::F32) * 2.0 - 1.0);
        }
        Predictions { logits, value, ownership, lead }
    }

    fn get(&self, layer: &str, part: &str) -> Tensor<'g> {
        self.tensors[&format!("{layer}.{part}")]
    }

    /// The input as `[positions, height, width, planes]`, with planes of zeros for the kernels.
    fn planes(&self, words: Tensor<'g>) -> Tensor<'g> {
        let [height, width] = self.shape.board();
        if self.shape.game.is_none() {
            return unpack_bits(words, [height, width], self.padded_planes());
        }
        let planes = words.reshape(&[words.dims()[0], height, width, self.shape.planes]);
        padded(planes, 3, self.padded_planes())
    }

    fn padded_planes(&self) -> usize {
        self.shape.planes.next_multiple_of(BoardKernels::CHANNEL_STEP)
    }

    fn filters(&self, unit: &str) -> Tensor<'g> {
        let filters = self.get(unit, "weight");
        if unit == "stem" { padded(filters, 2, self.padded_planes()) } else { filters }
    }

    fn unit(&mut self, unit: &str, boards: Tensor<'g>, skip: Option<Tensor<'g>>) -> Tensor<'g> {
        if self.measured.is_none() {
            let operands = [boards, self.get(unit, "filters"), self.get(unit, "bias")];
            return self.kernels.convolve_and_rectify(operands, skip);
        }
        let sum = self.normalize(unit, self.kernels.convolve(boards, self.filters(unit)));
        skip.map_or(sum, |skip| sum + skip).relu()
    }

    fn running(&self, unit: &str) -> [Tensor<'g>; 2] {
        ["running_mean", "running_var"].map(|part| self.get(unit, part))
    }

    /// The normalisation as a factor and a term.
    fn affine(&self, unit: &str, [mean, variance]: [Tensor<'g>; 2]) -> (Tensor<'g>, Tensor<'g>) {
        let scale = self.get(unit, "scale") * (variance + EPSILON).rsqrt();
        (scale, self.get(unit, "shift") - mean * scale)
    }

    fn normalize(&mut self, unit: &str, boards: Tensor<'g>) -> Tensor<'g> {
        let dims = boards.dims();
        let mut statistics = self.running(unit);
        if let Some(measured) = &mut self.measured {
            let count = (dims[0] * self.shape.points() * self.map.mesh().size(&[DATA])) as f64;
            let sums = [boards, boards * boards].map(|it| self.kernels.sum(it, 1));
            let means = self.map.all_sum(Tensor::concatenate(&sums, 0), &[DATA]) / count;
            let [mean, square] = [0, 1].map(|at| means.slice(0, at..at + 1).reshape(&dims[3..]));
            statistics = [mean, (square - mean * mean).relu()];
            measured.insert(format!("{unit}.running_mean"), statistics[0]);
            measured.insert(format!("{unit}.running_var"), statistics[1]);
        }
        let (scale, shift) = self.affine(unit, statistics);
        let [scale, shift] = [scale, shift].map(|it| self.kernels.repeat(it.unsqueeze(0), &dims));
        boards * scale + shift
    }

    fn pool(&self, boards: Tensor<'g>) -> Tensor<'g> {
        self.kernels.sum(boards, boards.dims()[0]) / self.shape.points() as f64
    }

    fn dense(&self, layer: &str, rows: Tensor<'g>) -> Tensor<'g> {
        let product = rows.dot(self.get(layer, "weight"), "bi,oi->bo");
        self.tensors.get(&format!("{layer}.bias")).map_or(product, |&bias| product + bias)
    }

    /// A dense layer with one output, at each point.
    fn per_point(&self, layer: &str, boards: Tensor<'g>) -> Tensor<'g> {
        let positions = boards.dims()[0];
        let points = self.shape.points();
        let rows = boards.reshape(&[positions * points, self.shape.filters]);
        self.dense(layer, rows).reshape(&[positions, points])
    }
}

/// `tensor`, with zeros up to the `size` of its dimension `dim`.
fn padded(tensor: Tensor<'_>, dim: usize, size: usize) -> Tensor<'_> {
    let mut dims = tensor.dims();
    dims[dim] = size - dims[dim];
    if dims[dim] == 0 {
        return tensor;
    }
    Tensor::concatenate(&[tensor, tensor.constant(0.0).broadcast(&dims)], dim)
}
