//! A run's folder, and the metrics in it.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::events::{self, Events};
use super::sizing;
use super::timeline::{self, Timeline};
use super::{Checkpoint, Record, Written, best, checkpoint, record};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;

pub(super) const METRICS: &str = "metrics.jsonl";
pub(super) const SAMPLES: &str = "samples.jsonl";
/// Where a run keeps its supervised start, which is a run of its own.
pub(crate) const WARM_START: &str = "warm_start";
/// Where self-play keeps its games.
pub(crate) const GAMES: &str = "games";
/// That of the lines of `samples.jsonl`, `episodes.jsonl` and `timeline.jsonl`.
const LINE_FORMAT: u32 = 1;
const RESTARTS: &str = "restarts";
const ID: &str = "id";
/// What a run of any recipe would replace, remove or append to.
const NAMES: [&str; 7] = [
    record::FILE,
    best::FOLDER,
    super::pod::SHARDS,
    RESTARTS,
    SAMPLES,
    timeline::FILE,
    sizing::FILE,
];
/// A killed run keeps its lock until the kernel has freed its memory.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// An episode for people to read, as a line of `samples.jsonl`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) step: u64,
    pub(crate) restart: u32,
    pub(crate) reward: Option<f32>,
    pub(crate) rewards: std::collections::BTreeMap<String, f32>,
    /// What the model was given and what it wrote, in turns.
    pub(crate) parts: Vec<String>,
}

/// Each line has its own format, since a later release may resume the run and append to the file.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    line: T,
}

/// The record as a resume found it.
enum EarlierRecord {
    Absent,
    Text(Vec<u8>),
}

/// A folder that only this process trains in.
pub(crate) struct RunFolder {
    path: PathBuf,
    /// Holds the lock too.
    metrics: File,
    timeline: Timeline,
    timings: File,
    /// Begun with the first line, so that a start that fails leaves none.
    events: Option<Events>,
    /// The number of this restart, and the step that it goes on from.
    origin: (u32, u64),
    /// What comes back if this resume fails to start.
    unconfirmed: Option<EarlierRecord>,
    /// That of the run's first evaluation, once it has been needed.
    first_series: Option<String>,
}

impl RunFolder {
    /// Opens the folder at `path`. One that holds a run is refused unless the caller resumes it,
    /// and so is one in which the user has something under a run's names, or the recipe's `own`.
    pub(crate) fn open(path: &Path, resume: bool, own: &[&str]) -> Result<Self> {
        let shown = path.display();
        if !Self::exists(path) {
            ensure!(!resume, "{shown} holds no run to resume");
            for name in NAMES.iter().chain(own) {
                ensure!(
                    !files::is_taken(&path.join(name)),
                    "{shown} already has a {name}, which a new run would write over: move it, or \
                     choose another run_dir"
                );
            }
        }
        fs::create_dir_all(path).at(&shown)?;
        let metrics = open_lines(&path.join(METRICS)).at(&shown)?;
        ensure!(lock(&metrics), "another run is using {shown}");
        ensure!(
            resume || metrics.metadata()?.len() == 0 && !path.join(checkpoint::FOLDER).exists(),
            "{shown} already holds a run: go on with --resume, or choose another run_dir"
        );
        let timeline = open_lines(&path.join(timeline::FILE)).at(&shown)?;
        let timings = open_lines(&path.join(sizing::FILE)).at(&shown)?;
        [&metrics, &timeline, &timings].into_iter().try_for_each(end_line).at(&shown)?;
        let timeline = Timeline(Some(timeline.into()));
        Ok(Self {
            path: path.to_owned(),
            metrics,
            timeline,
            timings,
            events: None,
            origin: (0, 0),
            unconfirmed: None,
            first_series: None,
        })
    }

