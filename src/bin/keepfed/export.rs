use std::path::PathBuf;

use keepfed::Result;
use keepfed::model::Precision;
use keepfed::run::{self, ExportOptions};

use crate::output;
use crate::status::{StatusLine, download_bar};

/// Write a trained model for transformers, or its LoRA adapter for PEFT
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed export runs/calculator calculator-model --merge")]
pub struct Arguments {
    /// A run's folder, for its newest checkpoint, or one checkpoint
    run: PathBuf,
    /// The folder to make
    output: PathBuf,
    /// Add a LoRA adapter into its model, and write the whole model
    #[arg(long)]
    merge: bool,
    /// Store bfloat16, which is half the size and rounds the weights
    #[arg(long)]
    bfloat16: bool,
    /// Where the model under an adapter is now, if it has moved
    #[arg(long, value_name = "NAME_OR_DIR")]
    model: Option<String>,
}

pub fn run(Arguments { run, output, merge, bfloat16, model }: Arguments, json: bool) -> Result<()> {
    let mut options = ExportOptions::default();
    let mut status = StatusLine::new();
    options.merge = merge;
    options.model = model;
    options.precision = if bfloat16 { Precision::Bfloat16 } else { Precision::Float32 };
    let progress = |share: f64| status.show(|| format!("writing: {:.0}%", 100.0 * share));
    let exported = run::export(&run, &output, &options, download_bar(), progress)?;
    drop(status);
    exported.warnings.iter().for_each(output::warn);
    let base = exported.adapter_of.as_ref();
    let what = base.map_or("the model".into(), |base| format!("an adapter of {base}"));
    let text = format!("{}: {what}, at step {}", output.display(), exported.step);
    output::result(json, &exported, text)
}
