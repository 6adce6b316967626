use std::path::PathBuf;

use keepfed::agent::{Reward, Verdict};
use keepfed::files::JsonRecords;
use keepfed::{Error, Result};
use serde::Deserialize;
use serde::de::value::{Error as NameError, StrDeserializer};

use crate::output;

/// Score replies against their answers, as training would
#[derive(clap::Args)]
#[command(after_help = "\
    Each line has `answer` and `reply`. It may have `prompt` or `question`, and `cut_short`: true if\n\
    a limit of length ended the reply.\n\n\
    Example:\n  echo '{\"answer\": \"3/8\", \"reply\": \"The answer is 0.375.\"}' | keepfed score -")]
pub struct Arguments {
    /// JSON Lines, or - for standard input
    file: PathBuf,
    /// auto, exact, last_number or only_number, as in the setting data.reward
    #[arg(long, value_name = "NAME", default_value = "auto", value_parser = reward_named)]
    reward: Reward,
}

fn reward_named(name: &str) -> Result<Reward, NameError> {
    Reward::deserialize(StrDeserializer::new(name))
}

pub fn run(Arguments { file, reward }: Arguments, as_json: bool) -> Result<()> {
    let mut records = JsonRecords::open(file)?;
    let mut replies = 0u64;
    let mut total = 0.0;
    while let Some(record) = records.next().transpose()? {
        let verdict =
            reward.judge_record(&record).map_err(|error| error.at(records.place(record.line)))?;
        if as_json {
            output::json(&verdict)?;
        } else {
            if replies == 0 {
                output::line(format_args!("{:>6}  reward  {:<20}  reply", "line", "answer"))?;
            }
            output::line(row(record.line, &verdict))?;
        }
        replies += 1;
        total += verdict.reward;
    }
    if replies == 0 {
        let advice =
            r#"there are no replies; write one a line, like {"answer": 5, "reply": "It is 5."}"#;
        return Err(Error::invalid(advice).at(records.name()));
    }
    if as_json {
        return Ok(());
    }
    output::line(format_args!("\nmean reward {:.3} ({total} of {replies})", total / replies as f64))
}

/// The columns have fixed widths, so that each row can be printed as its line arrives.
fn row(line: usize, Verdict { reward, found, expected, reason, .. }: &Verdict) -> String {
    let reply = found.clone().unwrap_or_else(|| format!("({reason})"));
    format!("{line:>6}  {reward:>6}  {expected:<20}  {reply}")
}
