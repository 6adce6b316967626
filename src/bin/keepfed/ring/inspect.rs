use std::path::PathBuf;

use keepfed::Result;
use keepfed::ring::{LaneStatus, Ring};
use serde_json::{Value, json};

use crate::output::{self, Table};

const COUNTERS: [&str; 6] =
    ["queued_bytes", "committed", "acknowledged", "waited", "refused", "corrupt"];

/// Show a ring's sizes, who is alive, and each lane's counters
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed ring inspect /dev/shm/episodes --json")]
pub struct Arguments {
    /// The ring's file
    path: PathBuf,
}

fn counters(lane: &LaneStatus) -> [u64; 6] {
    [lane.queued_bytes, lane.committed, lane.acknowledged, lane.waited, lane.refused, lane.corrupt]
}

fn sizes(ring: &Ring) -> Value {
    json!({
        "path": ring.path().to_string_lossy(),
        "lanes": ring.lanes(),
        "lane_bytes": ring.lane_bytes(),
        "max_record_bytes": ring.max_record_bytes(),
    })
}

pub fn print_sizes(ring: &Ring, json: bool) -> Result<()> {
    let mut table = Table::default();
    table.add("lanes", ring.lanes());
    table.add("lane bytes", ring.lane_bytes());
    table.add("largest record", ring.max_record_bytes());
    output::result(json, &sizes(ring), table)
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let ring = super::open(&arguments.path)?;
    let status = ring.status()?;
    let totals = std::array::from_fn(|counter| {
        status.lanes.iter().fold(0, |sum: u64, lane| sum.saturating_add(counters(lane)[counter]))
    });
    if json {
        let with = |mut object: Value, counts: [u64; 6]| {
            COUNTERS.iter().zip(counts).for_each(|(name, count)| object[name] = count.into());
            object
        };
        let mut report = with(sizes(&ring), totals);
        report["reader_alive"] = status.reader_alive.into();
        report["by_lane"] = (status.lanes.iter())
            .map(|lane| with(json!({ "writer_alive": lane.writer_alive }), counters(lane)))
            .collect();
        return output::line(report);
    }

    let alive = |alive| if alive { "alive" } else { "none" };
    let cells = |writer: &str, counts: [u64; 6]| {
        [writer.to_owned()].into_iter().chain(counts.map(|count| count.to_string()))
    };
    let mut table = Table::default();
    table.add_row("lane", ["writer"].iter().chain(&COUNTERS).map(|name| name.replace('_', " ")));
    for (index, lane) in status.lanes.iter().enumerate() {
        table.add_row(index, cells(alive(lane.writer_alive), counters(lane)));
    }
    table.add_row("all", cells("", totals));
    print_sizes(&ring, false)?;
    output::line(format_args!("reader: {}\n\n{table}", alive(status.reader_alive)))
}
