//! What a run of `keepfed go train` remembers, and what keeps it from losing anything.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use keepfed::model::Network;
use keepfed::zero::{Settings, read_network};
use serde_json::Value;

use crate::support::{Watched, assert_fails, copy_folder, files_below, said_by, signal};
use crate::{CONFIG, Project};

const CHECKPOINT: &str = "run/checkpoints/step-00000002";

fn stored_run() -> Project {
    let project = Project::new();
    copy_folder("tests/data/zero/v1.run", &project.path("run"));
    project
}

#[test]
fn a_resume_keeps_earlier_overrides_and_tells_each_change_but_keeps_no_secret() {
    let project = Project::new();
    let secret = "workers.device.environment.TOKEN=hush-1";
    project.run(&format!("train go.toml learner.batch=4 stop.steps=1 {secret}")).unwrap();
    assert_fails(project.run("train go.toml --resume"), &["environment.TOKEN", "give it again"]);

    project.write("go.toml", CONFIG.replace("stop.steps = 6", "stop.steps = 2"));
    let said = said_by(&mut project.go(&format!("train go.toml --resume komi=1.5 {secret}")));
    let changes: Vec<_> = said.lines().filter_map(|line| line.strip_prefix("changed: ")).collect();
    assert_eq!(changes, ["komi is 1.5, and was 0.5", "stop.steps is 2, and was 1"]);
    let recorded = Settings::recorded(project.path("run")).unwrap().unwrap();
    assert_eq!((recorded.learner.batch, recorded.komi, project.metrics("loss").len()), (4, 1.5, 2));
    for path in files_below(&project.path("run")) {
        assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains("hush-"), "{path:?}");
    }
}

#[test]
fn a_trained_network_is_never_replaced_by_a_new_one() {
    let project = stored_run();
    let trained = fs::read(project.path("run/network.safetensors")).unwrap();
    project.write("alone/network.safetensors", &trained);
    assert_fails(project.run("train go.toml run_dir=alone"), &["has a network.safetensors"]);
    fs::remove_dir_all(project.path("run/checkpoints")).unwrap();
    assert_fails(project.run("train run_dir=run --resume"), &["no checkpoint", "start.network"]);
    let games = "match --opponent random --games 1 --devices 1 --sgf run/network.safetensors";
    assert_fails(project.run(games), &["something other than SGF"]);
    assert_fails(project.run("export run/games run/network.safetensors"), &["it exists"]);
    for folder in ["alone", "run"] {
        assert_eq!(fs::read(project.path(folder).join("network.safetensors")).unwrap(), trained);
    }
}

#[test]
fn a_resume_keeps_the_networks_that_it_undoes_and_closes_old_settings() {
    let project = stored_run();
    let shape = Network::read(project.path("run")).unwrap().shape().clone();
    let [result, later] = [7, 8].map(|seed| Network::random(&shape, seed).unwrap());
    result.save(project.path("run/network.safetensors")).unwrap();
    later.save(project.path("run/networks/step-00000003.safetensors")).unwrap();
    let old = project.path("run/settings.json");
    let mut settings: Value = keepfed::files::read_json(&old).unwrap();
    settings["workers"]["device"]["environment"]["TOKEN"] = "hush-1".into();
    project.write("run/settings.json", settings.to_string());

    let said =
        said_by(&mut project.go("train --resume run_dir=run stop.steps=3 start.network=run"));
    assert!(said.contains("warning: start.network is not used"), "{said}");
    let kept = |name: &str| Network::read(project.path("run/networks").join(name)).unwrap();
    assert_eq!(kept("before-restart-1.safetensors"), result);
    assert_eq!(kept("step-00000003.undone-1.safetensors"), later);
    assert_eq!(old.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(!fs::read_to_string(project.path("run/run.json")).unwrap().contains("hush-"));
}

#[test]
fn a_checkpoint_serves_as_a_network_once_it_is_verified() {
    let project = stored_run();
    let found = read_network(project.path(CHECKPOINT)).unwrap();
    assert_eq!(found, Network::read(project.path("run")).unwrap());
    let weights = project.path(CHECKPOINT).join("model.safetensors");
    let mut bytes = fs::read(&weights).unwrap();
    *bytes.iter_mut().nth_back(3).unwrap() ^= 1;
    fs::write(weights, bytes).unwrap();
    assert_fails(project.run(&format!("eval --net {CHECKPOINT}")), &["safetensors is damaged"]);

    let project = stored_run();
    let manifest = project.path(CHECKPOINT).join("checkpoint.json");
    let text = fs::read_to_string(&manifest).unwrap();
    fs::write(manifest, text.replace("\"step\": 2", "\"step\": 92")).unwrap();
    assert_fails(project.run("train --resume run_dir=run"), &["checkpoint.json is damaged"]);
}

#[test]
fn a_run_outlasts_a_stopped_worker_a_second_death_and_a_failed_save_and_a_hangup_saves() {
    let project = Project::new();
    let settings = "train go.toml stop.steps=0 workers.restarts=1 checkpoint.every_seconds=0.2";
    let mut learner = Watched::start(&mut project.go(settings));
    let makes_a_step = |learner: &mut Watched| {
        let games = || project.metrics("loss").last().map_or(0, |it| it["games"].as_u64().unwrap());
        let goal = games() + 40;
        learner.until("games", || (games() > goal).then_some(()));
    };
    // As soon as it is there, so all but surely while it starts.
    let worker = crate::support::wait_for("a worker", || learner.process.children().pop());
    signal("STOP", worker);
    learner.until_said("worker 0 died: a signal had stopped it", 1);
    makes_a_step(&mut learner);
    signal("KILL", learner.process.children()[0]);
    learner.until_said("worker 0 died", 2);

    // No folder can be made where a file is.
    learner.until_said("saved", 1);
    let obstacle = project.path("run/checkpoints/.unfinished");
    learner.until("a moment between two saves", || fs::File::create_new(&obstacle).ok());
    learner.until_said("trying again", 1);
    fs::remove_file(obstacle).unwrap();
    makes_a_step(&mut learner);
    learner.signal("HUP");
    let summary = learner.ends_with(130);
    let last = format!("step-{:08}", summary["steps"].as_u64().unwrap());
    assert!(summary["checkpoint"].as_str().unwrap().contains(&last), "{summary}");
}

#[test]
fn what_cannot_fit_in_memory_is_refused_with_the_estimate() {
    let project = Project::new();
    let huge =
        "train go.toml learner.batch=65536 network.size=19 network.blocks=40 network.filters=256";
    assert_fails(project.run(huge), &["needs about", "GB for the learner", "learner.batch"]);
    for process in ["learner", "workers"] {
        let threads = project.run(&format!("train go.toml {process}.device.threads=1000000"));
        assert_fails(threads, &[&format!("{process}.device: threads is 1000000"), "GB"]);
    }
}

#[test]
fn no_escape_code_reaches_the_terminal() {
    let project = Project::new();
    project.write("games/\u{1b}[2J.sgf", "(;SZ[4];B[zz])");
    project.write("opponent.sh", "printf '\\033[2J\\n' >&2");
    for words in [
        "train go.toml start.examples=games",
        "match --games 1 --devices 1 --opponent 'sh opponent.sh'",
    ] {
        let said = project.run(words).unwrap_err();
        assert!(said.contains("\\u001b[2J") && !said.contains('\u{1b}'), "{said:?}");
    }
}
