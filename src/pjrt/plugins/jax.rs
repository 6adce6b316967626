//! The CUDA plugin that JAX has installed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::files::path_variable;

/// The newer first, as JAX prefers it.
const PLUGINS: [&str; 2] =
    ["jax_plugins/xla_cuda13/xla_cuda_plugin.so", "jax_plugins/xla_cuda12/xla_cuda_plugin.so"];

pub(super) fn cuda_plugin() -> Option<PathBuf> {
    let inside = |folder: PathBuf| PLUGINS.map(|plugin| folder.join(plugin));
    let first = |folders: Vec<PathBuf>| {
        // A relative one would load a library from wherever the command happens to run.
        folders.into_iter().filter(|it| it.is_absolute()).flat_map(inside).find(|it| it.is_file())
    };
    first(active_folders()).or_else(|| first(folders_of_python()))
}

/// The folders of packages that the environment names.
fn active_folders() -> Vec<PathBuf> {
    let listed = path_variable("PYTHONPATH").unwrap_or_default();
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(path_variable);
    env::split_paths(&listed).chain(prefixes.flat_map(|prefix| site_packages(&prefix))).collect()
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let versions = prefix.join("lib").read_dir().into_iter().flatten().flatten();
    versions.map(|version| version.path().join("site-packages")).collect()
}

/// Where the `python3` on the path looks for packages, if there is one. Only it can know.
fn folders_of_python() -> Vec<PathBuf> {
    let mut python = Command::new("python3");
    python.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).stdin(Stdio::null());
    let printed = python.output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&printed).lines().map(PathBuf::from).collect()
}
