//! What the learner keeps in the server for hosts to fetch: its invitation, files and weights.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::messages::{
    self, FILES, FORMAT, INVITATION, Invitation, LEASE, Lease, POINTER, Pointer, sealed,
};
use super::parcel::Parcel;
use super::server::{RETRY, Server, command};
use super::{RemoteSettings, exchange, unique};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::ring::WeightSlots;
use crate::run::Team;

const LEASE_TIME: Duration = Duration::from_secs(10);
/// How long hosts that were cut off can still learn that the run has ended.
const FAREWELL: Duration = Duration::from_secs(24 * 3600);
const RENEWAL: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(20);
/// Of the files that orders name, so many of the last stay available.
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

enum Wish {
    File(String, PathBuf),
    /// This parcel did not arrive whole.
    Repost(u64),
}

pub(super) struct Depot {
    wishes: Option<Sender<Wish>>,
    pub(super) failures: Receiver<Error>,
    thread: Option<JoinHandle<()>>,
    server: Server,
    settings: RemoteSettings,
    pub(super) lease: Lease,
    /// Whether another learner has taken the name since.
    is_ousted: Arc<AtomicBool>,
}

struct Keeper {
    server: Server,
    offer: Offer,
    lease: Lease,
    invitation: Invitation,
    slots: WeightSlots,
    recent: VecDeque<(String, PathBuf)>,
    /// What the server has, as far as this knows.
    files: BTreeMap<String, u64>,
    version: Option<(u64, Instant)>,
    /// The newest weights' parcel, and the one before, which a host may just have been pointed to.
    parcels: [u64; 2],
    is_posted: bool,
}

impl Depot {
    pub(super) fn open(
        server: &Server,
        offer: Offer,
        &Team { role, record_bytes, ref weights, .. }: &Team<'_>,
    ) -> Result<Self> {
        let mut server = server.clone();
        let settings = offer.settings.clone();
        let slots = weights.clone();
        let weights_bytes = slots.slot_bytes();
        for (_, path) in &offer.files {
            Parcel::new(path.metadata().at(path.display())?.len() as usize, &settings)
                .at(path.display())?;
        }
        Parcel::new(weights_bytes, &settings)?;
        let lease = Lease {
            format: FORMAT,
            run: offer.run.unwrap_or_else(unique),
            start: unique(),
            has_ended: false,
            is_search: offer.run.is_none(),
        };
        server.insist(Duration::from_secs_f64(settings.timeout_seconds), |server| {
            claim(server, &settings, lease)
        })?;
        let invitation = Invitation {
            start: lease.start,
            release: env!("CARGO_PKG_VERSION").into(),
            role: role.into(),
            job: offer.job.clone(),
            files: offer.files.iter().map(|it| it.0.clone()).collect(),
            record_bytes,
            weights_bytes,
            silence_seconds: offer.silence_seconds,
        };
        let (recent, files, version, parcels, is_posted) = Default::default();
        let keeper = Keeper {
            server: server.clone(),
            offer,
            lease,
            invitation,
            slots,
            recent,
            files,
            version,
            parcels,
            is_posted,
        };
        let (wishes, wished) = channel();
        let (failed, failures) = channel();
        let thread = std::thread::Builder::new().name("link-weights".into());
        let is_ousted = Arc::default();
        let flag = Arc::clone(&is_ousted);
        let thread = Some(thread.spawn(move || keeper.run(&wished, &failed, &flag))?);
        Ok(Self { wishes: Some(wishes), failures, thread, server, settings, lease, is_ousted })
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            !self.is_ousted.load(Relaxed),
            "another learner has taken over {}",
            self.server.url
        );
        Ok(())
    }

    pub(super) fn share(&self, name: &str, path: PathBuf) {
        self.wishes.as_ref().map(|wishes| wishes.send(Wish::File(name.into(), path)));
    }

    pub(super) fn repost(&self, parcel: u64) {
        self.wishes.as_ref().map(|wishes| wishes.send(Wish::Repost(parcel)));
    }

    /// With `has_ended` the hosts go home. Otherwise they wait for a resume.
    pub(super) fn close(&mut self, has_ended: bool) {
        self.wishes = None;
        let Some(_) = self.thread.take().map(JoinHandle::join) else { return };
        let lease = Lease { has_ended, ..self.lease };
        let settings = &self.settings;
        let patience =
            Duration::from_secs_f64(if has_ended { settings.timeout_seconds } else { 0.0 });
        // What is left is cleared away by the next run of this name.
        let _ = self.server.insist(patience, |server| {
            if hold(server, lease, |_| false)? {
                clear(server, settings, has_ended)?;
                (!has_ended).then(|| server.ask(command!["DEL", server.key(LEASE)])).transpose()?;
            }
            Ok(())
        });
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        self.close(false);
    }
}

/// Sets `lease`, unless there is another that does not yield. It returns whether it has.
fn hold(server: &mut Server, lease: Lease, yields: impl Fn(Lease) -> bool) -> Result<bool> {
    let found = server.ask(command!["GET", server.key(LEASE)])?.json::<Lease>();
    let life = if lease.has_ended { FAREWELL } else { LEASE_TIME };
    let is_free = found.is_none_or(|it| it.start == lease.start || it.has_ended || yields(it));
    if is_free {
        server.ask(command![
            "SET",
            server.key(LEASE),
            serde_json::json!(lease),
            "PX",
            life.as_millis()
        ])?;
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
        commands
            .extend(hosts.filter_map(|it| it.text()).flat_map(|it| exchange::erase(server, it)));
        commands.push(command!["DEL", server.key("run"), server.key(exchange::FORGOTTEN)]);
    }
    server.ask_all(&commands).map(drop)
}

