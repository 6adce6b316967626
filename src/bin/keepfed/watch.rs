//! Running the agent recipe from the command: its actors and its progress.

use std::collections::{BTreeMap, BTreeSet};

use keepfed::agent::{Event, HeldOutMetrics, Host, StepMetrics, Summary};

use crate::child;
use crate::interrupt::Interrupt;
use crate::output::Table;
use crate::status::{StatusLine, download_bar};

/// The host of a run. It puts `label` before each line of progress.
pub fn host<'a>(label: &'a str, interrupt: &'a Interrupt) -> Host<'a> {
    let actor = || child::command("local-actor");
    let mut status = StatusLine::new();
    let mut download = download_bar();
    let observe = move |event: Event<'_>| match event {
        Event::Download(progress) => download(progress),
        Event::Step(step) => status.show(|| format!("{label}{}", describe(step))),
        Event::WarmStart(it) => status.show(|| {
            format!("{label}warm start {}/{}  loss {:.3}", it.step, it.planned_steps, it.loss)
        }),
        Event::Evaluating(groups) => {
            status.show(|| format!("{label}evaluating: {groups} groups left"))
        }
        Event::Note(text) => status.note(format_args!("{label}{text}")),
        Event::HeldOut(it) => {
            status.note(format_args!("{label}step {}: held-out reward {}", it.step, score(it)))
        }
        Event::Saved(path) => status.note(format_args!("{label}saved {}", path.display())),
        _ => {}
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
pub fn table(headings: &[&str], runs: &[&Summary]) -> Table {
    let mut table = Table::default();
    if runs.len() > 1 {
        table.add_row("", headings);
    }
    let mut row = |name: &str, cell: &dyn Fn(&Summary) -> String| {
        table.add_row(name, runs.iter().map(|run| cell(run)))
    };
    let figure = |value: f64, digits: usize, unit: &str| {
        if value.is_nan() { "-".to_owned() } else { format!("{value:.digits$}{unit}") }
    };
    row("learner busy", &|run| figure(100.0 * run.learner_busy, 1, "%"));
    if runs.iter().any(|run| run.seconds_to_reward.is_some()) {
        row("time to reward", &|run| figure(run.seconds_to_reward.unwrap_or(f64::NAN), 1, " s"));
    }
    row("final reward", &|run| figure(run.final_reward, 3, ""));
    row("steps", &|run| run.steps.to_string());
    row("step time", &|run| figure(1e3 * run.step_seconds, 1, " ms"));
    row("groups dropped", &|run| figure(100.0 * run.dropped_share, 1, "%"));
    row("max staleness", &|run| run.max_staleness.to_string());
    row("compiles after warm-up", &|run| run.compiles_after_warm_up.to_string());
    let mut by_reason = |name: &str, counts: fn(&Summary) -> &BTreeMap<String, u64>| {
        for reason in BTreeSet::from_iter(runs.iter().flat_map(|run| counts(run).keys())) {
            let count = |run: &Summary| counts(run).get(reason).unwrap_or(&0).to_string();
            row(&format!("{name}: {reason}"), &count);
        }
    };
    by_reason("groups played again", |run| &run.replayed);
    by_reason("episodes lost", |run| &run.failed_episodes);
    by_reason("calls", |run| &run.calls);
    by_reason("calls overridden", |run| &run.overridden);
    if runs.iter().any(|run| run.collapse.is_some()) {
        row("the reward has collapsed", &|run| {
            run.collapse.map_or("-".into(), |it| it.to_string())
        });
    }
    runs.iter().for_each(|run| add_held_out(&mut table, run));
    table
}

/// Each series by itself, since the scores of two cannot be compared.
fn add_held_out(table: &mut Table, run: &Summary) {
    let all: Vec<_> = run.held_out.chunk_by(|one, next| one.series == next.series).collect();
    for series in &all {
        if all.len() > 1 {
            let name = series[0].series.as_str();
            table.add("held-out series", if name.is_empty() { "unknown" } else { name });
        }
        for evaluation in *series {
            table.add(format!("held-out reward, step {}", evaluation.step), score(evaluation));
        }
    }
    if let Some(best) = &run.best {
        let cell = format!("{:.3} in {}", best.reward, best.checkpoint.display());
        table.add(format!("best, step {}", best.step), cell);
    }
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
