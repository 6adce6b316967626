//! The parts of a step of GRPO, each timed alone.

use keepfed::agent::{Settings, StepBench};
use keepfed::model::pretrained::Source;
use keepfed::model::{Sampled, Sampler, Weights};

use crate::{Result, read_json, serve};

/// The row that a run of the example gives a step.
const ROW_LENGTH: usize = 512;

struct Rollouts {
    sampler: Sampler,
    /// By slot.
    episodes: Vec<Vec<u32>>,
    /// The last token of each sequence.
    resting: Vec<Sampled>,
}

impl Rollouts {
    /// Has each sequence that waits draw one token.
    fn draw(&mut self, weights: &Weights) -> Result<()> {
        while !self.sampler.is_idle() {
            for drawn in self.sampler.step(weights)? {
                self.episodes[drawn.slot.index()].push(drawn.token);
                self.resting.push(drawn);
            }
        }
        Ok(())
    }
}

/// Reads a step's prompts, which are equally long, and a run's settings. A job is a part's name.
pub fn run(model: &str) -> Result<()> {
    let mut given = read_json()?;
    let prompts: Vec<Vec<u32>> = serde_json::from_value(given["prompts"].take())?;
    let mut settings: Settings = serde_json::from_value(given["settings"].take())?;
    let prompt_tokens = prompts[0].len();
    let reply_tokens = settings.sampling.max_new_tokens;
    settings.sampling.max_tokens = prompt_tokens + reply_tokens;
    settings.batch.buckets = vec![ROW_LENGTH];
    let source = Source::open(model, |_| Ok(()), |_| {})?;
    let mut bench = StepBench::new(&source, &settings)?;
    let sizes = &settings.actors.sampler;
    let sampler = Sampler::new(
        bench.devices(),
        source.architecture(),
        sizes,
        settings.sampling.max_tokens,
        1.0,
    )?;
    let mut rollouts =
        Rollouts { sampler, episodes: vec![Vec::new(); sizes.slots], resting: Vec::new() };
    let mut published = None;
    let mut episodes = Vec::new();
    let mut seeds = 0..;
    serve(|part| {
        match (part, &published) {
            ("publishing", _) => {
                // As an actor does, so that the new ones take the old ones' memory.
                published.take();
                published = Some(bench.publish()?);
            }
            ("prefill", Some(weights)) => {
                for prompt in &prompts {
                    let seeds = Vec::from_iter(seeds.by_ref().take(settings.batch.group_size));
                    for slot in rollouts.sampler.start(prompt, &seeds)? {
                        rollouts.episodes[slot.index()].clone_from(prompt);
                    }
                }
                rollouts.draw(weights)?;
            }
            ("decoding", Some(weights)) => {
                for _ in 1..reply_tokens {
                    for drawn in std::mem::take(&mut rollouts.resting) {
                        rollouts.sampler.feed(drawn.slot, &[drawn.token])?;
                    }
                    rollouts.draw(weights)?;
                }
                episodes.clear();
                for drawn in std::mem::take(&mut rollouts.resting) {
                    rollouts.sampler.release(drawn.slot)?;
                    episodes.push(std::mem::take(&mut rollouts.episodes[drawn.slot.index()]));
                }
            }
            ("optimiser", _) => _ = bench.step(&[])?,
            ("forward", _) => _ = bench.forward_after(prompt_tokens, &episodes)?,
            ("backward", _) => _ = bench.step_after(prompt_tokens, &episodes)?,
            _ => return Err(format!("`{part}` is no part, or comes too early").into()),
        }
        Ok(0.0)
    })
}
