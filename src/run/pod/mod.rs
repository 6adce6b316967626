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
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::{Server, Store, decode, encode, unique};
use super::settings::RunSettings;
use super::{Checkpoint, RemoteSettings, check_ranges, section};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::model::feed::Feed;
use crate::pjrt::KeyValues;
use crate::spmd::{DeviceSettings, Devices};

const PULSE: Duration = Duration::from_millis(250);
/// How often a plugin that waits for its peers looks whether they all live.
const ROLL_CALL: Duration = Duration::from_secs(2);
/// Where the shards of each published version meet, in the run's folder.
pub(super) const SHARDS: &str = "shards";

section! {
    /// A learner that is one process on each of several hosts.
    PodSettings {
        /// How many there are.
        processes: usize = 1,
        /// Which one this is. Process 0 leads.
        process: usize = 0,
        /// When one is silent for this long, the others end.
        timeout_seconds: f64 = 60.0,
    }
}

/// From the leader to another process.
#[derive(Serialize, Deserialize)]
enum Order {
    /// The first: where the run goes on from.
    Start {
        checkpoint: Option<(String, u64)>,
    },
    /// The process's rows follow.
    Step {
        version: u64,
        program: u32,
        snapshot: bool,
    },
    Save {
        version: u64,
    },
    Publish {
        version: u64,
    },
    End,
}

/// What a process says of itself once it has its devices.
#[derive(Serialize, Deserialize)]
struct Share {
    terms: u32,
    ids: Vec<i32>,
    held: Vec<usize>,
    written: Vec<usize>,
}

/// One process's membership. Clones share it.
#[derive(Clone)]
pub(crate) struct Pod(Arc<Member>);

struct Member {
    store: Arc<Store>,
    /// Tells this start of the pod from all others.
    start: u64,
    settings: PodSettings,
    folder: PathBuf,
    /// The orders so far.
    orders: AtomicU64,
    /// For the leader: the version that the last step it has ordered makes. It is locked until that
    /// order has its number.
    ordered: Mutex<u64>,
    /// For the leader: the places that each other process holds.
    others: OnceLock<Vec<Vec<usize>>>,
    /// For a follower: why one of its threads could not reply. The leader would wait for ever.
    lost_reply: OnceLock<Error>,
    pulse: Option<(Sender<()>, std::thread::JoinHandle<()>)>,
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

    fn store(&self, remote: &RemoteSettings) -> Result<Arc<Store>> {
        let server = Server::new(&remote.url).at("remote.url")?;
        Ok(Arc::new(Store::new(server, Duration::from_secs_f64(self.timeout_seconds))))
    }
}

impl Pod {
    /// As process 0, waits for the others. `None` if there are none.
    pub(crate) fn lead(
        RunSettings { pod: settings, remote, run_dir: folder, .. }: &RunSettings,
        checkpoint: Option<&Checkpoint>,
        mut note: impl FnMut(&str),
    ) -> Result<Option<Self>> {
        ensure!(
            settings.process == 0,
            "pod.process = {} follows, and does not train by itself",
            settings.process
        );
        if !settings.is_on() {
            return Ok(None);
        }
        let pod = Self::new(settings.store(remote)?, unique(), settings, folder)?;
        let _ = fs::remove_dir_all(folder.join(SHARDS));
        fs::create_dir_all(folder.join(SHARDS)).at(folder.display())?;
        for process in pod.followers() {
            note(&format!("waiting for process {process} of the pod's {}", settings.processes));
            while pod.0.store.shown(&pod.name("alive", process))?.is_none() {
                pod.0.store.show("start", pod.0.start)?;
                std::thread::sleep(PULSE / 5);
            }
        }
        pod.0.store.delete("start")?;
        pod.0.store.show(&pod.name("formed", 0), 1)?;
        let name = |it: &Checkpoint| {
            it.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
        };
        pod.tell(
            &Order::Start { checkpoint: checkpoint.map(|it| (name(it), it.step)) },
            |_, _| Ok(()),
        )?;
        Ok(Some(pod))
    }

