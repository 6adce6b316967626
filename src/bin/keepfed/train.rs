use std::path::PathBuf;

use keepfed::Result;
use keepfed::agent::{self, Settings};
use serde_json::json;

use crate::interrupt::{Interrupt, check_stop};
use crate::{output, watch};

/// Train a language model by reinforcement learning
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed train examples/sums/train.toml --set stop.steps=10")]
pub struct Arguments {
    /// The run's settings, in TOML
    config: PathBuf,
    #[command(flatten)]
    run: RunFlags,
}

#[derive(clap::Args)]
pub struct RunFlags {
    /// Override one setting
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    /// Go on from the newest checkpoint in run_dir, with its settings unless they are changed
    #[arg(long)]
    pub resume: bool,
}

pub fn run(Arguments { config, run }: Arguments, json: bool) -> Result<()> {
    let (settings, written) = Settings::read(&config, &run.overrides, run.resume)?;
    keepfed::ensure!(
        settings.task != agent::Task::Own
            || !settings.actors.command.is_empty()
            || settings.actors.count == 0,
        "the task `own` needs an actor of your own: set actors.command"
    );
    keepfed::ensure!(
        settings.task != agent::Task::Agent
            || !settings.agent.command.is_empty()
            || settings.actors.count == 0,
        "the task `agent` needs your agent's program: set agent.command"
    );
    let interrupt = Interrupt::install()?;
    let host = watch::host("", &interrupt).resume(run.resume).written(written);
    if settings.pod.process > 0 {
        return print_followed(agent::follow(&settings, host)?, json);
    }
    let summary = agent::train(&settings, host)?;
    output::result(json, &summary, watch::table(&[], &[&summary]))?;
    check_stop(summary.stop)
}

/// The result of a pod's follower.
pub fn print_followed(steps: u64, json: bool) -> Result<()> {
    output::result(json, &json!({ "steps": steps }), format_args!("followed to step {steps}"))
}
