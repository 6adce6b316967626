//! `keepfed plan`.

mod report;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use keepfed::agent::planned_programs;
use keepfed::files::expand_home;
use keepfed::model::{Architecture, SamplerSettings};
use keepfed::pjrt::plugins;
use keepfed::run::TpuCompiler;
use keepfed::shard::{Chip, Job, Mesh, Plan, Topology, Workload};
use keepfed::{Error, Result};

use self::report::Report;
use crate::child;
use crate::status::Status;

/// Work out how to shard a model over a TPU slice, and check it with the TPU compiler
#[derive(clap::Args)]
#[command(after_help = "Example:\n  \
    keepfed plan --model config.json --topology v5p:4x4x8 --seq-len 4096 --batch 128 --compile")]
pub struct Arguments {
    /// A model's config.json, or its folder
    #[arg(long)]
    model: PathBuf,
    /// v4, v5e, v5p, v6e or tpu7x, and the slice, such as v5p:4x4x8
    #[arg(long)]
    topology: String,
    /// Your own chip, such as tflops=989,memory_gb=80,memory_gbps=3350,link_gbps=450
    #[arg(long, conflicts_with = "compile")]
    chip: Option<Chip>,
    /// Tokens in a row
    #[arg(long)]
    seq_len: usize,
    /// Rows in an optimiser step; with --sampler, sequences in flight
    #[arg(long)]
    batch: usize,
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
    /// Compile the best plan's program with libtpu, and show its memory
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
    let topology = match arguments.chip {
        Some(chip) => Topology::of_chip(chip, &arguments.topology),
        None => arguments.topology.parse(),
    };
    let topology = topology.map_err(|error| error.at("--topology"))?;
    let architecture = Architecture::read(&expand_home(Path::new(&arguments.model)))?;
    let mut workload =
        Workload::new(architecture.shape().clone(), arguments.seq_len, arguments.batch);
    (workload.mesh, workload.bfloat16) = (arguments.mesh, !arguments.float32);
    (workload.rows_per_device, workload.recompute) =
        (arguments.rows_per_device, arguments.recompute);
    workload.mosaic = arguments.mosaic;
    if arguments.sampler {
        let SamplerSettings { prefill_rows, prefill_tokens, .. } = SamplerSettings::default();
        workload.job = Job::Sample { prefill_rows, prefill_tokens };
    }
    let mut plans = workload.plan(&topology)?;
    plans.truncate(arguments.top.max(1));
    let compiled =
        arguments.compile.then(|| compile(&architecture, &workload, &plans[0], &topology));
    let report = Report { workload, topology, plans, compiled_bytes: compiled.transpose()? };
    if json { report.print_json() } else { report.print() }
}

fn compile(
    architecture: &Architecture,
    workload: &Workload,
    plan: &Plan,
    topology: &Topology,
) -> Result<u64> {
    plugins::locate(Some("tpu"))?;
    let programs = planned_programs(architecture, workload, plan)?;
    let ((finished, result), started, mut status) = (channel(), Instant::now(), Status::new());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let compiler = TpuCompiler::new(|| child::command("tpu-compiler"));
            let peak = |most: u64, program| Ok(most.max(compiler.peak_bytes(program, topology)?));
            finished.send(programs.iter().try_fold(0, peak))
        });
        loop {
            match result.recv_timeout(Duration::from_millis(100)) {
                Ok(peak) => return peak,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::invalid("no result")),
                Err(RecvTimeoutError::Timeout) => status.show(|| {
                    format!(
                        "compiling mesh {} for {topology}: {} s",
                        plan.mesh,
                        started.elapsed().as_secs()
                    )
                }),
            }
        }
    })
}
