//! A worker process's end of its link to the learner.
//!
//! Its standard input is a socket. That brings its [`Briefing`] in a [`Handover`], carries [`Notice`]s
//! back, and closes when the learner ends, however that happens. Unlike a pipe it raises no SIGPIPE,
//! and it leaves standard output to the worker. All else goes through shared memory.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::RecipeJob;
use super::handover::Handover;
use super::publisher::WeightSet;
use super::timeline::{Meter, Stretch};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::model::Weights;
use crate::model::weights::Transit;
use crate::ring::{self, Reader, WeightSlots, Writer};
use crate::spmd::Devices;

/// How long one wait on the learner lasts before it is tried again.
const LEARNER_WAIT: Duration = Duration::from_secs(1);
/// The least time between two signs of life.
const HEARTBEAT: Duration = Duration::from_millis(250);

/// A learner sends the briefing at once, so a socket that is silent for this long is not its.
const BRIEFING_WAIT: Duration = Duration::from_secs(30);

pub(super) const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The part of a briefing that every release understands.
#[derive(Deserialize)]
struct BriefingRelease {
    release: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Briefing<T> {
    pub(super) release: String,
    pub(super) lane: usize,
    pub(super) is_restart: bool,
    pub(super) job: T,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    /// The worker has warmed up, and has compiled this many programs so far.
    Ready(u64),
    /// How it has spent the time since the last of these.
    Spent(Stretch),
    /// It has nothing else to say, and is not stuck.
    Alive,
    Failed(String),
    /// The weights are at fault, so a restart would not help.
    NotFinite(String),
}

impl Notice {
    fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::NotFinite => Self::NotFinite(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }

    fn send(&self, mut link: &UnixStream) {
        // A learner that is gone is noticed by its orders.
        let _ = link.write_all(format!("{}\n", serde_json::json!(self)).as_bytes());
    }
}

pub(crate) struct Worker {
    link: UnixStream,
    orders: Reader,
    results: Writer,
    slots: WeightSlots,
    weights: Option<WeightSet>,
    compiles: Option<u64>,
    meter: Option<Meter>,
    /// When the learner was last seen alive.
    checked: Instant,
    last_beat: Instant,
}

impl Worker {
    /// Reads the briefing and runs `work` on its job. A failure is sent to the learner too.
    ///
    /// With `orphaned`, the process is keepfed's alone: it gets the plugin's variables, and ends
    /// through that function as soon as its learner is gone.
    pub(crate) fn serve<J: RecipeJob, R>(
        orphaned: Option<fn() -> !>,
        work: impl FnOnce(Self, J) -> Result<R>,
    ) -> Result<R> {
        static HAS_SERVED: AtomicBool = AtomicBool::new(false);
        let link = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from);
        let link = link.and_then(|link| link.local_addr().map(|_| link)).map_err(no_briefing)?;
        ensure!(!HAS_SERVED.swap(true, Relaxed), "a process can join its learner only once");
        let attempt = || {
            link.set_read_timeout(Some(BRIEFING_WAIT))?;
            let handover = Handover::receive(&link).map_err(no_briefing)?;
            link.set_read_timeout(None)?;
            let BriefingRelease { release } =
                serde_json::from_str(&handover.line).map_err(no_briefing)?;
            let mut briefing: Briefing<J> = serde_json::from_str(&handover.line).map_err(|error| {
                Error::invalid(format!(
                    "this worker has keepfed {RELEASE}, and cannot follow a learner of {release}: {error}"
                ))
            })?;
            let shared = handover.open()?;
            let worker = Self {
                link: link.try_clone()?,
                orders: shared.orders.reader()?,
                results: shared.results.writer_on(briefing.lane)?,
                slots: shared.weights,
                weights: None,
                compiles: None,
                meter: None,
                checked: Instant::now(),
                last_beat: Instant::now(),
            };
            let device = briefing.job.device();
            if let Some(orphaned) = orphaned {
                device.apply_environment()?;
                Self::watch_parent(orphaned)?;
            }
            // A device may have been the death of this worker's forerunner.
            if briefing.is_restart
                && let Some((moved, _)) = device.around_failures()?
            {
                *device = moved;
            }
            work(worker, briefing.job)
        };
        attempt().inspect_err(|error| Notice::of(error).send(&link))
    }

