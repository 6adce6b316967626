//! `keepfed train`.

use std::path::{Path, PathBuf};

use keepfed::Result;
use keepfed::agent::Settings;
use keepfed::files::{expand_home, read_settings};

use crate::interrupt::{Interrupt, check_stop};
use crate::{output, watch};

/// Train a language model by reinforcement learning
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed train examples/sums/train.toml --set stop.steps=10")]
pub struct Arguments {
    /// The run's settings, in TOML
    config: PathBuf,
    /// Override one setting
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Go on from the newest checkpoint in run_dir
    #[arg(long)]
    resume: bool,
}

pub fn run(Arguments { config, overrides, resume }: Arguments, json: bool) -> Result<()> {
    let mut settings: Settings = read_settings(Some(&config), &overrides)?;
    let find = |key, path: &Path| find_input(Some(&config), &overrides, key, path);
    settings.data.train = find("data.train", &settings.data.train);
    settings.data.held_out = find("data.held_out", &settings.data.held_out);
    settings.warm_start.data = find("warm_start.data", &settings.warm_start.data);
    settings.environment.folder = match settings.environment.folder.as_os_str().is_empty() {
        true if is_override(&overrides, "environment.command") => PathBuf::new(),
        true => config.with_file_name(""),
        false => find("environment.folder", &settings.environment.folder),
    };
    settings.model = find("model", settings.model.as_ref()).to_string_lossy().into_owned();
    // As in a shell, a bare name is looked for in PATH.
    if let Some(program) = settings.actors.command.first_mut().filter(|it| it.contains('/')) {
        *program = find("actors.command", program.as_ref()).to_string_lossy().into_owned();
    }
    settings.run_dir = match settings.run_dir.as_os_str().is_empty() {
        true => Path::new("runs").join(config.file_stem().unwrap_or_default()),
        false => expand_home(&settings.run_dir),
    };

    if settings.pod.process > 0 {
        return output::followed(watch::follow(&settings, &Interrupt::install()?)?, json);
    }
    let summary = watch::train(&settings, resume, "", &Interrupt::install()?)?;
    if json {
        output::json(&summary)?
    } else {
        watch::table(&[], &[&summary])?
    }
    check_stop(summary.stop)
}

fn is_override(overrides: &[String], key: &str) -> bool {
    overrides.iter().any(|it| it.split('=').next().map(str::trim) == Some(key))
}

/// An input that the `config` file names is looked for beside that file first.
pub fn find_input(config: Option<&Path>, overrides: &[String], key: &str, path: &Path) -> PathBuf {
    let beside = config.map(|config| config.with_file_name("").join(path));
    let is_named = !is_override(overrides, key) && path != Path::new("");
    // A name with `*` in it stands for files of its folder.
    let is_pattern = path.to_string_lossy().contains('*');
    let is_there = |it: &Path| it.exists() || is_pattern && it.with_file_name("").is_dir();
    beside.filter(|beside| is_named && is_there(beside)).unwrap_or_else(|| expand_home(path))
}
