//! The networks and the games in a run's folder. No trained network is ever written over, but for
//! the run's own result by a later one.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Settings;
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;
use crate::model::{Network, TowerShape};
use crate::ring::WeightSlots;
use crate::run::{GAMES, Learner};

const NETWORKS: &str = "networks";
/// What a run writes in its folder, beside what every recipe does.
pub(super) const NAMES: [&str; 2] = [Network::FILE, NETWORKS];
const GAMES_IN_A_FILE: u64 = 1000;

pub(super) fn create(run: &Path) -> Result<()> {
    fs::create_dir_all(run.join(NETWORKS)).at(run.display())?;
    fs::create_dir_all(run.join(GAMES)).at(run.display())
}

/// A network's path within the run's folder.
pub(super) fn network_name(step: u64) -> String {
    format!("{NETWORKS}/step-{step:08}.safetensors")
}

pub(super) fn network_path(run: &Path, step: u64) -> PathBuf {
    run.join(network_name(step))
}

fn holds(path: &Path, network: &Network) -> bool {
    Network::read(path).is_ok_and(|found| found == *network)
}

/// Adds the network of `step`. Another of that step, which a resume has undone, is set aside.
pub(super) fn add_network(run: &Path, step: u64, network: &Network) -> Result<()> {
    let path = network_path(run, step);
    if holds(&path, network) {
        return Ok(());
    } else if files::is_taken(&path) {
        files::set_aside(&path, |it| path.with_extension(format!("undone-{it}.safetensors")))?;
    }
    network.save(path)
}

/// Refuses to begin again from `first` in a folder whose result is another network.
pub(super) fn check_no_result(run: &Path, first: &Network) -> Result<()> {
    let result = run.join(Network::FILE);
    // A run that was interrupted before its first game leaves its first network, and no checkpoint.
    let is_untrained = || holds(&result, first) && holds(&network_path(run, 0), first);
    ensure!(
        !files::is_taken(&result) || is_untrained(),
        "{0} would be replaced, and the run has no checkpoint to go on from: choose another \
         run_dir, with start.network = \"{0}\" to train it further",
        result.display()
    );
    Ok(())
}

/// Before a resume replaces the run's result: copies it among the networks, unless it is the one
/// of any of `steps` there. It may be newer than the checkpoint, or one that the user has put there.
pub(super) fn keep_result(run: &Path, steps: [u64; 2], restart: u32) -> Result<()> {
    let result = run.join(Network::FILE);
    if !result.exists() {
        return Ok(());
    }
    let bytes = fs::read(&result).at(result.display())?;
    if steps.iter().any(|&step| fs::read(network_path(run, step)).is_ok_and(|it| it == bytes)) {
        return Ok(());
    }
    // No two starts have the same number.
    let copy = run.join(NETWORKS).join(format!("before-restart-{restart}.safetensors"));
    files::replace(&copy, |out| out.write_all(&bytes).at(copy.display()))
}

/// The file for the game of this `number`. Each restart has files of its own, since a crash may have
/// cut a game short, and the numbers after a checkpoint come again.
pub(super) fn games_path(run: &Path, restart: u32, number: u64, extension: &str) -> PathBuf {
    let first = number - number % GAMES_IN_A_FILE;
    run.join(GAMES).join(format!("{first:08}-{restart}.{extension}"))
}

pub(super) fn add_game(path: &Path, record: &str) -> Result<()> {
    let file = File::options().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(format!("{record}\n").as_bytes())).at(path.display())
}

/// The learner's newest published network, whenever it is read.
pub(super) struct PublishedNetwork {
    run: PathBuf,
    shape: TowerShape,
    slots: WeightSlots,
}

impl PublishedNetwork {
    pub(super) fn new(settings: &Settings, learner: &Learner) -> Self {
        let slots = learner.slots().clone();
        Self { run: settings.run_dir.clone(), shape: settings.network.clone(), slots }
    }

    /// Puts the network among those of the run, and returns its step.
    pub(super) fn archive(&self) -> Result<u64> {
        let (step, network) = self.read()?;
        add_network(&self.run, step, &network).map(|()| step)
    }

    /// Makes the network the run's result, unless the gate has chosen the network of another step.
    pub(super) fn save_as_result(&self, gated: Option<u64>) -> Result<()> {
        let network = match gated {
            Some(step) => Network::read(network_path(&self.run, step))?,
            None => self.read().map(|(_, network)| network)?,
        };
        network.save(self.run.join(Network::FILE))
    }

    /// The step, and the network.
    fn read(&self) -> Result<(u64, Network)> {
        let mut step = 0;
        let network = Network::filled(&self.shape, |bytes| {
            let version = self.slots.read_newer(None, bytes, Duration::from_secs(60))?;
            let late =
                || Error::new(ErrorKind::Training, "the weights change faster than they copy");
            step = version.ok_or_else(late)?.number;
            Ok(())
        })?;
        Ok((step, network))
    }
}
