use std::io::{self, BufRead, Read};
use std::path::PathBuf;
use std::time::Duration;

use keepfed::{Error, Result};

use crate::output;

/// Commit each line of standard input as a record, byte for byte, as it arrives
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ./actor | keepfed ring write /dev/shm/episodes")]
pub struct Arguments {
    /// The ring's file
    path: PathBuf,
    /// The lane to take [default: the first without a live writer]
    #[arg(long, value_name = "N")]
    lane: Option<usize>,
    /// Fail once the lane has been full for this long [default: wait for the reader]
    #[arg(long, value_name = "SECONDS", value_parser = super::parse_seconds)]
    timeout: Option<Duration>,
    /// Fail at a last line without a line feed [default: commit it, with a warning]
    #[arg(long)]
    whole_lines: bool,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let ring = super::open(&arguments.path)?;
    let mut writer = arguments.lane.map_or_else(|| ring.writer(), |lane| ring.writer_on(lane))?;
    let lane = writer.lane();
    let limit = ring.max_record_bytes();
    let timeout = arguments.timeout.unwrap_or(Duration::MAX);
    let mut input = io::stdin().lock();
    let mut line = Vec::new();
    let mut records = 0u64;
    let mut warned = false;
    let mut is_unfinished = false;
    while !is_unfinished {
        line.clear();
        let read = input.by_ref().take(limit as u64 + 1).read_until(b'\n', &mut line);
        if read.map_err(|error| Error::from(error).at("standard input"))? == 0 {
            break;
        }
        let record = line.strip_suffix(b"\n").unwrap_or(&line);
        // The input's end looks the same whether its producer has finished or was killed.
        is_unfinished = record.len() == line.len() && record.len() <= limit;
        let place = |error: Error| {
            error.at(format_args!(
                "standard input, line {} (earlier lines are committed)",
                records + 1
            ))
        };
        if is_unfinished && arguments.whole_lines {
            let bytes = record.len();
            return Err(place(Error::invalid(format!(
                "it ends after {bytes} bytes without a line feed; \
                 check whether its producer was killed"
            ))));
        }
        if !warned && !writer.has_room(record.len()) && record.len() <= limit {
            warned = true;
            if !timeout.is_zero() && !ring.reader_alive()? {
                output::note(format_args!("lane {lane} is full; waiting for `keepfed ring read`"));
            }
        }
        let written = writer.write(record, timeout).map_err(|error| match error {
            keepfed::ring::Error::TooLarge { .. } => Error::invalid(format!(
                "too long for {}, whose largest record is {limit} bytes; \
                     create a ring with a larger --lane-bytes",
                ring.path().display()
            )),
            error => Error::from(error).at(format_args!("lane {lane} is full")),
        });
        written.map_err(place)?;
        records += 1;
    }
    if is_unfinished {
        output::warn(format_args!(
            "standard input, line {records} has no line feed, so it may be cut short; \
             its {} bytes are committed, which --whole-lines would refuse",
            line.len()
        ));
    }
    if json {
        output::line(serde_json::json!({ "lane": lane, "records": records }))?;
    }
    Ok(())
}
