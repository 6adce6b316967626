mod inspect;
mod printer;
mod read;
mod write;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use keepfed::Result;
use keepfed::ring::{Error, Ring, RingOptions};

use crate::output;

/// Move records between processes through shared memory
#[derive(clap::Subcommand)]
#[command(after_help = "Example:
  keepfed ring create /dev/shm/episodes
  seq 3 | keepfed ring write /dev/shm/episodes
  keepfed ring read /dev/shm/episodes --drain")]
pub enum Command {
    Create(Create),
    Write(write::Arguments),
    Read(read::Arguments),
    Inspect(inspect::Arguments),
    Log(read::LogArguments),
}

/// Create a ring. One that exists with the same sizes is left as it is
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  keepfed ring create /dev/shm/episodes --lanes 8 --lane-bytes 4MiB"
)]
pub struct Create {
    /// The ring's file, best in /dev/shm
    path: PathBuf,
    /// How many writers there can be at once
    #[arg(long, value_name = "N", default_value_t = 16)]
    lanes: usize,
    /// The size of each lane, which bounds a record [default: 2MiB, or less for 32MiB in all]
    #[arg(long, value_name = "B", value_parser = parse_bytes)]
    lane_bytes: Option<usize>,
}

pub fn run(command: Command, json: bool) -> Result<()> {
    match command {
        Command::Create(arguments) => create(arguments, json),
        Command::Write(arguments) => write::run(arguments, json),
        Command::Read(arguments) => read::run(arguments, json),
        Command::Inspect(arguments) => inspect::run(arguments, json),
        Command::Log(arguments) => read::run_log(arguments, json),
    }
}

fn create(Create { path, lanes, lane_bytes }: Create, json: bool) -> Result<()> {
    let mut options = RingOptions::new().lanes(lanes);
    if let Some(bytes) = lane_bytes {
        options = options.lane_bytes(bytes);
    }
    let existed = path.exists();
    let ring = Ring::open_or_create(&path, &options)?;
    if existed {
        let path = path.display();
        output::note(format_args!("{path} exists already, and keeps its records"));
    }
    inspect::print_sizes(&ring, json)
}

fn open(path: &Path) -> Result<Ring> {
    Ring::open(path).map_err(|error| match error {
        Error::Io { ref source, .. } if source.kind() == io::ErrorKind::NotFound => {
            keepfed::Error::invalid(format!("{error}; make it with `keepfed ring create`"))
        }
        error => error.into(),
    })
}

/// Reads `4096`, `64KiB` or `2M`. Every unit is a power of 1,024.
fn parse_bytes(text: &str) -> Result<usize, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match &*text[digits.len()..].to_ascii_lowercase() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let bytes = || digits.trim().parse::<usize>().ok()?.checked_mul(1 << shift?);
    bytes().ok_or_else(|| "expected a whole number of bytes, such as 65536, 64KiB or 2MiB".into())
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "expected seconds, such as 0, 0.5 or 60".into())
}
