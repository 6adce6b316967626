//! What a run's folder remembers of its settings and inputs.

use std::fs;
use std::path::Path;

use keepfed::agent::Settings;
use serde_json::{Value, json};

use crate::support::{Watched, assert_fails, copy_folder, files_below, json_lines, said_by};
use crate::{CONFIG, Project};

fn record(project: &Project) -> Value {
    serde_json::from_str(&project.read("run/run.json")).unwrap()
}

/// The folder of a run that has the sample of the record's format 1.
fn with_record() -> Project {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    fs::copy("tests/data/agent/v1.record.json", project.path("run/run.json")).unwrap();
    project
}

fn resumed(project: &Project, overrides: &[&str]) -> keepfed::Result<Settings> {
    let run_dir = format!("run_dir={}", project.path("run").display());
    let overrides = overrides.iter().map(|&it| it.to_owned()).chain([run_dir]);
    Ok(Settings::read(&project.path("train.toml"), &Vec::from_iter(overrides), true)?.0)
}

#[test]
fn a_resume_keeps_earlier_overrides_and_tells_and_records_each_change() {
    let project = Project::new();
    project
        .train("optimizer.learning_rate=2e-5 stop.steps=1 data.held_out= loss.entropy_bonus=0.1")
        .unwrap();
    let first = record(&project);
    assert_eq!(first["starts"][0]["keepfed"], env!("CARGO_PKG_VERSION"));
    assert_eq!(first["settings"]["checkpoint"]["keep"], 2);
    assert_eq!(first["file"]["optimizer.learning_rate"], 0.01);
    assert!(first["inputs"]["data.train"].is_string() && first["inputs"]["model"].is_string());

    // Neither a change that is refused nor one that the run cannot start with is remembered.
    assert_fails(project.train("--resume seed=2"), &["seed was 1"]);
    assert_fails(project.train("--resume actors.device.plugin=./none.so"), &["none.so"]);
    assert_eq!(record(&project), first);

    project.write("train.toml", CONFIG.replace("stop.steps = 4", "stop.steps = 2"));
    project.write("train.jsonl", project.read("train.jsonl") + "\n");
    let said = said_by(&mut project.command("--resume checkpoint.keep=3"));
    let changes: Vec<_> = said.lines().filter(|line| line.starts_with("changed: ")).collect();
    assert_eq!(changes.len(), 3, "{said}");
    assert_eq!(changes[0], "changed: checkpoint.keep is 3, and was 2");
    assert_eq!(changes[1], "changed: stop.steps is 2, and was 1");
    assert!(changes[2].contains("the checksum of data.train"), "{said}");
    let rates: Vec<_> = project.steps().iter().map(|it| it["learning_rate"].clone()).collect();
    assert_eq!(rates, [2e-5, 2e-5]);
    let recorded = &record(&project)["starts"][1];
    assert_eq!(recorded["changes"][1], json!({ "name": "stop.steps", "was": 1, "now": 2 }));

    let recorded = Settings::recorded(project.path("run")).unwrap().unwrap();
    assert_eq!(recorded.optimizer.learning_rate, 2e-5);
    assert_eq!(recorded.data.train, project.path("train.jsonl").canonicalize().unwrap());
}

/// The sample has `checkpoint.keep = 7` as if that had been the default, and a rate from `--set`.
#[test]
fn the_latest_word_wins_over_a_record_of_format_1() {
    let project = with_record();
    let settings = resumed(&project, &[]).unwrap();
    assert_eq!((settings.checkpoint.keep, settings.optimizer.learning_rate), (7, 2e-5));
    assert_eq!(settings.data.train, project.path("train.jsonl"));
    let settings = resumed(&project, &["optimizer.learning_rate=3e-5"]).unwrap();
    assert_eq!(settings.optimizer.learning_rate, 3e-5);

    project.write("train.toml", CONFIG.replace("0.01", "0.02").replace("stop.steps = 4", ""));
    let settings = resumed(&project, &[]).unwrap();
    assert_eq!((settings.optimizer.learning_rate, settings.stop.steps), (0.02, 0));
    project.write("train.toml", CONFIG.replace("optimizer.learning_rate = 0.01", ""));
    assert_eq!(resumed(&project, &[]).unwrap().optimizer.learning_rate, 2e-5);

    project.write("run/run.json", r#"{"format": 2}"#);
    assert_fails(resumed(&project, &[]), &["run.json has format 2"]);
    project.write("run/run.json", r#"{"format": 1, "#);
    assert_fails(resumed(&project, &[]), &["run.json", "move it away"]);
}

#[test]
fn a_resume_needs_no_model_that_its_checkpoint_holds() {
    let project = with_record();
    fs::remove_dir_all(project.path("model")).unwrap();
    assert_eq!(project.train("--resume stop.steps=3").unwrap()["steps"], 3);
    let tokenizer = |step| project.read(&format!("run/checkpoints/step-{step:08}/tokenizer.json"));
    assert_eq!(tokenizer(3), tokenizer(2));

    fs::remove_file(project.path("run/run.json")).unwrap();
    let mut command = project.command("--resume model=owner/model data.held_out=");
    command.env("HF_HUB_OFFLINE", "1");
    for variable in ["HOME", "HF_HOME", "HF_HUB_CACHE"] {
        command.env(variable, project.path("empty"));
    }
    let plugin = keepfed::pjrt::plugins::locate(None).unwrap();
    assert_eq!(json_lines(command.env("KEEPFED_PLUGIN", plugin)).unwrap()[0]["steps"], 4);
}

#[test]
fn from_scratch_never_drops_weights_in_silence() {
    let project = Project::new();
    let checkpoint = Path::new("tests/data/agent/v1.run/checkpoints/step-00000002");
    copy_folder(checkpoint, &project.path("trained"));
    assert_fails(
        project.train("from_scratch=true model=trained"),
        &["from_scratch would throw away the trained weights in trained"],
    );
    let unstartable = project.train("from_scratch=true learner.device.plugin=./none.so");
    assert_fails(unstartable, &["warning: from_scratch is set, so the weights of model are not"]);
}

#[test]
fn the_values_of_variables_are_kept_nowhere_and_asked_for_again() {
    let project = Project::new();
    project.write("train.toml", format!("{CONFIG}actors.device.environment.FILED = 'hush-1'"));
    let given = "learner.device.environment.GIVEN=hush-2";
    let mut learner = Watched::start(&mut project.command(&format!("stop.steps=100000 {given}")));
    learner.until("a step", || project.steps().pop());
    for process in learner.process.children().into_iter().chain([learner.process.0.id()]) {
        let line = fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap();
        assert!(line.contains("keepfed") && !line.contains("hush-"), "{line}");
    }
    learner.signal("TERM");
    learner.ends_with(130);
    for path in files_below(&project.path("run")) {
        assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains("hush-"), "{path:?}");
    }

    assert_fails(resumed(&project, &[]), &["learner.device.environment.GIVEN", "give it again"]);
    let Settings { learner, actors, .. } = resumed(&project, &[given]).unwrap();
    assert_eq!(learner.device.environment["GIVEN"], "hush-2");
    assert_eq!(actors.device.environment["FILED"], "hush-1");
    let without = resumed(&project, &["learner.device.environment={}"]).unwrap();
    assert!(without.learner.device.environment.is_empty());
}
