//! keepfed's side of each comparison. `run.sh` starts it, directly or through the peer's script.

mod account;
mod device;
#[path = "../../pack/episodes.rs"]
mod episodes;
#[path = "../../ring/flow.rs"]
mod flow;
#[path = "../../search/halving.rs"]
mod halving;
mod iceoryx;
mod model;
mod pack;
#[cfg(target_arch = "x86_64")]
mod peak;
mod ring;

use std::hint::black_box;
use std::io;
use std::time::Instant;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["ring", rest @ ..] => ring::run(rest),
        ["pack"] => pack::run(),
        ["search", size] => search(size.parse()?),
        ["dispatch"] => device::dispatch(),
        ["limits"] => device::limits(),
        ["account", model] => account::run(model),
        ["train", model] => model::train(model),
        ["decode", model] => model::decode(model),
        _ => Err("start this through run.sh".into()),
    }
}

/// A line of standard input, which holds JSON.
fn read_json() -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&io::stdin().lines().next().ok_or("expected a line of JSON")??)?)
}

/// Does `job` for each further line, and answers with its seconds and the number that it returns.
fn serve(mut job: impl FnMut(&str) -> Result<f64>) -> Result<()> {
    for line in io::stdin().lines() {
        let (line, started) = (line?, Instant::now());
        let number = job(&line)?;
        println!("{} {number}", started.elapsed().as_secs_f64());
    }
    Ok(())
}

/// A job is a number of searches, and returns their simulations.
fn search(size: usize) -> Result<()> {
    halving::search(size);
    serve(|searches| {
        let searches: u32 = searches.parse()?;
        (0..searches).for_each(|_| _ = black_box(halving::search(size)));
        Ok(f64::from(searches * halving::SIMULATIONS))
    })
}
