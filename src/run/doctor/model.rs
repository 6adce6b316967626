//! The checks with a tiny transformer: training it, and sampling from it.

use std::collections::BTreeMap;

use super::checks::{OpenPlugin, PRECISIONS, agreement, distance};
use crate::DType;
use crate::device_kernels::Attention;
use crate::error::Result;
use crate::hlo::Keep;
use crate::model::feed::StepProgram;
use crate::model::packed::{self, Pass, TOKEN_COLUMNS};
use crate::model::step::{Builder, State};
use crate::model::transformer::Transformer;
use crate::model::{
    AdamW, Architecture, Optimizer, Precision, Sampler, SamplerSettings, Scorer, Weights,
};
use crate::pjrt::as_bytes;
use crate::shard::TransformerShape;
use crate::spmd::{Devices, ShardMap};

/// Micro-batches, rows, and enough tokens for attention to have tiles.
const BATCH: [usize; 3] = [2, 2, 320];
const EPISODE_TOKENS: usize = 160;
const STEPS: u64 = 3;
const PROMPT: [u32; 6] = [3, 1, 4, 1, 5, 9];
const SAMPLED_TOKENS: usize = 12;

fn architecture() -> Result<Architecture> {
    Architecture::new(&TransformerShape::default())
}

/// Each step starts from the last one's weights and donated moments, so its loss tests those too.
pub(super) fn training(opened: &OpenPlugin) -> Result<String> {
    let expected = train(&opened.twin, Precision::Float32)?;
    let devices = opened.devices("fsdp=2")?;
    agreement(&PRECISIONS, |precision| distance(&train(&devices, precision)?, &expected, precision))
}

/// What the sampler says of each token that it draws, against a plain pass over all of them.
pub(super) fn sampling(opened: &OpenPlugin) -> Result<String> {
    let (architecture, twin) = (architecture()?, &opened.twin);
    let mut scorer = Scorer::new(twin, &architecture, Weights::random(twin, &architecture, 1)?);
    let devices = opened.devices("tp=2")?;
    let weights = Weights::random(&devices, &architecture, 1)?;
    // A random model finds all tokens about as likely, and only the differences test anything.
    let even = (architecture.shape().vocabulary as f32).ln();
    agreement(&PRECISIONS, |precision| {
        let sizes = SamplerSettings { slots: 2, precision, ..SamplerSettings::default() };
        let length = PROMPT.len() + SAMPLED_TOKENS;
        let mut sampler = Sampler::new(&devices, &architecture, &sizes, length, 1.0)?;
        let mut sequences = [PROMPT.to_vec(), PROMPT.to_vec()];
        let mut said = [Vec::new(), Vec::new()];
        sampler.start(&PROMPT, &[1, 2])?;
        while !sampler.is_idle() {
            for drawn in sampler.step(&weights)? {
                let sequence = &mut sequences[drawn.slot.index()];
                sequence.push(drawn.token);
                said[drawn.slot.index()].push(drawn.log_probability + even);
                if sequence.len() < length {
                    sampler.feed(drawn.slot, &[drawn.token])?;
                }
            }
        }
        let scores = scorer.score(&[&sequences[0], &sequences[1]], false)?;
        let scored = scores.iter().flat_map(|all| &all[PROMPT.len() - 1..]).map(|it| it + even);
        distance(&said.concat(), &Vec::from_iter(scored), precision)
    })
}

/// The gradient's norm and the loss of each step, on tokens that repeat.
fn train(devices: &Devices, precision: Precision) -> Result<Vec<f32>> {
    let architecture = architecture()?;
    let parameters = architecture.parameters(devices.mesh())?;
    let optimizer = AdamW { learning_rate: 1e-3, ..AdamW::default() };
    let layouts = vec![packed::column(DType::U32, &BATCH); TOKEN_COLUMNS];
    let tokens: usize = BATCH.iter().product();
    let map = &ShardMap::for_devices(devices);
    let step = Builder::new(map, &parameters, precision, 1, &layouts)?;
    let program = step.finish(&Optimizer::AdamW(optimizer.clone()), |weights, columns| {
        let model = Transformer::new(map, &architecture, precision, weights);
        let pass = Pass { temperature: 1.0, keep: Keep::Products, attention: Attention::StableHlo };
        let (_, found) = pass.predict(&model, columns, packed::is_real(columns));
        ([-found.log_probability.total() / tokens as f64], BTreeMap::new())
    });
    let program = StepProgram::new(devices, &program, (1, &layouts), None)?;

    let entries: [fn(usize) -> usize; TOKEN_COLUMNS] = [
        |at| at * 7 % 13,
        |at| (at + 1) * 7 % 13,
        |at| 1 + at % BATCH[2] / EPISODE_TOKENS,
        |at| at % EPISODE_TOKENS,
        |at| (at % BATCH[2] + 1).next_multiple_of(EPISODE_TOKENS),
    ];
    let columns = entries
        .map(|entry| as_bytes(&Vec::from_iter((0..tokens).map(|at| entry(at) as u32))).to_vec());
    let weights = Weights::random(devices, &architecture, 1)?;
    let mut state = State::new(devices, &parameters.trained, weights)?;
    let mut figures = Vec::new();
    for version in 0..STEPS {
        let feed = program.feed(
            &optimizer.schedule(version, optimizer.learning_rate, 1),
            BATCH[0],
            columns.to_vec(),
        );
        // The weights' norm comes first, and would drown the others.
        figures.extend(&state.advance(&feed.upload()?)?.sums.to_vec::<f32>()?[1..]);
    }
    Ok(figures)
}
