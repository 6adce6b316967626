//! Checkpoints: folders that appear whole or not at all, written beside training.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::journal::JournalMark;
use super::start::Age;
use super::timeline::Stretch;
use super::{Events, Journal, Pod, Run};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::files;
use crate::host_kernels::crc32c;
use crate::model::Weights;
use crate::model::manifest::{self, MOMENTS, Manifest, PROGRESS, Rank};
use crate::model::pretrained::write_companion;
use crate::model::step::State;
use crate::model::tensor_file::{self, TensorFiles};
use crate::settings::{check_ranges, section};
use crate::shard::Parameter;
use crate::spmd::Devices;

pub(super) const FOLDER: &str = "checkpoints";
const MOMENT_PREFIXES: [&str; 2] = ["mean.", "square."];
pub(super) const UNFINISHED: &str = ".unfinished";
/// The wait after a save that failed. It doubles each time, up to the usual wait.
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// On the CPU plugin, a save takes the cores that the steps would use. It does not pay for more memory.
const MOST_HOST_SNAPSHOT_BYTES: usize = 1_000_000_000;

section! {
    /// When checkpoints are written. There is always one at the end, and after an interrupt.
    CheckpointSettings {
        /// The time between two checkpoints.
        every_seconds: f64 = 600.0,
        /// How many of the newest stay. Until a run has ended well, at least two do.
        keep: usize = 2,
        /// Whether training goes on during a save. That holds a second copy of the weights and the
        /// optimiser's state on the devices. The CPU plugin holds no such copy of over a gigabyte.
        background: bool = true,
    }
}

impl CheckpointSettings {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.keep > 0, "checkpoint.keep must be at least 1");
        check_ranges(&[("checkpoint.every_seconds", self.every_seconds, 0.0, 1e18)])
    }
}

/// The recipe's own part of a checkpoint.
pub(crate) struct RecipeFiles {
    progress: serde_json::Value,
    others: Vec<(String, Vec<u8>)>,
}

impl RecipeFiles {
    /// `progress` is a struct, whose fields go into `progress.json` beside the run's [`Age`].
    pub(crate) fn new(progress: &impl Serialize) -> Self {
        Self { progress: serde_json::json!(progress), others: Vec::new() }
    }

    pub(crate) fn with(mut self, name: &str, bytes: Vec<u8>) -> Self {
        self.others.push((name.into(), bytes));
        self
    }

    fn with_age(mut self, age: Age) -> Vec<(String, Vec<u8>)> {
        self.progress["restart"] = age.restart.into();
        self.progress["seconds"] = age.seconds.into();
        self.others.push((PROGRESS.into(), format!("{:#}\n", self.progress).into_bytes()));
        self.others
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
    /// The wait in place of `every`, while saves fail.
    retry: Option<Duration>,
    writing: Option<JoinHandle<Result<Checkpoint>>>,
}

struct Saver {
    folder: PathBuf,
    keep: usize,
    parameters: Vec<Parameter>,
    /// Files that make each checkpoint a model folder of its own.
    companions: Vec<(String, Vec<u8>)>,
    journal: Journal,
}

impl Checkpoints {
    /// What saves these `parameters`, each time with the `companions`, if the `run` has a folder.
    pub(crate) fn of(
        run: &Run<'_, impl Events>,
        settings: &CheckpointSettings,
        devices: &Devices,
        parameters: Vec<Parameter>,
        companions: Vec<(String, Vec<u8>)>,
    ) -> Option<Self> {
        let folder = run.path()?.join(FOLDER);
        let journal = run.journal.clone();
        let elements: usize = parameters.iter().map(Parameter::elements).sum();
        let snapshot_bytes = (1 + MOMENT_PREFIXES.len()) * elements * size_of::<f32>();
        let is_too_large = devices.client().is_cpu() && snapshot_bytes > MOST_HOST_SNAPSHOT_BYTES;
        Some(Self {
            saver: Arc::new(Saver { folder, keep: settings.keep, parameters, companions, journal }),
            every: Duration::from_secs_f64(settings.every_seconds),
            in_background: settings.background && !is_too_large,
            last: Instant::now(),
            retry: None,
            writing: None,
        })
    }

    pub(crate) fn is_due(&self) -> bool {
        self.writing.is_none() && self.last.elapsed() >= self.retry.unwrap_or(self.every)
    }

    /// Notes that a save has failed, and returns the time until the next is due.
    pub(super) fn count_failure(&mut self) -> Duration {
        self.last = Instant::now();
        let doubled = self.retry.map_or(FIRST_RETRY, |wait| (2 * wait).min(self.every));
        *self.retry.insert(doubled.max(FIRST_RETRY))
    }

