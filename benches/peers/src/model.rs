//! A pretrained model: the learner's step, and the actors' sampler.

use keepfed::agent::{Settings, StepBench};
use keepfed::model::pretrained::Source;
use keepfed::model::{Sampler, SamplerSettings};
use keepfed::spmd::DeviceSettings;

use crate::{Result, read_json, serve};

/// Reads episodes. A job trains on all their tokens, and returns the loss.
pub fn train(model: &str) -> Result<()> {
    let episodes: Vec<Vec<u32>> = serde_json::from_value(read_json()?)?;
    let mut settings = Settings::default();
    settings.optimizer = serde_json::from_value(read_json()?)?;
    (settings.batch.groups, settings.batch.group_size) = (1, episodes.len());
    (settings.batch.buckets, settings.batch.micro_batch_tokens) = (vec![1024], 2048);
    let mut bench = StepBench::new(&Source::open(model, |_| Ok(()), |_| {})?, &settings)?;
    serve(|_| Ok(bench.step(&episodes)?.into()))
}

/// Reads prompts, each with its answer's length. A job samples the answers, and returns their tokens.
pub fn decode(model: &str) -> Result<()> {
    let requests: Vec<(Vec<u32>, usize)> = serde_json::from_value(read_json()?)?;
    let source = Source::open(model, |_| Ok(()), |_| {})?;
    let devices = DeviceSettings::default().open()?;
    let mut settings = SamplerSettings::default();
    settings.slots = requests.len();
    let longest = requests.iter().map(|(prompt, length)| prompt.len() + length).max().unwrap_or(1);
    let mut sampler = Sampler::new(&devices, source.architecture(), &settings, longest, 1.0)?;
    let weights = source.load_as(settings.precision, &devices)?;
    let mut left = vec![0; requests.len()];
    serve(|_| {
        for (seed, (prompt, length)) in (0..).zip(&requests) {
            left[sampler.start(prompt, &[seed])?[0].index()] = *length;
        }
        let mut tokens = 0.0;
        while !sampler.is_idle() {
            for drawn in sampler.step(&weights)? {
                tokens += 1.0;
                left[drawn.slot.index()] -= 1;
                match left[drawn.slot.index()] {
                    0 => sampler.release(drawn.slot)?,
                    _ => sampler.feed(drawn.slot, &[drawn.token])?,
                }
            }
        }
        Ok(tokens)
    })
}
