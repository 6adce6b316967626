use std::time::Duration;

use keepfed::pjrt::plugins;
use keepfed::run::{Doctor, Finding};
use keepfed::{Error, Result};
use serde_json::json;

use crate::status::download_bar;
use crate::{child, output};

/// Try a new machine: transfers, collectives, training, sampling and each kernel, against the CPU
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed doctor --plugin cuda")]
pub struct Arguments {
    /// cpu, tpu, cuda or a path [default: as the environment says, or else cpu]
    #[arg(long)]
    plugin: Option<String>,
    /// A check that takes longer than this has failed
    #[arg(long, default_value_t = 180, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout_seconds: u64,
}

pub fn run(Arguments { plugin, timeout_seconds }: Arguments, json: bool) -> Result<()> {
    let plugin = plugin.unwrap_or_default();
    if let Some(remark) = Doctor::overlooked(&plugin) {
        output::note(format_args!("note: {remark}"));
    }
    if Doctor::lacks_its_twin(&plugin) {
        // Without the CPU plugin the first check fails, and says so.
        if let Err(error) = plugins::install("cpu", download_bar()) {
            output::warn(format_args!("the CPU plugin could not be fetched: {error}"));
        }
    }
    let doctor =
        Doctor::new(|| child::command("examination"), Duration::from_secs(timeout_seconds));
    let findings = doctor.examine(&plugin, |finding| {
        if json {
            output::note(line(finding));
            return Ok(());
        }
        output::line(line(finding))
    })?;
    let failed =
        Vec::from_iter(findings.iter().filter(|it| !it.passed).map(|it| it.check.as_str()));
    if json {
        output::line(json!({ "passed": failed.is_empty(), "checks": findings }))?;
    } else if failed.is_empty() {
        output::line(format_args!("All {} checks passed.", findings.len()))?;
    }
    let Some(first) = findings.iter().find(|it| !it.passed) else { return Ok(()) };
    let detail = first.detail.lines().next().unwrap_or_default();
    Err(Error::invalid(format!("failed: {}; first: {detail}", failed.join(", "))))
}

fn line(Finding { check, passed, detail, advice, .. }: &Finding) -> String {
    let verdict = if *passed { "ok" } else { "FAILED" };
    let advice = advice.as_ref().map(|text| format!("\n        {text}")).unwrap_or_default();
    format!("{verdict:<8}{check:<34}{}{advice}", detail.replace('\n', "\n        "))
}
