//! A host's life in a run: it waits for a learner, serves each of its starts, and leaves.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::exchange::{self, Exchange, LinkEnd};
use super::fetcher::Fetcher;
use super::messages::{Invitation, Lease, Up};
use super::server::{RETRY, Server};
use super::spool::Spool;
use super::{ServerUrl, relay, unique};
use crate::error::{At, Error, ErrorKind, Result};
use crate::run::WorkerRole;
use crate::settings::{check_ranges, section};
use crate::spmd::DeviceSettings;

/// How long a host that leaves goes on sending what it has.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const FOLDER_PREFIX: &str = "keepfed-host-";

section! {
    /// All that a host decides for itself. No command, plugin, path or variable comes from the learner.
    JoinSettings {
        /// The learner's `remote.url`.
        url: ServerUrl = ServerUrl::default(),
        /// What the learner's messages call this host. Empty is its host name.
        name: String = String::new(),
        /// The worker processes.
        count: usize = 1,
        /// How often each is restarted in a row.
        restarts: u32 = 10,
        /// Their plugin and devices. Without a mesh or threads, they have those of the learner's own.
        device: DeviceSettings = DeviceSettings::default(),
        /// The program of the run's environment, and its arguments.
        environment: Vec<String> = Vec::new(),
        /// The program of the run's agent, likewise.
        agent: Vec<String> = Vec::new(),
        /// Your own actor, and its arguments.
        command: Vec<String> = Vec::new(),
        /// For the buffer and the run's files. Empty is in the cache.
        folder: PathBuf = PathBuf::new(),
        /// The most that waits on disk for the learner. When that is full, the workers wait.
        buffer_megabytes: usize = 256,
        /// Where this host sees the learner's `remote.shared_folder`, if not at the same path.
        shared_folder: PathBuf = PathBuf::new(),
    }
}

/// What [`join`] needs from the program that it is in.
pub struct JoinHost<'a> {
    roles: Vec<WorkerRole<'a>>,
    note: Box<dyn FnMut(&str) + 'a>,
    interrupted: Box<dyn Fn() -> bool + 'a>,
}

/// What a host has done for a run.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Contribution {
    /// The records that its workers committed.
    pub records: u64,
    /// The deaths of its workers.
    pub deaths: u64,
    /// Whether it left before the run had ended.
    pub interrupted: bool,
}

/// A host in one run.
pub(super) struct Guest<'g> {
    pub(super) settings: &'g JoinSettings,
    pub(super) fetcher: Fetcher,
    pub(super) spool: Spool,
    pub(super) orders: Receiver<ArrivedOrder>,
    pub(super) folder: PathBuf,
    pub(super) contribution: Contribution,
    host: JoinHost<'g>,
    last_note: String,
    /// Tells other processes that the folder is in use.
    _lock: File,
}

pub(super) struct ArrivedOrder {
    pub(super) number: u64,
    /// Empty if it came damaged.
    pub(super) message: Vec<u8>,
}

impl<'a> JoinHost<'a> {
    /// A program that can take these `roles`.
    pub fn new(roles: impl IntoIterator<Item = WorkerRole<'a>>) -> Self {
        let roles = roles.into_iter().collect();
        Self { roles, note: Box::new(|_| {}), interrupted: Box::new(|| false) }
    }

    /// Calls `note` with progress and warnings.
    pub fn observe(self, note: impl FnMut(&str) + 'a) -> Self {
        Self { note: Box::new(note), ..self }
    }

    /// Once `interrupted` returns true, the host sends what it has and leaves.
    pub fn interrupted(self, interrupted: impl Fn() -> bool + 'a) -> Self {
        Self { interrupted: Box::new(interrupted), ..self }
    }
}

impl JoinSettings {
    /// The devices of one `worker`, given those that the learner's own have.
    pub(crate) fn device_of(
        &self,
        worker: usize,
        offered: &DeviceSettings,
    ) -> Result<DeviceSettings> {
        let mut device = self.device.clone();
        if device.mesh.is_empty() {
            device.mesh.clone_from(&offered.mesh);
        }
        if device.threads == 0 {
            device.threads = offered.threads;
        }
        let each = device.model_mesh().map_or(device.ids.len() / self.count, |it| it.devices());
        device.take_share(worker, self.count, each)?;
        Ok(device)
    }
}

/// Works for the run at `settings.url` until that ends. It waits for a learner that has not begun
/// or has been stopped, and for a server that is out of reach.
///
/// ```no_run
/// use keepfed::run::{JoinHost, JoinSettings, join};
/// use keepfed::{agent, zero};
/// use std::process::Command;
///
/// let mut settings = JoinSettings::default();
/// settings.url = "valkey://server#run".into();
/// // The first program calls `agent::act`, and the other `zero::work`.
/// let roles = [agent::role(|| Command::new("actor")), zero::role(|| Command::new("worker"))];
/// println!("{} records", join(&settings, JoinHost::new(roles))?.records);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn join(settings: &JoinSettings, mut host: JoinHost<'_>) -> Result<Contribution> {
    check_ranges(&[
        ("the number of workers", settings.count, 1, 1024),
        ("the buffer's megabytes", settings.buffer_megabytes, 1, 1 << 20),
    ])?;
    settings.device.check_chips_for(settings.count, "--devices")?;
    let roles = std::mem::take(&mut host.roles);
    let mut guest = Guest::new(settings, host)?;
    let mut served = None::<Lease>;
    let outcome = loop {
        match guest.look() {
            _ if guest.is_interrupted() => break Ok(true),
            Ok(Some((lease, _))) if served.is_some_and(|it| is_over(it, lease)) => break Ok(false),
            Ok(Some((lease, Some(invitation)))) if !lease.has_ended => {
                served = Some(lease);
                match relay::serve(&mut guest, &roles, lease, invitation) {
                    Ok(()) => continue,
                    Err(error) => break Err(error),
                }
            }
            Ok(_) => guest.note_once(&format!("waiting for a learner at {}", settings.url)),
            Err(error) if error.kind() != ErrorKind::Io => break Err(error),
            Err(error) => guest.note_once(&format!("warning: {error}; trying again")),
        }
        std::thread::sleep(RETRY);
    };
    let left = |cause, is_not_finite| Up::Left { cause, is_not_finite };
    let last_message = match &outcome {
        Ok(interrupted) => interrupted.then(|| left("it was told to stop".into(), false)),
        Err(error) => Some(left(error.to_string(), error.kind() == ErrorKind::NotFinite)),
    };
    let contribution = guest.leave(last_message.filter(|_| served.is_some()));
    outcome.map(|interrupted| Contribution { interrupted, ..contribution })
}

