//! A run's best checkpoint: a second name for the files of one, which no pruning touches.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Checkpoint;
use crate::error::{At, Error, ErrorKind, Result};
use crate::model::manifest::{self, Manifest, SeriesScore};
use crate::{files, os};

pub(super) const FOLDER: &str = "best";
const DRAFT: &str = ".best-unfinished";
const REPLACED: &str = ".best-replaced";

/// The weights that did best in a series of evaluations.
///
/// ```no_run
/// let best = keepfed::run::Best::of("runs/sums").expect("a run with a held-out set");
/// println!("{} scored {}", best.checkpoint.display(), best.reward);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Best {
    /// Their version.
    pub step: u64,
    /// What they scored.
    pub reward: f64,
    /// The series.
    pub series: String,
    /// Their checkpoint.
    pub checkpoint: PathBuf,
}

impl Best {
    /// What the run in the folder `run` keeps as its best, if anything.
    pub fn of(run: impl AsRef<Path>) -> Option<Self> {
        Self::at(run.as_ref().join(FOLDER))
    }

    fn at(checkpoint: PathBuf) -> Option<Self> {
        let Manifest { step, score, .. } = Manifest::read(&checkpoint).ok()?;
        score.map(|SeriesScore { series, reward }| Self { step, reward, series, checkpoint })
    }
}

/// Whether `score` beats all that `run` keeps of its series.
pub(super) fn is_beaten(run: &Path, score: &SeriesScore) -> bool {
    best_of_series(run, &score.series).is_none_or(|best| best.reward < score.reward)
}

/// Leaves in `best/` the best of the series of `score`: the one that was, or else `checkpoint`,
/// which has that score. It returns what the user should hear of it.
pub(super) fn offer(
    run: &Path,
    score: SeriesScore,
    checkpoint: Option<&Checkpoint>,
) -> Result<Vec<String>> {
    let path = run.join(FOLDER);
    let mut notes = Vec::new();
    let mut attempt = || {
        let earlier = best_of_series(run, &score.series).map(|best| best.checkpoint);
        if let Some(aside) = earlier.filter(|it| *it != path) {
            set_aside(run)?;
            files::publish(&File::open(&aside)?, &aside, &path)?;
            notes.push(format!("{} is of this series, and is the best again", aside.display()));
        }
        let Some(checkpoint) = checkpoint.filter(|_| is_beaten(run, &score)) else { return Ok(()) };
        let path = path.display();
        if let Some(aside) = keep(run, checkpoint, score.clone())? {
            notes.push(format!("{path} was of another series, and is now {}", aside.display()));
        }
        notes.push(format!("kept step {}, with {:.3}, as {path}", checkpoint.step, score.reward));
        Ok::<_, Error>(())
    };
    match (attempt(), checkpoint) {
        (Ok(()), _) => {}
        (Err(error), _) if error.kind() != ErrorKind::Io => return Err(error),
        (Err(error), Some(checkpoint)) => notes.push(not_kept(checkpoint.step, &error)),
        (Err(error), None) => notes.push(format!("warning: {error}")),
    }
    Ok(notes)
}

pub(super) fn not_kept(step: u64, error: &Error) -> String {
    format!("warning: step {step} is not kept as the best: {error}")
}

/// The best is `best/`, unless that was set aside for another series.
fn best_of_series(run: &Path, series: &str) -> Option<Best> {
    let is_aside =
        |name: &str| name.strip_prefix("best-").is_some_and(|it| it.parse::<u32>().is_ok());
    Best::of(run).filter(|best| best.series == series).or_else(|| {
        let entries = fs::read_dir(run).into_iter().flatten().flatten();
        (entries.filter(|entry| entry.file_name().to_str().is_some_and(is_aside)))
            .filter_map(|entry| Best::at(entry.path()))
            .filter(|best| best.series == series)
            .max_by(|one, other| one.reward.total_cmp(&other.reward))
    })
}

fn set_aside(run: &Path) -> Result<Option<PathBuf>> {
    let path = run.join(FOLDER);
    let numbered = |number| run.join(format!("{FOLDER}-{number}"));
    files::is_taken(&path).then(|| files::set_aside(&path, numbered)).transpose()
}

/// Makes `checkpoint` the best of `run`. One of another series was never beaten, so it is set
/// aside, and this returns where.
fn keep(run: &Path, checkpoint: &Checkpoint, score: SeriesScore) -> Result<Option<PathBuf>> {
    let path = run.join(FOLDER);
    let draft = run.join(DRAFT);
    let has_forerunner = Best::of(run).is_some_and(|best| best.series == score.series);
    let attempt = || {
        link(&checkpoint.path, &draft, score)?;
        if has_forerunner {
            return replace(&draft, &path).map(|()| None);
        }
        let aside = set_aside(run)?;
        files::publish(&File::open(&draft)?, &draft, &path).map(|()| aside)
    };
    let outcome = attempt();
    let _ = fs::remove_dir_all(&draft);
    outcome.at(format_args!("saving {}", path.display()))
}

/// Fills the new folder `draft` with the files of `checkpoint`, and a manifest that has `score`.
fn link(checkpoint: &Path, draft: &Path, score: SeriesScore) -> Result<()> {
    let _ = fs::remove_dir_all(draft);
    fs::create_dir(draft)?;
    let mut manifest = Manifest::read(checkpoint)?;
    for name in manifest.crc32c.keys() {
        files::link(&checkpoint.join(name), &draft.join(name))?;
    }
    manifest.score = Some(score);
    manifest.write(draft)?;
    File::open(draft.join(manifest::FILE))?.sync_all()?;
    Ok(File::open(draft)?.sync_all()?)
}

fn replace(draft: &Path, path: &Path) -> Result<()> {
    if os::exchange(draft, path)? {
        return Ok(os::sync_name(path)?);
    }
    // A crash between the two renames leaves no `best`. Its step is then the newest checkpoint,
    // which a resume makes the best again.
    let replaced = path.with_file_name(REPLACED);
    let _ = fs::remove_dir_all(&replaced);
    fs::rename(path, &replaced)?;
    files::publish(&File::open(draft)?, draft, path)?;
    Ok(fs::remove_dir_all(replaced)?)
}
