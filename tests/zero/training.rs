//! `keepfed go train`.

use std::fs;
use std::process::Stdio;

use keepfed::go::sgf::{self, Outcome};
use keepfed::model::Network;
use keepfed::zero::{Preset, Settings, planned_programs};
use serde_json::json;

use crate::Project;
use crate::support::{self, assert_fails, compiler, copy_folder, json_lines, wait_for};

fn games(project: &Project) -> Vec<sgf::Record> {
    let files = fs::read_dir(project.path("run/games")).unwrap();
    files.flat_map(|file| sgf::read(file.unwrap().path()).unwrap()).map(Result::unwrap).collect()
}

#[test]
fn self_play_teaches_a_network_to_beat_a_random_player() {
    let project = Project::new();
    let settings = "stop.steps=500 learner.batch=32 search.simulations=12 workers.games=16 workers.refresh_seconds=0.1 \
                    replay.samples_per_example=4 resign.threshold=-0.5 rating.every_steps=200 rating.games=8 \
                    rating.simulations=4";
    let summary =
        json_lines(project.go(&format!("train go.toml {settings}")).env_remove("XLA_FLAGS"))
            .unwrap()
            .remove(0);
    let count = |field: &str| summary[field].as_u64().unwrap() as usize;
    assert_eq!((count("steps"), project.metrics("loss").len()), (500, 500));
    assert!(500 * 32 <= 4 * count("examples"), "the learner waits for its data");

    // The records say what the metrics do, and replay to their own results.
    let games = games(&project);
    let resigned = games.iter().filter(|it| matches!(it.outcome, Some(Outcome::Resignation(_))));
    assert_eq!((games.len(), resigned.count()), (count("games"), count("resignations")));
    assert!(count("resignations") > 0 && count("played_out") > count("false_resignations"));
    for record in games.iter().filter(|it| matches!(it.outcome, Some(Outcome::Score(_)))) {
        assert_eq!(
            record.outcome,
            Some(Outcome::Score(record.end.area() as f32 - record.komi.unwrap()))
        );
    }
    let komis = Vec::from_iter(games.iter().map(|it| it.komi.unwrap()));
    assert!(komis.iter().any(|&it| it < -2.0) && komis.iter().any(|&it| it > 3.0));
    assert!(komis.iter().all(|it| it % 0.5 == 0.0));
    assert_eq!(json!(project.metrics("elo")), summary["ratings"]);
    assert_eq!(summary["ratings"][0]["reference"], 0);

    // With one simulation the policy alone moves.
    let wins = |net: &str| {
        let flags = "--opponent random --games 100 --sims 1 --komi 0.5 --devices 1 --batch 1";
        project.run(&format!("match {flags} --net {net}")).unwrap()["wins"].as_u64().unwrap()
    };
    let (before, after) = (wins("run/networks/step-00000000.safetensors"), wins("run"));
    assert!(after >= 70 && after > before, "from {before} to {after}");
}

