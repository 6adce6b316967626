//! `keepfed train` and `keepfed demo`, as real processes.
#![cfg(feature = "cli")]

mod accelerators;
mod agents;
mod bad_input;
mod best;
mod checkpoints;
mod data;
mod environments;
mod evaluating;
mod exports;
mod failures;
mod frameworks;
mod guarding;
mod hosts;
mod lasting;
mod learning;
mod limits;
mod namespaces;
mod remembering;
mod reports;
mod resuming;
mod scoring;
mod serving;
mod sizing;
#[path = "../support/mod.rs"]
mod support;
mod tutorial;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use support::{copy_folder, json_lines, keepfed};

/// The tiny model must answer each prompt with one token, which `auto` would take for cut off.
/// In bfloat16, one activation that rounds the other way would pass the tests' bound on `mismatch`.
const CONFIG: &str = r#"
model = "model"
run_dir = "run"
data = { train = "train.jsonl", held_out = "held_out.jsonl", reward = "last_number" }
sampling.max_new_tokens = 1
batch = { groups = 2, group_size = 16, buckets = [24] }
optimizer.learning_rate = 0.01
stop.steps = 4
learner.precision = "float32"
actors.sampler.precision = "float32"
"#;

/// A user's folder, with a model, prompts and settings.
struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        for source in ["tests/data/reference/tied", "tests/data/files/tiny-tokenizer"] {
            copy_folder(source, &project.path("model"));
        }
        let line = |prompt| format!("{{\"prompt\": \"{prompt}\", \"answer\": 7}}\n");
        project.write("train.jsonl", ["3+4", "2+5", "1+6", "9-2", "8-1"].map(line).concat());
        project.write("held_out.jsonl", ["4+3", "5+2"].map(line).concat());
        project.write("train.toml", CONFIG);
        project
    }

    /// With the environment in `environment.py`, which is given `arguments`.
    fn with_environment(arguments: &str) -> Self {
        let project = Self::new();
        project.write("environment.py", include_str!("environment.py"));
        let command = format!("environment.command = ['python3', 'environment.py', {arguments}]");
        let config =
            CONFIG.replace("group_size = 16, buckets = [24]", "group_size = 4, buckets = [40]");
        project.write("train.toml", format!("{config}{command}\n"));
        project
    }

    /// Any command of keepfed's, in this folder.
    fn keepfed(&self, words: &str) -> Result<Vec<Value>, String> {
        json_lines(keepfed().current_dir(&self.0).arg("--json").args(words.split(' ')))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Each of `words` is a flag or a setting.
    fn command(&self, words: &str) -> Command {
        let mut command = keepfed();
        command.current_dir(&self.0).args(["train", "train.toml", "--json"]);
        command.env("XLA_FLAGS", support::QUICK_COMPILE);
        for word in words.split_whitespace() {
            command.args((!word.starts_with("--")).then_some("--set")).arg(word);
        }
        command
    }

    fn train(&self, words: &str) -> Result<Value, String> {
        Ok(json_lines(&mut self.command(words))?.remove(0))
    }

    /// The whole lines of `metrics.jsonl` that tell of a step.
    fn steps(&self) -> Vec<Value> {
        support::metrics(&self.path("run"), "loss")
    }

    fn checkpoints(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("run/checkpoints")).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn torch_python() -> Command {
    Command::new(std::env::var_os("KEEPFED_PYTHON").unwrap())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
