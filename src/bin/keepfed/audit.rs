use std::path::PathBuf;

use keepfed::Result;
use keepfed::run::sizing::{Audit, Phase};

use crate::output::{self, Table};

/// Show where a run's episodes spend their time, and what holds the learner back
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed audit runs/lookup")]
pub struct Arguments {
    /// The folder of a run of `keepfed train` or `keepfed go train`
    run: PathBuf,
}

pub fn run(Arguments { run }: Arguments, json: bool) -> Result<()> {
    let audit = Audit::of(run)?;
    if json {
        return output::json(&audit);
    }
    let total: f64 = audit.phases.iter().map(|phase| phase.mean).sum();
    let mut table = Table::default();
    table.add_row("ms", ["median", "90%", "99%", "share"]);
    for Phase { name, p50, p90, p99, mean, .. } in audit.phases {
        let [p50, p90, p99] = [p50, p90, p99].map(|it| format!("{:.2}", 1e3 * it));
        table.add_row(name, [p50, p90, p99, format!("{:.1}%", 100.0 * mean / total)]);
    }

    let busy = 100.0 * audit.learner_busy;
    let steps = audit.steps;
    output::line(format_args!("{table}\n"))?;
    output::line(format_args!("The learner was busy {busy:.0}% of the time, over {steps} steps."))?;
    output::line(format_args!("Bottleneck: {}", audit.bottleneck))?;
    audit.advice.iter().try_for_each(|advice| output::line(format_args!("- {advice}")))
}
