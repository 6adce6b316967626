//! Log-probabilities of given tokens.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::packed::{self, Pass, TOKEN_COLUMNS};
use super::transformer::Transformer;
use super::{Architecture, Precision, Weights, weights};
use crate::DType;
use crate::device_kernels::Attention;
use crate::error::{Result, ensure};
use crate::hlo::Keep;
use crate::pack::{Buckets, Layout, Packer, Plan};
use crate::spmd::{Array, Compiled, Devices, Program, ShardMap};

/// Scores sequences in float32, on the rows and the forward pass that training uses.
///
/// ```no_run
/// # use keepfed::{model::{Architecture, Scorer, Weights}, spmd::Devices};
/// # fn score(devices: &Devices, model: &Architecture, weights: Weights) -> keepfed::Result<()> {
/// let scores = Scorer::new(devices, model, weights).score(&[&[3, 1, 4], &[1, 5]], true)?;
/// assert_eq!(scores[0].len(), 2);
/// # Ok(()) }
/// ```
pub struct Scorer {
    devices: Devices,
    architecture: Architecture,
    weights: Weights,
    /// By row length, compiled when first needed.
    programs: BTreeMap<usize, Compiled>,
}

impl Scorer {
    /// The longest sequence, in tokens.
    pub const MAX_TOKENS: usize = 1 << 14;

    /// A scorer for `weights`, which lie on `devices`.
    pub fn new(devices: &Devices, architecture: &Architecture, weights: Weights) -> Self {
        let programs = BTreeMap::new();
        Self { devices: devices.clone(), architecture: architecture.clone(), weights, programs }
    }

    /// Refuses a sequence that cannot be scored.
    #[doc(hidden)]
    pub fn check(architecture: &Architecture, tokens: &[u32]) -> Result<()> {
        let length = tokens.len();
        let limit = Self::MAX_TOKENS;
        ensure!(length <= limit, "it has {length} tokens, and the limit is {limit}");
        architecture.check_length(length)?;
        architecture.check_tokens(tokens)
    }

    /// For each sequence, the log-probability of every token after its first. With `share_rows`,
    /// short sequences are packed side by side, which changes the time and not the result.
    pub fn score(&mut self, sequences: &[&[u32]], share_rows: bool) -> Result<Vec<Vec<f32>>> {
        sequences.iter().try_for_each(|tokens| Self::check(&self.architecture, tokens))?;
        let longest = sequences.iter().map(|tokens| tokens.len()).max().unwrap_or(0);
        let least = if share_rows { 256 } else { 32 };
        let row_length = longest.next_power_of_two().max(least);
        let buckets = Buckets::new([row_length])?;
        let mut options = packed::options(buckets, self.architecture.shape(), self.devices.mesh());
        options.max_segments = (!share_rows).then_some(1);
        let mut plan = Plan::default();
        let mut layout = Layout::default();
        Packer::new(options)?.plan(sequences.iter().map(|tokens| tokens.len()), &mut plan)?;
        layout.arrange(&plan);

        let mut scores = vec![Vec::new(); sequences.len()];
        for rows in layout.micro_batches() {
            let program = match self.programs.entry(row_length) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let map = ShardMap::for_devices(&self.devices);
                    let program = program(&map, &self.architecture, rows.shape())?;
                    entry.insert(self.devices.compile(&program)?)
                }
            };
            let upload =
                |ids: &[u8]| self.devices.scatter(&packed::column(DType::U32, &rows.shape()), ids);
            let columns = packed::token_columns(&rows, |at| sequences[at], upload)?;
            let arguments = self.weights.arrays().chain(&columns).map(Array::lend).collect();
            let values = program.run(arguments)?.0[0].to_vec::<f32>()?;
            for (segments, mut row) in rows.iter().zip(values.chunks(row_length)) {
                for segment in segments {
                    scores[segment.episode()] = row[..segment.length() - 1].to_vec();
                    row = &row[segment.length()..];
                }
            }
        }
        Ok(scores)
    }
}

/// It takes the weights, and token columns of `dims`.
pub(crate) fn program(
    map: &ShardMap,
    architecture: &Architecture,
    dims: [usize; 2],
) -> Result<Program> {
    let weights = &map.inputs(&weights::layouts(&architecture.parameters(map.mesh())?.all()))?;
    let column = packed::column(DType::U32, &dims);
    let columns = map.inputs(&vec![column.clone(); TOKEN_COLUMNS])?;
    let model = Transformer::new(map, architecture, Precision::Float32, weights);
    let pass = Pass { temperature: 1.0, keep: Keep::Nothing, attention: Attention::StableHlo };
    let (_, found) = pass.predict(&model, &columns, packed::is_real(&columns));
    map.output(found.log_probability, column.spec().clone());
    Ok(map.program())
}
