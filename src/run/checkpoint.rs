//! Checkpoints: folders that appear whole or not at all, written beside training.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::timeline::Stretch;
use super::{Pod, RunFolder, Timeline};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;
use crate::host_kernels::crc32c;
use crate::model::Weights;
use crate::model::manifest::{self, MOMENTS, Manifest, PROGRESS};
use crate::model::pretrained::write_companion;
use crate::model::step::State;
use crate::model::tensor_file::{self, TensorFiles};
use crate::shard::Parameter;
use crate::spmd::Devices;

pub(super) const FOLDER: &str = "checkpoints";
const MOMENT_PREFIXES: [&str; 2] = ["mean.", "square."];
pub(super) const UNFINISHED: &str = ".unfinished";
/// The wait after a save that failed. It doubles each time, up to the usual wait.
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// When checkpoints are written. There is always one at the end, and after an interrupt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CheckpointSettings {
    /// The time between two checkpoints.
    pub every_seconds: f64,
    /// How many of the newest stay. Until a run has ended well, at least two do.
    pub keep: usize,
    /// Whether training goes on during a save. That holds a second copy of the weights and the
    /// optimiser's state on the devices.
    pub background: bool,
}

impl Default for CheckpointSettings {
    fn default() -> Self {
        Self { every_seconds: 600.0, keep: 2, background: true }
    }
}

