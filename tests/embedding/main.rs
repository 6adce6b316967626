//! keepfed from C, C++ and Python, built against an installed prefix outside the checkout.
#![cfg(all(feature = "cli", feature = "capi"))]

mod actors;
mod examples;
mod header;
mod packages;
mod programs;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};

use support::archive;
use tempfile::TempDir;

const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// What `command` prints. It must succeed.
#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [printed, said] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    // An actor's report does not change its learner's status.
    assert!(
        output.status.success() && !said.contains("Sanitizer"),
        "{command:?}: {}\n{printed}{said}",
        output.status
    );
    printed.into_owned()
}

/// An installed library, and a folder to build and run in.
struct Workshop {
    prefix: Arc<TempDir>,
    folder: TempDir,
}

impl Workshop {
    fn new() -> Self {
        static INSTALLED: Mutex<Weak<TempDir>> = Mutex::new(Weak::new());
        let mut installed = INSTALLED.lock().unwrap();
        let prefix = installed.upgrade().unwrap_or_else(|| {
            let prefix = tempfile::tempdir().unwrap();
            run(Command::new(source("scripts/install.sh")).arg(prefix.path()).arg(archive()));
            prefix.into()
        });
        *installed = Arc::downgrade(&prefix);
        Self::with(prefix)
    }

    fn with(prefix: Arc<TempDir>) -> Self {
        Self { prefix, folder: tempfile::tempdir().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_remove("LD_LIBRARY_PATH");
        command.env("PKG_CONFIG_PATH", self.prefix.path().join("lib/pkgconfig"));
        command.env("XLA_FLAGS", support::QUICK_COMPILE);
        // Recording long stacks for each of the plugin's allocations takes most of a run's time.
        command.env("ASAN_OPTIONS", "malloc_context_size=6");
        command
    }

    /// Builds `file` with pkg-config's `package`, under AddressSanitizer, and names the program after it.
    #[track_caller]
    fn build(&self, file: &Path, package: &str, flags: &[&str]) -> Command {
        let is_c = file.extension().unwrap() == "c";
        let (compiler, standard) = if is_c { ("cc", "-std=c99") } else { ("c++", "-std=c++17") };
        let found = run(self.command("pkg-config").args(["--cflags", "--libs", package]));
        let program = self.folder.path().join(file.file_stem().unwrap());
        let mut compile = self.command(compiler);
        compile
            .arg(standard)
            .args(STRICT)
            .arg("-fsanitize=address,undefined")
            .arg(file)
            .args(flags);
        if !file.starts_with(source("examples")) {
            compile.arg("-include").arg(source("examples/embed/plugin_leaks.h"));
        }
        run(compile
            .arg("-fno-sanitize-recover")
            .args(found.split_whitespace())
            .arg("-o")
            .arg(&program));
        self.command(program)
    }
}
