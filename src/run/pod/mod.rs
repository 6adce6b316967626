//! A learner on several hosts. Process 0 runs the recipe, and tells the others each step.
//!
//! All load their own shards, and run the same programs in the same order. Each gets only the rows
//! for its own devices, and writes only its own shards, into the run's folder, which all must see.

mod follower;
mod publishing;
#[cfg(all(test, feature = "cli"))]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::{Server, Store, decode, encode, unique};
use super::settings::RunSettings;
use super::{Checkpoint, RemoteSettings, Service};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::model::feed::Feed;
use crate::os::lock;
use crate::pjrt::KeyValues;
use crate::settings::{check_ranges, section};
use crate::spmd::{DeviceSettings, Devices, Part};

const HEARTBEAT: Duration = Duration::from_millis(250);
/// How often a plugin that waits for its peers looks whether they all live.
const LIVENESS_POLL: Duration = Duration::from_secs(2);
/// Where the shards of each published version meet, in the run's folder.
pub(super) const SHARDS: &str = "shards";

section! {
    /// A learner that is one process on each of several hosts.
    PodSettings {
        /// How many processes there are.
        processes: usize = 1,
        /// Which one this is. Process 0 leads.
        process: usize = 0,
        /// When a process is silent for this long, the others end.
        timeout_seconds: f64 = 60.0,
    }
}

/// From the leader to another process.
#[derive(Serialize, Deserialize)]
enum PodOrder {
    /// The first order: the name and the step of the checkpoint that the run goes on from.
    Start { checkpoint: Option<(String, u64)> },
    /// The process's rows follow.
    Step { version: u64, program: u32, snapshot: bool },
    /// Write your shards of this version into the checkpoint.
    Save { version: u64 },
    /// Write your shards of this version for the workers.
    Publish { version: u64 },
    /// The run is over.
    End,
}

/// What a process says of itself once it has its devices.
#[derive(Serialize, Deserialize)]
struct DeviceShare {
    terms: u32,
    ids: Vec<i32>,
    held: Vec<usize>,
    written: Vec<usize>,
}

/// One process's membership. Clones share it.
#[derive(Clone)]
pub(crate) struct Pod {
    store: Arc<Store>,
    /// Tells this start of the pod from all others.
    start: u64,
    settings: PodSettings,
    folder: PathBuf,
    state: Arc<PodState>,
    _heartbeat: Arc<Service>,
}

#[derive(Default)]
struct PodState {
    /// The orders so far.
    orders: AtomicU64,
    /// For the leader: the version that the last step it has ordered makes. It is locked until that
    /// order has its number.
    ordered: Mutex<u64>,
    /// For the leader: the places that each other process holds.
    others: OnceLock<Vec<Vec<usize>>>,
    /// For a follower: why one of its threads could not reply. The leader would wait for ever.
    lost_reply: OnceLock<Error>,
}

impl PodSettings {
    pub(crate) fn is_on(&self) -> bool {
        self.processes > 1
    }

    pub(crate) fn check(&self, remote: &RemoteSettings, run_dir: &Path) -> Result<()> {
        check_ranges(&[("pod.processes", self.processes, 1, 1 << 14)])?;
        check_ranges(&[("pod.process", self.process, 0, self.processes - 1)])?;
        check_ranges(&[("pod.timeout_seconds", self.timeout_seconds, 1.0, 1e6)])?;
        ensure!(
            !self.is_on() || remote.is_on() && !run_dir.as_os_str().is_empty(),
            "a pod's processes meet at remote.url and in run_dir: set both"
        );
        remote.check()
    }
}

fn connect(run: &RunSettings) -> Result<Arc<Store>> {
    let server = Server::new(&run.remote.url).at("remote.url")?;
    Ok(Arc::new(Store::new(server, Duration::from_secs_f64(run.pod.timeout_seconds))))
}

