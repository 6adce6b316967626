//! `keepfed go train`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use keepfed::Result;
use keepfed::zero::{self, Event, Games, Host, Rating, Settings, StepMetrics, Summary};

use crate::interrupt::{Interrupt, check_stop};
use crate::status::Status;
use crate::{child, output};

/// Learn Go by self-play
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  keepfed go train --set stop.minutes=10\n  keepfed go train --set preset=paper"
)]
pub struct Arguments {
    /// The run's settings, in TOML. Without it, 9x9 for a laptop
    config: Option<PathBuf>,
    /// Override one setting
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Go on from the newest checkpoint in run_dir, with its settings unless they are changed
    #[arg(long)]
    resume: bool,
}

pub fn run(Arguments { config, overrides, resume }: Arguments, json: bool) -> Result<()> {
    let (settings, written) = Settings::read(config.as_deref(), &overrides, resume)?;
    let interrupt = Interrupt::install()?;
    let mut status = Status::new();
    let mut stepped = Instant::now();
    let observe = move |event: Event<'_>| {
        let note = match event {
            Event::Step(step) => {
                stepped = Instant::now();
                return status.show(|| describe(step));
            }
            Event::Waiting(Games { games, examples, .. })
                if stepped.elapsed() > Duration::from_secs(2) =>
            {
                return status
                    .show(|| format!("waiting for self-play: {games} games, {examples} examples"));
            }
            Event::Reading(count) => return status.show(|| format!("read {count} examples")),
            Event::Note(text) => text.to_owned(),
            Event::Rated(rating) => rated(rating),
            Event::Saved(path) => format!("saved {}", path.display()),
            _ => return,
        };
        status.suspend(|| output::note(note));
    };
    let host = Host::new(|| child::command("local-worker")).observe(observe);
    let host = host.interrupted(interrupt.listen()).resume(resume).written(written);
    if settings.pod.process > 0 {
        return output::followed(zero::follow(&settings, host)?, json);
    }
    let summary = zero::train(&settings, host)?;
    if summary.network_step == 0 && summary.steps > 0 {
        output::note(
            "warning: no network passed the gate, so the run's is the first; the others are in networks/",
        );
    }
    if json {
        output::json(&summary)?
    } else {
        table(&summary)?
    }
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
    format!(
        "step {step}: Elo {elo:.0}, with {:.0}% against step {reference}{verdict}",
        100.0 * score
    )
}

fn table(summary: &Summary) -> Result<()> {
    let share =
        |share: f64| if share.is_nan() { "-".into() } else { format!("{:.1}%", 100.0 * share) };
    let games = &summary.games;
    let best = summary.ratings.iter().rfind(|rating| rating.accepted);
    let rows = [
        ("steps", summary.steps.to_string()),
        ("games", games.games.to_string()),
        ("examples", games.examples.to_string()),
        ("resignations", games.resignations.to_string()),
        (
            "false resignations",
            format!("{} of {} played out", games.false_resignations, games.played_out),
        ),
        ("Elo", best.map_or("-".into(), |it| format!("{:.0} at step {}", it.elo, it.step))),
        ("learner busy", share(summary.learner_busy)),
        ("tree work in self-play", share(games.tree_seconds / games.self_play_seconds)),
        ("network", format!("{} (step {})", summary.network.display(), summary.network_step)),
    ];
    output::table(&rows.map(|(name, value)| vec![name.to_owned(), value]))
}
