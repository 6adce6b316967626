//! The settings, the networks and the games in a run's folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::Settings;
use crate::error::{At, Result};
use crate::files;
use crate::run::GAMES;

const SETTINGS: &str = "settings.json";
const NETWORKS: &str = "networks";
const GAMES_IN_A_FILE: u64 = 1000;

pub(super) fn create(run: &Path) -> Result<()> {
    [NETWORKS, GAMES]
        .iter()
        .try_for_each(|name| fs::create_dir_all(run.join(name)).at(run.display()))
}

/// Within the run's folder.
pub(super) fn network_name(step: u64) -> String {
    format!("{NETWORKS}/step-{step:08}.safetensors")
}

pub(super) fn network_path(run: &Path, step: u64) -> PathBuf {
    run.join(network_name(step))
}

/// Appends the game of this `number`. Each restart has files of its own, since a crash may have
/// cut a game short, and the numbers after a checkpoint come again.
pub(super) fn add_game(run: &Path, restart: u32, number: u64, sgf: &str) -> Result<()> {
    let first = number - number % GAMES_IN_A_FILE;
    let path = run.join(GAMES).join(format!("{first:08}-{restart}.sgf"));
    let file = File::options().create(true).append(true).open(&path);
    file.and_then(|mut file| file.write_all(format!("{sgf}\n").as_bytes())).at(path.display())
}

impl Settings {
    /// Those that the run in a folder last started with, if there is one.
    pub fn saved(run: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = run.as_ref().join(SETTINGS);
        path.exists().then(|| files::read_json(path)).transpose()
    }

    pub(super) fn save(&self) -> Result<()> {
        let path = self.run_dir.join(SETTINGS);
        files::replace(&path, |out| {
            let written = serde_json::to_writer_pretty(out, self).map_err(std::io::Error::from);
            written.at(path.display())
        })
    }
}
