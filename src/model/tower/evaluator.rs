//! Evaluating batches of positions on the devices.

use std::collections::BTreeMap;

use super::{Tower, TowerShape, input_layouts};
use crate::device_kernels::BoardKernels;
use crate::error::{Error, ErrorKind, Result};
use crate::go::{Game, Symmetry};
use crate::hlo::Tensor;
use crate::model::weights::layouts;
use crate::model::{Precision, Weights};
use crate::pjrt::{as_bytes, as_bytes_mut};
use crate::shard::{DATA, Mesh, Spec};
use crate::spmd::{Array, Compiled, Devices, Layout, Program, ShardMap};

/// The programs for one shape of tower. Threads share it by reference.
pub(crate) struct Evaluator {
    devices: Devices,
    shape: TowerShape,
    fold: Compiled,
    /// By batch size.
    programs: BTreeMap<usize, Compiled>,
}

/// One version of the weights, ready for play.
pub(crate) struct Prepared(Vec<Array>);

/// What the network says of each position, for its side to move. Use it again and again.
#[derive(Default)]
pub(crate) struct Evaluations {
    /// `[positions, actions]`, on the board as it really lies.
    pub(crate) logits: Vec<f32>,
    pub(crate) values: Vec<f32>,
    /// In points after komi. It means something only if the network predicts ownership.
    pub(crate) leads: Vec<f32>,
    /// The time spent from the upload to the download.
    pub(crate) device_time: std::time::Duration,
    symmetries: Vec<Symmetry>,
    points: Vec<u32>,
    komis: Vec<f32>,
    rows: Vec<f32>,
}

impl Evaluator {
    /// Compiles for batches of up to `most` positions, and with `halvings` for smaller ones.
    pub(crate) fn new(
        devices: &Devices,
        shape: &TowerShape,
        precision: Precision,
        most: usize,
        halvings: u32,
    ) -> Result<Self> {
        let mesh = devices.mesh();
        let kernels = super::board_kernels(devices, shape, precision);
        let sizes = (0..=halvings).rev().map(|it| most.div_ceil(1 << it));
        let mut sizes: Vec<_> = sizes.map(|it| it.next_multiple_of(mesh.devices())).collect();
        sizes.dedup();
        let (fold, programs) = Self::programs(mesh, shape, kernels, &sizes)?;
        let compile = |(size, program)| Ok((size, devices.compile(&program)?));
        let programs = sizes.into_iter().zip(programs).map(compile).collect::<Result<_>>()?;
        let fold = devices.compile(&fold)?;
        Ok(Self { devices: devices.clone(), shape: shape.clone(), fold, programs })
    }

    /// The program that prepares weights, and the one for each of the batch `sizes`.
    pub(crate) fn programs(
        mesh: &Mesh,
        shape: &TowerShape,
        kernels: BoardKernels,
        sizes: &[usize],
    ) -> Result<(Program, Vec<Program>)> {
        let fold = &ShardMap::new(mesh);
        let parameters = shape.parameters();
        let weights = fold.inputs(&layouts(&parameters))?;
        let named = parameters.into_iter().map(|it| it.name).zip(weights);
        let folded = Tower::new(fold, shape, kernels, named).fold();
        folded.values().for_each(|&tensor| fold.output(tensor, Spec::default()));
        let prepared: Vec<_> =
            folded.values().map(|it| Layout::replicated(it.dtype(), &it.dims())).collect();
        let program = |&size: &usize| {
            let map = &ShardMap::new(mesh);
            let named = folded.keys().cloned().zip(map.inputs(&prepared)?);
            let [points, komi] = input_layouts(shape, size);
            let inputs = [map.input(&points)?, map.input(&komi)?];
            let found = Tower::new(map, shape, kernels, named).predict(inputs);
            let row = Tensor::concatenate(&[found.logits, found.value, found.lead], 1);
            map.output(row, Spec::new(&[&[DATA]]));
            Ok(map.program())
        };
        Ok((fold.program(), sizes.iter().map(program).collect::<Result<_>>()?))
    }

    pub(crate) fn shape(&self) -> &TowerShape {
        &self.shape
    }