/// The recipe's own part of a checkpoint.
pub(crate) struct RecipeFiles(Vec<(&'static str, Vec<u8>)>);

impl RecipeFiles {
    pub(crate) fn new(progress: &impl Serialize) -> Self {
        Self(vec![(PROGRESS, format!("{:#}\n", serde_json::json!(progress)).into_bytes())])
    }

    pub(crate) fn with(mut self, name: &'static str, bytes: Vec<u8>) -> Self {
        self.0.push((name, bytes));
        self
    }
}

/// A sound checkpoint on disk.
#[derive(Clone)]
pub(crate) struct Checkpoint {
    pub(crate) path: PathBuf,
    pub(crate) step: u64,
}

/// Writes a run's checkpoints, one at a time.
pub(crate) struct Checkpoints {
    saver: Arc<Saver>,
    every: Duration,
    pub(super) in_background: bool,
    last: Instant,
    /// The saves that have failed in a row.
    failures: u32,
    writing: Option<JoinHandle<Result<Checkpoint>>>,
}

struct Saver {
    folder: PathBuf,
    keep: usize,
    parameters: Vec<Parameter>,
    /// Files that make each checkpoint a model folder of its own.
    extras: Vec<(String, Vec<u8>)>,
    timeline: Timeline,
}

impl Checkpoints {
    pub(crate) fn new(
        run: &RunFolder,
        settings: &CheckpointSettings,
        parameters: Vec<Parameter>,
        extras: Vec<(String, Vec<u8>)>,
    ) -> Result<Self> {
        ensure!(settings.keep > 0, "checkpoint.keep must be at least 1");
        let every = Duration::try_from_secs_f64(settings.every_seconds).map_err(|_| {
            Error::invalid(format!("checkpoint.every_seconds cannot be {}", settings.every_seconds))
        })?;
        let (folder, timeline) = (run.path().join(FOLDER), run.timeline());
        let saver = Arc::new(Saver { folder, keep: settings.keep, parameters, extras, timeline });
        let in_background = settings.background;
        Ok(Self { saver, every, in_background, last: Instant::now(), failures: 0, writing: None })
    }

    pub(super) fn timeline(&self) -> Timeline {
        self.saver.timeline.clone()
    }

    /// The run's folder.
    pub(super) fn run(&self) -> &Path {
        self.saver.folder.parent().expect("a folder within the run's")
    }

    pub(crate) fn is_due(&self) -> bool {
        self.writing.is_none() && self.last.elapsed() >= self.interval()
    }

    fn interval(&self) -> Duration {
        match self.failures.checked_sub(1) {
            None => self.every,
            Some(earlier) => {
                (FIRST_RETRY * (1 << earlier.min(20))).min(self.every.max(FIRST_RETRY))
            }
        }
    }

    /// Notes that a save has failed, and returns the time until the next is due.
    pub(super) fn count_failure(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.last = Instant::now();
        self.interval()
    }

    /// Starts to save `state`, whose steps have all come back finite. None may be under way.
    pub(crate) fn start(
        &mut self,
        state: State,
        files: RecipeFiles,
        pod: Option<&Pod>,
    ) -> Result<()> {
        assert!(self.writing.is_none(), "one checkpoint at a time");
        let (saver, pod) = (Arc::clone(&self.saver), pod.cloned());
        // Here, since a pod's other processes write into it as soon as they are told.
        let draft = saver.folder.join(UNFINISHED);
        let _ = fs::remove_dir_all(&draft);
        fs::create_dir_all(&draft).at(format_args!("saving in {}", saver.folder.display()))?;
        pod.iter().try_for_each(|pod| pod.order_save(state.version))?;
        let thread = std::thread::Builder::new().name("checkpoint".into());
        self.writing = Some(thread.spawn(move || saver.save(&state, &files, pod.as_ref()))?);
        Ok(())
    }

    /// Leaves only as many as were asked for, once the run has ended well.
    pub(crate) fn prune(&self) -> Result<()> {
        assert!(self.writing.is_none(), "a checkpoint is under way");
        self.saver.prune(self.saver.keep)
    }

    /// The checkpoint that was under way, once it is on disk.
    pub(crate) fn finished(&mut self, wait: bool) -> Result<Option<Checkpoint>> {
        let Some(thread) = self.writing.take_if(|thread| wait || thread.is_finished()) else {
            return Ok(None);
        };
        let saved = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.last = Instant::now();
        let saved = saved?;
        self.failures = 0;
        Ok(Some(saved))
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        // A run that fails still keeps the sound checkpoint that it had begun.
        if let Some(thread) = self.writing.take() {
            let _ = thread.join();
        }
    }
}

impl Saver {
    fn save(&self, state: &State, recipe: &RecipeFiles, pod: Option<&Pod>) -> Result<Checkpoint> {
        let started = Instant::now();
        // Data can come while no step is made, so one step may be saved several times.
        let newest = newest_first(&self.folder).first().and_then(|path| place(path));
        let repeat = newest.filter(|it| it.0 == state.version).map(|it| format!("-{}", it.1 + 1));
        let name = format!("step-{:08}{}", state.version, repeat.unwrap_or_default());
        let (draft, path) = (self.folder.join(UNFINISHED), self.folder.join(name));
        let own_shards = write_shards(&draft, state, &self.parameters);
        // Also after a failure, or the next try would take these answers for its own.
        let other_shards = pod.map_or(Ok(()), |pod| pod.await_saves(state.version));
        let written = (own_shards.and(other_shards))
            .and_then(|()| self.complete(&draft, state, recipe))
            .and_then(|()| files::publish(&File::open(&draft)?, &draft, &path));
        if written.is_err() {
            let _ = fs::remove_dir_all(&draft);
        }
        written.at(format_args!("saving {}", path.display()))?;
        // Weights can be finite and yet compute nothing finite, so the one before always stays.
        self.prune(self.keep.max(2))?;
        self.timeline.add("saving", Stretch::new(started, Instant::now(), Duration::ZERO));
        Ok(Checkpoint { path, step: state.version })
    }

    fn prune(&self, keep: usize) -> Result<()> {
        let draft = self.folder.join(UNFINISHED);
        newest_first(&self.folder).into_iter().skip(keep).try_for_each(|old| {
            // Renamed first, so that a crash leaves no half checkpoint under a real name.
            fs::rename(&old, &draft).and_then(|()| fs::remove_dir_all(&draft)).at(old.display())
        })
    }

    /// Adds the small files, and the checksums of all.
    fn complete(&self, draft: &Path, state: &State, recipe: &RecipeFiles) -> Result<()> {
        let mut manifest = Manifest::new(state.version);
        for name in tensor_file::by_file(&self.parameters).map(|it| it.0).chain([MOMENTS]) {
            manifest.crc32c.insert(name.to_owned(), files::checksum(&draft.join(name))?);
        }
        let extras = self.extras.iter().map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
        for (name, bytes) in extras.chain(recipe.0.iter().map(|(name, bytes)| (*name, &bytes[..])))
        {
            write_companion(draft, name, bytes)?;
            manifest.crc32c.insert(name.to_owned(), crc32c(bytes));
        }
        manifest.write(draft)?;
        Ok(fs::read_dir(draft)?.try_for_each(|entry| File::open(entry?.path())?.sync_all())?)
    }
}

/// Writes this process's shards of the weights and the moments.
pub(super) fn write_shards(draft: &Path, state: &State, all: &[Parameter]) -> Result<()> {
    let mut arrays = &state.weights.trained[..];
    for (name, parameters) in tensor_file::by_file(all) {
        let own = arrays.split_off(..parameters.len()).expect("an array for each parameter");
        tensor_file::write(&draft.join(name), parameters, &[""], own)?;
    }
    tensor_file::write(&draft.join(MOMENTS), all, &MOMENT_PREFIXES, &state.moments)
}

impl Checkpoint {
    /// The one at `path`, if its manifest is sound and every file has its checksum.
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let manifest = Manifest::read(&path)?;
        // A manifest of format 1 has no checksum of its own, and the folder's name repeats its step.
        if place(&path).is_some_and(|(step, _)| step != manifest.step) {
            return Err(manifest::damaged(&path, manifest::FILE));
        }
        manifest.verify(&path, |_| true)?;
        Ok(Self { path, step: manifest.step })
    }

    /// The run's newest sound checkpoint. Damaged newer ones are reported and set aside.
    pub(crate) fn newest(run: &Path, mut warn: impl FnMut(String)) -> Result<Option<Self>> {
        let mut damaged: Vec<(PathBuf, Error)> = Vec::new();
        for path in newest_first(&run.join(FOLDER)) {
            match Self::open(path.clone()) {
                Ok(sound) => {
                    for (path, error) in damaged {
                        let numbered = |number| path.with_extension(format!("damaged-{number}"));
                        let aside = files::set_aside(&path, numbered)?;
                        warn(format!(
                            "{error}; it is now {}, and the one before it is used",
                            aside.display()
                        ));
                    }
                    return Ok(Some(sound));
                }
                Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
                Err(error) => damaged.push((path, error)),
            }
        }
        damaged
            .into_iter()
            .next()
            .map_or(Ok(None), |(_, error)| Err(error.at("no checkpoint is sound")))
    }

    /// The checkpoint at `path`, or the newest sound one of the run there. It changes nothing, and
    /// tells `skipped` of the newer ones.
    pub(crate) fn find(path: &Path, skipped: impl FnMut(Error)) -> Option<Result<Self>> {
        if path.join(manifest::FILE).exists() {
            return Some(Self::open(path.to_owned()));
        }
        let mut damaged = Vec::new();
        for found in newest_first(&path.join(FOLDER)).into_iter().map(Self::open) {
            match found {
                Ok(sound) => {
                    damaged.into_iter().for_each(skipped);
                    return Some(Ok(sound));
                }
                Err(error) => damaged.push(error),
            }
        }
        damaged.into_iter().next().map(Err)
    }

    pub(crate) fn progress<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        files::read_json(self.path.join(PROGRESS))
    }

    /// Loads the state onto `devices`, whatever mesh saved it.
    pub(crate) fn load(&self, devices: &Devices, parameters: &[Parameter]) -> Result<State> {
        let mut weights = Vec::new();
        for (name, parameters) in tensor_file::by_file(parameters) {
            weights
                .extend(TensorFiles::open(&self.path.join(name))?.load(devices, parameters, "")?);
        }
        let (file, mut moments) = (TensorFiles::open(&self.path.join(MOMENTS))?, Vec::new());
        for prefix in MOMENT_PREFIXES {
            moments.extend(file.load(devices, parameters, prefix)?);
        }
        Ok(State { version: self.step, weights: Weights::new(weights), moments: Arc::new(moments) })
    }
}

/// A checkpoint's step, and how often that has been saved up to it.
fn place(path: &Path) -> Option<(u64, u64)> {
    let name = path.file_name()?.to_str()?.strip_prefix("step-")?;
    let (step, count) = name.split_once('-').unwrap_or((name, "1"));
    Some((step.parse().ok()?, count.parse().ok()?))
}

fn newest_first(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        entries.map(|entry| entry.path()).filter(|path| place(path).is_some()).collect();
    paths.sort_by_key(|path| std::cmp::Reverse(place(path)));
    paths
}
