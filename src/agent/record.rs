//! The recipe's settings as a user gives them, and as a run's folder remembers them.

use std::path::{Path, PathBuf};

use super::{Settings, Task};
use crate::error::Result;
use crate::files::{data_checksum, input_checksum};
use crate::model::pretrained::Source;
use crate::run::{self, RecipeSettings, RunRecord};

impl Settings {
    /// Those that `keepfed train` runs with, given the TOML file `config` and `overrides` of the
    /// form `a.b=VALUE`, and what [`Host::written`](crate::run::Host::written) takes.
    ///
    /// With `resume` they are the run's recorded ones, under the edits of the file since its last
    /// start and under these overrides.
    #[cfg(feature = "toml")]
    pub fn read(
        config: &Path,
        overrides: &[String],
        resume: bool,
    ) -> Result<(Self, crate::run::Written)> {
        use crate::run::{SettingOrigin, SettingsRequest};

        let (mut settings, request) =
            SettingsRequest::read::<Self>(Some(config), overrides, resume)?;
        // A program runs where its command was written, unless it is given a folder.
        let mut folders = vec![("environment", &mut settings.environment.folder)];
        folders.extend(
            (!settings.agent.command.is_empty()).then_some(("agent", &mut settings.agent.folder)),
        );
        for (section, folder) in folders {
            let command = &format!("{section}.command");
            let has_folder = !folder.as_os_str().is_empty();
            if has_folder && request.is_written(&format!("{section}.folder")) {
                continue;
            }
            *folder = match request.origin(command) {
                SettingOrigin::Override => PathBuf::new(),
                SettingOrigin::Earlier if request.is_written(command) && has_folder => continue,
                SettingOrigin::Earlier if request.is_written(command) => request.earlier_folder(),
                SettingOrigin::File | SettingOrigin::Earlier => config.with_file_name(""),
            };
        }
        Ok((settings, request.written()))
    }

    /// Those for using `model` outside a run: the TOML file `config`, or else what the run that
    /// `model` comes from has recorded of prompts, rewards and sampling; and over them `overrides`.
    ///
    /// A folder may come from anyone, so no command and no plugin is taken from it.
    #[cfg(feature = "toml")]
    pub fn for_model(model: &str, config: Option<&Path>, overrides: &[String]) -> Result<Self> {
        let mut settings = match config {
            Some(config) => Self::read(config, overrides, false)?.0,
            None => crate::files::read_settings_over(&Self::of_model(model)?, None, overrides)?,
        };
        settings.model = model.to_owned();
        Ok(settings)
    }

    #[cfg(feature = "toml")]
    fn of_model(model: &str) -> Result<Self> {
        let mut own = Self::default();
        let Ok(folder) = crate::files::expand_home(model).canonicalize() else { return Ok(own) };
        // A checkpoint lies one or two levels inside its run.
        let is_checkpoint = folder.join(crate::model::manifest::FILE).exists();
        let mut runs = folder.ancestors().take(if is_checkpoint { 3 } else { 1 });
        let run = runs.find(|it| crate::run::RunFolder::exists(it));
        let Some(recorded) = run.map(Self::recorded).transpose()?.flatten() else { return Ok(own) };
        own.task = recorded.task();
        own.seed = recorded.seed;
        own.data = recorded.data;
        own.sampling = recorded.sampling;
        own.batch.group_size = recorded.batch.group_size;
        own.batch.buckets = recorded.batch.buckets;
        own.actors.sampler = recorded.actors.sampler;
        own.environment = recorded.environment;
        own.environment.command.clear();
        own.environment.folder.clear();
        own.agent = recorded.agent;
        own.agent.command.clear();
        own.agent.folder.clear();
        Ok(own)
    }

    /// Those that the run in the folder `run` last started with, unless it has no record. Their
    /// paths lead to its inputs from any working folder. `device.environment` is empty and
    /// `remote.url` has no password, since those are never saved.
    pub fn recorded(run: impl AsRef<Path>) -> Result<Option<Self>> {
        run::recorded(run.as_ref())
    }
}

/// The record of a start with these `settings`.
pub(super) fn of(settings: &Settings, model: Option<&Source>) -> Result<RunRecord> {
    let as_text = |path: &Path| PathBuf::from(path.to_string_lossy().into_owned());
    let mut shown = settings.clone();
    shown.relocate(&as_text(&settings.run_dir), |_, path| as_text(path));
    let [environment, actor] = program_checksums(settings);
    let model = model.filter(|_| !settings.from_scratch);
    Ok(RunRecord::new(Settings::RECIPE, &shown)?.with_inputs([
        ("model", model.and_then(|model| model.checksum().ok())),
        ("data.train", data_checksum(&settings.data.train)),
        ("data.held_out", data_checksum(&settings.data.held_out)),
        ("warm_start.data", data_checksum(&settings.warm_start.data)),
        (
            if settings.task() == Task::Agent { "agent.command" } else { "environment.command" },
            environment,
        ),
        ("actors.command", actor),
    ]))
}

/// Of the user's environment or agent, and of their own actor.
pub(super) fn program_checksums(settings: &Settings) -> [Option<u32>; 2] {
    let checksum = |command: &[String], folder: &Path| input_checksum(&program(command, folder)?);
    let own = settings.program();
    [checksum(&own.command, &own.folder), checksum(&settings.actors.command, Path::new(""))]
}

/// The first file that `command` names. An interpreter, which lies in a `bin` or has a full path
/// and no script's ending, comes last.
fn program(command: &[String], folder: &Path) -> Option<PathBuf> {
    let mut files = Vec::from_iter(command.iter().map(PathBuf::from));
    if let Some(at) = command.windows(2).position(|pair| pair[0] == "-m") {
        files[at] = format!("{}.py", command[at + 1].replace('.', "/")).into();
    }
    let home = files.first()?.parent()?;
    let ending = files[0].extension().and_then(|it| it.to_str()).unwrap_or_default();
    let is_script = ending.starts_with(|first: char| first.is_ascii_alphabetic());
    if home.is_absolute() && !is_script || home.ends_with("bin") || home.ends_with(".bin") {
        files.rotate_left(1);
    }
    files.into_iter().map(|file| folder.join(file)).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commands_program_is_the_users_file_and_not_its_interpreter() {
        let folder = tempfile::tempdir().unwrap();
        for name in [".venv/bin/python", "bin/own", "env.py", "tools/env.py", "env.sh", "prices"] {
            crate::model::pretrained::write_companion(folder.path(), name, b"").unwrap();
        }
        for (command, file) in [
            ("python3 -u env.py prices", "env.py"),
            (".venv/bin/python env.py", "env.py"),
            ("/bin/sh env.sh", "env.sh"),
            ("python3 -m tools.env prices", "tools/env.py"),
            ("./env.sh prices", "env.sh"),
            (&format!("{}/env.sh prices", folder.path().display()), "env.sh"),
            ("bin/own --level 2", "bin/own"),
        ] {
            let command = Vec::from_iter(command.split(' ').map(String::from));
            assert_eq!(program(&command, folder.path()), Some(folder.path().join(file)));
        }
    }
}