impl Keeper {
    fn run(mut self, wishes: &Receiver<Wish>, failures: &Sender<Error>, is_ousted: &AtomicBool) {
        let (stop, stopped) = channel::<()>();
        let mut server = self.server.clone();
        let lease = self.lease;
        std::thread::scope(|scope| {
            // On a thread of its own, since a parcel may take longer than the lease.
            scope.spawn(move || {
                while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                    is_ousted.fetch_or(
                        matches!(hold(&mut server, lease, |_| false), Ok(false)),
                        Relaxed,
                    );
                }
            });
            let mut checked = Instant::now();
            let mut said = String::new();
            let _stop = stop;
            while !is_ousted.load(Relaxed) {
                match wishes.try_recv() {
                    Ok(Wish::File(name, path)) => {
                        self.recent.retain(|it| it.0 != name);
                        self.recent.push_front((name, path));
                        self.recent.truncate(RECENT_FILES);
                        continue;
                    }
                    Ok(Wish::Repost(parcel)) => {
                        self.files.retain(|_, it| *it != parcel);
                        self.version.take_if(|_| self.parcels[0] == parcel);
                        continue;
                    }
                    Err(TryRecvError::Empty) => {}
                    Err(TryRecvError::Disconnected) => return,
                }
                let checks = checked.elapsed() > RENEWAL;
                checked = if checks { Instant::now() } else { checked };
                if let Err(error) = self.post(checks) {
                    // It may have been for want of room.
                    self.parcels[1] = 0;
                    let _ = self.sweep();
                    if std::mem::replace(&mut said, error.to_string()) != said {
                        let _ = failures.send(error);
                    }
                    std::thread::sleep(RETRY);
                }
            }
        })
    }

    fn post(&mut self, checks: bool) -> Result<()> {
        let server = &mut self.server;
        // A server may have restarted empty, or have lost its last second.
        if checks && self.is_posted {
            let mut keys = server.ask_all(&[
                command!["GET", server.key(INVITATION)],
                command!["XREVRANGE", server.key(POINTER), "+", "-", "COUNT", 1],
                command!["HLEN", server.key(FILES)],
            ])?;
            let has_files = keys.remove(2).json() >= Some(self.files.len());
            let pointer =
                keys.remove(1).entries().next().and_then(|it| messages::unsealed::<Pointer>(it.1));
            self.is_posted = messages::unsealed::<Invitation>(keys.remove(0)).is_some()
                && has_files
                && self.version.is_none_or(|own| pointer.is_some_and(|it| it.version == own.0));
        }
        if !self.is_posted {
            server.ask_all(&[
                command!["SET", server.key(INVITATION); sealed(&self.invitation)],
                command!["SET", server.key("run"), self.lease.run],
                command!["DEL", server.key(FILES)],
            ])?;
            self.files = BTreeMap::new();
            self.version = None;
            self.is_posted = true;
            self.sweep()?;
        }
        self.post_files()?;
        self.post_weights()
    }

    fn post_files(&mut self) -> Result<()> {
        let server = &mut self.server;
        let wanted = || self.offer.files.iter().chain(&self.recent);
        let is_wanted = |name: &String| wanted().any(|it| it.0 == *name);
        for (name, _) in self.files.extract_if(.., |name, _| !is_wanted(name)) {
            server.ask(command!["HDEL", server.key(FILES), name])?;
        }
        let mut has_changed = false;
        for (name, path) in wanted() {
            if !self.files.contains_key(name) {
                let file = File::open(path).at(path.display())?;
                let parcel = Parcel::new(file.metadata()?.len() as usize, &self.offer.settings)?;
                parcel.put(server, |at, chunk| {
                    file.read_exact_at(chunk, at as u64).at(path.display())
                })?;
                server.ask(command!["HSET", server.key(FILES), name; sealed(&parcel)])?;
                self.files.insert(name.clone(), parcel.id);
                has_changed = true;
            }
        }
        if has_changed { self.sweep() } else { Ok(()) }
    }

    fn sweep(&mut self) -> Result<()> {
        let keep = Vec::from_iter(self.files.values().copied().chain(self.parcels));
        Parcel::sweep(&mut self.server, &self.offer.settings, &keep, true)
    }

    fn post_weights(&mut self) -> Result<()> {
        if self.version.is_some_and(|(_, at)| at.elapsed() < self.offer.refresh) {
            std::thread::sleep(TICK);
            return Ok(());
        }
        let slots = self.slots.clone();
        let Some(held) = slots.hold(self.version.map(|it| it.0), TICK)? else { return Ok(()) };
        let server = &mut self.server;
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
            self.version = Some((version.number, Instant::now()));
            self.parcels = [id, self.parcels[0]];
            server.ask(command!["XTRIM", key, "MINID", entry.unwrap_or_default()])?;
        }
        match put {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(error),
            _ => self.sweep(),
        }
    }
}