    /// Starts to save `state`, whose steps have all come back finite. None may be under way.
    pub(super) fn start(
        &mut self,
        state: State,
        files: RecipeFiles,
        age: Age,
        pod: Option<&Pod>,
    ) -> Result<()> {
        assert!(self.writing.is_none(), "one checkpoint at a time");
        if let Some(pod) = pod {
            // The other processes write into it as soon as they are told, which is between two steps.
            self.saver.clear_draft()?;
            pod.order_save(state.version)?;
        }
        let saver = Arc::clone(&self.saver);
        let pod = pod.cloned();
        let earlier_writes = saver.journal.mark();
        let save = move || saver.save(&state, &files.with_age(age), earlier_writes, pod.as_ref());
        self.writing = Some(std::thread::Builder::new().name("checkpoint".into()).spawn(save)?);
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
        self.retry = None;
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
    fn clear_draft(&self) -> Result<()> {
        let draft = self.folder.join(UNFINISHED);
        let _ = fs::remove_dir_all(&draft);
        fs::create_dir_all(&draft).at(format_args!("saving in {}", self.folder.display()))
    }

    fn save(
        &self,
        state: &State,
        small_files: &[(String, Vec<u8>)],
        earlier_writes: JournalMark,
        pod: Option<&Pod>,
    ) -> Result<Checkpoint> {
        let started = Instant::now();
        if pod.is_none() {
            self.clear_draft()?;
        }
        // Data can come while no step is made, so one step may be saved several times.
        let newest = newest_first(&self.folder).first().and_then(|path| Rank::of(path));
        let repeat = newest.filter(|rank| rank.step == state.version);
        let suffix = repeat.map(|rank| format!("-{}", rank.saves + 1)).unwrap_or_default();
        let path = self.folder.join(format!("step-{:08}{suffix}", state.version));
        let draft = self.folder.join(UNFINISHED);
        let own_shards = write_shards(&draft, state, &self.parameters);
        // Also after a failure, or the next try would take these answers for its own.
        let other_shards = pod.map_or(Ok(()), |pod| pod.await_saves(state.version));
        // A resume from here finds the metrics, the log and the networks of all steps before it.
        earlier_writes.wait();
        let written = own_shards
            .and(other_shards)
            .and_then(|()| self.complete(&draft, state.version, small_files));
        files::finish_folder(written, &draft, &path)
            .at(format_args!("saving {}", path.display()))?;
        // Weights can be finite and yet compute nothing finite, so the one before always stays.
        self.prune(self.keep.max(2))?;
        self.journal.add_stretch("saving", Stretch::new(started, Instant::now(), Duration::ZERO));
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
    fn complete(&self, draft: &Path, step: u64, small_files: &[(String, Vec<u8>)]) -> Result<()> {
        let mut manifest = Manifest::new(step);
        for name in tensor_file::by_file(&self.parameters).map(|it| it.0).chain([MOMENTS]) {
            manifest.crc32c.insert(name.to_owned(), files::checksum(&draft.join(name))?);
        }
        for (name, bytes) in self.companions.iter().chain(small_files) {
            write_companion(draft, name, bytes)?;
            manifest.crc32c.insert(name.clone(), crc32c(bytes));
        }
        manifest.write(draft)
    }
}

/// Writes this process's shards of the weights and the moments.
pub(super) fn write_shards(draft: &Path, state: &State, all: &[Parameter]) -> Result<()> {
    let mut arrays = &state.weights.trained[..];
    for (name, parameters) in tensor_file::by_file(all) {
        let own = arrays.split_off(..parameters.len()).expect("an array for each parameter");
        tensor_file::write(&draft.join(name), parameters, &[""], own)?;
    }
    let prefixes = &MOMENT_PREFIXES[..state.moments.len() / all.len()];
    tensor_file::write(&draft.join(MOMENTS), all, prefixes, &state.moments)
}

impl Checkpoint {
    /// The one at `path`, if its manifest is sound and every file has its checksum.
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let manifest = Manifest::read(&path)?;
        // A manifest of format 1 has no checksum of its own, and the folder's name repeats its step.
        if Rank::of(&path).is_some_and(|rank| rank.step != manifest.step) {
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
        let newest = damaged.into_iter().next();
        newest.map_or(Ok(None), |(_, error)| Err(error.at("no checkpoint is sound")))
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

    /// As [`Checkpoint::load`], over the frozen weights of `first`. Its trained ones make room.
    pub(crate) fn load_over(
        &self,
        mut first: Weights,
        devices: &Devices,
        parameters: &[Parameter],
    ) -> Result<State> {
        first.trained = Arc::default();
        let mut state = self.load(devices, parameters)?;
        state.weights.frozen = first.frozen;
        Ok(state)
    }

    /// Loads the state onto `devices`, whatever mesh saved it.
    pub(crate) fn load(&self, devices: &Devices, parameters: &[Parameter]) -> Result<State> {
        let mut weights = Vec::new();
        for (name, parameters) in tensor_file::by_file(parameters) {
            weights
                .extend(TensorFiles::open(&self.path.join(name))?.load(devices, parameters, "")?);
        }
        let file = TensorFiles::open(&self.path.join(MOMENTS))?;
        let mut moments = Vec::new();
        // SGD has no second moment.
        for prefix in &MOMENT_PREFIXES[..1 + usize::from(file.has_prefix(MOMENT_PREFIXES[1]))] {
            moments.extend(file.load(devices, parameters, prefix)?);
        }
        Ok(State { version: self.step, weights: Weights::new(weights), moments: Arc::new(moments) })
    }
}

fn newest_first(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        entries.map(|entry| entry.path()).filter(|path| Rank::of(path).is_some()).collect();
    paths.sort_by_key(|path| std::cmp::Reverse(Rank::of(path)));
    paths
}
