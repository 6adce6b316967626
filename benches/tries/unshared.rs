//! Steps in which nothing can be shared. It also builds as an example of commit 7f6a979, which has
//! no tries, and then times a step for each line that it reads.

use std::time::Instant;

use keepfed::Result;
use keepfed::agent::{Settings, StepBench};
use keepfed::model::pretrained::Source;

const LENGTHS: [usize; 4] = [400, 300, 200, 100];
const ROW_LENGTH: usize = 512;

/// Arbitrary tokens that every model has.
pub fn tokens(seed: usize, length: usize) -> Vec<u32> {
    (0..length).map(|at| ((seed + at * (2 * seed + 1) + at / 32) % 32) as u32).collect()
}

pub fn seconds(step: impl FnOnce() -> Result<f32>) -> Result<f64> {
    let start = Instant::now();
    step()?;
    Ok(start.elapsed().as_secs_f64())
}

/// Each call times one step.
pub fn timer(model: &str) -> Result<impl FnMut() -> Result<f64> + use<>> {
    let mut settings = Settings::default();
    settings.batch.groups = 1;
    settings.batch.group_size = LENGTHS.len();
    settings.batch.buckets = vec![ROW_LENGTH];
    let mut bench = StepBench::new(&Source::open(model, |_| Ok(()), |_| {})?, &settings)?;
    let episodes = Vec::from_iter(LENGTHS.iter().enumerate().map(|(at, &it)| tokens(at, it)));
    Ok(move || seconds(|| bench.step(&episodes)))
}

pub fn main() -> Result<()> {
    let mut timer = timer(&std::env::args().next_back().expect("a model's folder"))?;
    for _ in std::io::stdin().lines() {
        println!("{}", timer()?);
    }
    Ok(())
}
