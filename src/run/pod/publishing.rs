//! Publishing a model whose shards lie on several hosts.
//!
//! The leader names its newest version, and all write their shards of it into one file. No process
//! keeps an older version for the others' sake, so one that is already past it says so. The leader
//! then names the last version that it has ordered, which none can have passed.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::{Pod, PodOrder, SHARDS};
use crate::error::{At, Error, ErrorKind, Result};
use crate::os::lock;
use crate::run::publisher::{Claimed, Newest, WeightSet};
use crate::spmd::Layout;

impl Pod {
    /// Has all write `version` or a later one, and returns which. `None` if the learner ends first.
    pub(in crate::run) fn agree(
        &self,
        version: WeightSet,
        newest: &Newest,
        layouts: &[Layout],
    ) -> Result<Option<WeightSet>> {
        let round = self.tell(&PodOrder::Publish { version: version.number }, None)?;
        if self.meet(round, &version, layouts)? {
            return Ok(Some(version));
        }
        drop(version);
        let ordered = lock(&self.state.ordered);
        let claim = newest.claim(*ordered);
        let round = self.tell(&PodOrder::Publish { version: *ordered }, None)?;
        drop(ordered);
        let Ok(version) = claim.recv() else { return Ok(None) };
        if !self.meet(round, &version, layouts)? {
            let message = "a step has failed in another process of the pod";
            return Err(Error::new(ErrorKind::Training, message));
        }
        Ok(Some(version))
    }

    /// Moves what [`Pod::agree`] has had written into `bytes`.
    pub(in crate::run) fn take_shards(&self, version: u64, bytes: &mut [u8]) -> Result<()> {
        let path = self.shards_path(version);
        let read = File::open(&path).and_then(|mut file| file.read_exact(bytes));
        let removed = read.and_then(|()| fs::remove_file(&path));
        removed.at(format_args!("{}, which all processes must see", path.display()))
    }

    /// A follower's part in the `round` that the order of that number has begun. It reports
    /// whether it had the version.
    pub(super) fn contribute(&self, round: u64, claim: Claimed, layouts: &[Layout]) -> Result<()> {
        let written = claim.recv().ok().map(|it| self.write_shards(&it, layouts)).transpose();
        self.report(format!("written-{round}"), written.map(|it| it.is_some()))
    }

    /// The leader's part. It returns whether all had the version.
    fn meet(&self, round: u64, version: &WeightSet, layouts: &[Layout]) -> Result<bool> {
        self.write_shards(version, layouts)?;
        let is_whole = !self.reports::<bool>(format!("written-{round}"))?.contains(&false);
        if !is_whole {
            fs::remove_file(self.shards_path(version.number))?;
        }
        Ok(is_whole)
    }

    fn shards_path(&self, version: u64) -> PathBuf {
        self.folder.join(SHARDS).join(version.to_string())
    }

    fn write_shards(&self, version: &WeightSet, layouts: &[Layout]) -> Result<()> {
        let path = self.shards_path(version.number);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.at(path.display())?;
        let write = |offset, run: &[u8]| file.write_all_at(run, offset as u64).at(path.display());
        version.weights.visit(layouts, write)?;
        // A network file system tells of a full disk only now.
        file.sync_data().at(path.display())
    }
}
