//! `keepfed train`.

use std::path::PathBuf;

use keepfed::Result;
use keepfed::agent::{self, Settings};

use crate::interrupt::{Interrupt, check_stop};
use crate::{output, watch};

/// Train a language model by reinforcement learning
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed train examples/sums/train.toml --set stop.steps=10")]
pub struct Arguments {
    /// The run's settings, in TOML
    config: PathBuf,
    /// Override one setting
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Go on from the newest checkpoint in run_dir, with its settings unless they are changed
    #[arg(long)]
    resume: bool,
}

pub fn run(Arguments { config, overrides, resume }: Arguments, json: bool) -> Result<()> {
    let (settings, written) = Settings::read(&config, &overrides, resume)?;
    let interrupt = Interrupt::install()?;
    let host = watch::host("", &interrupt).resume(resume).written(written);
    if settings.pod.process > 0 {
        return output::followed(agent::follow(&settings, host)?, json);
    }
    let summary = agent::train(&settings, host)?;
    if json {
        output::json(&summary)?
    } else {
        watch::table(&[], &[&summary])?
    }
    check_stop(summary.stop)
}
