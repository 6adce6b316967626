//! The examples that train through other people's frameworks, each with its real package.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::number;
use crate::support::{self, Running, copy_folder, json_lines};

/// So short a run may earn no reward, and takes its gradient from the entropy.
const SHORTER: [&str; 4] =
    ["stop.steps=1", "batch.groups=1", "batch.group_size=2", "loss.entropy_bonus=0.01"];
/// In bfloat16, rounding alone makes a `mismatch` that would hide a changed token.
const EXACT: [&str; 2] = ["learner.precision=float32", "actors.sampler.precision=float32"];

/// A copy of an example's folder, and a Python with the example's packages and keepfed's.
struct Example {
    name: &'static str,
    home: tempfile::TempDir,
    python: PathBuf,
}

impl Example {
    fn new(name: &'static str) -> Self {
        let home = tempfile::tempdir().unwrap();
        copy_folder(format!("examples/{name}"), &home.path().join(name));
        let python = support::python_with(name);
        let mut pip = Command::new(&python);
        pip.args(["-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]);
        pip.args(["./ffi/python", "--target"]).arg(home.path().join("site"));
        support::said_by(pip.env("KEEPFED_ARCHIVE", support::archive()));
        Self { name, home, python }
    }

    fn path(&self, file: &str) -> PathBuf {
        self.home.path().join(self.name).join(file)
    }

    /// `command` as it runs for a user who has activated that Python.
    fn activated(&self, mut command: Command) -> Command {
        let programs = self.python.parent().unwrap().display();
        command.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        command.env("PYTHONPATH", self.home.path().join("site")).current_dir(self.home.path());
        command
    }

    fn script(&self, file: &str) -> Command {
        let mut python = self.activated(Command::new(&self.python));
        python.arg(self.path(file));
        python
    }

    /// Trains for a step that must lose no episode, and returns its mean rewards by name.
    fn rewards_of_a_step(&self, settings: &[&str]) -> Value {
        let mut train = self.activated(support::keepfed());
        train.args(["train", "--json"]).arg(self.path("train.toml"));
        for setting in SHORTER.iter().chain(&EXACT).chain(settings) {
            train.args(["--set", setting]);
        }
        let summary = json_lines(&mut train).unwrap().remove(0);
        assert_eq!(summary["failed_episodes"], json!({}), "{summary}");
        let run = self.home.path().join("runs").join(self.name);
        let step = support::metrics(&run, "loss").remove(0);
        assert!(number(&step["tokens"]) > 0.0 && number(&step["mismatch"]) < 1e-3, "{step}");
        step["rewards"].clone()
    }
}

#[track_caller]
fn assert_within(rewards: &Value, name: &str, range: std::ops::RangeInclusive<f64>) {
    assert!(rewards[name].as_f64().is_some_and(|it| range.contains(&it)), "{name}: {rewards}");
}

#[test]
#[ignore = "downloads a model, and installs the Agents SDK"]
fn long_an_agent_of_the_agents_sdk_is_trained() {
    let example = Example::new("agents_sdk");
    support::said_by(&mut example.script("make_data.py"));
    let rewards = example.rewards_of_a_step(&["warm_start.steps=1", "warm_start.batch=1"]);
    assert_within(&rewards, "asked", 0.0..=1.0);
    assert_within(&rewards, "correct", 0.0..=1.0);
}

#[test]
#[ignore = "downloads a model, and installs OpenEnv"]
fn long_an_openenv_server_pays_for_its_game() {
    let example = Example::new("openenv");
    let mut server = example.script("server.py");
    let mut server = Running(server.arg("0").stdout(Stdio::piped()).spawn().unwrap());
    let mut url = String::new();
    BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut url).unwrap();
    let config = example.path("train.toml");
    let text = std::fs::read_to_string(&config).unwrap();
    std::fs::write(&config, text.replace("http://127.0.0.1:8643", url.trim())).unwrap();

    let rewards = example.rewards_of_a_step(&[]);
    assert_within(&rewards, "game", -0.61..=1.0);
}

#[test]
#[ignore = "downloads a model, and installs verifiers"]
fn long_a_verifiers_task_set_scores_its_own_rollouts() {
    let rewards = Example::new("verifiers").rewards_of_a_step(&[]);
    assert_within(&rewards, "correct", 0.0..=1.0);
    assert_within(&rewards, "similar", 0.0..=0.5);
}
