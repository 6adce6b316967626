use keepfed::agent::{self, Settings, Stop, Summary};
use keepfed::files::read_settings;
use keepfed::{Error, ErrorKind, Result};

use crate::interrupt::Interrupt;
use crate::{output, watch};

/// The same as `examples/lookup.toml`.
const SETTINGS: &str = include_str!("../../../examples/lookup.toml");

/// Train a tiny agent on a slow tool twice, synchronously and decoupled, and compare
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed demo --seed 2")]
pub struct Arguments {
    /// Seeds the weights, the prompts, the sampling and the tool's delays
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    seed: u64,
    /// Override one setting of `keepfed train`, in both runs
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

#[derive(serde::Serialize)]
struct Comparison {
    sync: Summary,
    decoupled: Summary,
}

pub fn run(Arguments { seed, overrides }: Arguments, json: bool) -> Result<()> {
    // Each line of that file is a setting with its whole name, so it reads as an override too.
    let lines = SETTINGS.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let all: Vec<_> = lines
        .map(|line| line.replacen(" = ", "=", 1))
        .chain([format!("seed={seed}")])
        .chain(overrides)
        .collect();
    let decoupled: Settings = read_settings(None, &all)?;
    let mut sync = decoupled.clone();
    sync.staleness.bound = 0;

    let interrupt = Interrupt::install()?;
    let train = |name: &str, mut settings: Settings| {
        if !settings.run_dir.as_os_str().is_empty() {
            settings.run_dir.push(name);
        }
        match agent::train(&settings, watch::host(&format!("{name}: "), &interrupt))? {
            Summary { stop: Stop::Interrupted, .. } => {
                Err(Error::new(ErrorKind::Interrupted, "interrupted"))
            }
            summary => Ok(summary),
        }
    };
    let runs = Comparison { sync: train("sync", sync)?, decoupled: train("decoupled", decoupled)? };
    if json {
        return output::json(&runs);
    }
    output::line(watch::table(&["synchronous", "decoupled"], &[&runs.sync, &runs.decoupled]))?;
    let Some(slow) = runs.sync.seconds_to_reward else { return Ok(()) };
    let Some(fast) = runs.decoupled.seconds_to_reward else { return Ok(()) };
    let ratio = slow / fast;
    output::line(format_args!("\nThe decoupled run reached the reward {ratio:.1} times as fast."))
}
