//! Evaluating batches of positions on the devices, with any network for a board game.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Precision, Weights};
use crate::DType;
use crate::device_kernels::BoardKernels;
use crate::error::{Error, Result};
use crate::hlo::Tensor;
use crate::pjrt::{as_bytes, as_bytes_mut};
use crate::shard::{DATA, Spec};
use crate::spmd::{Array, Compiled, Devices, Layout, Program, ShardMap};

pub(crate) type NamedTensors<'g> = BTreeMap<String, Tensor<'g>>;

/// What a network takes and gives for each position.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Widths {
    /// `U32` for a word of bits at each point, or `F32` for each point's planes.
    pub(crate) dtype: DType,
    /// The words that describe the board, and the floats that describe the whole position.
    pub(crate) words: usize,
    pub(crate) scalars: usize,
    pub(crate) actions: usize,
    /// The points whose owner it predicts: all, or none.
    pub(crate) owners: usize,
}

/// What a network says of one position, for the player to move and as the network saw the board.
pub(crate) struct Prediction<'r> {
    pub(crate) logits: &'r [f32],
    pub(crate) value: f32,
    /// In points after komi. It means something only with `owners`.
    pub(crate) lead: f32,
    /// From -1 to 1.
    pub(crate) owners: &'r [f32],
}

impl Widths {
    /// The floats of a [`Prediction`], which come in the order of its fields.
    pub(crate) fn outputs(&self) -> usize {
        self.actions + 2 + self.owners
    }

    pub(crate) fn prediction<'r>(&self, row: &'r [f32]) -> Prediction<'r> {
        let (logits, rest) = row.split_at(self.actions);
        Prediction { logits, value: rest[0], lead: rest[1], owners: &rest[2..] }
    }

    fn layouts(&self, positions: usize) -> [Layout; 2] {
        [(self.dtype, self.words), (DType::F32, self.scalars)]
            .map(|(dtype, width)| Layout::new(dtype, &[positions, width], Spec::new(&[&[DATA]])))
    }
}

/// A kind of network, at one size of board.
pub(crate) trait BoardNetwork {
    fn widths(&self) -> Widths;

    /// A number that divides the channels of all its 3x3 convolutions.
    fn channel_step(&self) -> usize;

    /// Of its weights as they are stored.
    fn layouts(&self) -> Vec<Layout>;

    /// Those weights in the form that is quickest for play.
    fn fold<'g>(
        &self,
        map: &'g ShardMap,
        kernels: BoardKernels,
        weights: Vec<Tensor<'g>>,
    ) -> NamedTensors<'g>;

    /// From the words and the scalars of a batch to its predictions, a row each.
    fn predict<'g>(
        &self,
        map: &'g ShardMap,
        kernels: BoardKernels,
        folded: NamedTensors<'g>,
        inputs: [Tensor<'g>; 2],
    ) -> Tensor<'g>;

    /// The fastest on `devices`.
    fn kernels(&self, devices: &Devices, precision: Precision) -> BoardKernels {
        let map = ShardMap::for_devices(devices);
        let precision = precision.narrow_if(!devices.client().is_cpu());
        BoardKernels::choose(map.graph(), self.channel_step(), precision.dtype())
    }
}

/// The programs for one network. Threads share it by reference.
pub(crate) struct Evaluator {
    devices: Devices,
    pub(crate) widths: Widths,
    fold: Compiled,
    /// By batch size.
    programs: BTreeMap<usize, Compiled>,
}

/// One version of the weights, ready for play.
pub(crate) struct Prepared(Vec<Array>);

/// A batch on the host, with a row of each array for each position. Use it again and again.
#[derive(Default)]
pub(crate) struct PositionBatch {
    pub(crate) words: Vec<u32>,
    pub(crate) scalars: Vec<f32>,
    pub(crate) outputs: Vec<f32>,
    /// The time spent from the upload to the download.
    pub(crate) device_time: Duration,
}

