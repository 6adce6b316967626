//! Starts worker processes, hands them orders, and restarts those that die. Workers on other hosts
//! are numbered after this one's, and their results come through one more lane of the same ring.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::handover::SharedFiles;
use super::link::{Hub, Offer};
use super::process::Process;
use super::sizing::StepTiming;
use super::worker::{Briefing, RELEASE};
use super::{Busy, Flow, Timeline, shared};
use crate::error::{Error, ErrorKind, Result};
use crate::os::Family;
use crate::ring::{self, Reader, Ring, RingOptions, WeightSlots};
use crate::spmd::DeviceSettings;

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// How long workers have to end by themselves. A user's may have something to put away.
const GRACE: Duration = Duration::from_secs(5);

/// The wait before the restart that follows so many `failures`.
pub(crate) fn back_off(failures: u32) -> Duration {
    (FIRST_BACK_OFF * 2u32.pow(failures.clamp(1, 10) - 1)).min(LONGEST_BACK_OFF)
}

/// The size of a lane for records of up to `record_bytes`.
pub(super) fn lane_bytes(record_bytes: usize) -> usize {
    (4 * (record_bytes + Hub::ENVELOPE_BYTES)).max(1 << 19)
}

/// What one worker is started with.
pub(crate) struct Assignment {
    job: serde_json::Value,
    /// For its plugin.
    variables: BTreeMap<String, String>,
}

impl Assignment {
    pub(crate) fn new(job: serde_json::Value, device: &DeviceSettings) -> Self {
        Self { job, variables: device.variables() }
    }
}

/// What a run's workers have in common.
pub(crate) struct Team<'a> {
    /// What messages and settings call one.
    pub(crate) role: &'static str,
    /// How often each may be restarted in a row.
    pub(crate) restarts: u32,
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
    pub(crate) timeline: Timeline,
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

#[derive(Default)]
struct Place {
    process: Option<Process>,
    deaths: u32,
    restart_at: Option<Instant>,
}

pub(crate) struct Supervisor<'a> {
    team: Team<'a>,
    places: Vec<Place>,
    hub: Option<Hub>,
    results: Reader,
    news: News,
    was_ready: bool,
    late_compiles: u64,
    /// The most that has lain in the ring since [`Supervisor::flow`].
    ring_bytes: u64,
    /// The results so far, and their bytes.
    received: (u64, u64),
}

impl<'a> Supervisor<'a> {
    pub(crate) fn start(mut team: Team<'a>) -> Result<Self> {
        let (local, offer) = (team.jobs.len(), team.offer.take());
        let results = team.ring(local + usize::from(offer.is_some()))?.reader()?;
        let (mut news, role) = (News::default(), team.role);
        let hub = offer.map(|offer| {
            news.notes.push(format!(
                "other hosts can join with: keepfed actor --join '{}'",
                offer.settings.url
            ));
            let (lane, timeline) = (results.ring().writer_on(local)?, team.timeline.clone());
            Hub::open(offer, (role, team.record_bytes), team.weights.clone(), lane, local, timeline)
        });
        let (hub, (places, was_ready, late_compiles, ring_bytes, received)) =
            (hub.transpose()?, Default::default());
        let mut supervisor = Self {
            team,
            places,
            hub,
            results,
            news,
            was_ready,
            late_compiles,
            ring_bytes,
            received,
        };
        for worker in 0..local {
            let process = Some(supervisor.spawn(worker, false)?);
            supervisor.places.push(Place { process, ..Place::default() });
        }
        Ok(supervisor)
    }

