//! What the learner keeps in the server for hosts to fetch: its invitation, files and weights.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};

use super::exchange::{FORGOTTEN, erase};
use super::messages::{FILES, FORMAT, INVITATION, Invitation, LEASE, Lease, POINTER, Pointer};
use super::messages::{sealed, unsealed};
use super::parcel::Parcel;
use super::server::{RETRY, Server, command};
use super::{RemoteSettings, unique};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::ring::WeightSlots;
use crate::run::{Service, Team};

const LEASE_TIME: Duration = Duration::from_secs(10);
/// How long hosts that were cut off can still learn that the run has ended.
const ENDED_LEASE_TIME: Duration = Duration::from_secs(24 * 3600);
const RENEWAL: Duration = Duration::from_millis(500);
const WEIGHTS_POLL: Duration = Duration::from_millis(20);
/// Of the files that orders name, this many of the latest stay available.
pub(super) const RECENT_FILES: usize = 4;

/// What a run offers to other hosts.
pub(crate) struct Offer {
    pub(crate) settings: RemoteSettings,
    /// Tells this run, over all its resumes, from others of the same name. A search has none.
    pub(crate) run: Option<u64>,
    /// It holds no command, path or variable of this host.
    pub(crate) job: serde_json::Value,
    /// What a worker reads at its start, by its name on the other host.
    pub(crate) files: Vec<(String, PathBuf)>,
    /// The least time between two versions of the weights.
    pub(crate) refresh: Duration,
    /// As in [`crate::run::Team`].
    pub(crate) silence_seconds: Option<f64>,
}

pub(super) enum UploadRequest {
    /// A file that an order names.
    File { name: String, path: PathBuf },
    /// This parcel did not arrive whole.
    Repost(u64),
}

/// Holds the run's name until it is dropped.
pub(super) struct Depot {
    /// `None` only during the drop.
    uploader: Option<Service<UploadRequest>>,
    pub(super) failures: Receiver<Error>,
    server: Server,
    pub(super) settings: RemoteSettings,
    /// If it has ended by the drop, the hosts go home. Otherwise they wait for a resume.
    pub(super) lease: Lease,
    /// Whether another learner has taken the name since.
    is_ousted: Arc<AtomicBool>,
}

struct Uploader {
    server: Server,
    offer: Offer,
    lease: Lease,
    invitation: Invitation,
    slots: WeightSlots,
    /// The names and paths of the files that orders have named, the latest first.
    recent: VecDeque<(String, PathBuf)>,
    posted: Posted,
}

/// What the server has, as far as the uploader knows.
#[derive(Default)]
struct Posted {
    has_invitation: bool,
    /// Each file's parcel.
    files: BTreeMap<String, u64>,
    version: Option<u64>,
    version_at: Option<Instant>,
    newest_weights: u64,
    /// A host may just have been pointed to this parcel.
    previous_weights: u64,
}

impl Depot {
    pub(super) fn open(server: &Server, offer: Offer, team: &Team<'_>) -> Result<Self> {
        let mut server = server.clone();
        let settings = offer.settings.clone();
        let weights_bytes = team.weights.slot_bytes();
        for (_, path) in &offer.files {
            let bytes = path.metadata().at(path.display())?.len();
            Parcel::new(bytes as usize, &settings).at(path.display())?;
        }
        Parcel::new(weights_bytes, &settings)?;
        let lease = Lease {
            format: FORMAT,
            run: offer.run.unwrap_or_else(unique),
            start: unique(),
            has_ended: false,
            is_search: offer.run.is_none(),
        };
        server.retry_for(settings.timeout(), |server| claim(server, &settings, lease))?;
        let invitation = Invitation {
            start: lease.start,
            release: env!("CARGO_PKG_VERSION").into(),
            role: team.role.into(),
            job: offer.job.clone(),
            files: offer.files.iter().map(|(name, _)| name.clone()).collect(),
            record_bytes: team.record_bytes,
            weights_bytes,
            silence_seconds: offer.silence_seconds,
        };
        let uploader = Uploader {
            server: server.clone(),
            offer,
            lease,
            invitation,
            slots: team.weights.clone(),
            recent: VecDeque::new(),
            posted: Posted::default(),
        };
        let is_ousted = Arc::default();
        let renewal = renew(server.clone(), lease, Arc::clone(&is_ousted))?;
        let flag = Arc::clone(&is_ousted);
        let (failed, failures) = channel();
        let uploader = Service::spawn("link-weights", move |requests| {
            uploader.run(&requests, &failed, &flag);
            drop(renewal);
        })?;
        Ok(Self { uploader: Some(uploader), failures, server, settings, lease, is_ousted })
    }

