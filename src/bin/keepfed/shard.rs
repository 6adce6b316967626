use keepfed::Result;
use keepfed::shard::{Mesh, Spec};

use crate::output::{self, Table};

/// Show the slice of an array that each device of a mesh holds
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  keepfed shard --mesh fsdp=2,tp=3 --shape 12,6,5 --spec fsdp+tp,_,_"
)]
pub struct Arguments {
    /// The axes and their sizes, outermost first
    #[arg(long)]
    mesh: Mesh,
    /// The array's dimensions
    #[arg(long, required = true, value_delimiter = ',')]
    shape: Vec<usize>,
    /// The axes of each dimension: + joins axes, and _ leaves a dimension whole
    #[arg(long)]
    spec: Spec,
}

pub fn run(Arguments { mesh, shape, spec }: Arguments, json: bool) -> Result<()> {
    let bounds = |device| -> Result<Vec<_>> {
        let slice = spec.slice(&mesh, &shape, device)?;
        Ok(slice.into_iter().map(|range| [range.start, range.end]).collect())
    };
    let slices = (0..mesh.devices()).map(bounds).collect::<Result<Vec<_>>>()?;
    if json {
        return output::line(serde_json::json!({ "slices": slices }));
    }
    let mut table = Table::default();
    table.add_row("device", (0..shape.len()).map(|dim| format!("dimension {dim}")));
    for (device, slice) in slices.iter().enumerate() {
        table.add_row(device, slice.iter().map(|[start, stop]| format!("{start}:{stop}")));
    }
    output::line(table)
}