#[test]
fn a_run_outlives_a_worker_and_resumes_after_a_signal() {
    let project = Project::new();
    let settings = "train go.toml workers.count=2 rating.every_steps=5 rating.games=2 rating.gate=0.99 rating.simulations=2";
    let mut command = project.go(&format!("{settings} stop.steps=0"));
    command.stdout(Stdio::null()).stderr(fs::File::create(project.path("said")).unwrap());
    let mut learner = support::Running(command.spawn().unwrap());
    let played = || project.metrics("loss").last().map_or(0, |it| it["games"].as_u64().unwrap());
    wait_for("a match", || project.metrics("elo").pop());
    let workers = learner.children();
    assert_eq!(workers.len(), 2);
    workers.iter().for_each(|&worker| support::signal("KILL", worker));
    wait_for("new workers", || learner.children().into_iter().find(|it| !workers.contains(it)));
    let (games_then, ratings_then) = (played(), project.metrics("elo").len());
    wait_for("more games", || (played() > games_then + 20).then_some(()));
    wait_for("more matches", || (project.metrics("elo").len() > ratings_then + 1).then_some(()));
    support::signal("TERM", learner.0.id());
    assert_eq!(learner.0.wait().unwrap().code(), Some(130));
    assert!(fs::read_to_string(project.path("said")).unwrap().contains("warning: worker 0 died"));

    // Under the gate, only accepted networks have played, and the last of them is the result.
    let accepted: Vec<_> =
        project.metrics("elo").into_iter().filter(|it| it["accepted"] == true).collect();
    let steps: Vec<_> =
        [0].into_iter().chain(accepted.iter().map(|it| it["step"].as_u64().unwrap())).collect();
    let is_accepted =
        |game: &sgf::Record| steps.iter().any(|it| game.players[0] == format!("keepfed step {it}"));
    assert!(games(&project).iter().all(is_accepted));
    let best =
        project.path(&format!("run/networks/step-{:08}.safetensors", steps[steps.len() - 1]));
    assert_eq!(Network::read(project.path("run")).unwrap(), Network::read(best).unwrap());

    assert_fails(project.run(settings), &["already holds a run", "--resume"]);
    let changed = project.run(&format!("{settings} --resume network.blocks=2"));
    assert_fails(changed, &["network.blocks is 2, and was 1"]);
    let stopped = project.metrics("loss").len();
    let more = format!("--resume stop.steps={} learner.device.mesh=data=2", stopped + 3);
    let summary = project.run(&format!("{settings} {more}")).unwrap();
    let steps: Vec<_> =
        project.metrics("loss").iter().map(|it| it["step"].as_u64().unwrap()).collect();
    assert!(steps.iter().copied().eq(1..=stopped as u64 + 3));
    assert_eq!(summary["games"], games(&project).len());
}

#[test]
fn games_are_kept_even_if_no_step_follows_them() {
    let project = Project::new();
    let settings = "train go.toml replay.warm_up=100000";
    let first = project.run(&format!("{settings} stop.games=5")).unwrap();
    // The settings that are not given again are the run's own.
    let second = project.run("train run_dir=run stop.games=200 --resume").unwrap();
    assert_eq!(
        (&first["steps"], &second["checkpoint"]),
        (&json!(0), &json!("run/checkpoints/step-00000000-2"))
    );
    assert_eq!(project.run("export run all.pb").unwrap()["examples"], second["examples"]);
    assert_eq!(second["games"], games(&project).len());
}

#[test]
fn a_supervised_start_learns_the_records_moves_and_then_plays() {
    let project = Project::new();
    project.write(
        "games/a.sgf",
        "(;SZ[4]RE[W+R];B[aa];W[bb];B[]) (;SZ[4];B[cc]) (;SZ[9]RE[B+1];B[ee]) (;SZ[4]HA[2]RE[B+R];W[aa])",
    );
    project.write("games/old/B.SGF", "(;SZ[4]RE[B+R];B[zz])");
    let settings = "start.examples=games start.steps=150 stop.steps=152 rating.gate=0.55";
    let output = project.go(&format!("train go.toml {settings}")).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_fails(
        Err::<(), _>(said),
        &[
            "B.SGF: line 1",
            "3 examples; skipped broken games: 1; skipped games of another size: 1; skipped games without a result: 1; skipped handicap games without their stones: 1",
        ],
    );
    let supervised: Vec<_> =
        project.metrics("loss").iter().map(|it| it["supervised"] == true).collect();
    assert_eq!(supervised, [vec![true; 150], vec![false; 2]].concat());
    // No match has been played, so the gate has no say yet.
    let last = project.path("run/networks/step-00000152.safetensors");
    assert_eq!(Network::read(project.path("run")).unwrap(), Network::read(last).unwrap());
    let found = project
        .run("eval --net run/networks/step-00000150.safetensors --komi 0.5 --moves D1")
        .unwrap();
    assert!(
        found["policy"][6].as_f64().unwrap() > 0.5 && found["value"].as_f64().unwrap() > 0.5,
        "{found}"
    );
}

#[test]
fn a_run_of_the_first_format_resumes() {
    let project = Project::new();
    copy_folder("tests/data/zero/v1.run", &project.path("run"));
    let exported = project.run("export run examples.pb").unwrap();
    assert_eq!(
        fs::read(project.path("examples.pb")).unwrap(),
        fs::read("tests/data/zero/v1.pb").unwrap()
    );
    let summary = project.run("train --resume run_dir=run stop.steps=4").unwrap();
    assert!(summary["steps"] == 4 && summary["examples"].as_u64() >= exported["examples"].as_u64());
    assert_eq!(project.metrics("loss").last().unwrap()["restart"], 1);
}

