//! What several test programs share.
#![allow(dead_code, reason = "each test program uses a part")]

mod processes;
mod server;
#[cfg(feature = "cli")]
mod watched;

use std::fmt::Display;
use std::path::{Path, PathBuf};

#[cfg(feature = "cli")]
#[allow(unused_imports, reason = "each test program uses a part")]
pub use watched::*;
#[allow(unused_imports, reason = "each test program uses a part")]
pub use {processes::*, server::*};

/// `XLA_FLAGS` for runs that are over before optimised code would repay its compile time.
/// The Makefile gives the same to the programs that `make test` compiles in a test's own process.
pub const QUICK_COMPILE: &str = include_str!("quick_compile.txt");

#[track_caller]
pub fn assert_fails<T>(result: Result<T, impl Display>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    for part in parts {
        assert!(message.contains(part), "no {part:?} in: {message}");
    }
}

#[track_caller]
pub fn assert_near(found: &[f32], expected: &[f32], tolerance: f32) {
    let is_near = |(found, expected): (&f32, &f32)| (found - expected).abs() <= tolerance;
    let all_near = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(all_near, "found {found:?}, expected {expected:?}");
}

/// Copies the files of `from`, and of the folders in it, into `to`.
pub fn copy_folder(from: impl AsRef<Path>, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// The files in `folder`, and in the folders in it, by name.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}

/// What `command`, which must succeed, prints on standard error.
#[track_caller]
pub fn said_by(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{said}");
    said
}

/// The static library that cargo built for these tests. It gives that no fixed name.
pub fn archive() -> PathBuf {
    let folder = std::fs::read_dir(std::env::current_exe().unwrap().with_file_name("")).unwrap();
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        let hash = name.strip_prefix("libkeepfed-").and_then(|rest| rest.strip_suffix(".a"));
        let sources = hash.map(|hash| path.with_file_name(format!("keepfed-{hash}.d")));
        sources.is_some_and(|it| std::fs::read_to_string(it).unwrap().contains("src/pjrt"))
    };
    let archives = folder.map(|entry| entry.unwrap().path()).filter(is_ours);
    archives.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap()
}

/// A file of the reference data that is not ours to ship.
pub fn shared(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("KEEPFED_SHARED_DIR").expect("KEEPFED_SHARED_DIR is set"))
        .join(name)
}

/// The interpreter of one of the environments that `scripts/python.sh` installs.
pub fn python_with(tools: &str) -> PathBuf {
    let output = std::process::Command::new("scripts/python.sh").arg(tools).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// The command, which compiles as it does for users.
#[cfg(feature = "cli")]
pub fn keepfed() -> std::process::Command {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_keepfed"));
    command.env_remove("XLA_FLAGS");
    command
}

/// It uses the plugins that are installed. No test fetches libtpu.
#[cfg(feature = "cli")]
pub fn compiler() -> keepfed::run::Compiler<'static> {
    keepfed::run::Compiler::new(|| {
        let mut command = keepfed();
        command.arg("compiler");
        command
    })
}

/// The lines of JSON that `command` prints, or what it says when it fails as it should.
#[cfg(feature = "cli")]
pub fn json_lines(command: &mut std::process::Command) -> Result<Vec<serde_json::Value>, String> {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    match output.status.code() {
        Some(0) => Ok(parse_lines(&String::from_utf8(output.stdout).unwrap())),
        Some(1 | 2) if !said.contains("panicked") => Err(said),
        _ => panic!("{}: {said}", output.status),
    }
}

#[cfg(feature = "pjrt")]
pub fn parse_lines(text: &str) -> Vec<serde_json::Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The whole lines of a run's `metrics.jsonl` that have `field`.
#[cfg(feature = "pjrt")]
pub fn metrics(run: &Path, field: &str) -> Vec<serde_json::Value> {
    let text = std::fs::read_to_string(run.join("metrics.jsonl")).unwrap_or_default();
    let mut lines = parse_lines(text.rsplit_once('\n').unwrap_or_default().0);
    lines.retain(|line| line.get(field).is_some());
    lines
}
