use std::path::PathBuf;

use keepfed::Result;

use crate::output;

/// Write a run's curves, timeline and samples as one HTML page
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed report runs/calculator")]
pub struct Arguments {
    /// The folder of a run of `keepfed train` or `keepfed go train`
    run: PathBuf,
    /// The page [default: report.html in that folder]
    #[arg(long, short)]
    output: Option<PathBuf>,
}

pub fn run(Arguments { run, output }: Arguments, json: bool) -> Result<()> {
    let page = output.unwrap_or_else(|| run.join("report.html"));
    keepfed::run::report(&run, &page)?;
    let page = page.to_string_lossy();
    output::result(json, &serde_json::json!({ "report": page }), &page)
}
