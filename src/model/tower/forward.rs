//! From positions to predictions, for training and for play.
//!
//! The blocks are written out, not looped over: some pool and some do not, and each has statistics.

use std::collections::BTreeMap;

use super::TowerShape;
use crate::DType;
use crate::device_kernels::BoardKernels;
use crate::go::PLANES;
use crate::hlo::Tensor;
use crate::model::Precision;
use crate::shard::{DATA, Spec};
use crate::spmd::{Devices, Layout, ShardMap};

const EPSILON: f64 = 1e-5;

/// The fastest kernels for `shape` on `devices`.
pub(crate) fn board_kernels(
    devices: &Devices,
    shape: &TowerShape,
    precision: Precision,
) -> BoardKernels {
    let map = ShardMap::for_devices(devices);
    BoardKernels::choose(map.graph(), shape.filters, precision.on(devices).dtype())
}

/// Each point's planes as the bits of a word, and each position's komi for the side to move.
pub(crate) fn input_layouts(shape: &TowerShape, positions: usize) -> [Layout; 2] {
    let split = || Spec::new(&[&[DATA]]);
    let points = Layout::new(DType::U32, &[positions, shape.points()], split());
    [points, Layout::new(DType::F32, &[positions, 1], split())]
}

/// All for the side to move.
pub(crate) struct Predictions<'g> {
    /// `[positions, points + 1]`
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
    tensors: BTreeMap<String, Tensor<'g>>,
    /// In training, what each running statistic came to in this batch.
    measured: Option<BTreeMap<String, Tensor<'g>>>,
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
    pub(super) fn fold(mut self) -> BTreeMap<String, Tensor<'g>> {
        for unit in self.shape.units() {
            let (scale, bias) = self.affine(&unit, self.running(&unit));
            let filters = self.kernels.prepare(self.filters(&unit) * scale, self.shape.size);
            self.tensors.retain(|name, _| !name.starts_with(&format!("{unit}.")));
            self.tensors
                .extend([(format!("{unit}.filters"), filters), (format!("{unit}.bias"), bias)]);
        }
        self.tensors
    }

    /// As [`Tower::predict`], but normalised over the batch on all devices. It also returns the
    /// batch's statistics, by their parameters' names.
    pub(crate) fn train(
        mut self,
        inputs: [Tensor<'g>; 2],
    ) -> (Predictions<'g>, BTreeMap<String, Tensor<'g>>) {
        self.measured = Some(BTreeMap::new());
        (self.predict(inputs), self.measured.unwrap_or_default())
    }

    /// `inputs` are as in [`input_layouts`].
    pub(super) fn predict(&mut self, [points, komi]: [Tensor<'g>; 2]) -> Predictions<'g> {
        let shape = self.shape;
        let positions = points.dims()[0];
        let bits = self.map.graph().iota(DType::U32, &[self.padded_planes()], 0);
        let planes = (points.reshape(&[positions, shape.size, shape.size, 1]) >> bits) & 1.0;
        let mut trunk = self.unit("stem", planes.convert(DType::I32).convert(DType::F32), None);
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
        let (logits, hidden) = if shape.pooling {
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

    fn padded_planes(&self) -> usize {
        self.shape.planes.next_multiple_of(BoardKernels::CHANNEL_STEP)
    }

    fn filters(&self, unit: &str) -> Tensor<'g> {
        let filters = self.get(unit, "weight");
        if unit != "stem" {
            return filters;
        }
        let dims = [3, 3, self.padded_planes() - self.shape.planes, self.shape.filters];
        Tensor::concatenate(&[filters, filters.constant(0.0).broadcast(&dims)], 2)
    }

    fn unit(&mut self, unit: &str, boards: Tensor<'g>, skip: Option<Tensor<'g>>) -> Tensor<'g> {
        if self.measured.is_none() {
            let operands = [boards, self.get(unit, "filters"), self.get(unit, "bias")];
            return self.kernels.convolve_prepared(operands, skip);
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
