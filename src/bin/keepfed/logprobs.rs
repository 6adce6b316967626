use std::path::{Path, PathBuf};

use keepfed::files::{JsonRecord, JsonRecords};
use keepfed::model::pretrained::{Source, Tokenizer};
use keepfed::model::{Architecture, Scorer};
use keepfed::spmd::DeviceSettings;
use keepfed::{Error, Result};
use serde_json::Value;

use crate::output;
use crate::status::{StatusLine, download_bar};

/// Lines that are packed together.
const PACKED_LINES: usize = 64;

/// Print the log-probability that a model gives each token of each line
#[derive(clap::Args)]
#[command(after_help = "\
    Each line is {\"text\": \"...\"}, to which no special tokens are added, or {\"tokens\": [...]}.\n\n\
    Example:\n  keepfed logprobs --model HuggingFaceTB/SmolLM2-135M-Instruct lines.jsonl --packed")]
pub struct Arguments {
    /// A Hugging Face name, a folder with a model or a LoRA adapter, or a run's folder
    #[arg(long)]
    model: String,
    /// JSON Lines, or - for standard input
    file: PathBuf,
    /// Put several lines in one row, as training does
    #[arg(long)]
    packed: bool,
    /// Split the model over devices, such as fsdp=2,tp=3
    #[arg(long, default_value = "", hide_default_value = true)]
    mesh: String,
    /// cpu, tpu, cuda or a path [default: as the environment says, or else cpu]
    #[arg(long, default_value = "", hide_default_value = true)]
    plugin: String,
}

#[derive(serde::Serialize)]
struct ScoredLine<'a> {
    tokens: &'a [u32],
    logprobs: &'a [f32],
}

pub fn run(Arguments { model, file, packed, mesh, plugin }: Arguments) -> Result<()> {
    let mut device = DeviceSettings::default();
    device.mesh = mesh;
    device.plugin = plugin;
    device.apply_environment()?;
    let mesh = device.model_mesh()?;
    let mut records = JsonRecords::open(file)?;
    let check = |architecture: &Architecture| architecture.shape().parameters(&mesh).map(drop);
    let model = Source::open(&model, check, download_bar())?;
    let architecture = model.architecture();

    // Every line is checked before the slow part begins. Token ids need no tokenizer.
    let mut sequences = Vec::new();
    let mut tokenizer = None;
    while let Some(record) = records.next().transpose()? {
        let tokens = tokens(&record, model.text_folder(), &mut tokenizer)
            .and_then(|tokens| Scorer::check(architecture, &tokens).map(|()| tokens));
        sequences.push(tokens.map_err(|error| error.at(records.place(record.line)))?);
    }

    let devices = device.open()?;
    let mut scorer = Scorer::new(&devices, architecture, model.load(&devices)?);
    let mut status = StatusLine::new();
    let mut done = 0;
    for chunk in sequences.chunks(if packed { PACKED_LINES } else { mesh.devices() }) {
        status.show(|| format!("{done} of {} lines", sequences.len()));
        let chunk: Vec<_> = chunk.iter().map(Vec::as_slice).collect();
        for (tokens, logprobs) in chunk.iter().zip(scorer.score(&chunk, packed)?) {
            status.suspend(|| output::json(&ScoredLine { tokens, logprobs: &logprobs }))?;
        }
        done += chunk.len();
    }
    Ok(())
}

fn tokens(
    record: &JsonRecord,
    folder: &Path,
    tokenizer: &mut Option<Tokenizer>,
) -> Result<Vec<u32>> {
    let field = |name| record.fields.get(name).filter(|value| !value.is_null());
    match (field("tokens"), field("text")) {
        (Some(tokens), _) => serde::Deserialize::deserialize(tokens).map_err(|error| {
            Error::invalid(format!("`tokens` must be a list of token ids: {error}"))
        }),
        (None, Some(Value::String(text))) => match tokenizer {
            Some(tokenizer) => tokenizer.encode(text),
            None => tokenizer.insert(Tokenizer::open(folder)?).encode(text),
        },
        (None, Some(_)) => Err(Error::invalid("`text` must be a string")),
        (None, None) if ["text", "tokens"].iter().any(|&it| record.fields.contains_key(it)) => {
            Err(Error::invalid("its `text` or `tokens` is null"))
        }
        (None, None) => Err(record.missing("`text` or `tokens`")),
    }
}
