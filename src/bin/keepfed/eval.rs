//! `keepfed eval`.

use std::path::PathBuf;

use keepfed::Result;
use keepfed::agent::{self, Event, PromptScore, Score};

use crate::model::{Model, Sampling};
use crate::output;
use crate::plugin::download_bar;
use crate::status::Status;

/// A row of the table shows this much of a reply's end.
const SHOWN_CHARACTERS: usize = 60;

/// Measure a model's reward on a file of prompts
#[derive(clap::Args)]
#[command(after_help = "\
    It takes the likeliest reply to each prompt, unless --samples or --temperature is given.\n\n\
    Example:\n  keepfed eval --model runs/sums examples/sums/held_out.jsonl --samples 8")]
pub struct Arguments {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    sampling: Sampling,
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

    let status = std::cell::RefCell::new(Status::new());
    let mut download = download_bar();
    let observe = |event: Event<'_>| match event {
        Event::Download(progress) => download(progress),
        Event::Evaluating(left) => status.borrow_mut().show(|| format!("{left} prompts left")),
        Event::Note(text) => status.borrow().suspend(|| output::note(text)),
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
    if json { output::json(&score) } else { table(&score, settings.sampling.temperature) }
}

fn row(PromptScore { place, answer, reward, attempts, .. }: &PromptScore) -> String {
    let reward = reward.map_or("    -".into(), |reward| format!("{reward:.3}"));
    let [answer, reply] =
        [answer, &attempts[0].reply].map(|it| agent::ending(it, SHOWN_CHARACTERS));
    format!("{reward}  {place}  answer {answer}  reply {reply}")
}

fn table(score: &Score, temperature: f64) -> Result<()> {
    let row = |name: &str, value: String| vec![name.to_owned(), value];
    let error = Some(score.standard_error).filter(|it| it.is_finite());
    let mut rows = vec![
        row("reward", format!("{:.3}", score.reward)),
        row("standard error", error.map_or("-".into(), |error| format!("{error:.3}"))),
    ];
    if score.pass_at.len() > 1 {
        let pass = |(k, share)| row(&format!("pass@{k}"), format!("{share:.3}"));
        rows.extend(score.pass_at.iter().map(pass));
    }
    rows.extend([
        row("prompts", score.prompts.to_string()),
        row("episodes", score.episodes.to_string()),
        row("temperature", temperature.to_string()),
        row("cut off", format!("{:.0}%", 100.0 * score.cut_short_share)),
    ]);
    rows.extend((score.missing > 0).then(|| row("not scored", score.missing.to_string())));
    output::table(&rows)
}
