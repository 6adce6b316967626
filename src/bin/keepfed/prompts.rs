//! `keepfed prompts`.

use std::path::PathBuf;

use keepfed::Result;
use keepfed::agent::{self, DataSettings};
use keepfed::files::read_settings;
use keepfed::model::pretrained::locate_tokenizer;

use crate::output;
use crate::plugin::download_bar;

/// Print each prompt of a data set as the model will see it
#[derive(clap::Args)]
#[command(after_help = "\
    It needs no weights, no answers and no plugin.\n\n\
    Example:\n  keepfed prompts --model HuggingFaceTB/SmolLM2-135M-Instruct train.parquet \\\n    \
    --set 'data.prompt_template={question} Put the answer in \\boxed{}.'")]
pub struct Arguments {
    /// A Hugging Face name, a folder with a tokenizer, or a run's folder
    #[arg(long, value_name = "NAME_OR_DIR")]
    model: String,
    /// JSON Lines, CSV or Parquet, a folder of shards, or - for standard input
    file: PathBuf,
    /// Change a setting under data, such as data.system or data.template.enable_thinking
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

/// The part of a run's settings that decides its prompts.
#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    data: DataSettings,
}

pub fn run(Arguments { model, file, overrides }: Arguments, json: bool) -> Result<()> {
    let Settings { data } = read_settings(None, &overrides)?;
    let tokenizer = locate_tokenizer(&model, download_bar())?;
    let prompts = agent::prompts(&data, &tokenizer, &file, |warning| output::note(warning))?;
    for (prompt, number) in prompts.iter().zip(1..) {
        if json {
            output::json(prompt)?;
            continue;
        }
        output::line(format_args!("--- prompt {number}, {} tokens", prompt.tokens.len()))?;
        output::line(prompt.text.chars().map(printable).collect::<String>())?;
    }
    Ok(())
}

/// A terminal would obey the control characters in a prompt, and so hide them.
fn printable(sign: char) -> String {
    match sign.is_control() && !matches!(sign, '\n' | '\t') {
        true => sign.escape_default().to_string(),
        false => sign.to_string(),
    }
}
