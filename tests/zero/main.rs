//! Self-play training, the engine and matches, mostly as real processes.
#![cfg(feature = "cli")]

mod endings;
mod examples;
mod games;
mod gtp;
mod guarding;
mod hosts;
mod katago;
mod katago_file;
mod matches;
mod networks;
#[path = "../support/mod.rs"]
mod support;
mod training;
mod tutorial;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use support::{json_lines, keepfed};

const CONFIG: &str = r#"
run_dir = "run"
komi = 0.5
network = { size = 4, blocks = 1, filters = 16 }
stop.steps = 6
search = { simulations = 4, fast_simulations = 2, gumbel_moves = 4 }
replay.warm_up = 40
learner.batch = 8
workers = { count = 1, games = 4 }
"#;

/// A user's folder, with settings for a tiny run.
struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("go.toml", CONFIG);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn go(&self, words: &str) -> Command {
        self.keepfed("go", words)
    }

    fn zero(&self, words: &str) -> Command {
        self.keepfed("zero", words)
    }

    /// Those of the `words` that have a `=` are settings, unless they are flags.
    fn keepfed(&self, group: &str, words: &str) -> Command {
        let mut command = keepfed();
        command.current_dir(&self.0).args(["--json", group]).env("PATH", support::games_path());
        command.env("XLA_FLAGS", support::QUICK_COMPILE);
        for word in shlex::split(words).unwrap() {
            command
                .args((word.contains('=') && !word.starts_with("--")).then_some("--set"))
                .arg(word);
        }
        command
    }

    fn run(&self, words: &str) -> Result<Value, String> {
        Ok(json_lines(&mut self.go(words))?.remove(0))
    }

    fn metrics(&self, field: &str) -> Vec<Value> {
        support::metrics(&self.path("run"), field)
    }
}
