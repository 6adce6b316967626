//! Publishing a model whose shards lie on several hosts.
//!
//! The leader names its newest version, and all write their shards of it into one file. No process
//! keeps an older version for the others' sake, so one that is already past it says so. The leader
//! then names the last version that it has ordered, which none can have passed.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::PoisonError;

use super::{Order, Pod, SHARDS};
use crate::error::{At, Error, ErrorKind, Result};
use crate::run::publisher::{Claim, Newest, Version};
use crate::spmd::Layout;

/// Whether a follower had the version, or why it could not write it.
type Written = std::result::Result<bool, String>;

impl Pod {
    /// Has all write `version` or a later one, and returns which. `None` if the learner ends first.
    pub(in crate::run) fn agree(
        &self,
        version: Version,
        newest: &Newest,
        layouts: &[Layout],
    ) -> Result<Option<Version>> {
        let round = self.tell(&Order::Publish { version: version.number }, |_, _| Ok(()))?;
        if self.meet(round, &version, layouts)? {
            return Ok(Some(version));
        }
        drop(version);
        let (claim, round) = {
            let ordered = self.0.ordered.lock().unwrap_or_else(PoisonError::into_inner);
            (
                newest.claim(*ordered),
                self.tell(&Order::Publish { version: *ordered }, |_, _| Ok(()))?,
            )
        };
        let Some(version) = claim.wait() else { return Ok(None) };
        let has_failed =
            || Error::new(ErrorKind::Training, "a step has failed in another process of the pod");
        self.meet(round, &version, layouts)?.then_some(Some(version)).ok_or_else(has_failed)
    }

    /// Moves what [`Pod::agree`] has had written into `bytes`.
    pub(in crate::run) fn take_shards(&self, version: u64, bytes: &mut [u8]) -> Result<()> {
        let path = self.shards_path(version);
        let read = File::open(&path).and_then(|mut file| file.read_exact(bytes));
        let removed = read.and_then(|()| fs::remove_file(&path));
        removed.at(format_args!("{}, which all processes must see", path.display()))
    }

    /// A follower's part in the `round` that the order of that number has begun.
    pub(super) fn contribute(&self, round: u64, claim: Claim, layouts: &[Layout]) -> Result<()> {
        let written = claim.wait().map(|version| self.write_shards(&version, layouts)).transpose();
        let process = self.0.settings.process;
        let written: Written =
            written.map(|it| it.is_some()).map_err(|error| format!("process {process}: {error}"));
        self.reply(format!("written-{round}"), &written)
    }

    /// The leader's part. It returns whether all had the version.
    fn meet(&self, round: u64, version: &Version, layouts: &[Layout]) -> Result<bool> {
        self.write_shards(version, layouts)?;
        let mut is_whole = true;
        for written in self.replies::<Written>(format!("written-{round}"))? {
            is_whole &= written.map_err(|cause| Error::new(ErrorKind::Io, cause))?;
        }
        if !is_whole {
            fs::remove_file(self.shards_path(version.number))?;
        }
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
        version.weights.visit(layouts, write)?;
        // A network file system tells of a full disk only now.
        file.sync_data().at(path.display())
    }
}
