use std::path::PathBuf;

use keepfed::Result;
use keepfed::agent::{self, Event, PromptScore, Score};

use crate::model::{ModelFlags, SamplingFlags};
use crate::output::{self, Table};
use crate::status::{StatusLine, download_bar};

/// A row of the table shows this much of a reply's end.
const SHOWN_CHARACTERS: usize = 60;

/// Measure a model's reward on a file of prompts
#[derive(clap::Args)]
#[command(after_help = "\
    It takes the likeliest reply to each prompt, unless --samples or --temperature is given.\n\n\
    Example:\n  keepfed eval --model runs/sums examples/sums/held_out.jsonl --samples 8")]
pub struct Arguments {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
    /// JSON Lines, CSV or Parquet, a folder of shards, or - for standard input
    file: PathBuf,
    /// Draw this many episodes of each prompt, and give pass@k up to it
    #[arg(long, value_name = "K")]
    samples: Option<usize>,
    /// Print a line for each prompt first
    #[arg(long)]
    per_prompt: bool,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let Arguments { model, sampling, file, samples, per_prompt } = arguments;
    let mut defaults = vec!["held_out.samples=1".to_owned()];
    defaults.extend(samples.is_none().then(|| "sampling.temperature=0".to_owned()));
    let mut settings = sampling.over(model.settings(&defaults)?);
    settings.held_out.samples = samples.unwrap_or(settings.held_out.samples);
    settings.data.held_out = file;

    let status = std::cell::RefCell::new(StatusLine::new());
    let mut download = download_bar();
    let observe = |event: Event<'_>| match event {
        Event::Download(progress) => download(progress),
        Event::Evaluating(left) => status.borrow_mut().show(|| format!("{left} prompts left")),
        Event::Note(text) => status.borrow().note(text),
        _ => {}
    };
    let each = |prompt: &PromptScore| {
        status.borrow().suspend(|| match (per_prompt, json) {
            (true, true) => output::json(prompt),
            (true, false) => output::line(row(prompt)),
            (false, _) => Ok(()),
        })
    };
    let score = agent::evaluate(&settings, observe, each)?;
    drop(status);
    output::result(json, &score, table(&score, settings.sampling.temperature))
}

fn row(PromptScore { place, answer, reward, attempts, .. }: &PromptScore) -> String {
    let reward = reward.map_or("    -".into(), |reward| format!("{reward:.3}"));
    let [answer, reply] =
        [answer, &attempts[0].reply].map(|it| agent::ending(it, SHOWN_CHARACTERS));
    format!("{reward}  {place}  answer {answer}  reply {reply}")
}

fn table(score: &Score, temperature: f64) -> Table {
    let error = Some(score.standard_error).filter(|it| it.is_finite());
    let mut table = Table::default();
    table.add("reward", format!("{:.3}", score.reward));
    table.add("standard error", error.map_or("-".into(), |error| format!("{error:.3}")));
    for (k, share) in score.pass_at.iter().filter(|_| score.pass_at.len() > 1) {
        table.add(format!("pass@{k}"), format!("{share:.3}"));
    }
    table.add("prompts", score.prompts);
    table.add("episodes", score.episodes);
    table.add("temperature", temperature);
    table.add("cut off", format!("{:.0}%", 100.0 * score.cut_short_share));
    if score.missing > 0 {
        table.add("not scored", score.missing);
    }
    table
}