    /// What `decode` makes of the next results, if any come within `timeout`. A damaged one is `None`.
    pub(crate) fn receive<T>(
        &mut self,
        timeout: Duration,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<Option<T>>> {
        let (mut decoded, local) = (Vec::new(), self.team.jobs.len());
        for record in self.results.read(timeout)? {
            let (lane, bytes) =
                record.map_or_else(|it| (it.lane, None), |it| (it.lane(), Some(it.bytes())));
            let result = match (self.hub.as_mut().filter(|_| lane == local), bytes) {
                (Some(hub), Some(bytes)) => hub.take(bytes, &mut self.news),
                (Some(hub), None) => {
                    self.news.suspects.extend(hub.workers());
                    Some(None)
                }
                (None, bytes) => Some(bytes),
            };
            let Some(bytes) = result else { continue };
            self.received =
                (self.received.0 + 1, self.received.1 + bytes.map_or(0, |it| it.len() as u64));
            let found = bytes.and_then(&decode);
            self.news.suspects.extend((found.is_none() && lane < local).then_some(lane));
            if let Some(process) = self.places.get_mut(lane).and_then(|it| it.process.as_mut()) {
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
        let local = self.places.iter().filter_map(|place| place.process.as_ref()?.busy);
        let shares = Vec::from_iter(local.chain(self.hub.iter().flat_map(Hub::shares)));
        (!shares.is_empty()).then(|| shares.iter().sum::<f32>() / shares.len() as f32)
    }

    /// The figures for the step that `busy` has just counted.
    pub(crate) fn flow(&mut self, busy: &Busy) -> (Flow, StepTiming) {
        let flow = Flow {
            learner_idle_seconds: busy.last.idle.into(),
            actor_idle: self.busy().map_or(f64::NAN, |it| 1.0 - f64::from(it)),
            actors: self.ready().count(),
            ring_bytes: std::mem::take(&mut self.ring_bytes),
        };
        let record_bytes = self.received.1.checked_div(self.received.0).unwrap_or(0);
        let timing = StepTiming { actors: flow.actors, record_bytes, ..busy.last.clone() };
        (flow, timing)
    }

    fn ready_here(&self) -> impl Iterator<Item = usize> {
        let is_ready =
            |place: &Place| place.process.as_ref().is_some_and(|it| it.compiles.is_some());
        (0..self.places.len()).filter(move |&worker| is_ready(&self.places[worker]))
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

    /// Whether no worker of this host is still warming up.
    pub(crate) fn has_started(&self) -> bool {
        let is_in_use = |place: &&Place| place.process.is_some() || place.restart_at.is_some();
        self.ready_here().count() == self.places.iter().filter(is_in_use).count()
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
        let record =
            serde_json::to_vec(order).map_err(|error| Error::invalid(error.to_string()))?;
        self.order_bytes(worker, &record, files)
    }

    pub(crate) fn order_bytes(
        &mut self,
        worker: usize,
        order: &[u8],
        files: &[String],
    ) -> Result<bool> {
        let Some(place) = self.places.get_mut(worker) else {
            return Ok(self
                .hub
                .as_ref()
                .is_some_and(|hub| hub.order(worker, order, &self.team.folder, files)));
        };
        let Some(process) = &mut place.process else { return Ok(false) };
        match process.orders.try_write(order) {
            Err(ring::Error::Full) => Ok(false),
            written => Ok(written.map(|()| true)?),
        }
    }

    /// Ends a worker that no longer answers. It is restarted like any that dies.
    pub(crate) fn kill(&mut self, worker: usize, cause: &str) {
        self.hub.iter().for_each(|hub| hub.kill(worker, cause));
        if let Some(process) = self.places.get_mut(worker).and_then(|it| it.process.as_mut()) {
            process.kill(cause.to_owned());
        }
    }

    /// Looks after the workers. It fails when none is left and none can come, or when one dies
    /// by itself before any was ever ready, since a restart would not cure that.
    pub(crate) fn poll(&mut self) -> Result<News> {
        let role = self.team.role;
        for worker in 0..self.places.len() {
            if self.places[worker].restart_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.places[worker].process = Some(self.spawn(worker, true)?);
            }
            let place = &mut self.places[worker];
            let Some(process) = &mut place.process else { continue };
            self.late_compiles += process.listen(Duration::ZERO)?;
            self.was_ready |= process.compiles.is_some();
            self.team.silence_seconds.into_iter().for_each(|it| process.kill_if_silent(it));
            process.kill_if_stopped();
            let Some(cause) = process.death()? else { continue };
            let earlier = if process.is_proven() { 0 } else { place.deaths };
            let was_stopped = process.was_stopped();
            (place.process, place.deaths) = (None, earlier + 1);
            if !self.was_ready && !was_stopped {
                return Err(Error::new(
                    ErrorKind::Training,
                    format!("{role} {worker} could not start: {cause}"),
                ));
            }
            place.restart_at = (place.deaths <= self.team.restarts)
                .then(|| Instant::now() + back_off(place.deaths));
            let is_gone = |place: &Place| place.process.is_none() && place.restart_at.is_none();
            if self.hub.is_none() && self.places.iter().all(is_gone) {
                let message = format!(
                    "no {role} is left, and {role}s.restarts is used up; the last one: {cause}"
                );
                return Err(Error::new(ErrorKind::Training, message));
            }
            self.news.deaths.push(Death { worker, cause: Some(cause) });
        }
        self.hub.iter().try_for_each(Hub::check)?;
        let has_local_workers = self.ready_here().next().is_some();
        self.hub.iter_mut().try_for_each(|hub| hub.poll(has_local_workers, &mut self.news))?;
        let mut news = std::mem::take(&mut self.news);
        for Death { worker, cause } in &news.deaths {
            news.notes.extend(
                cause.as_ref().map(|cause| format!("warning: {role} {worker} died: {cause}")),
            );
        }
        Ok(news)
    }

    fn spawn(&self, worker: usize, is_restart: bool) -> Result<Process> {
        // A new ring each time, so that a successor never acts on orders that were given up.
        let orders = self.team.ring(1)?.writer()?;
        let shared = SharedFiles {
            orders: orders.ring().clone(),
            results: self.results.ring().clone(),
            weights: self.team.weights.clone(),
        };
        let briefing = Briefing {
            release: RELEASE.to_owned(),
            lane: worker,
            is_restart,
            job: &self.team.jobs[worker].job,
        };
        let lane = (self.team.timeline.clone(), format!("{} {worker}", self.team.role));
        let mut command = (self.team.command)();
        // A user's program may have threads before it could set them itself.
        command.envs(&self.team.jobs[worker].variables);
        Process::spawn(command, &briefing, &shared, orders, lane)
    }

    /// Lets the other hosts go home. Otherwise they wait for a resume.
    pub(crate) fn conclude(&mut self) {
        self.hub.iter_mut().for_each(|hub| hub.has_ended = true);
    }

    /// Ends this host's workers. What they have committed can still be received.
    pub(crate) fn dismiss(&mut self) {
        // Without its orders and its link, a worker knows that the run is over.
        let processes = self.places.iter_mut().filter_map(|place| std::mem::take(place).process);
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

impl Team<'_> {
    fn ring(&self, lanes: usize) -> Result<Ring> {
        let lane_bytes = lane_bytes(self.record_bytes);
        let options = RingOptions::new().lanes(lanes).lane_bytes(lane_bytes);
        shared::create(&self.folder, lanes * lane_bytes, |folder| {
            Ring::create_unnamed(folder, &options)
        })
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.dismiss();
    }
}
