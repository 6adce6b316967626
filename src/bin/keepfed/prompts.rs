use std::path::PathBuf;

use keepfed::Result;
use keepfed::agent::{self, Settings};
use keepfed::model::pretrained::locate_tokenizer;

use crate::model::ModelFlags;
use crate::output;
use crate::status::download_bar;

/// Print each prompt of a data set as the model will see it
#[derive(clap::Args)]
#[command(after_help = "\
    It needs no weights, no answers and no plugin.\n\n\
    Example:\n  keepfed prompts --model HuggingFaceTB/SmolLM2-135M-Instruct train.parquet \\\n    \
    --set 'data.prompt_template={question} Put the answer in \\boxed{}.'")]
pub struct Arguments {
    #[command(flatten)]
    model: ModelFlags,
    /// JSON Lines, CSV or Parquet, a folder of shards, or - for standard input
    file: PathBuf,
}

pub fn run(Arguments { model, file }: Arguments, json: bool) -> Result<()> {
    let Settings { model, data, .. } = model.settings(&[])?;
    let tokenizer = locate_tokenizer(&model, download_bar())?;
    let prompts = agent::prompts(&data, &tokenizer, &file, |warning| output::note(warning))?;
    for (prompt, number) in prompts.iter().zip(1..) {
        if json {
            output::json(prompt)?;
            continue;
        }
        output::line(format_args!("--- prompt {number}, {} tokens", prompt.tokens.len()))?;
        output::line(&prompt.text)?;
    }
    Ok(())
}
