use std::path::PathBuf;

use keepfed::Result;
use keepfed::shard::Topology;
use keepfed::zero::{Settings, planned_programs};
use serde_json::json;

use crate::output::{self, Table};
use crate::plan::{compile, size};

/// In the order of `planned_programs`.
const PROGRAMS: [&str; 3] = ["step", "evaluation", "folding"];

/// Compile a run's programs for GPUs or TPUs that need not be there, and show their memory
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed go plan --set preset=paper --topology h100:1x8")]
pub struct Arguments {
    /// The settings of `keepfed go train`, in TOML
    config: Option<PathBuf>,
    /// Override one setting
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Such as h100:1x8 or v5p-8. Batches are split over all its devices
    #[arg(long)]
    topology: Topology,
}

pub fn run(Arguments { config, overrides, topology }: Arguments, json: bool) -> Result<()> {
    let (mut settings, _) = Settings::read(config.as_deref(), &overrides, false)?;
    settings.learner.device.mesh = format!("data={}", topology.devices());
    let compiled = compile(&planned_programs(&settings)?, &topology)?;
    let mut table = Table::default();
    table.add("program", format!("peak on a device of {}", size(topology.device_bytes())));
    let mut programs = serde_json::Map::new();
    for (name, memory) in PROGRAMS.into_iter().zip(&compiled) {
        table.add(name, size(memory.peak_bytes));
        programs.insert(name.to_owned(), json!(memory));
    }
    let plan = json!({
        "topology": topology.to_string(),
        "device_bytes": topology.device_bytes(),
        "compiled_bytes": compiled.iter().map(|memory| memory.peak_bytes).max(),
        "programs": programs,
    });
    output::result(json, &plan, table)
}
