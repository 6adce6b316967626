use std::path::PathBuf;
use std::time::{Duration, Instant};

use keepfed::Result;
use keepfed::zero::{self, Event, Games, Host, Rating, Settings, StepMetrics, Summary};

use crate::interrupt::{Interrupt, check_stop};
use crate::output::Table;
use crate::status::StatusLine;
use crate::train::{RunFlags, print_followed};
use crate::{child, output};

/// After this long without a step, the progress line says what the learner waits for.
const STALL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// The run's settings, in TOML. Without it, those for a laptop
    config: Option<PathBuf>,
    #[command(flatten)]
    run: RunFlags,
}

pub fn run(Arguments { config, run }: Arguments, json: bool) -> Result<()> {
    let (settings, written) = Settings::read(config.as_deref(), &run.overrides, run.resume)?;
    let interrupt = Interrupt::install()?;
    let mut status = StatusLine::new();
    let mut stepped = Instant::now();
    let observe = move |event: Event<'_>| match event {
        Event::Step(step) => {
            stepped = Instant::now();
            status.show(|| describe(step))
        }
        Event::Waiting(Games { games, examples, .. }) if stepped.elapsed() > STALL => {
            status.show(|| format!("waiting for self-play: {games} games, {examples} examples"))
        }
        Event::Reading(count) => status.show(|| format!("read {count} examples")),
        Event::Note(text) => status.note(text),
        Event::Rated(rating) => status.note(rated(rating)),
        Event::Saved(path) => status.note(format_args!("saved {}", path.display())),
        _ => {}
    };
    let host = Host::new(|| child::command("local-worker")).observe(observe);
    let host = host.interrupted(interrupt.listen()).resume(run.resume).written(written);
    if settings.pod.process > 0 {
        return print_followed(zero::follow(&settings, host)?, json);
    }
    let summary = zero::train(&settings, host)?;
    if summary.network_step == 0 && summary.steps > 0 {
        output::warn(
            "no network passed the gate, so the run's is the first; the others are in networks/",
        );
    }
    output::result(json, &summary, table(&summary))?;
    check_stop(summary.stop)
}

fn describe(step: &StepMetrics) -> String {
    let of = if step.done > 0.0 { format!(" ({:.0}%)", 100.0 * step.done) } else { String::new() };
    format!(
        "step {}  games {}  policy {:.2}  value {:.2}  learner busy {:.0}%  {:.0} s{of}",
        step.step,
        step.games.games,
        step.policy_loss,
        step.value_loss,
        100.0 * step.learner_busy,
        step.seconds,
    )
}

fn rated(Rating { step, reference, score, elo, accepted, .. }: &Rating) -> String {
    let verdict = if *accepted { "" } else { "; not accepted" };
    let percent = 100.0 * score;
    format!("step {step}: Elo {elo:.0}, with {percent:.0}% against step {reference}{verdict}")
}

fn table(summary: &Summary) -> Table {
    let share =
        |share: f64| if share.is_nan() { "-".into() } else { format!("{:.1}%", 100.0 * share) };
    let games = &summary.games;
    let best = summary.ratings.iter().rfind(|rating| rating.accepted);
    let Games { false_resignations, played_out, .. } = games;
    let mut table = Table::default();
    table.add("steps", summary.steps);
    table.add("games", games.games);
    table.add("examples", games.examples);
    table.add("resignations", games.resignations);
    table.add("false resignations", format!("{false_resignations} of {played_out} played out"));
    table.add("Elo", best.map_or("-".into(), |it| format!("{:.0} at step {}", it.elo, it.step)));
    table.add("learner busy", share(summary.learner_busy));
    table.add("tree work in self-play", share(games.tree_seconds / games.self_play_seconds));
    table.add("network", format!("{} (step {})", summary.network.display(), summary.network_step));
    table
}