    /// Fails once another learner has the run's name.
    pub(super) fn check(&self) -> Result<()> {
        let url = &self.server.url;
        ensure!(!self.is_ousted.load(Relaxed), "another learner has taken over {url}");
        Ok(())
    }

    pub(super) fn request(&self, request: UploadRequest) {
        self.uploader.as_ref().expect("open until the drop").send(request);
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        self.uploader = None;
        let has_ended = self.lease.has_ended;
        let patience = if has_ended { self.settings.timeout() } else { Duration::ZERO };
        // What is left is cleared away by the next run of this name.
        let _ = self.server.retry_for(patience, |server| {
            if hold(server, self.lease, |_| false)? {
                clear(server, &self.settings, has_ended)?;
                (!has_ended).then(|| server.ask(command!["DEL", server.key(LEASE)])).transpose()?;
            }
            Ok(())
        });
    }
}

/// Renews `lease` on a thread of its own, since a parcel may take longer than the lease lasts.
fn renew(mut server: Server, lease: Lease, is_ousted: Arc<AtomicBool>) -> io::Result<Service> {
    Service::spawn("link-lease", move |stop| {
        while stop.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
            is_ousted.fetch_or(matches!(hold(&mut server, lease, |_| false), Ok(false)), Relaxed);
        }
    })
}

/// Sets `lease`, unless there is another that does not yield. It returns whether it has.
fn hold(server: &mut Server, lease: Lease, yields: impl Fn(Lease) -> bool) -> Result<bool> {
    let key = server.key(LEASE);
    let found = server.ask(command!["GET", key])?.json::<Lease>();
    let life = if lease.has_ended { ENDED_LEASE_TIME } else { LEASE_TIME };
    let is_free = found.is_none_or(|it| it.start == lease.start || it.has_ended || yields(it));
    if is_free {
        server.ask(command!["SET", key, serde_json::json!(lease), "PX", life.as_millis()])?;
    }
    Ok(is_free)
}

/// Takes the run's name, once any other run's lease has had the time to expire.
fn claim(server: &mut Server, settings: &RemoteSettings, lease: Lease) -> Result<()> {
    let started = Instant::now();
    while !hold(server, lease, |other| other.run == lease.run)? {
        ensure!(
            started.elapsed() < LEASE_TIME + RENEWAL,
            "another run is using {}: give this one a name of its own after a `#`",
            server.url
        );
        std::thread::sleep(RETRY);
    }
    let last = server.ask(command!["SET", server.key("run"), lease.run, "GET"])?.json();
    clear(server, settings, last != Some(lease.run))?;
    server.ask(command!["SET", server.key("run"), lease.run]).map(drop)
}

/// Removes what a learner posted, and with `hosts_too` what the hosts sent.
fn clear(server: &mut Server, settings: &RemoteSettings, hosts_too: bool) -> Result<()> {
    Parcel::sweep(server, settings, &[], false)?;
    let mut commands =
        Vec::from([INVITATION, POINTER, FILES].map(|it| command!["UNLINK", server.key(it)]));
    for way in ["up", "down"].into_iter().filter(|_| hosts_too) {
        let hosts = server.ask(command!["HKEYS", server.key(way)])?.items();
        commands.extend(hosts.filter_map(|it| it.text()).flat_map(|it| erase(server, it)));
        commands.push(command!["DEL", server.key("run"), server.key(FORGOTTEN)]);
    }
    server.ask_all(&commands).map(drop)
}

impl Uploader {
    fn run(mut self, inbox: &Receiver<UploadRequest>, failed: &Sender<Error>, ousted: &AtomicBool) {
        let mut checked = Instant::now();
        let mut last_failure = String::new();
        while !ousted.load(Relaxed) {
            match inbox.try_recv() {
                Ok(UploadRequest::File { name, path }) => {
                    self.recent.retain(|(other, _)| *other != name);
                    self.recent.push_front((name, path));
                    self.recent.truncate(RECENT_FILES);
                }
                Ok(UploadRequest::Repost(parcel)) => {
                    self.posted.files.retain(|_, it| *it != parcel);
                    self.posted.version.take_if(|_| self.posted.newest_weights == parcel);
                }
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => {
                    let checks = checked.elapsed() > RENEWAL;
                    checked = if checks { Instant::now() } else { checked };
                    let Err(error) = self.post(checks) else { continue };
                    // The server may have been out of room.
                    self.posted.previous_weights = 0;
                    let _ = self.sweep();
                    if std::mem::replace(&mut last_failure, error.to_string()) != last_failure {
                        let _ = failed.send(error);
                    }
                    std::thread::sleep(RETRY);
                }
            }
        }
    }

