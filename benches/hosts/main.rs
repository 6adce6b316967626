//! Runs across hosts, as real processes on loopback: `make bench-hosts [PARTS="link demo size publishing soak"]`.

mod link;
mod soak;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use support::{Server, Watched, json_lines, keepfed};

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [word, mode] = &arguments[..]
        && word == link::WORKER
    {
        return link::work(mode);
    }
    let asked = |part: &str| arguments.iter().any(|it| it == part);
    let parts = [
        ("link", link::measure as fn()),
        ("demo", demo),
        ("size", size),
        ("publishing", publishing),
    ];
    for (part, run) in parts {
        if arguments.is_empty() || asked(part) {
            run();
        }
    }
    if asked("soak") {
        soak::run();
    }
}

/// The demo's task in `folder`, with the `settings` between spaces.
fn train(folder: &Path, settings: &str) -> Command {
    let mut command = keepfed();
    command
        .args(["train", "examples/lookup.toml", "--json"])
        .arg(format!("--set=run_dir={}/run", folder.display()));
    command.args(settings.split_whitespace().map(|it| format!("--set={it}")));
    command
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn demo() {
    for seed in 1..=3 {
        let (server, folder) = (Server::start(""), tempfile::tempdir().unwrap());
        let _host = Watched::start(&mut support::actor(&server.url(), folder.path()));
        let settings = format!("seed={seed} actors.count=0 remote.url={}", server.url());
        let summary = Watched::start(&mut train(folder.path(), &settings)).ends_with(0);
        let [busy, reward, steps] =
            ["learner_busy", "final_reward", "steps"].map(|it| number(&summary[it]));
        println!(
            "the demo behind the server, seed {seed}: learner_busy {busy:.3}, reward {reward:.2} at step {steps}"
        );
    }
}

/// The demo's task, with each publication made to take ten steps' time.
fn publishing() {
    println!(
        "| Seed | Bound | A publication, in steps | Busy | Mean staleness | Last reward |\n|---|---|---|---|---|---|"
    );
    for seed in 1..=3 {
        let run = |bound: u64, seconds: f64| {
            let folder = tempfile::tempdir().unwrap();
            let settings =
                format!("seed={seed} stop.reward=0 stop.steps=1000 staleness.bound={bound}");
            let mut command = train(folder.path(), &settings);
            let summary = json_lines(command.env("KEEPFED_PUBLISH_DELAY", seconds.to_string()));
            let [busy, step, reward] = ["learner_busy", "step_seconds", "final_reward"]
                .map(|it| number(&summary.as_ref().unwrap()[0][it]));
            let steps = support::metrics(&folder.path().join("run"), "loss");
            let staleness =
                steps.iter().map(|it| number(&it["staleness"])).sum::<f64>() / steps.len() as f64;
            println!(
                "| {seed} | {bound} | {:.1} | {busy:.3} | {staleness:.1} | {reward:.3} |",
                seconds / step
            );
            step
        };
        let step_seconds = run(32, 0.0);
        for bound in [32, 64] {
            run(bound, 10.0 * step_seconds);
        }
    }
}

/// The timings of one run predict five others.
fn size() {
    let run = |bound: u64, slots: usize, actors: usize, steps: u64| {
        let folder = tempfile::tempdir().unwrap();
        let pool =
            format!("staleness.bound={bound} actors.sampler.slots={slots} actors.count={actors}");
        let summary = json_lines(&mut train(
            folder.path(),
            &format!("{pool} stop.reward=0 stop.steps={steps}"),
        ));
        (number(&summary.unwrap()[0]["learner_busy"]), folder)
    };
    let (_, timed) = run(3, 1024, 1, 400);
    println!("| Bound | Actors × slots | Predicted | Measured |\n|---|---|---|---|");
    for (bound, slots, actors, steps) in [
        (0, 1024, 1, 40),
        (6, 1024, 1, 250),
        (32, 64, 1, 150),
        (32, 128, 1, 250),
        (32, 1024, 1, 400),
    ] {
        let mut size = keepfed();
        size.args(
            format!("size --json --bound {bound} --slots {slots} --actors {actors}").split(' '),
        );
        let predicted =
            number(&json_lines(size.arg(timed.path().join("run"))).unwrap()[0]["learner_busy"]);
        println!(
            "| {bound} | {actors} × {slots} | {predicted:.2} | {:.2} |",
            run(bound, slots, actors, steps).0
        );
    }
}
