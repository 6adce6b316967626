//! Starts worker processes, hands them orders, and restarts those that die. Workers on other hosts
//! are numbered after this one's, and their results come through one more lane of the same ring.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::job::Assignment;
use super::link::{Hub, Offer};
use super::process::WorkerProcess;
use super::{Flow, Journal, shared};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::os::Family;
use crate::ring::{self, Reader, Ring, RingOptions, WeightSlots};

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// How long workers have to end by themselves. A user's may have something to put away.
const GRACE: Duration = Duration::from_secs(5);

/// The wait before the restart that follows that many `failures` in a row.
pub(crate) fn back_off(failures: u32) -> Duration {
    (FIRST_BACK_OFF * 2u32.pow(failures.clamp(1, 10) - 1)).min(LONGEST_BACK_OFF)
}

/// The size of a lane for records of up to `record_bytes`.
pub(super) fn lane_bytes(record_bytes: usize) -> usize {
    (4 * (record_bytes + Hub::ENVELOPE_BYTES)).max(1 << 19)
}

/// What a run's workers have in common.
pub(crate) struct Team<'a> {
    /// What messages and settings call one.
    pub(crate) role: &'static str,
    /// How often each may be restarted in a row.
    pub(crate) restarts: u32,
    /// For a user's program, which may never attach: how long it has to get ready.
    pub(crate) start_seconds: Option<f64>,
    /// For workers that call [`super::Worker::beat`]: how long a silence means that one hangs.
    pub(crate) silence_seconds: Option<f64>,
    /// The command of a worker, which calls [`super::Worker::serve`].
    pub(crate) command: Box<dyn Fn() -> Command + 'a>,
    /// One for each worker.
    pub(crate) jobs: Vec<Assignment>,
    pub(crate) weights: WeightSlots,
    /// Where the files lie that orders name, and the rings that do not fit in shared memory.
    pub(crate) folder: PathBuf,
    /// The size of the largest order or result.
    pub(crate) record_bytes: usize,
    pub(crate) journal: Journal,
    /// For workers on other hosts.
    pub(crate) offer: Option<Offer>,
}

/// A worker is gone. Its orders will not be finished.
pub(crate) struct Death {
    pub(crate) worker: usize,
    /// Unless it went with its host, which says nothing against its work.
    pub(crate) cause: Option<String>,
}

#[derive(Default)]
pub(crate) struct News {
    pub(crate) deaths: Vec<Death>,
    /// Workers that may have lost a result or an order to damage.
    pub(crate) suspects: Vec<usize>,
    /// For the user.
    pub(crate) notes: Vec<String>,
}

/// Where one worker after another runs.
#[derive(Default)]
struct WorkerSlot {
    process: Option<WorkerProcess>,
    deaths: u32,
    restart_at: Option<Instant>,
}