    /// Whether a run has been begun at `path`.
    pub(crate) fn exists(path: &Path) -> bool {
        path.join(METRICS).exists()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn timeline(&self) -> Timeline {
        self.timeline.clone()
    }

    /// What tells the run in `folder`, over all its resumes, from any other.
    pub(crate) fn id(folder: Option<&Self>) -> Result<u64> {
        Self::kept(folder, ID, super::link::unique())
    }

    /// The number that the run in `folder` began with, or else `new`.
    pub(crate) fn kept(folder: Option<&Self>, name: &str, new: u64) -> Result<u64> {
        let Some(path) = folder.map(|it| it.path.join(name)) else { return Ok(new) };
        if !files::is_taken(&path) {
            return files::replace(&path, |out| Ok(writeln!(out, "{new}")?)).map(|()| new);
        }
        fs::read_to_string(&path).at(path.display())?.trim().parse().map_err(|_| {
            let message = "a run keeps a number under this name: move it away";
            Error::new(ErrorKind::Corrupt, message).at(path.display())
        })
    }

    /// Writes the `record` of this start, after the `earlier` one of a run that is resumed, and
    /// returns what the user should hear of it. It is taken back unless the start is confirmed, so
    /// that a setting with which the run cannot start does not stick.
    pub(crate) fn remember(
        &mut self,
        mut record: Record,
        earlier: Option<&Record>,
        written: Option<&Written>,
    ) -> Result<Vec<String>> {
        let (restart, step) = self.origin;
        let mut notes = record.begin(earlier, written, restart, step);
        if restart > 0 && earlier.is_none() {
            notes.push(
                "the run has no record of its settings, so it takes those given now, and this \
                 release's defaults: CHANGELOG.md says which are new"
                    .into(),
            );
        }
        let found = fs::read(self.path.join(record::FILE));
        record.write(&self.path)?;
        self.unconfirmed =
            (restart > 0).then(|| found.map_or(EarlierRecord::Absent, EarlierRecord::Text));
        Ok(notes)
    }

    /// The run has got going with the settings of this start.
    pub(crate) fn confirm_start(&mut self) {
        self.unconfirmed = None;
    }

    pub(crate) fn add_timing(&self, line: &sizing::Line) -> Result<()> {
        write_line(&self.timings, line).at(self.path.join(sizing::FILE).display())
    }

    /// Counts a resume, of a `checkpoint` that had seen `saved` before it, and returns its number.
    pub(crate) fn count_restart(
        &mut self,
        saved: u32,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<u32> {
        // Not in the checkpoint alone, since several resumes may start from the same one.
        let path = self.path.join(RESTARTS);
        let counted = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
        let restart = saved.max(counted.unwrap_or(0)).saturating_add(1);
        files::replace(&path, |out| Ok(writeln!(out, "{restart}")?))?;
        self.origin = (restart, checkpoint.map_or(0, |it| it.step));
        Ok(restart)
    }

    /// Appends one line of metrics. TensorBoard gets its numbers under `section`.
    pub(crate) fn record(&mut self, section: &str, metrics: &impl Serialize) -> Result<()> {
        write_line(&self.metrics, metrics).at(self.path.join(METRICS).display())?;
        let metrics = serde_json::to_value(metrics).map_err(io::Error::from)?;
        let section = match metrics["series"].as_str() {
            Some(series) => series_section(section, series, self.first_series()?),
            None => section.to_owned(),
        };
        let (restart, step) = self.origin;
        let mut add = || {
            let events = match &mut self.events {
                Some(events) => events,
                none => none.insert(Events::create(&self.path, restart, step)?),
            };
            events.add(&section, &metrics)
        };
        add().at(self.path.join(events::FOLDER).display())
    }

    fn first_series(&mut self) -> Result<&str> {
        if self.first_series.is_none() {
            read_lines(&self.path.join(METRICS), |line: serde_json::Value| {
                if self.first_series.is_none() {
                    self.first_series = series_of(&line).map(String::from);
                }
            })?;
        }
        Ok(self.first_series.as_deref().unwrap_or_default())
    }

    pub(crate) fn add_sample(&self, sample: &Sample) -> Result<()> {
        self.add_line(SAMPLES, sample)
    }

    /// Appends a line with its format to the file `name`.
    pub(crate) fn add_line(&self, name: &str, line: &impl Serialize) -> Result<()> {
        let path = self.path.join(name);
        let file = open_lines(&path).at(path.display())?;
        end_line(&file).and_then(|()| write_versioned_line(&file, line)).at(path.display())
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        let path = self.path.join(record::FILE);
        // If this fails too, the failure of the start is still what the user needs to hear of.
        match self.unconfirmed.take() {
            Some(EarlierRecord::Absent) => drop(fs::remove_file(path)),
            Some(EarlierRecord::Text(text)) => {
                drop(files::replace(&path, |out| Ok(out.write_all(&text)?)))
            }
            None => {}
        }
    }
}

/// The series of a line of metrics, if that is an evaluation.
pub(super) fn series_of(line: &serde_json::Value) -> Option<&str> {
    line.get("held_out_reward").map(|_| line["series"].as_str().unwrap_or_default())
}

/// Where the curves of a `series` go: apart from those of the run's `first`, under `section`.
pub(super) fn series_section(section: &str, series: &str, first: &str) -> String {
    if series == first { section.to_owned() } else { format!("{section}-{series}") }
}

fn open_lines(path: &Path) -> io::Result<File> {
    File::options().create(true).read(true).append(true).open(path)
}

/// Returns false if another process keeps the lock. Some network file systems have no locks,
/// which is no reason not to train.
fn lock(file: &File) -> bool {
    let started = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        if started.elapsed() > LOCK_PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}

/// A crash may have cut the last line, and the next must not run into it.
fn end_line(mut file: &File) -> io::Result<()> {
    let mut last = [b'\n'];
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    if last == [b'\n'] { Ok(()) } else { writeln!(file) }
}

fn write_line(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    // Not through a `Value`, which would sort the fields and print floats at double width.
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}

pub(super) fn write_versioned_line(file: &File, line: &impl Serialize) -> io::Result<()> {
    write_line(file, &Versioned { format: LINE_FORMAT, line })
}

/// As [`read_lines`], for those of [`write_versioned_line`]. A newer format is an error.
pub(super) fn read_versioned_lines<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(T),
) -> Result<()> {
    let mut newest = 0;
    read_lines(path, |Versioned::<serde_json::Value> { format, line }| {
        newest = newest.max(format);
        T::deserialize(line).into_iter().for_each(&mut visit);
    })?;
    let shown = path.display();
    ensure!(
        newest <= LINE_FORMAT,
        "{shown} has format {newest}, and this keepfed reads up to {LINE_FORMAT}"
    );
    Ok(())
}

/// Visits the lines of a file that may be absent, and returns how many it could not read. A crash
/// leaves such lines.
pub(super) fn read_lines<T: DeserializeOwned>(
    path: &Path,
    mut visit: impl FnMut(T),
) -> Result<usize> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        file => file.at(path.display())?,
    };
    let mut unreadable = 0;
    for line in BufReader::new(file).split(b'\n') {
        let line = line.at(path.display())?;
        match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
            Ok(value) => visit(value),
            Err(_) => unreadable += usize::from(!line.trim_ascii().is_empty()),
        }
    }
    Ok(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_opens_once_a_dying_run_lets_go_of_it() {
        let folder = tempfile::tempdir().unwrap();
        let dying = RunFolder::open(folder.path(), false, &[]).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(100));
                drop(dying);
            });
            assert_eq!(
                RunFolder::open(folder.path(), false, &[]).err().map(|it| it.to_string()),
                None
            );
        });
    }
}
