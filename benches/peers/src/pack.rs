//! Our side of the comparison in `pack.py`.

use std::hint::black_box;

use keepfed::pack::{Buckets, Layout, MicroBatch, Options, Packer, Plan};

use crate::episodes::{Columns, Episode};
use crate::{Result, read_json, serve};

/// Starts from nothing each time, as the peers do.
fn plan(lengths: impl Iterator<Item = usize>, micro_batch_rows: usize) -> Result<Plan> {
    let mut options = Options::new(Buckets::new([512])?);
    options.micro_batch = MicroBatch::Rows(micro_batch_rows);
    let mut plan = Plan::default();
    Packer::new(options)?.plan(lengths, &mut plan)?;
    Ok(black_box(plan))
}

/// Where the batches of 8 rows go.
enum Target {
    /// One array `[batches, 8, 512]` for each column.
    Array,
    /// Buffers of its own for each batch.
    Separate,
    /// The same buffers for every batch.
    Staged,
}

fn fill(episodes: &[Episode], buffers: &mut Vec<Columns>, target: Target) -> Result<Plan> {
    let plan = plan(episodes.iter().map(|episode| episode.tokens.len()), 8)?;
    let mut layout = Layout::default();
    layout.arrange(&plan);
    buffers.resize_with(1 + layout.micro_batches().len(), Columns::default);
    let mut write = |index: usize, rows| black_box(&mut buffers[index]).write(rows, episodes);
    let mut batches = (1..).zip(layout.micro_batches());
    match target {
        Target::Array => write(0, layout.rows()),
        Target::Separate => batches.try_for_each(|(index, rows)| write(index, rows)),
        Target::Staged => batches.try_for_each(|(_, rows)| write(1, rows)),
    }?;
    Ok(plan)
}

/// Reads the lengths to plan and the lengths to fill. A job returns the rows that it made.
pub fn run() -> Result<()> {
    let [lengths, few]: [Vec<usize>; 2] = serde_json::from_value(read_json()?)?;
    let (episodes, mut buffers) = (Vec::from_iter(few.into_iter().map(Episode::new)), Vec::new());
    serve(|job| {
        let plan = match job {
            "plan" => plan(lengths.iter().copied(), 1)?,
            "fill" => fill(&episodes, &mut buffers, Target::Array)?,
            "fill-separate" => fill(&episodes, &mut buffers, Target::Separate)?,
            "fill-staged" => fill(&episodes, &mut buffers, Target::Staged)?,
            _ => return Err(format!("no job is called {job}").into()),
        };
        Ok(plan.summary().rows as f64)
    })
}
