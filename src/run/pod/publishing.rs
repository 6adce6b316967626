//! Publishing a model whose shards lie on several hosts.
//!
//! In each round the leader names its newest version, and all write their shards of it into one
//! file. A process keeps no older version than its own newest, so one that has just gone past the
//! leader's says so, and the leader names the next.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::{PULSE, Pod, SHARDS};
use crate::error::{At, Error, ErrorKind, Result};
use crate::run::link::encode;
use crate::run::publisher::{Newest, Outlet, Publication, Version};
use crate::spmd::Layout;

/// Whether a follower had the version, or why it could not write it.
type Written = std::result::Result<bool, String>;

/// A follower's part in the rounds.
pub(super) struct Contributor {
    pod: Pod,
    layouts: Vec<Layout>,
    pub(super) round: u64,
}

impl Pod {
    /// As [`Weights::gather`](crate::model::Weights::gather), unless some process is past `version`.
    pub(in crate::run) fn gather(
        &self,
        round: u64,
        version: &Version,
        layouts: &[Layout],
        bytes: &mut [u8],
    ) -> Result<bool> {
        for process in self.followers() {
            let name = self.name(format!("publish-{round}"), process);
            self.0.store.put(&name, encode(&version.number, &[]))?;
        }
        self.write_shards(version, layouts)?;
        let mut is_whole = true;
        for written in self.replies::<Written>(format!("written-{round}"))? {
            is_whole &= written.map_err(|cause| Error::new(ErrorKind::Io, cause))?;
        }
        let path = self.shards_path(version.number);
        let read = match is_whole {
            true => File::open(&path).and_then(|mut file| file.read_exact(bytes)),
            false => Ok(()),
        };
        let removed = read.and_then(|()| fs::remove_file(&path));
        removed.at(format_args!("{}, which all processes must see", path.display()))?;
        Ok(is_whole)
    }

    fn shards_path(&self, version: u64) -> PathBuf {
        self.0.folder.join(SHARDS).join(version.to_string())
    }

    fn write_shards(&self, version: &Version, layouts: &[Layout]) -> Result<()> {
        let path = self.shards_path(version.number);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.at(path.display())?;
        let write = |offset, run: &[u8]| file.write_all_at(run, offset as u64).at(path.display());
        version.weights.visit(layouts, write)
    }
}

impl Contributor {
    pub(super) fn new(pod: Pod, layouts: Vec<Layout>) -> Self {
        Self { pod, layouts, round: 0 }
    }
}

impl Outlet for Contributor {
    fn publish(&mut self, newest: &Newest, _: u64) -> Result<Option<Publication>> {
        let (pod, process) = (&self.pod, self.pod.0.settings.process);
        let name = pod.name(format!("publish-{}", self.round), process);
        if pod.0.store.get(&name, PULSE)?.is_none() {
            return Ok(None);
        }
        let (wanted, _) = pod.take::<u64>(&name, 0)?;
        let Some(version) = newest.wait_for(wanted) else { return Ok(None) };
        let written: Written = match version.number == wanted {
            true => (pod.write_shards(&version, &self.layouts).map(|()| true))
                .map_err(|error| format!("process {process}: {error}")),
            false => Ok(false),
        };
        pod.reply(format!("written-{}", self.round), &written)?;
        self.round += 1;
        Ok((written == Ok(true)).then(|| version.published()))
    }
}