    pub(crate) fn prepare(&self, weights: &Weights) -> Result<Prepared> {
        let (arrays, completion) = self.fold.run(weights.arrays().map(Array::lend).collect())?;
        completion.wait()?;
        Ok(Prepared(arrays))
    }

    /// Runs the network on the positions in `found`, of which there are at most as many as it was
    /// compiled for.
    pub(crate) fn compute(&self, prepared: &Prepared, found: &mut Evaluations) -> Result<()> {
        let Evaluations { device_time, points, komis, rows, .. } = found;
        let count = komis.len();
        let pass = self.shape.points();
        let fitting = self.programs.range(count..).next();
        let (batch, program) =
            fitting.ok_or_else(|| Error::invalid(format!("{count} positions are too many")))?;
        points.resize(batch * pass, 0);
        komis.resize(*batch, 0.0);
        rows.resize(batch * (pass + 3), 0.0);

        let started = std::time::Instant::now();
        let [point_layout, komi_layout] = input_layouts(&self.shape, *batch);
        let inputs = [
            self.devices.scatter(&point_layout, as_bytes(points))?,
            self.devices.scatter(&komi_layout, as_bytes(komis))?,
        ];
        let (outputs, _) =
            program.run(prepared.0.iter().chain(&inputs).map(Array::lend).collect())?;
        outputs[0].gather(as_bytes_mut(rows))?;
        *device_time += started.elapsed();
        rows.truncate(count * (pass + 3));
        Ok(())
    }

    /// Answers the question of [`Evaluations::compute_elsewhere`].
    pub(crate) fn answer<'f>(
        &self,
        prepared: &Prepared,
        question: &[u8],
        found: &'f mut Evaluations,
    ) -> Result<&'f [u8]> {
        let (words, _) = question.as_chunks();
        let (komis, points) = words.split_at(words.len() / (self.shape.points() + 1));
        found.komis = komis.iter().copied().map(f32::from_le_bytes).collect();
        found.points = points.iter().copied().map(u32::from_le_bytes).collect();
        self.compute(prepared, found).map(|()| as_bytes(&found.rows))
    }
}

impl Evaluations {
    /// Evaluates each game as seen through its symmetry. `compute` runs the network.
    pub(crate) fn evaluate<'a>(
        &mut self,
        shape: &TowerShape,
        games: impl IntoIterator<Item = (&'a Game, Symmetry)>,
        compute: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let pass = shape.points();
        self.symmetries.clear();
        self.komis.clear();
        for (at, (game, symmetry)) in games.into_iter().enumerate() {
            self.points.resize(self.points.len().max((at + 1) * pass), 0);
            game.view().write_words(symmetry, &mut self.points[at * pass..][..pass]);
            self.komis.push(game.komi_for(game.to_move()));
            self.symmetries.push(symmetry);
        }
        self.points.truncate(self.komis.len() * pass);
        compute(self)?;

        let Self { logits, values, leads, symmetries, rows, .. } = self;
        let is_finite = rows.iter().fold(true, |all, it| all & it.is_finite());
        if rows.len() != symmetries.len() * (pass + 3) || !is_finite {
            return Err(Error::new(ErrorKind::NotFinite, "the network's output is not finite"));
        }
        logits.resize(symmetries.len() * (pass + 1), 0.0);
        values.clear();
        leads.clear();
        let pairs = rows.chunks(pass + 3).zip(logits.chunks_mut(pass + 1));
        for ((row, logits), symmetry) in pairs.zip(symmetries) {
            symmetry.for_each(shape.size, |point, seen| logits[point] = row[seen]);
            logits[pass] = row[pass];
            values.push(row[pass + 1]);
            leads.push(row[pass + 2]);
        }
        Ok(())
    }

    /// As [`Evaluator::compute`], by another process: `ask` brings its [`Evaluator::answer`].
    pub(crate) fn compute_elsewhere(
        &mut self,
        ask: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let answer = ask([as_bytes(&self.komis), as_bytes(&self.points)].concat())?;
        self.rows = answer.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Ok(())
    }
}
