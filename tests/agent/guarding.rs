//! What keeps a run from losing work, or from harming the user's files and terminal.

use std::fs;
use std::process::Command;

use crate::Project;
use crate::support::{Watched, assert_fails, copy_folder, said_by, signal, wait_for};

const CHECKPOINT: &str = "run/checkpoints/step-00000002";

#[test]
fn nothing_of_the_users_is_written_over() {
    let project = Project::new();
    for name in ["run.json", "log/notes.txt", "best/notes.txt", "samples.jsonl"] {
        let path = project.path("run").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "mine").unwrap();
        assert_fails(project.train(""), &["which a new run would write over", "run_dir"]);
        assert_eq!(fs::read_to_string(path).unwrap(), "mine");
        fs::remove_dir_all(project.path("run")).unwrap();
    }

    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    let before = project.read("train.jsonl");
    assert_fails(project.keepfed("report run -o train.jsonl"), &["train.jsonl: it exists"]);
    assert_fails(project.keepfed("export run train.jsonl"), &["exists already"]);
    assert_eq!(project.read("train.jsonl"), before);
    // Its own page it does replace.
    for _ in 0..2 {
        project.keepfed("report run").unwrap();
    }
}

#[test]
fn a_wrong_step_in_a_manifest_of_format_1_is_found() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    let manifest = format!("{CHECKPOINT}/checkpoint.json");
    project.write(&manifest, project.read(&manifest).replace("\"step\": 2", "\"step\": 92"));
    assert_fails(project.train("--resume"), &["checkpoint.json is damaged"]);
    fs::rename(project.path(CHECKPOINT), project.path("run/checkpoints/step-00000092")).unwrap();
    assert_fails(project.train("--resume"), &["checkpoint.json is damaged"]);
}

#[test]
fn a_checkpoint_that_serves_as_a_model_is_verified() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("run"));
    fs::remove_file(project.path(CHECKPOINT).join("optimizer.safetensors")).unwrap();
    project.write("tokens.jsonl", r#"{"tokens": [1, 2]}"#);
    let logprobs = format!("logprobs --model {CHECKPOINT} tokens.jsonl");
    assert_eq!(project.keepfed(&logprobs).unwrap().len(), 1);

    let weights = format!("{CHECKPOINT}/model.safetensors");
    let mut bytes = fs::read(project.path(&weights)).unwrap();
    *bytes.iter_mut().nth_back(3).unwrap() ^= 1;
    project.write(&weights, bytes);
    assert_fails(project.keepfed(&logprobs), &["model.safetensors is damaged"]);
    let training = project.train(&format!("model={CHECKPOINT} run_dir=new"));
    assert_fails(training, &["model.safetensors is damaged"]);
}

#[test]
fn a_failed_save_is_tried_again_and_a_hangup_saves() {
    let project = Project::new();
    let mut learner = Watched::start(
        &mut project.command("stop.steps=1000000 data.held_out= checkpoint.every_seconds=0.2"),
    );
    learner.until_said("saved", 1);
    // No folder can be made where a file is.
    let obstacle = project.path("run/checkpoints/.unfinished");
    learner.until("a moment between two saves", || fs::File::create_new(&obstacle).ok());
    learner.until_said("trying again", 1);
    let saves = learner.said().matches("saved").count();
    fs::remove_file(obstacle).unwrap();
    learner.until_said("saved", saves + 1);

    learner.signal("HUP");
    let steps = learner.ends_with(130)["steps"].as_u64().unwrap();
    assert_eq!(project.checkpoints().last().unwrap(), &format!("step-{steps:08}"));
}

#[test]
fn an_actor_that_is_stopped_while_it_starts_is_replaced() {
    let project = Project::new();
    // The environment keeps the first actor from getting ready before the test has stopped it.
    project.write("late.sh", "mkdir first && sleep 600\nexec python3 environment.py");
    project.write("environment.py", include_str!("environment.py"));
    let settings = "environment.command=sh,late.sh batch.buckets=40 stop.steps=1 data.held_out=";
    let mut learner = Watched::start(&mut project.command(settings));
    learner.until("the environment", || project.path("first").exists().then_some(()));
    signal("STOP", learner.process.children()[0]);
    assert_eq!(learner.ends_with(0)["steps"], 1);
    assert!(learner.said().contains("actor 0 died: a signal had stopped it"));
}

#[test]
fn restarts_count_in_a_row_and_nohup_is_heeded() {
    let project = Project::new();
    let train = project.command("stop.steps=1000000 data.held_out= actors.restarts=1");
    let mut nohup = Command::new("nohup");
    nohup.arg(train.get_program()).args(train.get_args()).current_dir(project.path(""));
    let mut learner = Watched::start(nohup.env("XLA_FLAGS", crate::support::QUICK_COMPILE));
    for deaths in 1..=2 {
        // More than can have been played before the last death.
        let goal = project.steps().len() + 10;
        learner.until("steps", || (project.steps().len() > goal).then_some(()));
        learner.signal("HUP");
        signal("KILL", learner.process.children()[0]);
        learner.until_said("actor 0 died", deaths);
    }
    wait_for("a third actor", || learner.process.children().pop());
    assert!(!learner.said().contains("stopping"));
}

#[test]
fn what_cannot_fit_in_memory_is_refused_with_the_estimate() {
    let project = Project::new();
    let huge = "batch.buckets=8000000 actors.sampler.slots=4096";
    assert_fails(project.train(huge), &["needs about", "GB for the actors", "batch.buckets"]);
    for process in ["learner", "actors"] {
        let threads = project.train(&format!("{process}.device.threads=1000000"));
        assert_fails(threads, &[&format!("{process}.device: threads is 1000000"), "GB"]);
    }
}

#[test]
fn no_escape_code_reaches_the_terminal() {
    let assert_spelt_out = |said: String| {
        assert!(said.contains("\\u001b[2") && !said.contains(['\u{1b}', '\u{9b}']), "{said:?}");
    };
    let project = Project::with_environment("");
    assert_spelt_out(project.train("data.train=\u{1b}[2J\u{9b}.jsonl").unwrap_err());
    assert_spelt_out(project.keepfed("\u{1b}[2J").unwrap_err());
    project.write("keys.toml", r#""\u001b[2J" = 1"#);
    assert_spelt_out(project.keepfed("train keys.toml").unwrap_err());
    project.write("fields.jsonl", r#"{"prompt": [{"role": "\u001b[2J", "content": "1"}]}"#);
    assert_spelt_out(project.train("warm_start.data=fields.jsonl").unwrap_err());

    let noisy = "import sys\nprint('\\x1b[2J')\nprint('\\x1b[2J', file=sys.stderr)\n";
    project.write("environment.py", format!("{noisy}{}", project.read("environment.py")));
    let mut eval = crate::support::keepfed();
    eval.current_dir(project.path("")).env("XLA_FLAGS", crate::support::QUICK_COMPILE);
    eval.args("eval --model model --config train.toml held_out.jsonl".split(' '));
    for mut command in [project.command("stop.steps=1 data.held_out="), eval] {
        let said = said_by(&mut command);
        assert_eq!(said.matches("[2J").count(), 2);
        assert_spelt_out(said);
    }
}