#[test]
fn a_run_that_stored_sgds_one_moment_resumes() {
    let project = Project::new();
    copy_folder("tests/data/zero/v3.run", &project.path("run"));
    assert_eq!(project.run("train --resume run_dir=run stop.steps=4").unwrap()["steps"], 4);
    let saved = fs::read(project.path("run/checkpoints/step-00000004/optimizer.safetensors"));
    let saved = String::from_utf8_lossy(&saved.unwrap()).into_owned();
    assert!(saved.contains("mean.stem.weight") && !saved.contains("square."));
}

#[test]
fn wrong_settings_are_named_before_anything_is_written() {
    let project = Project::new();
    for (setting, parts) in [
        ("preset=laptp", &["preset", "laptop"][..]),
        ("search.simulatons=3", &["search.simulations"]),
        ("network.size=20", &["network: size is 20"]),
        ("learner.device.mesh=tp=2", &["learner.device", "data=2"]),
        ("learner.device.mesh=data=3", &["learner.batch = 8", "3 devices"]),
        ("resign.played_out_share=nan", &["resign.played_out_share"]),
        ("rating.gate=0.55 rating.every_steps=0", &["rating.gate needs"]),
    ] {
        assert_fails(project.run(&format!("train go.toml {setting}")), parts);
    }
    assert!(!project.path("run").exists());
    assert_fails(project.run("train go.toml start.examples=nowhere"), &["start.examples: nowhere"]);
    assert_fails(project.run("train go.toml start.network=go.toml"), &["start.network: go.toml"]);
}

#[test]
fn the_presets_have_the_papers_figures() {
    let figures = |preset| {
        let Settings { network, search, learner, rating, .. } = Settings::of(preset);
        (
            network.size,
            network.blocks,
            network.filters,
            search.simulations,
            learner.batch,
            rating.gate,
        )
    };
    assert_eq!(figures(Preset::Paper), (19, 20, 256, 1600, 2048, 0.55));
    assert_eq!(figures(Preset::Paper40), (19, 40, 256, 1600, 2048, 0.55));
    assert_eq!(figures(Preset::Alphazero), (19, 20, 256, 800, 4096, 0.0));
}

#[test]
fn a_program_with_threads_gets_defaults_that_it_can_apply() {
    let settings = std::thread::spawn(|| Settings::of_game("kalah", Preset::Laptop));
    settings.join().unwrap().learner.device.apply_environment().unwrap();
}

#[test]
#[ignore = "heavy"]
fn long_the_papers_preset_plays_and_takes_a_step() {
    let project = Project::new();
    let reduced = "search.simulations=2 workers.games=1 workers.leaves=2 learner.batch=4 replay.warm_up=2 stop.steps=1";
    // A game that is given up at the first setback is a short one.
    let short = "resign.threshold=0 resign.played_out_share=0";
    let mut command = project.go(&format!("train preset=paper run_dir=run {reduced} {short}"));
    let summary = json_lines(command.env_remove("XLA_FLAGS")).unwrap().remove(0);
    assert!(summary["steps"] == 1 && summary["moves"].as_u64() > Some(0), "{summary}");
    assert!(games(&project).iter().all(|game| game.start.size() == 19));
}

#[test]
fn the_papers_programs_are_built_for_a_compiler_that_has_no_host_kernels() {
    let programs = planned_programs(&Settings::of(Preset::Paper)).unwrap();
    assert!(programs[..2].iter().all(|it| it.text().contains("stablehlo.convolution")));
    assert!(programs.iter().all(|it| !it.text().contains("custom_call")));
}

#[test]
#[ignore = "needs libtpu"]
fn tpu_the_papers_preset_compiles_for_four_chips() {
    let compiler = compiler();
    let settings = Settings::of(Preset::Paper);
    for program in planned_programs(&settings).unwrap() {
        let bytes = compiler.memory(&program, &"v5p:2x2x1".parse().unwrap()).unwrap().peak_bytes;
        println!("{bytes} bytes a chip");
        assert!(bytes as usize > 2 * settings.network.parameter_count());
    }
}
