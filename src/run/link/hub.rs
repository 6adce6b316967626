//! The learner's view of the other hosts: who is there, with which weights, and what they send.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use super::depot::{Depot, Offer};
use super::exchange::{Exchange, Side};
use super::messages::{self, Down, Status, Up};
use super::server::Server;
use crate::error::{At, Error, ErrorKind, Result};
use crate::ring::Writer;
use crate::run::supervisor::{Death, News};
use crate::run::timeline::Meter;
use crate::run::{Journal, Team};

/// A host that has been silent for this long gets no orders.
const DOUBT: Duration = Duration::from_secs(1);
/// With nobody else to give its work to, a silent host is waited for so many times as long.
const LONE_PATIENCE: u32 = 30;
/// How often the hosts' silences are looked at.
const REVIEW: Duration = Duration::from_millis(20);

struct Member {
    status: Status,
    /// The supervisor's number for each of its workers, by the host's own.
    workers: BTreeMap<u64, usize>,
    is_heard: bool,
    meter: (Meter, Instant),
}

pub(crate) struct Hub {
    // The order of these two is that of their closing.
    exchange: Option<Exchange>,
    depot: Depot,
    members: BTreeMap<u64, Member>,
    /// Each worker's host, and its number there.
    workers: BTreeMap<usize, (u64, u64)>,
    next_worker: usize,
    timeout: Duration,
    journal: Journal,
    reviewed: Instant,
    is_cut_off: bool,
    /// Whether nothing plays without one.
    needs_a_host: bool,
    is_waiting: bool,
    reposted: u64,
    /// From a host that has just left because the weights computed nothing finite.
    not_finite: Option<Error>,
    pub(crate) has_ended: bool,
}

impl Hub {
    /// What the link adds to a record in the lane.
    pub(crate) const ENVELOPE_BYTES: usize = 64;

    /// All that the hosts send goes into `lane`. Their workers are numbered after the `team`'s own.
    pub(crate) fn open(offer: Offer, team: &Team<'_>, mut lane: Writer) -> Result<Self> {
        let first_worker = team.jobs.len();
        let server = Server::new(&offer.settings.url).at("remote.url")?;
        let timeout = Duration::from_secs_f64(offer.settings.timeout_seconds);
        let depot = Depot::open(&server, offer, team)?;
        let exchange = Exchange::start(&server, Side::Learner, move |host, number, message| {
            let message = message
                .filter(|it| 16 + it.len() <= lane.ring().max_record_bytes())
                .unwrap_or_default();
            let Ok(mut record) = lane.reserve(16 + message.len(), REVIEW) else { return false };
            record[..16].copy_from_slice([host, number].map(u64::to_le_bytes).as_flattened());
            record[16..].copy_from_slice(message);
            record.commit();
            true
        })?;
        Ok(Self {
            needs_a_host: first_worker == 0 && !depot.lease.is_search,
            exchange: Some(exchange),
            depot,
            members: BTreeMap::new(),
            workers: BTreeMap::new(),
            next_worker: first_worker,
            timeout,
            journal: team.journal.clone(),
            reviewed: Instant::now(),
            is_cut_off: false,
            is_waiting: false,
            reposted: 0,
            not_finite: None,
            has_ended: false,
        })
    }

    fn exchange(&self) -> &Exchange {
        self.exchange.as_ref().expect("open until the drop")
    }

    /// Fails once another learner has the run's name.
    pub(crate) fn check(&self) -> Result<()> {
        self.depot.check()
    }

    pub(crate) fn workers(&self) -> impl Iterator<Item = usize> {
        self.workers.keys().copied()
    }

    /// The newest weights that `worker` can take, unless it is out of reach or has none.
    pub(crate) fn version(&self, worker: usize) -> Option<u64> {
        self.members.get(&self.workers.get(&worker)?.0).filter(|it| it.is_heard)?.status.version
    }

    pub(crate) fn host_name(&self, worker: usize) -> Option<&str> {
        Some(&self.members.get(&self.workers.get(&worker)?.0)?.status.name)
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
        let Some(&(host, worker)) =
            self.workers.get(&worker).filter(|it| self.exchange().has_room(it.0))
        else {
            return false;
        };
        files.iter().for_each(|name| self.depot.share(name, folder.join(name)));
        self.exchange()
            .send(host, messages::encode(&Down { worker, files: files.into(), kill: None }, order));
        true
    }

    pub(crate) fn kill(&self, worker: usize, cause: &str) {
        if let Some(&(host, worker)) = self.workers.get(&worker) {
            self.exchange().send(
                host,
                messages::encode(
                    &Down { worker, files: Vec::new(), kill: Some(cause.into()) },
                    &[],
                ),
            );
        }
    }