    /// Tells the learner why this worker is about to end.
    pub(crate) fn complain(&self, error: &Error) {
        Notice::of(error).send(&self.link);
    }

    /// Calls `orphaned`, on a thread of its own, as soon as the process that started this one is gone.
    pub(crate) fn watch_parent(orphaned: fn() -> !) -> Result<()> {
        std::thread::Builder::new().name("lifeline".into()).spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            orphaned()
        })?;
        Ok(())
    }

    /// Tells the learner that this worker is ready, and later of any program compiled since.
    pub(crate) fn report(&mut self, devices: &Devices) {
        let compiles = devices.client().compiles();
        if self.compiles.replace(compiles) != Some(compiles) {
            Notice::Ready(compiles).send(&self.link);
        }
    }

    /// Gives a sign of life. It comes from the working thread, so that it stops when that hangs.
    pub(crate) fn beat(&mut self) {
        if self.last_beat.elapsed() >= HEARTBEAT {
            Notice::Alive.send(&self.link);
            self.last_beat = Instant::now();
        }
    }

    /// The orders that have come, or that come within `timeout`.
    pub(crate) fn orders<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<Vec<T>> {
        self.orders_with(timeout, |order| serde_json::from_slice(order).ok())
    }

    pub(crate) fn orders_with<T>(
        &mut self,
        timeout: Duration,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<T>> {
        let asked = Instant::now();
        let records = self.orders.read(timeout)?;
        let now = Instant::now();
        let orders: Vec<_> = records.map(|record| decode(record.ok()?.bytes())).collect();
        self.orders.acknowledge()?;
        if orders.iter().any(Option::is_none) {
            // No result is empty, so the learner counts this as damage, and orders the work again.
            self.send(&[])?;
        }
        let stretch = self.meter.get_or_insert(Meter::new(asked)).advance(now - asked, now);
        // Asking is a system call, and this runs between any two calls of the device.
        if now - self.checked >= Duration::from_millis(20) {
            check_learner(&self.orders)?;
            self.checked = now;
        }
        stretch.into_iter().for_each(|stretch| Notice::Spent(stretch).send(&self.link));
        Ok(orders.into_iter().flatten().collect())
    }

    /// Commits a result, waiting while the lane is full.
    pub(crate) fn send(&mut self, record: &[u8]) -> Result<()> {
        loop {
            match self.results.write(record, LEARNER_WAIT) {
                Err(ring::Error::Full) => check_learner(&self.orders)?,
                written => return Ok(written?),
            }
            self.beat();
        }
    }

    /// The newest published weights.
    pub(crate) fn weights(&mut self, devices: &Devices, transit: &Transit) -> Result<&WeightSet> {
        let newest = self.slots.newest()?;
        // The old ones go first, so the devices never hold two versions.
        self.weights.take_if(|version| Some(version.number) < newest);
        while self.weights.is_none() {
            check_learner(&self.orders)?;
            self.beat();
            let Some(held) = self.slots.hold(None, LEARNER_WAIT)? else { continue };
            let version = held.version();
            let mut is_whole = true;
            let weights = Weights::scatter(devices, transit, version.len, |offset, run| {
                is_whole = held.copy(offset, run)?;
                ensure!(is_whole, "the learner has written over this version");
                Ok(())
            });
            if is_whole {
                self.weights = Some(WeightSet { number: version.number, weights: weights? });
            }
        }
        Ok(self.weights.as_ref().expect("the loop ends with weights"))
    }
}

/// The learner holds the writer of the `orders` for as long as it wants this worker.
fn check_learner(orders: &Reader) -> Result<()> {
    match orders.ring().writer_alive(0)? {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Interrupted, "the learner has ended")),
    }
}

fn no_briefing(cause: impl Display) -> Error {
    Error::invalid(format!(
        "a learner starts its workers itself, and this one got no briefing ({cause})"
    ))
}