    fn post(&mut self, checks: bool) -> Result<()> {
        let Self { server, posted, .. } = self;
        // A server may have restarted empty, or have lost its last second.
        if checks && posted.has_invitation {
            let [invitation, pointers, files] = server.ask_each([
                command!["GET", server.key(INVITATION)],
                command!["XREVRANGE", server.key(POINTER), "+", "-", "COUNT", 1],
                command!["HLEN", server.key(FILES)],
            ])?;
            let pointer = pointers.entries().next().and_then(|it| unsealed::<Pointer>(it.value));
            posted.has_invitation = unsealed::<Invitation>(invitation).is_some()
                && files.json() >= Some(posted.files.len())
                && posted.version.is_none_or(|own| pointer.is_some_and(|it| it.version == own));
        }
        if !posted.has_invitation {
            server.ask_all(&[
                command!["SET", server.key(INVITATION); sealed(&self.invitation)],
                command!["SET", server.key("run"), self.lease.run],
                command!["DEL", server.key(FILES)],
            ])?;
            posted.files.clear();
            posted.version = None;
            posted.has_invitation = true;
            self.sweep()?;
        }
        self.post_files()?;
        self.post_weights()
    }

    fn post_files(&mut self) -> Result<()> {
        let Self { server, posted, .. } = self;
        let wanted = || self.offer.files.iter().chain(&self.recent);
        let is_wanted = |name: &String| wanted().any(|(other, _)| other == name);
        for (name, _) in posted.files.extract_if(.., |name, _| !is_wanted(name)) {
            server.ask(command!["HDEL", server.key(FILES), name])?;
        }
        let mut has_changed = false;
        for (name, path) in wanted() {
            if !posted.files.contains_key(name) {
                let file = File::open(path).at(path.display())?;
                let parcel = Parcel::new(file.metadata()?.len() as usize, &self.offer.settings)?;
                let read = |at, chunk: &mut [u8]| file.read_exact_at(chunk, at as u64);
                parcel.put(server, |at, chunk| read(at, chunk).at(path.display()))?;
                server.ask(command!["HSET", server.key(FILES), name; sealed(&parcel)])?;
                posted.files.insert(name.clone(), parcel.id);
                has_changed = true;
            }
        }
        if has_changed { self.sweep() } else { Ok(()) }
    }

    fn sweep(&mut self) -> Result<()> {
        let weights = [self.posted.newest_weights, self.posted.previous_weights];
        let keep = Vec::from_iter(self.posted.files.values().copied().chain(weights));
        Parcel::sweep(&mut self.server, &self.offer.settings, &keep, true)
    }

    fn post_weights(&mut self) -> Result<()> {
        let Self { server, posted, .. } = self;
        let posted_at = posted.version.and(posted.version_at);
        if posted_at.is_some_and(|at| at.elapsed() < self.offer.refresh) {
            std::thread::sleep(WEIGHTS_POLL);
            return Ok(());
        }
        let slots = self.slots.clone();
        let Some(held) = slots.hold(posted.version, WEIGHTS_POLL)? else { return Ok(()) };
        let version = held.version();
        let parcel = Parcel::new(version.len, &self.offer.settings)?;
        let put = parcel.put(server, |at, chunk| match held.copy(at, chunk)? {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Interrupted, "overtaken")),
        });
        if put.is_ok() {
            let key = server.key(POINTER);
            let id = parcel.id;
            let pointer = Pointer { start: self.lease.start, version: version.number, parcel };
            let entry = server.ask(command!["XADD", key, "*", "p"; sealed(&pointer)])?.text();
            posted.version = Some(version.number);
            posted.version_at = Some(Instant::now());
            posted.previous_weights = std::mem::replace(&mut posted.newest_weights, id);
            server.ask(command!["XTRIM", key, "MINID", entry.unwrap_or_default()])?;
        }
        match put {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(error),
            _ => self.sweep(),
        }
    }
}