    /// Takes in a record of the lane. If that is a worker's result, it returns its bytes, or
    /// `None` for a damaged one.
    pub(crate) fn take<'r>(
        &mut self,
        record: &'r [u8],
        news: &mut News,
    ) -> Option<Option<&'r [u8]>> {
        let (envelope, message) = record.split_at(16);
        let [host, number] = [0, 1].map(|at| u64::from_le_bytes(envelope.as_chunks().0[at]));
        self.exchange().take(host, number);
        match messages::decode(message) {
            Some((Up::Record, result)) => return Some(Some(result)),
            found @ (Some((Up::Damaged | Up::DamagedOrder, _)) | None) => {
                news.suspects
                    .extend(self.members.get(&host).iter().flat_map(|it| it.workers.values()));
                if !matches!(found, Some((Up::DamagedOrder, _))) {
                    return Some(None);
                }
                news.notes.push("warning: an order reached a host damaged".into());
            }
            // A host says so at each of its tries.
            Some((Up::DamagedParcel(parcel), _)) if parcel == self.reposted => {}
            Some((Up::DamagedParcel(parcel), _)) => {
                news.notes.push(
                    "warning: weights or a file reached a host damaged, and are sent again".into(),
                );
                self.reposted = parcel;
                self.depot.repost(parcel);
            }
            Some((Up::Status(status), _)) if status.start == self.depot.lease.start => {
                self.update(host, status, news)
            }
            Some((Up::Status(_), _)) => {}
            Some((Up::Died { worker, cause }, _)) => {
                let member = self.members.get_mut(&host)?;
                let worker = member.workers.remove(&worker)?;
                let cause = format!("on {}: {}", member.status.name, plain(&cause));
                self.workers.remove(&worker);
                news.deaths.push(Death { worker, cause: Some(cause) });
            }
            Some((Up::Left { cause, is_not_finite }, _)) => {
                // A search has the engine's own devices.
                let has_failed = is_not_finite && !self.depot.lease.is_search;
                if let Some(member) = self.members.get(&host).filter(|_| has_failed) {
                    let message = format!("on {}: {}", member.status.name, plain(&cause));
                    self.not_finite = Some(Error::new(ErrorKind::NotFinite, message));
                }
                self.dismiss(host, &format!("left: {}", plain(&cause)), news)
            }
        }
        None
    }

    fn update(&mut self, host: u64, mut status: Status, news: &mut News) {
        let now = Instant::now();
        status.name = plain(&status.name);
        let member = self.members.entry(host).or_insert_with(|| {
            news.notes.push(format!("host {} joined", status.name));
            Member {
                status: Status::default(),
                workers: BTreeMap::new(),
                is_heard: true,
                meter: (Meter::new(now), now),
            }
        });
        for (_, worker) in member.workers.extract_if(.., |own, _| !status.workers.contains(own)) {
            self.workers.remove(&worker);
            news.deaths.push(Death { worker, cause: None });
        }
        for &own in &status.workers {
            member.workers.entry(own).or_insert_with(|| {
                self.workers.insert(self.next_worker, (host, own));
                self.next_worker += 1;
                self.next_worker - 1
            });
        }
        let idle = 1.0 - status.busy.filter(|it| (0.0..=1.0).contains(it)).unwrap_or(0.0);
        let (meter, last) = &mut member.meter;
        if let Some(stretch) =
            meter.advance((now - std::mem::replace(last, now)).mul_f32(idle), now)
        {
            self.journal.add_stretch(format!("host {}", status.name), stretch);
        }
        member.status = status;
    }

    fn dismiss(&mut self, host: u64, why: &str, news: &mut News) {
        self.exchange().forget(host);
        let Some(member) = self.members.remove(&host) else { return };
        news.notes.push(format!("warning: host {} {why}", member.status.name));
        for worker in member.workers.into_values() {
            self.workers.remove(&worker);
            news.deaths.push(Death { worker, cause: None });
        }
    }

    /// Gives up on hosts that have been silent for too long. It fails when the last worker has left
    /// over weights that compute nothing finite; while others go on, the fault may be one host's.
    pub(crate) fn poll(&mut self, has_local_workers: bool, news: &mut News) -> Result<()> {
        if self.reviewed.elapsed() < REVIEW && self.not_finite.is_none() {
            return Ok(());
        }
        self.reviewed = Instant::now();
        let failure = self.exchange().failure();
        if std::mem::replace(&mut self.is_cut_off, failure.is_some()) != self.is_cut_off {
            news.notes.push(
                failure.map_or("the server is back".into(), |it| {
                    format!("warning: {it}; trying again")
                }),
            );
        }
        let failures = self.depot.failures.try_iter().filter(|_| !self.is_cut_off);
        news.notes
            .extend(failures.map(|it| format!("warning: sending the weights: {it}; trying again")));
        let silences = self.exchange().silences();
        for (host, silence) in &silences {
            self.members
                .entry(*host)
                .and_modify(|it| it.is_heard = silence.is_some_and(|it| it < DOUBT));
        }
        // A status that was on its way can bring back a host that had been given up.
        let is_gone = |host: &u64| silences.iter().all(|it| it.0 != *host);
        for host in Vec::from_iter(self.members.keys().copied().filter(is_gone)) {
            self.dismiss(host, "is gone", news);
        }
        let has_others = has_local_workers || self.workers().any(|it| self.version(it).is_some());
        let patience = self.timeout * if has_others { 1 } else { LONE_PATIENCE };
        for (host, _) in silences.into_iter().filter(|it| it.1 > Some(patience)) {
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

impl Drop for Hub {
    fn drop(&mut self) {
        self.exchange = None;
        self.depot.close(self.has_ended);
    }
}

/// Another host's words end up on a terminal.
fn plain(text: &str) -> String {
    text.chars().take(500).map(|it| if it.is_control() { ' ' } else { it }).collect()
}
