//! A command in the background, whose progress a test follows.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{Running, signal, wait_for};

pub struct Watched {
    pub process: Running,
    folder: tempfile::TempDir,
}

impl Watched {
    #[allow(unsafe_code)]
    pub fn start(command: &mut Command) -> Self {
        // Tests that run under `nohup` would hand down an ignored SIGHUP, which the command heeds.
        // SAFETY: between fork and exec this makes one system call, which takes only numbers.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let folder = tempfile::tempdir().unwrap();
        let file = |name| std::fs::File::create(folder.path().join(name)).unwrap();
        Self {
            process: Running(command.stdout(file("result")).stderr(file("said")).spawn().unwrap()),
            folder,
        }
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    pub fn said(&self) -> String {
        self.read("said")
    }

    pub fn signal(&self, name: &str) {
        signal(name, self.process.0.id());
    }

    /// Waits, and fails if the command ends first.
    pub fn until<T>(&mut self, what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
        wait_for(what, || {
            let has_ended = self.process.0.try_wait().unwrap().is_some();
            let found = poll();
            assert!(found.is_some() || !has_ended, "it ended before {what}: {}", self.said());
            found
        })
    }

    pub fn until_said(&mut self, text: &str, times: usize) {
        let path: PathBuf = self.folder.path().join("said");
        self.until(text, || {
            (std::fs::read_to_string(&path).unwrap().matches(text).count() >= times).then_some(())
        });
    }

    /// Its JSON, once it has ended with `code`.
    #[track_caller]
    pub fn ends_with(&mut self, code: i32) -> Value {
        let status = wait_for("its end", || self.process.0.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.said());
        serde_json::from_str(&self.read("result")).unwrap_or_default()
    }
}

/// `keepfed actor`, with its files in `folder`.
pub fn actor(url: &str, folder: &std::path::Path) -> Command {
    let mut command = super::keepfed();
    command
        .args(["actor", "--json", "--buffer-megabytes", "8", "--join", url, "--folder"])
        .arg(folder.join("host"));
    command
}

/// The steps of `run` that no resume has undone.
pub fn surviving_steps(run: &std::path::Path) -> Vec<Value> {
    let mut survivors = Vec::<Value>::new();
    for step in super::metrics(run, "loss") {
        survivors.truncate(step["step"].as_u64().unwrap() as usize - 1);
        survivors.push(step);
    }
    survivors
}

pub fn sum_of_values(counts: &Value) -> u64 {
    counts.as_object().unwrap().values().map(|it| it.as_u64().unwrap()).sum()
}