fn is_over(served: Lease, now: Lease) -> bool {
    now.has_ended || now.run != served.run && !(served.is_search && now.is_search)
}

impl<'g> Guest<'g> {
    fn new(settings: &'g JoinSettings, host: JoinHost<'g>) -> Result<Self> {
        let server = Server::new(&settings.url)?;
        let id = unique();
        let given = |path: &PathBuf| Some(path.clone()).filter(|it| !it.as_os_str().is_empty());
        let in_cache = || crate::files::cache_dir().map(|it| it.join("hosts"));
        let parent = given(&settings.folder).map_or_else(in_cache, Ok)?;
        let (folder, _lock) = own_folder(&std::path::absolute(&parent)?, id).at(parent.display())?;
        let (ordered, orders) = channel();
        let exchange = Exchange::start(&server, LinkEnd::Host(id), move |_, number, message| {
            // The window bounds this queue, since an order is taken only once it has been passed on.
            let message = message.unwrap_or_default().to_vec();
            let _ = ordered.send(ArrivedOrder { number, message });
            true
        })?;
        let spool = Spool::new(exchange, id, &folder, settings.buffer_megabytes << 20)?;
        let shared_folder = given(&settings.shared_folder);
        let fetcher = Fetcher { server, host: id, shared_folder, parcel: 0 };
        let contribution = Contribution::default();
        let last_note = String::new();
        Ok(Self { settings, fetcher, spool, orders, folder, contribution, host, last_note, _lock })
    }

    pub(super) fn is_interrupted(&self) -> bool {
        (self.host.interrupted)()
    }

    pub(super) fn note(&mut self, text: &str) {
        (self.host.note)(text);
        self.last_note = text.into();
    }

    /// For what would otherwise be said again at each try.
    fn note_once(&mut self, text: &str) {
        if text != self.last_note {
            self.note(text);
        }
    }

    /// Where the run's files go.
    pub(super) fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// Whether the file `name` is there now.
    pub(super) fn fetch(&mut self, name: &str) -> Result<bool> {
        let found = self.fetcher.file(name, &self.files());
        found.or_else(|error| self.fetch_failed(error, self.fetcher.parcel).map(|()| false))
    }

    /// Fails unless another try at `parcel` may help.
    pub(super) fn fetch_failed(&mut self, error: Error, parcel: u64) -> Result<()> {
        match error.kind() {
            ErrorKind::Corrupt => self.spool.send(&Up::DamagedParcel(parcel), &[])?,
            ErrorKind::Io => {}
            _ => return Err(error),
        }
        self.note_once(&format!("warning: {error}; trying again"));
        Ok(())
    }

    fn look(&mut self) -> Result<Option<(Lease, Option<Invitation>)>> {
        let Some(lease) = self.fetcher.lease()? else { return Ok(None) };
        Ok(Some((lease, self.fetcher.invitation(lease)?)))
    }

    /// With a `last_message`, the learner is told, and has a moment to take what is left.
    fn leave(mut self, last_message: Option<Up>) -> Contribution {
        let end = Instant::now() + DRAIN_TIME;
        let mut is_through = true;
        if let Some(last_message) = last_message {
            let _ = self.spool.send(&last_message, &[]);
            while !self.spool.is_through() && Instant::now() < end && self.spool.advance().is_ok() {
                std::thread::sleep(Duration::from_millis(5));
            }
            is_through = self.spool.is_through();
        }
        let Self { mut fetcher, spool, folder, contribution, mut host, .. } = self;
        drop(spool);
        if is_through {
            let _ = fetcher.server.ask_all(&exchange::erase(&fetcher.server, fetcher.host));
        } else {
            (host.note)("warning: the learner has not taken this host's last records");
        }
        let _ = fs::remove_dir_all(folder);
        contribution
    }
}

/// A new folder in `parent`, with its lock. The folders that killed hosts left there are removed.
fn own_folder(parent: &Path, host: u64) -> Result<(PathBuf, File)> {
    fs::create_dir_all(parent)?;
    // Or another host could find this one's folder before it is locked.
    let turn = File::open(parent)?;
    let _ = turn.lock();
    for entry in fs::read_dir(parent)?.flatten() {
        let name = entry.file_name().into_string().unwrap_or_default();
        let is_ours = name.strip_prefix(FOLDER_PREFIX).is_some_and(|it| it.parse::<u64>().is_ok());
        if is_ours && File::open(entry.path()).is_ok_and(|it| it.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let folder = parent.join(format!("{FOLDER_PREFIX}{host}"));
    fs::create_dir(&folder)?;
    let lock = File::open(&folder)?;
    let _ = lock.try_lock();
    Ok((folder, lock))
}