pub(crate) struct Supervisor<'a> {
    team: Team<'a>,
    slots: Vec<WorkerSlot>,
    hub: Option<Hub>,
    results: Reader,
    news: News,
    was_ready: bool,
    late_compiles: u64,
    /// The most that has lain in the ring since [`Supervisor::flow`].
    ring_bytes: u64,
    received_records: u64,
    received_bytes: u64,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn start(mut team: Team<'a>) -> Result<Self> {
        let local = team.jobs.len();
        let offer = team.offer.take();
        let results = team.ring(local + usize::from(offer.is_some()))?.reader()?;
        let mut news = News::default();
        let hub = offer.map(|offer| {
            let url = &offer.settings.url;
            news.notes.push(format!("other hosts can join with: keepfed actor --join '{url}'"));
            Hub::open(offer, &team, results.ring().writer_on(local)?)
        });
        let mut supervisor = Self {
            hub: hub.transpose()?,
            team,
            slots: Vec::new(),
            results,
            news,
            was_ready: false,
            late_compiles: 0,
            ring_bytes: 0,
            received_records: 0,
            received_bytes: 0,
        };
        for worker in 0..local {
            let ring = supervisor.results.ring();
            let process = Some(WorkerProcess::spawn(&supervisor.team, ring, worker, false)?);
            supervisor.slots.push(WorkerSlot { process, ..WorkerSlot::default() });
        }
        Ok(supervisor)
    }

    /// What `decode` makes of the next results, if any come within `timeout`. A damaged one is `None`.
    pub(crate) fn receive<T>(
        &mut self,
        timeout: Duration,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<Option<T>>> {
        let mut decoded = Vec::new();
        let local = self.team.jobs.len();
        for record in self.results.read(timeout)? {
            let lane = record.as_ref().map_or_else(|damage| damage.lane, |it| it.lane());
            let bytes = record.ok().map(|it| it.bytes());
            let result = match (self.hub.as_mut().filter(|_| lane == local), bytes) {
                (Some(hub), Some(bytes)) => hub.take(bytes, &mut self.news),
                (Some(hub), None) => {
                    self.news.suspects.extend(hub.workers());
                    Some(None)
                }
                (None, bytes) => Some(bytes),
            };
            let Some(bytes) = result else { continue };
            self.received_records += 1;
            self.received_bytes += bytes.map_or(0, |it| it.len() as u64);
            let found = bytes.and_then(&decode);
            self.news.suspects.extend((found.is_none() && lane < local).then_some(lane));
            if let Some(process) = self.slots.get_mut(lane).and_then(|it| it.process.as_mut()) {
                process.has_delivered |= found.is_some();
            }
            decoded.push(found);
        }
        self.ring_bytes = self.ring_bytes.max(self.results.ring().queued_bytes());
        self.results.acknowledge()?;
        Ok(decoded)
    }

    /// The share of their time in which the workers computed, as they last told it.
    pub(crate) fn busy(&self) -> Option<f32> {
        let local = self.slots.iter().filter_map(|slot| slot.process.as_ref()?.busy);
        let shares = Vec::from_iter(local.chain(self.hub.iter().flat_map(Hub::shares)));
        (!shares.is_empty()).then(|| shares.iter().sum::<f32>() / shares.len() as f32)
    }

    /// The workers' side of the flow, since the last call.
    pub(super) fn flow(&mut self) -> Flow {
        Flow {
            actor_idle: self.busy().map_or(f64::NAN, |busy| 1.0 - f64::from(busy)),
            actors: self.ready().count(),
            ring_bytes: std::mem::take(&mut self.ring_bytes),
            ..Flow::default()
        }
    }

    pub(super) fn mean_record_bytes(&self) -> u64 {
        self.received_bytes.checked_div(self.received_records).unwrap_or(0)
    }

    fn ready_here(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|&worker| self.slots[worker].is_ready())
    }

    /// The workers that can take orders.
    pub(crate) fn ready(&self) -> impl Iterator<Item = usize> {
        let remote = self.hub.iter().flat_map(Hub::workers);
        self.ready_here().chain(remote.filter(|&worker| self.remote_version(worker).is_some()))
    }

    pub(crate) fn is_remote(&self, worker: usize) -> bool {
        worker >= self.team.jobs.len()
    }

    /// The name of a worker's host, if that is another.
    pub(crate) fn host_name(&self, worker: usize) -> Option<&str> {
        self.hub.as_ref()?.host_name(worker)
    }

    /// The newest weights that have reached a worker on another host, unless that is cut off.
    pub(crate) fn remote_version(&self, worker: usize) -> Option<u64> {
        self.hub.as_ref()?.version(worker)
    }

    /// Whether no worker of this host is still warming up. It fails once one has taken too long
    /// `since` the learner was ready.
    pub(super) fn has_started(&self, since: Instant) -> Result<bool> {
        let has_started = self.slots.iter().all(|slot| slot.is_ready() || !slot.is_in_use());
        let is_late = self.team.start_seconds.is_some_and(|it| since.elapsed().as_secs_f64() >= it);
        ensure!(
            has_started || !is_late,
            "actors.command did not ask for work within actors.group_timeout_seconds"
        );
        Ok(has_started)
    }

    /// Programs that workers compiled after they had reported ready.
    pub(crate) fn late_compiles(&self) -> u64 {
        self.late_compiles
    }

    /// Whether `worker` had room for the order. It will find `files` in its folder.
    pub(crate) fn order(
        &mut self,
        worker: usize,
        order: &impl Serialize,
        files: &[String],
    ) -> Result<bool> {
        let record = serde_json::to_vec(order).map_err(|it| Error::invalid(it.to_string()))?;
        self.order_bytes(worker, &record, files)
    }

    pub(crate) fn order_bytes(
        &mut self,
        worker: usize,
        order: &[u8],
        files: &[String],
    ) -> Result<bool> {
        let Some(slot) = self.slots.get_mut(worker) else {
            let order = |hub: &Hub| hub.order(worker, order, &self.team.folder, files);
            return Ok(self.hub.as_ref().is_some_and(order));
        };
        let Some(process) = &mut slot.process else { return Ok(false) };
        match process.orders.try_write(order) {
            Err(ring::Error::Full) => Ok(false),
            written => Ok(written.map(|()| true)?),
        }
    }

    /// Ends a worker that no longer answers. It is restarted like any that dies.
    pub(crate) fn kill(&mut self, worker: usize, cause: &str) {
        self.hub.iter().for_each(|hub| hub.kill(worker, cause));
        if let Some(process) = self.slots.get_mut(worker).and_then(|it| it.process.as_mut()) {
            process.kill(cause.to_owned());
        }
    }

    /// Looks after the workers. It fails when none is left and none can come, or when one dies
    /// by itself before any was ever ready, since a restart would not cure that.
    pub(crate) fn poll(&mut self) -> Result<News> {
        let role = self.team.role;
        for worker in 0..self.slots.len() {
            if self.slots[worker].restart_at.take_if(|at| *at <= Instant::now()).is_some() {
                let process = WorkerProcess::spawn(&self.team, self.results.ring(), worker, true)?;
                self.slots[worker].process = Some(process);
            }
            let slot = &mut self.slots[worker];
            let Some(process) = &mut slot.process else { continue };
            self.late_compiles += process.listen(Duration::ZERO)?;
            self.was_ready |= process.compiles.is_some();
            self.team.silence_seconds.into_iter().for_each(|it| process.kill_if_silent(it));
            process.kill_if_stopped();
            let Some(cause) = process.death()? else { continue };
            let earlier = if process.is_proven() { 0 } else { slot.deaths };
            let was_stopped = process.was_stopped();
            slot.process = None;
            slot.deaths = earlier + 1;
            if !self.was_ready && !was_stopped {
                let message = format!("{role} {worker} could not start: {cause}");
                return Err(Error::new(ErrorKind::Training, message));
            }
            slot.restart_at =
                (slot.deaths <= self.team.restarts).then(|| Instant::now() + back_off(slot.deaths));
            if self.hub.is_none() && !self.slots.iter().any(WorkerSlot::is_in_use) {
                let message = format!(
                    "no {role} is left, and {role}s.restarts is used up; the last one: {cause}"
                );
                return Err(Error::new(ErrorKind::Training, message));
            }
            self.news.deaths.push(Death { worker, cause: Some(cause) });
        }
        let has_local_workers = self.ready_here().next().is_some();
        self.hub.iter_mut().try_for_each(|hub| hub.poll(has_local_workers, &mut self.news))?;
        let mut news = std::mem::take(&mut self.news);
        for Death { worker, cause } in &news.deaths {
            let Some(cause) = cause else { continue };
            news.notes.push(format!("warning: {role} {worker} died: {cause}"));
        }
        Ok(news)
    }

    /// Lets the other hosts go home. Otherwise they wait for a resume.
    pub(crate) fn conclude(&mut self) {
        self.hub.iter_mut().for_each(Hub::conclude);
    }

    /// Ends this host's workers. What they have committed can still be received.
    pub(crate) fn dismiss(&mut self) {
        // Without its orders and its link, a worker knows that the run is over.
        let processes = self.slots.iter_mut().filter_map(|slot| std::mem::take(slot).process);
        let (running, echoes): (Vec<_>, Vec<_>) = processes.map(|it| (it.child, it.echo)).unzip();
        let started = Instant::now();
        while !running.iter().all(Family::has_ended) && started.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(2));
        }
        drop(running);
        // An environment ends after its actor, and may print as it puts its things away.
        echoes.iter().for_each(|echo| echo.wait_until(started + GRACE));
    }
}

impl WorkerSlot {
    fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|it| it.compiles.is_some())
    }

    fn is_in_use(&self) -> bool {
        self.process.is_some() || self.restart_at.is_some()
    }
}

impl Team<'_> {
    pub(super) fn ring(&self, lanes: usize) -> Result<Ring> {
        let lane_bytes = lane_bytes(self.record_bytes);
        let options = RingOptions::new().lanes(lanes).lane_bytes(lane_bytes);
        let create = |folder: &Path| Ring::create_unnamed(folder, &options);
        shared::create(&self.folder, lanes * lane_bytes, create)
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.dismiss();
    }
}
