//! `keepfed ring read` and `keepfed ring log`.

use std::path::PathBuf;
use std::time::Duration;

use keepfed::Result;
use keepfed::ring::{self, Log, LogOptions, LogReader, SyncPolicy};
use serde_json::json;

use super::printer::{PIPE_ATOM_BYTES, Printer};
use crate::output;

/// Into a pipe, batches are this large, so that one wait for its reader serves many records.
const PIPED_BATCH_BYTES: usize = 64 << 10;
/// A reader such as `head` takes all that a pipe holds and uses only some. So a batch is one record,
/// and one more for each time that the reader has taken this many.
const TAKEN_PER_RECORD_AHEAD: u64 = 16;
/// With a log, batches are this large, so that one sync serves many records.
const LOGGED_BATCH_BYTES: usize = 1 << 20;
/// An idle reader wakes this often to let the log sync.
const IDLE_POLL: Duration = Duration::from_millis(250);

/// Print each record as a line, and acknowledge it once it is taken from the output
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  keepfed ring read /dev/shm/episodes --drain --log episodes.log"
)]
pub struct Arguments {
    /// The ring's file
    path: PathBuf,
    /// Exit when nothing is left, instead of waiting for more
    #[arg(long)]
    drain: bool,
    /// Exit after this many records, and leave the rest in the ring
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Also append each record to the log in this folder, before acknowledging it
    #[arg(long, value_name = "DIR")]
    log: Option<PathBuf>,
    /// Sync the log at most this often [default: before every acknowledgement]
    #[arg(long, value_name = "SECONDS", requires = "log", value_parser = super::parse_seconds)]
    sync_every: Option<Duration>,
    /// How much of the log to keep. The log remembers it [default: 1GiB for a new log]
    #[arg(long, value_name = "B", requires = "log", value_parser = super::parse_bytes)]
    retain_bytes: Option<usize>,
}

/// Print each record of a log as a line
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  keepfed ring log episodes.log | keepfed ring write /dev/shm/episodes"
)]
pub struct LogArguments {
    /// The log's folder
    folder: PathBuf,
    /// Start at this position, as --json shows it
    #[arg(long, value_name = "POSITION", default_value_t = 0)]
    from: u64,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let mut printer = Printer::new(json)?;
    let mut reader = super::open(&arguments.path)?.reader()?;
    let mut log = open_log(&arguments)?;
    let batch_bytes = match log {
        Some(_) => LOGGED_BATCH_BYTES,
        None if printer.has_reader() => PIPED_BATCH_BYTES,
        None => PIPE_ATOM_BYTES,
    };
    let count = arguments.count.unwrap_or(u64::MAX);
    let mut printed = 0;
    while printed < count {
        let batch_end = match printer.has_reader() {
            true => count.min(printed + 1 + printed / TAKEN_PER_RECORD_AHEAD),
            false => count,
        };
        let batch = reader.read(if arguments.drain { Duration::ZERO } else { IDLE_POLL })?;
        if arguments.drain && batch.is_empty() {
            break;
        }
        let mut bytes = 0;
        for record in batch {
            match record {
                Ok(record) => {
                    log.as_mut().map(|log| log.append_record(&record)).transpose()?;
                    let place = || json!({ "lane": record.lane(), "position": record.position() });
                    printer.print(&record, place)?;
                    bytes += record.len() + 1;
                    printed += 1;
                }
                Err(corrupt) => {
                    output::note(format_args!("{}: {corrupt}", arguments.path.display()))
                }
            }
            if printed == batch_end || bytes >= batch_bytes {
                break;
            }
        }
        log.as_mut().map(Log::commit).transpose()?;
        printer.deliver()?;
        reader.acknowledge()?;
    }
    Ok(log.as_mut().map_or(Ok(()), Log::sync)?)
}

fn open_log(arguments: &Arguments) -> Result<Option<Log>> {
    let Some(folder) = &arguments.log else { return Ok(None) };
    let mut options = LogOptions::new();
    if let Some(interval) = arguments.sync_every {
        options = options.sync(SyncPolicy::Every(interval));
    }
    if let Some(bytes) = arguments.retain_bytes {
        options = options.retain_bytes(bytes);
    }
    let log = Log::open(folder, &options)?;
    let folder = folder.display();
    if let bytes @ 1.. = log.cut_bytes() {
        output::note(format_args!("{folder}: cut off {bytes} bytes of an unfinished record"));
    }
    if let bytes @ 1.. = log.damaged_bytes() {
        output::note(format_args!(
            "{folder}: {bytes} bytes of records are corrupt; `keepfed ring log` says where"
        ));
    }
    if log.retain_bytes().is_none() {
        output::note(format_args!(
            "{folder}: it does not say how much to keep, so it keeps all; give --retain-bytes once"
        ));
    }
    Ok(Some(log))
}

pub fn run_log(LogArguments { folder, from }: LogArguments, json: bool) -> Result<()> {
    let mut printer = Printer::new(json)?;
    let mut reader = LogReader::open(&folder, from)?;
    let folder = folder.display();
    if reader.position() > from {
        let start = reader.position();
        output::note(format_args!("{folder}: records before position {start} are not retained"));
    }
    loop {
        match reader.read() {
            Ok(Some(entry)) => {
                printer.print(entry.bytes, || json!({ "position": entry.position }))?
            }
            Ok(None) => break,
            Err(error @ ring::Error::CorruptLog { .. }) => output::note(error),
            Err(error) => return printer.flush().and(Err(error.into())),
        }
    }
    if let bytes @ 1.. = reader.unfinished_bytes() {
        output::note(format_args!("{folder}: it ends with {bytes} bytes of an unfinished record"));
    }
    printer.flush()
}
