use std::path::PathBuf;

use keepfed::Result;
use keepfed::zero::examples::{self, Progress, Source};

use crate::output;
use crate::status::StatusLine;

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatFlag {
    /// TrainingExample messages, each after its length as a varint
    Protobuf,
    /// Leela Zero's training data for 19x19, compressed with gzip
    Leela,
}

/// Write training examples for other programs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed go export runs/go examples.pb")]
pub struct Arguments {
    /// A run, for its replay window; or SGF or protobuf, as a file or a folder
    from: PathBuf,
    /// The file to write, which must be new
    to: PathBuf,
    /// What to write
    #[arg(long, value_enum, default_value = "protobuf")]
    format: FormatFlag,
    /// Leave out other boards [default: that of the first example]
    #[arg(long)]
    size: Option<usize>,
}

pub fn run(Arguments { from, to, format, size }: Arguments, json: bool) -> Result<()> {
    let mut source = Source::new(from);
    let mut status = StatusLine::new();
    let format = match format {
        FormatFlag::Protobuf => examples::Format::Protobuf,
        FormatFlag::Leela => examples::Format::Leela,
    };
    source.size = size.or((format == examples::Format::Leela).then_some(19));
    let tally = examples::export(&source, &to, format, move |progress| match progress {
        Progress::Read(count) => status.show(|| format!("{count} examples")),
        Progress::Skipped(error) => status.suspend(|| output::warn(error)),
        _ => {}
    })?;
    output::result(json, &tally, format_args!("wrote {tally}"))
}
