mod compiling;
mod report;

use std::path::PathBuf;

use keepfed::agent::{Outline, Settings};
use keepfed::files::read_settings_over;
use keepfed::model::pretrained;
use keepfed::shard::{Chip, Mesh, Topology};
use keepfed::{Result, ensure};

pub use self::compiling::{compile, size};
use self::report::PlanReport;
use crate::status::download_bar;

/// Work out how to shard a run over GPUs or TPUs, and check it with their compiler
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    keepfed plan --model config.json --topology v5p:4x4x8 --seq-len 4096 --batch 128 --compile\n  \
    keepfed plan train.toml --topology h100:4x8 --set lora.rank=16")]
pub struct Arguments {
    /// The settings of `keepfed train`, whose adapter, reference and value head are planned too
    config: Option<PathBuf>,
    /// Override one setting, such as lora.rank, loss.kl or loss.preset
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// A Hugging Face name, a model's folder or its config.json [default: that of the settings]
    #[arg(long, required_unless_present_any = ["config", "overrides"])]
    model: Option<String>,
    /// Hosts and GPUs, such as h100:4x8; or a TPU slice, such as v5p:4x4x8 or v5p-256
    #[arg(long)]
    topology: String,
    /// Your own chip, such as tflops=989,memory_gb=80,memory_gbps=3350,link_gbps=450
    #[arg(long, conflicts_with = "compile")]
    chip: Option<Chip>,
    /// Tokens in a row [default: as the settings say]
    #[arg(long)]
    seq_len: Option<usize>,
    /// Rows in an optimiser step; with --sampler, sequences in flight [default: as the settings say]
    #[arg(long, required_unless_present_any = ["config", "overrides"])]
    batch: Option<usize>,
    /// Plan for this mesh, such as fsdp=32,tp=4
    #[arg(long)]
    mesh: Option<Mesh>,
    /// Plan for this many rows through each device at once
    #[arg(long, conflicts_with = "sampler")]
    rows_per_device: Option<usize>,
    /// Plan with or without computing each layer again in the backward pass
    #[arg(long, conflicts_with = "sampler")]
    recompute: Option<bool>,
    /// Compute in float32 instead of bfloat16
    #[arg(long)]
    float32: bool,
    /// Plan the actors' sampler instead of the learner's step
    #[arg(long)]
    sampler: bool,
    /// Compile the best plan's programs for the topology, which need not be there, and show their memory
    #[arg(long)]
    compile: bool,
    /// Compile it with the Mosaic attention kernel, as learner.mosaic does
    #[arg(long, requires = "compile", conflicts_with = "sampler")]
    mosaic: bool,
    /// How many plans to list
    #[arg(long, default_value_t = 5)]
    top: usize,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let topology = match arguments.chip.clone() {
        Some(chip) => Topology::of_chip(chip, &arguments.topology),
        None => arguments.topology.parse(),
    };
    let topology = topology.map_err(|error| error.at("--topology"))?;
    let outline = outline(&arguments)?;
    let mut workload = match arguments.sampler {
        true => outline.sampling(arguments.seq_len, arguments.batch)?,
        false => outline.training(arguments.seq_len, arguments.batch)?,
    };
    workload.mesh = arguments.mesh;
    workload.rows_per_device = arguments.rows_per_device;
    workload.recompute = arguments.recompute.or(workload.recompute);
    workload.bfloat16 &= !arguments.float32;
    workload.mosaic |= arguments.mosaic;
    let mut plans = outline.plan(&workload, &topology)?;
    plans.truncate(arguments.top.max(1));
    let compiled = match arguments.compile {
        true => compile(&outline.programs(&workload, &plans[0])?, &topology)?,
        false => Vec::new(),
    };
    let report = PlanReport { workload, topology, plans, compiled };
    if json { report.print_json() } else { report.print() }
}

fn outline(Arguments { config, overrides, model, .. }: &Arguments) -> Result<Outline> {
    let settings = match config {
        Some(config) => Settings::read(config, overrides, false).map(|(settings, _)| settings)?,
        None => read_settings_over(&Settings::default(), None, overrides)?,
    };
    let model = model.as_deref().unwrap_or(&settings.model);
    ensure!(!model.is_empty(), "the settings name no model: give --model");
    Outline::new(&settings, pretrained::describe(model, download_bar())?)
}
