//! The learner's view of the other hosts: who is there, with which weights, and what they send.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use super::depot::{Depot, Offer, UploadRequest};
use super::exchange::{Exchange, LinkEnd};
use super::messages::{self, Down, HostStatus, Up};
use super::server::Server;
use crate::error::{At, Error, ErrorKind, Result};
use crate::ring::Writer;
use crate::run::supervisor::{Death, News};
use crate::run::timeline::Meter;
use crate::run::{Journal, Team, one_line};

/// A host that has been silent for this long gets no orders.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
/// With nobody else to give its work to, a silent host is waited for this many time-outs.
const LONE_PATIENCE: u32 = 30;
/// How often the hosts' silences are looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A record in the lane starts with its host and its message's number.
const HEADER_BYTES: usize = 16;

struct RemoteHost {
    status: HostStatus,
    /// The supervisor's number for each of its workers, by the host's own.
    workers: BTreeMap<u64, usize>,
    is_heard: bool,
    meter: Meter,
    /// When its last status came.
    updated: Instant,
}

#[derive(Clone, Copy)]
struct RemoteWorker {
    host: u64,
    /// What its host calls it.
    number: u64,
}

pub(crate) struct Hub {
    /// Before the depot, so that it stops writing before the depot clears the server.
    exchange: Exchange,
    depot: Depot,
    members: BTreeMap<u64, RemoteHost>,
    /// By the supervisor's number.
    workers: BTreeMap<usize, RemoteWorker>,
    next_worker: usize,
    journal: Journal,
    polled: Instant,
    is_cut_off: bool,
    /// Whether nothing plays without another host.
    needs_a_host: bool,
    is_waiting: bool,
    reposted: u64,
    /// From a host that has just left because the weights computed nothing finite.
    not_finite: Option<Error>,
}

impl Hub {
    /// What the link adds to a record in the lane.
    pub(crate) const ENVELOPE_BYTES: usize = 64;

    /// All that the hosts send goes into `lane`. Their workers are numbered after the `team`'s own.
    pub(crate) fn open(offer: Offer, team: &Team<'_>, mut lane: Writer) -> Result<Self> {
        let first_worker = team.jobs.len();
        let server = Server::new(&offer.settings.url).at("remote.url")?;
        let depot = Depot::open(&server, offer, team)?;
        let exchange = Exchange::start(&server, LinkEnd::Learner, move |host, number, message| {
            let room = lane.ring().max_record_bytes() - HEADER_BYTES;
            let message = message.filter(|it| it.len() <= room).unwrap_or_default();
            let bytes = HEADER_BYTES + message.len();
            let Ok(mut record) = lane.reserve(bytes, POLL_INTERVAL) else { return false };
            let (header, body) = record.split_at_mut(HEADER_BYTES);
            header.copy_from_slice([host, number].map(u64::to_le_bytes).as_flattened());
            body.copy_from_slice(message);
            record.commit();
            true
        })?;
        Ok(Self {
            needs_a_host: first_worker == 0 && !depot.lease.is_search,
            exchange,
            depot,
            members: BTreeMap::new(),
            workers: BTreeMap::new(),
            next_worker: first_worker,
            journal: team.journal.clone(),
            polled: Instant::now(),
            is_cut_off: false,
            is_waiting: false,
            reposted: 0,
            not_finite: None,
        })
    }

    /// Lets the hosts go home once this is dropped. Otherwise they wait for a resume.
    pub(crate) fn conclude(&mut self) {
        self.depot.lease.has_ended = true;
    }

    pub(crate) fn workers(&self) -> impl Iterator<Item = usize> {
        self.workers.keys().copied()
    }

    /// The newest weights that `worker` can take, unless it is out of reach or has none.
    pub(crate) fn version(&self, worker: usize) -> Option<u64> {
        self.members.get(&self.workers.get(&worker)?.host).filter(|it| it.is_heard)?.status.version
    }

    pub(crate) fn host_name(&self, worker: usize) -> Option<&str> {
        Some(&self.members.get(&self.workers.get(&worker)?.host)?.status.name)
    }

    /// How busy each worker is.
    pub(crate) fn shares(&self) -> impl Iterator<Item = f32> {
        self.members.values().flat_map(|it| it.workers.values().filter_map(|_| it.status.busy))
    }

    /// `files` lie in `folder`, and reach the worker's host before the order does.
    pub(crate) fn order(
        &self,
        worker: usize,
        order: &[u8],
        folder: &Path,
        files: &[String],
    ) -> bool {
        let worker = self.workers.get(&worker).filter(|it| self.exchange.has_room(it.host));
        let Some(worker) = worker else { return false };
        for name in files {
            self.depot.request(UploadRequest::File { name: name.clone(), path: folder.join(name) });
        }
        let head = Down { worker: worker.number, files: files.into(), kill: None };
        self.exchange.send(worker.host, messages::encode(&head, order));
        true
    }

    pub(crate) fn kill(&self, worker: usize, cause: &str) {
        let Some(worker) = self.workers.get(&worker) else { return };
        let head = Down { worker: worker.number, files: Vec::new(), kill: Some(cause.into()) };
        self.exchange.send(worker.host, messages::encode(&head, &[]));
    }

