use std::num::NonZero;
use std::path::PathBuf;

use keepfed::files::Lines;
use keepfed::pack::{Buckets, Forecast, Histogram, Options, Overlong, Packer};
use keepfed::{Result, ensure};
use serde_json::json;

use crate::output::{self, Table};

/// Show how well sequences of the given lengths pack into rows
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("shapes").required(true).args(["buckets", "suggest"]))]
#[command(after_help = "Examples:
  keepfed pack lengths.tsv --buckets 128,512
  keepfed pack lengths.tsv --suggest 3")]
pub struct Arguments {
    /// One length a line, or the two columns length and count; - is standard input
    file: PathBuf,
    /// The row lengths that may be used
    #[arg(long, value_delimiter = ',', value_name = "LENGTHS", value_parser = row_length)]
    buckets: Vec<usize>,
    /// Choose up to this many buckets for the file instead
    #[arg(long, value_name = "COUNT")]
    suggest: Option<usize>,
    /// Make each suggested bucket a multiple of this
    #[arg(long, default_value = "128", conflicts_with = "buckets", value_name = "TOKENS")]
    multiple: NonZero<usize>,
    /// Leave out and count sequences that are longer than the largest bucket
    #[arg(long, conflicts_with = "suggest")]
    drop_overlong: bool,
    /// Give all rows one length, not each the shortest that holds it
    #[arg(long)]
    one_bucket: bool,
    /// Put at most this many sequences in a row
    #[arg(long, value_name = "COUNT")]
    max_segments: Option<NonZero<usize>>,
}

fn row_length(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().map_err(|_| "give whole numbers of tokens, such as 128,512")
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let (histogram, buckets) = read(&arguments)?;
    let mut options = Options::new(buckets);
    options.overlong = if arguments.drop_overlong { Overlong::Drop } else { Overlong::Refuse };
    options.mix_buckets = !arguments.one_bucket;
    options.max_segments = arguments.max_segments.map(NonZero::get);
    let forecast = Packer::new(options)?.forecast(&histogram)?;
    let empty = forecast.summary.empty_episodes;
    if empty > 0 {
        output::note(format_args!("Sequences of length 0 need no row and are left out: {empty}"));
    }
    output::result(json, &as_json(&forecast), table(&forecast))
}

fn read(arguments: &Arguments) -> Result<(Histogram, Buckets)> {
    if let Some(count) = arguments.suggest {
        let histogram = Histogram::read(&arguments.file)?;
        let buckets = Buckets::suggest(&histogram, count, arguments.multiple.get());
        let buckets = buckets.map_err(|error| error.at("--suggest"))?;
        let lengths: Vec<_> = buckets.lengths().iter().map(usize::to_string).collect();
        output::note(format_args!(
            "--buckets {} pads single sequences least. A whole file packs mostly into the largest.",
            lengths.join(",")
        ));
        return Ok((histogram, buckets));
    }
    let buckets = Buckets::new(arguments.buckets.clone()).map_err(|error| error.at("--buckets"))?;
    let largest = buckets.largest();
    let histogram = Histogram::read_checked(Lines::open(&arguments.file)?, |length| {
        ensure!(
            length <= largest || arguments.drop_overlong,
            "a sequence of {length} tokens is longer than the largest bucket, {largest}; \
             add a larger one to --buckets, or pass --drop-overlong"
        );
        Ok(())
    })?;
    Ok((histogram, buckets))
}

fn as_json(Forecast { summary, rows_by_bucket, .. }: &Forecast) -> serde_json::Value {
    let bucket = |&(length, rows): &(usize, u64)| json!({"length": length, "rows": rows});
    json!({
        "sequences": summary.episodes,
        "tokens": summary.tokens,
        "rows": summary.rows,
        "fill": summary.fill(),
        "buckets": rows_by_bucket.iter().map(bucket).collect::<Vec<_>>(),
        "dropped_sequences": summary.dropped_episodes,
        "dropped_tokens": summary.dropped_tokens,
        "empty_sequences": summary.empty_episodes,
    })
}

fn table(Forecast { summary, rows_by_bucket, .. }: &Forecast) -> Table {
    let mut table = Table::default();
    table.add("sequences", summary.episodes);
    table.add("tokens", summary.tokens);
    table.add("rows", summary.rows);
    rows_by_bucket.iter().for_each(|(length, rows)| table.add(format!("  of {length}"), rows));
    // Rounded down, so that 100% means no padding at all.
    table.add("fill", format!("{:.3}%", (summary.fill() * 1e5).floor() / 1e3));
    if summary.dropped_episodes > 0 {
        table.add("dropped sequences", summary.dropped_episodes);
        table.add("dropped tokens", summary.dropped_tokens);
    }
    table
}