impl Pod {
    /// As process 0, waits for the others. `None` if there are none.
    pub(crate) fn lead(
        run: &RunSettings,
        checkpoint: Option<&Checkpoint>,
        mut note: impl FnMut(&str),
    ) -> Result<Option<Self>> {
        let PodSettings { process, processes, .. } = run.pod;
        ensure!(process == 0, "pod.process = {process} follows, and does not train by itself");
        if !run.pod.is_on() {
            return Ok(None);
        }
        let pod = Self::new(connect(run)?, unique(), run)?;
        let _ = fs::remove_dir_all(pod.folder.join(SHARDS));
        fs::create_dir_all(pod.folder.join(SHARDS)).at(pod.folder.display())?;
        for process in pod.followers() {
            note(&format!("waiting for process {process} of the pod's {processes}"));
            while pod.store.shown(&pod.name("alive", process))?.is_none() {
                pod.store.show("start", pod.start)?;
                std::thread::sleep(HEARTBEAT / 5);
            }
        }
        pod.store.delete("start")?;
        pod.store.show(&pod.name("formed", 0), 1)?;
        let checkpoint = checkpoint.map(|Checkpoint { path, step }| {
            (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), *step)
        });
        pod.tell(&PodOrder::Start { checkpoint }, None)?;
        Ok(Some(pod))
    }

    fn new(store: Arc<Store>, start: u64, run: &RunSettings) -> Result<Self> {
        let settings = run.pod.clone();
        let folder = run.run_dir.clone();
        let alive = format!("{start}:alive:{}", settings.process);
        let formed = format!("{start}:formed:0");
        let shards = (settings.process == 0).then(|| folder.join(SHARDS));
        let beating = Arc::clone(&store);
        store.show(&alive, 1)?;
        let _heartbeat = Arc::new(Service::spawn("pod", move |stop| {
            while stop.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                // A server that stays away fails the work itself too.
                let _ = beating.show(&alive, 1).and_then(|()| beating.prolong(&formed));
            }
            // Only now that the last clone is gone is no publication under way.
            shards.map(fs::remove_dir_all);
            let _ = beating.delete(&alive);
        })?);
        Ok(Self { store, start, settings, folder, state: Arc::default(), _heartbeat })
    }

    fn followers(&self) -> std::ops::Range<usize> {
        1..self.settings.processes
    }

    fn name(&self, what: impl std::fmt::Display, process: usize) -> String {
        format!("{}:{what}:{process}", self.start)
    }

    /// Waits for the value `name`, which `author` writes, for as long as that lives.
    fn take<T: DeserializeOwned>(&self, name: &str, author: usize) -> Result<(T, Vec<u8>)> {
        let mut is_alive = true;
        loop {
            if let Some(message) = self.store.get(name, HEARTBEAT)? {
                self.store.delete(name)?;
                let (head, body) = decode(&message).ok_or_else(|| has_other_release(author))?;
                return Ok((head, body.to_vec()));
            } else if !is_alive {
                return Err(has_ended(author));
            }
            is_alive = self.is_alive(author)?;
        }
    }

    /// Fails if a reply or what the server was given has been lost, since no process keeps a copy.
    fn is_alive(&self, process: usize) -> Result<bool> {
        self.state.lost_reply.get().cloned().map_or(Ok(()), Err)?;
        if self.store.shown(&self.name("formed", 0))?.is_none() {
            let message = "the server has lost the pod's keys; start all again with --resume";
            return Err(Error::new(ErrorKind::Training, message));
        }
        Ok(self.store.shown(&self.name("alive", process))?.is_some())
    }

    /// From a follower to the leader.
    fn reply(&self, what: impl std::fmt::Display, value: &impl Serialize) -> Result<()> {
        let sent = self.store.put(&self.name(what, self.settings.process), encode(value, &[]));
        sent.inspect_err(|error| drop(self.state.lost_reply.set(error.clone())))
    }

    fn replies<T: DeserializeOwned>(&self, what: impl std::fmt::Display) -> Result<Vec<T>> {
        let take = |process| self.take(&self.name(&what, process), process).map(|(head, _)| head);
        self.followers().map(take).collect()
    }

    /// From a follower: how its part of a joint write went.
    fn report<T: Serialize>(&self, what: String, outcome: Result<T>) -> Result<()> {
        let process = self.settings.process;
        self.reply(what, &outcome.map_err(|error| format!("process {process}: {error}")))
    }

    /// What each follower has given to [`Pod::report`], or the first failure.
    fn reports<T: DeserializeOwned>(&self, what: String) -> Result<Vec<T>> {
        let outcomes = self.replies::<Result<T, String>>(what)?.into_iter();
        outcomes.map(|it| it.map_err(|cause| Error::new(ErrorKind::Io, cause))).collect()
    }

    /// Gives all followers the next order, and returns its number. With a `feed`, each gets its own rows.
    fn tell(&self, order: &PodOrder, feed: Option<&Feed>) -> Result<u64> {
        let number = self.state.orders.fetch_add(1, Relaxed);
        for process in self.followers() {
            let mut message = encode(order, &[]);
            if let Some(feed) = feed {
                let others = self.state.others.get().expect("a pod whose devices are open");
                feed.cut(&others[process - 1], &mut message)?;
            }
            self.store.put(&self.name(number, process), message)?;
        }
        Ok(number)
    }

    fn key_values(&self) -> KeyValues {
        let start = self.start;
        let [putting, getting] = [&self.store; 2].map(Arc::clone);
        let living = Vec::from_iter((0..self.settings.processes).map(|it| self.name("alive", it)));
        let name = move |key: &str| format!("{start}:pjrt:{key}");
        // The GPU compiler waits for a day for its peers' share of the tuning.
        let get = move |key: &str, timeout: Duration| {
            let asked = Instant::now();
            loop {
                let wait = timeout.saturating_sub(asked.elapsed()).min(LIVENESS_POLL);
                let found = getting.get(&name(key), wait)?;
                if found.is_some() || asked.elapsed() >= timeout {
                    return Ok(found);
                }
                for (process, name) in living.iter().enumerate() {
                    getting.shown(name)?.ok_or_else(|| has_ended(process))?;
                }
            }
        };
        let put = move |key: &str, value: &[u8]| putting.put(&name(key), value.to_vec());
        KeyValues { put: Box::new(put), get: Box::new(get) }
    }

    /// Opens this process's devices. `terms` is all that decides what each process does alone.
    pub(crate) fn open(&self, device: &DeviceSettings, terms: &impl Serialize) -> Result<Devices> {
        let PodSettings { process, processes, .. } = self.settings;
        let devices = device.open_part(process, processes, self.key_values())?;
        self.introduce(&devices, terms).map(|()| devices)
    }

    fn introduce(&self, devices: &Devices, terms: &impl Serialize) -> Result<()> {
        let Part { ids, held, written } = &*devices.part;
        let terms = crate::host_kernels::crc32c(&encode(&(terms, self.settings.processes), &[]));
        let [held, mut written] = [held, written].map(Vec::clone);
        if self.settings.process > 0 {
            return self.reply("share", &DeviceShare { terms, ids: ids.clone(), held, written });
        }
        let shares = self.replies::<DeviceShare>("share")?;
        for (process, share) in self.followers().zip(&shares) {
            ensure!(
                share.terms == terms && share.ids == *ids,
                "process {process} of the pod has another seed, model, mesh or pod.processes than process 0, \
                 or other settings for learner.mosaic, learner.precision or actors.sampler.precision, \
                 whose `auto` depends on each host's processor"
            );
            written.extend(&share.written);
        }
        written.sort_unstable();
        ensure!(
            written.into_iter().eq(0..ids.len()),
            "the plugin does not share its devices out among the pod's processes: see its own settings for that"
        );
        self.state.others.get_or_init(|| shares.into_iter().map(|it| it.held).collect());
        Ok(())
    }

    pub(super) fn order_step(&self, version: u64, feed: &Feed, snapshot: bool) -> Result<()> {
        let order = PodOrder::Step { version, program: feed.program.fingerprint, snapshot };
        let mut ordered = lock(&self.state.ordered);
        *ordered = version + 1;
        self.tell(&order, Some(feed)).map(drop)
    }

    pub(super) fn order_save(&self, version: u64) -> Result<()> {
        self.tell(&PodOrder::Save { version }, None).map(drop)
    }

    pub(super) fn await_saves(&self, version: u64) -> Result<()> {
        self.reports::<()>(format!("saved-{version}")).map(drop)
    }

    pub(super) fn dismiss(&self) -> Result<()> {
        self.tell(&PodOrder::End, None).map(drop)
    }
}

fn has_ended(process: usize) -> Error {
    let message = format!("process {process} of the pod has ended; start all again with --resume");
    Error::new(ErrorKind::Training, message)
}

fn has_other_release(process: usize) -> Error {
    Error::invalid(format!("process {process} of the pod runs another release"))
}