    /// Takes in a record of the lane. If that is a worker's result, it returns its bytes, or
    /// `None` for a damaged one.
    pub(crate) fn take<'r>(
        &mut self,
        record: &'r [u8],
        news: &mut News,
    ) -> Option<Option<&'r [u8]>> {
        let (host, rest) = record.split_first_chunk()?;
        let (number, message) = rest.split_first_chunk()?;
        let host = u64::from_le_bytes(*host);
        self.exchange.take(host, u64::from_le_bytes(*number));
        let (head, body) = messages::decode(message).unwrap_or((Up::Damaged, &[]));
        let its_workers = self.members.get(&host).into_iter().flat_map(|it| it.workers.values());
        match head {
            Up::Record => return Some(Some(body)),
            Up::Damaged => {
                news.suspects.extend(its_workers);
                return Some(None);
            }
            Up::DamagedOrder => {
                news.suspects.extend(its_workers);
                news.notes.push("warning: an order reached a host damaged".into());
            }
            // A host says so at each of its tries.
            Up::DamagedParcel(parcel) if parcel == self.reposted => {}
            Up::DamagedParcel(parcel) => {
                let note = "warning: weights or a file reached a host damaged, and are sent again";
                news.notes.push(note.into());
                self.reposted = parcel;
                self.depot.request(UploadRequest::Repost(parcel));
            }
            Up::Status(status) if status.start != self.depot.lease.start => {}
            Up::Status(status) => self.update(host, status, news),
            Up::Died { worker, cause } => {
                let member = self.members.get_mut(&host)?;
                let cause = format!("on {}: {}", member.status.name, one_line(&cause));
                let Some(worker) = member.workers.remove(&worker) else {
                    news.notes.push(format!("warning: a worker died while it started: {cause}"));
                    return None;
                };
                self.workers.remove(&worker);
                news.deaths.push(Death { worker, cause: Some(cause) });
            }
            Up::Left { cause, is_not_finite } => {
                // A search has the engine's own devices.
                let has_failed = is_not_finite && !self.depot.lease.is_search;
                if let Some(member) = self.members.get(&host).filter(|_| has_failed) {
                    let message = format!("on {}: {}", member.status.name, one_line(&cause));
                    self.not_finite = Some(Error::new(ErrorKind::NotFinite, message));
                }
                self.dismiss(host, &format!("left: {}", one_line(&cause)), news)
            }
        }
        None
    }

    fn update(&mut self, host: u64, mut status: HostStatus, news: &mut News) {
        let now = Instant::now();
        status.name = one_line(&status.name);
        let member = self.members.entry(host).or_insert_with(|| {
            news.notes.push(format!("host {} joined", status.name));
            RemoteHost {
                status: HostStatus::default(),
                workers: BTreeMap::new(),
                is_heard: true,
                meter: Meter::new(now),
                updated: now,
            }
        });
        for (_, worker) in member.workers.extract_if(.., |own, _| !status.workers.contains(own)) {
            self.workers.remove(&worker);
            news.deaths.push(Death { worker, cause: None });
        }
        for &own in &status.workers {
            member.workers.entry(own).or_insert_with(|| {
                self.workers.insert(self.next_worker, RemoteWorker { host, number: own });
                self.next_worker += 1;
                self.next_worker - 1
            });
        }
        let idle = 1.0 - status.busy.filter(|it| (0.0..=1.0).contains(it)).unwrap_or(0.0);
        let since = std::mem::replace(&mut member.updated, now);
        if let Some(stretch) = member.meter.advance((now - since).mul_f32(idle), now) {
            self.journal.add_stretch(format!("host {}", status.name), stretch);
        }
        member.status = status;
    }

    fn dismiss(&mut self, host: u64, why: &str, news: &mut News) {
        self.exchange.forget(host);
        let Some(member) = self.members.remove(&host) else { return };
        news.notes.push(format!("warning: host {} {why}", member.status.name));
        for worker in member.workers.into_values() {
            self.workers.remove(&worker);
            news.deaths.push(Death { worker, cause: None });
        }
    }

    /// Gives up on hosts that have been silent for too long. It fails when the last worker has left
    /// over weights that compute nothing finite; while others go on, the fault may be one host's.
    /// It also fails once another learner has the run's name.
    pub(crate) fn poll(&mut self, has_local_workers: bool, news: &mut News) -> Result<()> {
        self.depot.check()?;
        if self.polled.elapsed() < POLL_INTERVAL && self.not_finite.is_none() {
            return Ok(());
        }
        self.polled = Instant::now();
        let failure = self.exchange.failure();
        if std::mem::replace(&mut self.is_cut_off, failure.is_some()) != self.is_cut_off {
            let warning = failure.map(|it| format!("warning: {it}; trying again"));
            news.notes.push(warning.unwrap_or("the server is back".into()));
        }
        for failure in self.depot.failures.try_iter().filter(|_| !self.is_cut_off) {
            news.notes.push(format!("warning: sending the weights: {failure}; trying again"));
        }
        let silences = self.exchange.silences();
        for (host, member) in &mut self.members {
            member.is_heard = matches!(silences.get(host), Some(&Some(it)) if it < LONGEST_SILENCE);
        }
        // A status that was on its way can bring back a host that had been given up.
        let is_gone = |host: &u64| !silences.contains_key(host);
        for host in Vec::from_iter(self.members.keys().copied().filter(is_gone)) {
            self.dismiss(host, "is gone", news);
        }
        let has_others = has_local_workers || self.workers().any(|it| self.version(it).is_some());
        let patience = self.depot.settings.timeout() * if has_others { 1 } else { LONE_PATIENCE };
        for (host, _) in silences.into_iter().filter(|&(_, silence)| silence > Some(patience)) {
            self.dismiss(host, "is silent, so its work goes to others", news);
        }
        self.not_finite.take().filter(|_| !has_others).map_or(Ok(()), Err)?;
        let is_waiting = self.needs_a_host && self.members.is_empty();
        if !std::mem::replace(&mut self.is_waiting, is_waiting) && is_waiting {
            news.notes.push("waiting for a host to join".into());
        }
        Ok(())
    }
}
