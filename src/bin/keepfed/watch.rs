//! Running the agent recipe from the command: its actors and its progress.

use std::collections::{BTreeMap, BTreeSet};

use keepfed::Result;
use keepfed::agent::{Event, HeldOutMetrics, Host, StepMetrics, Summary};

use crate::interrupt::Interrupt;
use crate::plugin::download_bar;
use crate::status::Status;
use crate::{child, output};

/// It puts `label` before each line of progress.
pub fn host<'a>(label: &'a str, interrupt: &'a Interrupt) -> Host<'a> {
    let actor = || child::command("local-actor");
    let mut status = Status::new();
    let mut download = download_bar();
    let observe = move |event: Event<'_>| {
        let note = match event {
            Event::Download(progress) => return download(progress),
            Event::Step(step) => return status.show(|| format!("{label}{}", describe(step))),
            Event::WarmStart(it) => {
                let step = it.step;
                let steps = it.planned_steps;
                let loss = it.loss;
                return status.show(|| format!("{label}warm start {step}/{steps}  loss {loss:.3}"));
            }
            Event::Evaluating(groups) => {
                return status.show(|| format!("{label}evaluating: {groups} groups left"));
            }
            Event::Note(text) => text.to_owned(),
            Event::HeldOut(it) => format!("step {}: held-out reward {}", it.step, score(it)),
            Event::Saved(path) => format!("saved {}", path.display()),
            _ => return,
        };
        status.suspend(|| output::note(format_args!("{label}{note}")));
    };
    Host::new(actor).observe(observe).interrupted(interrupt.listen())
}

fn score(evaluation: &HeldOutMetrics) -> String {
    let mean = evaluation.held_out_reward.map_or("-".into(), |reward| format!("{reward:.3}"));
    match (evaluation.episodes, evaluation.missing) {
        (episodes, 0) => format!("{mean} over {episodes} episodes"),
        (episodes, missing) => format!("{mean} over {episodes} episodes, {missing} missing"),
    }
}

fn describe(step: &StepMetrics) -> String {
    let of = step.planned_steps.map(|steps| format!("/{steps}")).unwrap_or_default();
    format!(
        "step {}{of}  reward {:.3}  cut off {:.0}%  learner busy {:.0}%  staleness {:.1}  dropped {}  {:.0} s",
        step.step,
        step.recent_reward,
        100.0 * step.cut_short_share,
        100.0 * step.learner_busy,
        step.staleness,
        step.dropped.values().sum::<u64>(),
        step.seconds,
    )
}

/// The figures of runs side by side, under `headings`.
pub fn table(headings: &[&str], runs: &[&Summary]) -> Result<()> {
    let row = |name: &str, cell: &dyn Fn(&Summary) -> String| -> Vec<String> {
        [name.to_owned()].into_iter().chain(runs.iter().map(|run| cell(run))).collect()
    };
    let figure = |value: f64, digits: usize, unit: &str| {
        if value.is_nan() { "-".to_owned() } else { format!("{value:.digits$}{unit}") }
    };
    let mut rows = Vec::new();
    rows.extend(
        (runs.len() > 1).then(|| [""].iter().chain(headings).map(|&it| it.to_owned()).collect()),
    );
    rows.push(row("learner busy", &|run| figure(100.0 * run.learner_busy, 1, "%")));
    if runs.iter().any(|run| run.seconds_to_reward.is_some()) {
        rows.push(row("time to reward", &|run| {
            figure(run.seconds_to_reward.unwrap_or(f64::NAN), 1, " s")
        }));
    }
    rows.extend([
        row("final reward", &|run| figure(run.final_reward, 3, "")),
        row("steps", &|run| run.steps.to_string()),
        row("step time", &|run| figure(1e3 * run.step_seconds, 1, " ms")),
        row("groups dropped", &|run| figure(100.0 * run.dropped_share, 1, "%")),
        row("max staleness", &|run| run.max_staleness.to_string()),
        row("compiles after warm-up", &|run| run.compiles_after_warm_up.to_string()),
    ]);
    let mut by_reason = |name: &str, counts: fn(&Summary) -> &BTreeMap<String, u64>| {
        for reason in BTreeSet::from_iter(runs.iter().flat_map(|run| counts(run).keys())) {
            let count = |run: &Summary| counts(run).get(reason).unwrap_or(&0).to_string();
            rows.push(row(&format!("{name}: {reason}"), &count));
        }
    };
    by_reason("groups played again", |run| &run.replayed);
    by_reason("episodes lost", |run| &run.failed_episodes);
    if runs.iter().any(|run| run.collapse.is_some()) {
        let fall = |run: &Summary| run.collapse.map_or("-".into(), |it| it.to_string());
        rows.push(row("the reward has collapsed", &fall));
    }
    rows.extend(runs.iter().flat_map(|run| held_out_rows(run)));
    output::table(&rows)
}

/// Each series by itself, since the scores of two cannot be compared.
fn held_out_rows(run: &Summary) -> Vec<Vec<String>> {
    let all: Vec<_> = run.held_out.chunk_by(|one, next| one.series == next.series).collect();
    let mut rows = Vec::new();
    for series in &all {
        if all.len() > 1 {
            let name = Some(series[0].series.as_str()).filter(|name| !name.is_empty());
            rows.push(vec!["held-out series".to_owned(), name.unwrap_or("unknown").to_owned()]);
        }
        for evaluation in *series {
            rows.push(vec![
                format!("held-out reward, step {}", evaluation.step),
                score(evaluation),
            ]);
        }
    }
    if let Some(best) = &run.best {
        let cell = format!("{:.3} in {}", best.reward, best.checkpoint.display());
        rows.push(vec![format!("best, step {}", best.step), cell]);
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_progress_line_shows_the_share_that_was_cut_off() {
        let mut step = StepMetrics::default();
        step.cut_short_share = 20.0 / 32.0;
        assert!(describe(&step).contains("cut off 62%"), "{}", describe(&step));
    }
}
