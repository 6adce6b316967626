//! A host's life in a run: it waits for a learner, serves each of its starts, and leaves.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::exchange::{self, Exchange, Side};
use super::fetcher::Fetcher;
use super::messages::{Invitation, Lease, Up};
use super::server::{RETRY, Server};
use super::spool::Spool;
use super::{ServerUrl, relay, unique};
use crate::error::{At, ErrorKind, Result};
use crate::run::{Role, check_ranges, section};
use crate::spmd::DeviceSettings;

/// How long a host that leaves goes on sending what it has.
const FAREWELL: Duration = Duration::from_secs(5);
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
    pub(super) roles: Vec<Role<'a>>,
    pub(super) note: Box<dyn FnMut(&str) + 'a>,
    pub(super) interrupted: Box<dyn Fn() -> bool + 'a>,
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
    /// Each order's number and bytes, unless it is damaged.
    pub(super) orders: Receiver<(u64, Option<Vec<u8>>)>,
    pub(super) folder: PathBuf,
    pub(super) contribution: Contribution,
    /// Tells other processes that the folder is in use.
    _lock: File,
}

impl<'a> JoinHost<'a> {
    /// A program that can take these `roles`.
    pub fn new(roles: impl IntoIterator<Item = Role<'a>>) -> Self {
        Self {
            roles: roles.into_iter().collect(),
            note: Box::new(|_| {}),
            interrupted: Box::new(|| false),
        }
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
pub fn join(settings: &JoinSettings, mut host: JoinHost<'_>) -> Result<Contribution> {
    check_ranges(&[
        ("the number of workers", settings.count, 1, 1024),
        ("the buffer's megabytes", settings.buffer_megabytes, 1, 1 << 20),
    ])?;
    settings.device.check_chips_for(settings.count, "--devices")?;
    let mut guest = Guest::new(settings)?;
    let mut run = None::<Lease>;
    let mut said = String::new();
    let outcome = loop {
        let (lease, invitation) = match guest.look() {
            _ if (host.interrupted)() => break Ok(true),
            Ok(Some((lease, _))) if run.is_some_and(|served| is_over(served, lease)) => {
                break Ok(false);
            }
            Ok(Some((lease, Some(invitation)))) if !lease.has_ended => (lease, invitation),
            Err(error) if error.kind() != ErrorKind::Io => break Err(error),
            absent => {
                let text = absent
                    .err()
                    .map_or(format!("waiting for a learner at {}", settings.url), |it| {
                        format!("warning: {it}; trying again")
                    });
                if std::mem::replace(&mut said, text) != said {
                    (host.note)(&said);
                }
                std::thread::sleep(RETRY);
                continue;
            }
        };
        run = Some(lease);
        said = String::new();
        if let Err(error) = relay::serve(&mut guest, &mut host, lease, invitation) {
            break Err(error);
        }
    };
    let left = |cause, is_not_finite| Up::Left { cause, is_not_finite };
    let farewell = match &outcome {
        Ok(interrupted) => interrupted.then(|| left("it was told to stop".into(), false)),
        Err(error) => Some(left(error.to_string(), error.kind() == ErrorKind::NotFinite)),
    };
    let contribution = guest.leave(farewell.filter(|_| run.is_some()), &mut host);
    outcome.map(|interrupted| Contribution { interrupted, ..contribution })
}

fn is_over(served: Lease, now: Lease) -> bool {
    now.has_ended || now.run != served.run && !(served.is_search && now.is_search)
}

impl<'g> Guest<'g> {
    fn new(settings: &'g JoinSettings) -> Result<Self> {
        let server = Server::new(&settings.url)?;
        let host = unique();
        let given = |path: &PathBuf| Some(path.clone()).filter(|it| !it.as_os_str().is_empty());
        let parent = given(&settings.folder)
            .map_or_else(|| crate::files::cache_dir().map(|it| it.join("hosts")), Ok)?;
        let (folder, _lock) =
            own_folder(&std::path::absolute(&parent)?, host).at(parent.display())?;
        let (ordered, orders) = channel();
        let exchange = Exchange::start(&server, Side::Host(host), move |_, number, message| {
            // The window bounds this queue, since an order is taken only once it has been passed on.
            let _ = ordered.send((number, message.map(<[u8]>::to_vec)));
            true
        })?;
        let spool = Spool::new(exchange, host, &folder, settings.buffer_megabytes << 20)?;
        let fetcher =
            Fetcher { server, host, shared_folder: given(&settings.shared_folder), parcel: 0 };
        Ok(Self {
            settings,
            fetcher,
            spool,
            orders,
            folder,
            contribution: Contribution::default(),
            _lock,
        })
    }

    fn look(&mut self) -> Result<Option<(Lease, Option<Invitation>)>> {
        let Some(lease) = self.fetcher.lease()? else { return Ok(None) };
        Ok(Some((lease, self.fetcher.invitation(lease)?)))
    }

    /// With a `farewell`, the learner is told, and has a moment to take what is left.
    fn leave(mut self, farewell: Option<Up>, host: &mut JoinHost<'_>) -> Contribution {
        let started = Instant::now();
        let mut is_through = true;
        if let Some(farewell) = farewell {
            let _ = self.spool.send(&farewell, &[]);
            while !self.spool.is_through()
                && started.elapsed() < FAREWELL
                && self.spool.advance().is_ok()
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            is_through = self.spool.is_through();
        }
        let Self { mut fetcher, spool, folder, contribution, .. } = self;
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

/// A new folder in `parent`, with its lock. Those that killed hosts left there are removed.
fn own_folder(parent: &Path, host: u64) -> Result<(PathBuf, File)> {
    fs::create_dir_all(parent)?;
    // Or another host could find this one's folder before it is locked.
    let turn = File::open(parent)?;
    let _ = turn.lock();
    for entry in fs::read_dir(parent)?.flatten() {
        let is_ours = entry
            .file_name()
            .to_str()
            .and_then(|it| it.strip_prefix(FOLDER_PREFIX)?.parse::<u64>().ok());
        if is_ours.is_some() && File::open(entry.path()).is_ok_and(|it| it.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let folder = parent.join(format!("{FOLDER_PREFIX}{host}"));
    fs::create_dir(&folder)?;
    let lock = File::open(&folder)?;
    let _ = lock.try_lock();
    Ok((folder, lock))
}