    fn new(store: Arc<Store>, start: u64, settings: &PodSettings, folder: &Path) -> Result<Self> {
        let beating = Arc::clone(&store);
        let name = format!("{start}:alive:{}", settings.process);
        let (stop, stopped) = channel();
        store.show(&name, 1)?;
        let formed = format!("{start}:formed:0");
        let thread = std::thread::Builder::new().name("pod".into()).spawn(move || {
            while stopped.recv_timeout(PULSE) == Err(RecvTimeoutError::Timeout) {
                // A server that stays away fails the work itself too.
                let _ = beating.show(&name, 1).and_then(|()| beating.prolong(&formed));
            }
            let _ = beating.delete(&name);
        })?;
        Ok(Self(Arc::new(Member {
            store,
            start,
            settings: settings.clone(),
            folder: folder.to_owned(),
            orders: AtomicU64::default(),
            ordered: Mutex::default(),
            others: OnceLock::new(),
            lost_reply: OnceLock::new(),
            pulse: Some((stop, thread)),
        })))
    }

    fn followers(&self) -> std::ops::Range<usize> {
        1..self.0.settings.processes
    }

    fn name(&self, what: impl std::fmt::Display, process: usize) -> String {
        format!("{}:{what}:{process}", self.0.start)
    }

    /// Waits for the value `name`, which `author` writes, for as long as that lives.
    fn take<T: DeserializeOwned>(&self, name: &str, author: usize) -> Result<(T, Vec<u8>)> {
        let store = &self.0.store;
        let mut is_alive = true;
        loop {
            if let Some(message) = store.get(name, PULSE)? {
                store.delete(name)?;
                let unknown =
                    || Error::invalid(format!("process {author} of the pod runs another release"));
                return decode(&message)
                    .map(|(head, body)| (head, body.to_vec()))
                    .ok_or_else(unknown);
            } else if !is_alive {
                return Err(has_ended(author));
            }
            is_alive = self.is_alive(author)?;
        }
    }

    /// Fails if a reply or what the server was given has been lost, since no process keeps a copy.
    fn is_alive(&self, process: usize) -> Result<bool> {
        self.0.lost_reply.get().cloned().map_or(Ok(()), Err)?;
        if self.0.store.shown(&self.name("formed", 0))?.is_none() {
            let message = "the server has lost the pod's keys; start all again with --resume";
            return Err(Error::new(ErrorKind::Training, message));
        }
        Ok(self.0.store.shown(&self.name("alive", process))?.is_some())
    }

    /// From a follower to the leader.
    fn reply(&self, what: impl std::fmt::Display, value: &impl Serialize) -> Result<()> {
        let sent = self.0.store.put(&self.name(what, self.0.settings.process), encode(value, &[]));
        sent.inspect_err(|error| drop(self.0.lost_reply.set(error.clone())))
    }

    fn replies<T: DeserializeOwned>(&self, what: impl std::fmt::Display) -> Result<Vec<T>> {
        self.followers()
            .map(|process| Ok(self.take(&self.name(&what, process), process)?.0))
            .collect()
    }

    /// Gives all followers the next order, and returns its number. `body` appends each one's own part.
    fn tell(&self, order: &Order, body: impl Fn(usize, &mut Vec<u8>) -> Result<()>) -> Result<u64> {
        let number = self.0.orders.fetch_add(1, Relaxed);
        for process in self.followers() {
            let mut message = encode(order, &[]);
            body(process, &mut message)?;
            self.0.store.put(&self.name(number, process), message)?;
        }
        Ok(number)
    }