impl Evaluator {
    /// Compiles for batches of up to `most` positions, and with `halvings` for smaller ones.
    pub(crate) fn new(
        devices: &Devices,
        network: &dyn BoardNetwork,
        precision: Precision,
        most: usize,
        halvings: u32,
    ) -> Result<Self> {
        let mesh = devices.mesh();
        let kernels = network.kernels(devices, precision);
        let sizes = (0..=halvings).rev().map(|it| most.div_ceil(1 << it));
        let mut sizes: Vec<_> = sizes.map(|it| it.next_multiple_of(mesh.devices())).collect();
        sizes.dedup();
        let (fold, programs) =
            Self::programs(|| ShardMap::for_devices(devices), network, kernels, &sizes)?;
        let compile = |(size, program)| Ok((size, devices.compile(&program)?));
        let programs = sizes.into_iter().zip(programs).map(compile).collect::<Result<_>>()?;
        let fold = devices.compile(&fold)?;
        Ok(Self { devices: devices.clone(), widths: network.widths(), fold, programs })
    }

    /// The program that prepares weights, and the one for each of the batch `sizes`.
    pub(crate) fn programs(
        new_map: impl Fn() -> ShardMap,
        network: &dyn BoardNetwork,
        kernels: BoardKernels,
        sizes: &[usize],
    ) -> Result<(Program, Vec<Program>)> {
        let fold = &new_map();
        let folded = network.fold(fold, kernels, fold.inputs(&network.layouts())?);
        folded.values().for_each(|&tensor| fold.output(tensor, Spec::default()));
        let prepared: Vec<_> =
            folded.values().map(|it| Layout::replicated(it.dtype(), &it.dims())).collect();
        let program = |&size: &usize| {
            let map = &new_map();
            let named = folded.keys().cloned().zip(map.inputs(&prepared)?).collect();
            let [words, scalars] = network.widths().layouts(size);
            let inputs = [map.input(&words)?, map.input(&scalars)?];
            map.output(network.predict(map, kernels, named, inputs), Spec::new(&[&[DATA]]));
            Ok(map.program())
        };
        Ok((fold.program(), sizes.iter().map(program).collect::<Result<_>>()?))
    }

    pub(crate) fn prepare(&self, weights: &Weights) -> Result<Prepared> {
        let (arrays, completion) = self.fold.run(weights.arrays().map(Array::lend).collect())?;
        completion.wait()?;
        Ok(Prepared(arrays))
    }

    /// Fills in the outputs of `batch`, which has at most as many positions as were compiled for.
    pub(crate) fn compute(&self, prepared: &Prepared, batch: &mut PositionBatch) -> Result<()> {
        let PositionBatch { words, scalars, outputs, device_time } = batch;
        let widths = &self.widths;
        let count = scalars.len() / widths.scalars;
        let fitting = self.programs.range(count..).next();
        let (&size, program) =
            fitting.ok_or_else(|| Error::invalid(format!("{count} positions are too many")))?;
        words.resize(size * widths.words, 0);
        scalars.resize(size * widths.scalars, 0.0);
        outputs.resize(size * widths.outputs(), 0.0);

        let started = Instant::now();
        let [word_layout, scalar_layout] = widths.layouts(size);
        let inputs = [
            self.devices.scatter(&word_layout, as_bytes(words))?,
            self.devices.scatter(&scalar_layout, as_bytes(scalars))?,
        ];
        let (results, _) =
            program.run(prepared.0.iter().chain(&inputs).map(Array::lend).collect())?;
        results[0].gather(as_bytes_mut(outputs))?;
        *device_time += started.elapsed();
        outputs.truncate(count * widths.outputs());
        Ok(())
    }

    /// Answers the question of [`PositionBatch::compute_elsewhere`].
    pub(crate) fn answer<'b>(
        &self,
        prepared: &Prepared,
        question: &[u8],
        batch: &'b mut PositionBatch,
    ) -> Result<&'b [u8]> {
        let (all, _) = question.as_chunks();
        let count = all.len() / (self.widths.words + self.widths.scalars);
        let (scalars, words) = all.split_at(count * self.widths.scalars);
        batch.scalars = scalars.iter().copied().map(f32::from_le_bytes).collect();
        batch.words = words.iter().copied().map(u32::from_le_bytes).collect();
        self.compute(prepared, batch).map(|()| as_bytes(&batch.outputs))
    }
}

impl PositionBatch {
    /// As [`Evaluator::compute`], by another process: `ask` brings its [`Evaluator::answer`].
    pub(crate) fn compute_elsewhere(
        &mut self,
        ask: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let answer = ask([as_bytes(&self.scalars), as_bytes(&self.words)].concat())?;
        self.outputs = answer.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Ok(())
    }
}