    fn key_values(&self) -> KeyValues {
        let start = self.0.start;
        let [putting, getting] = [(); 2].map(|()| Arc::clone(&self.0.store));
        let living =
            Vec::from_iter((0..self.0.settings.processes).map(|it| self.name("alive", it)));
        // The GPU compiler waits for a day for its peers' share of the tuning.
        let get = move |key: &str, timeout: Duration| {
            let asked = Instant::now();
            loop {
                let wait = timeout.saturating_sub(asked.elapsed()).min(ROLL_CALL);
                let found = getting.get(&format!("{start}:pjrt:{key}"), wait)?;
                if found.is_some() || asked.elapsed() >= timeout {
                    return Ok(found);
                }
                for (process, name) in living.iter().enumerate() {
                    getting.shown(name)?.ok_or_else(|| has_ended(process))?;
                }
            }
        };
        KeyValues {
            put: Box::new(move |key, value| {
                putting.put(&format!("{start}:pjrt:{key}"), value.to_vec())
            }),
            get: Box::new(get),
        }
    }

    /// Opens this process's devices. `terms` is all that decides what each process does alone.
    pub(crate) fn open(&self, device: &DeviceSettings, terms: &impl Serialize) -> Result<Devices> {
        let PodSettings { process, processes, .. } = self.0.settings;
        let devices = device.open_part(process, processes, self.key_values())?;
        self.introduce(&devices, terms).map(|()| devices)
    }

    fn introduce(&self, devices: &Devices, terms: &impl Serialize) -> Result<()> {
        let part = &devices.part;
        let terms = crate::host_kernels::crc32c(&encode(&(terms, self.0.settings.processes), &[]));
        if self.0.settings.process > 0 {
            return self.reply(
                "share",
                &Share {
                    terms,
                    ids: part.ids.clone(),
                    held: part.held.clone(),
                    written: part.written.clone(),
                },
            );
        }
        let shares = self.replies::<Share>("share")?;
        let mut written = part.written.clone();
        for (process, share) in self.followers().zip(&shares) {
            ensure!(
                share.terms == terms && share.ids == part.ids,
                "process {process} of the pod has another seed, model, mesh or pod.processes than process 0, \
                 or other settings for learner.mosaic or actors.sampler.precision"
            );
            written.extend(&share.written);
        }
        written.sort_unstable();
        ensure!(
            written.into_iter().eq(0..part.ids.len()),
            "the plugin does not share its devices out among the pod's processes: see its own settings for that"
        );
        self.0.others.get_or_init(|| shares.into_iter().map(|it| it.held).collect());
        Ok(())
    }

    pub(super) fn order_step(&self, version: u64, feed: &Feed, snapshot: bool) -> Result<()> {
        let others = self.0.others.get().expect("a pod whose devices are open");
        let order = Order::Step { version, program: feed.program.fingerprint, snapshot };
        let mut ordered = self.0.ordered.lock().unwrap_or_else(PoisonError::into_inner);
        *ordered = version + 1;
        self.tell(&order, |process, out| feed.cut(&others[process - 1], out)).map(drop)
    }

    pub(super) fn order_save(&self, version: u64) -> Result<()> {
        self.tell(&Order::Save { version }, |_, _| Ok(())).map(drop)
    }

    pub(super) fn await_saves(&self, version: u64) -> Result<()> {
        let outcomes = self.replies::<Result<(), String>>(format!("saved-{version}"))?;
        outcomes.into_iter().try_for_each(|it| it.map_err(|cause| Error::new(ErrorKind::Io, cause)))
    }

    pub(super) fn dismiss(&self) -> Result<()> {
        self.tell(&Order::End, |_, _| Ok(())).map(drop)
    }
}

fn has_ended(process: usize) -> Error {
    let message = format!("process {process} of the pod has ended; start all again with --resume");
    Error::new(ErrorKind::Training, message)
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.settings.process == 0 {
            // Only now is no publication under way.
            let _ = fs::remove_dir_all(self.folder.join(SHARDS));
        }
        if let Some((stop, thread)) = self.pulse.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
