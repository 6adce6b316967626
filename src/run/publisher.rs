//! Publishing beside the steps. No step waits for it, and the newest version wins.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Pod;
use crate::error::{Error, Result};
use crate::model::Weights;
use crate::model::step::State;
use crate::model::weights::total_bytes;
use crate::ring::{Publisher, WeightSlots};
use crate::spmd::Layout;

const DELAY_VARIABLE: &str = "KEEPFED_PUBLISH_DELAY";

/// The weights that one step has made.
#[derive(Clone)]
pub(super) struct Version {
    pub(super) number: u64,
    pub(super) made: Instant,
    pub(super) weights: Weights,
}

/// A version that has been published, and that no longer holds its weights.
pub(super) struct Publication {
    pub(super) version: u64,
    pub(super) made: Instant,
}

/// The newest version that has proved finite. Clones share it.
///
/// It takes no memory of its own, since that version is what the next step starts from.
#[derive(Clone)]
pub(super) struct Newest(Arc<Shared>);

struct Shared {
    /// `None` once the learner has ended.
    version: Mutex<Option<Version>>,
    changed: Condvar,
}

/// Where versions go.
pub(super) trait Outlet: Send + 'static {
    /// Publishes a version from the number `least` on, once there is one.
    /// If it has published none, it is asked again unless the learner has ended.
    fn publish(&mut self, newest: &Newest, least: u64) -> Result<Option<Publication>>;
}

impl Version {
    pub(super) fn of(state: &State) -> Self {
        Self { number: state.version, made: Instant::now(), weights: state.weights.clone() }
    }

    pub(super) fn published(self) -> Publication {
        Publication { version: self.number, made: self.made }
    }
}

impl Newest {
    pub(super) fn new(first: Version) -> Self {
        Self(Arc::new(Shared { version: Mutex::new(Some(first)), changed: Condvar::new() }))
    }

    pub(super) fn replace(&self, newer: Version) {
        self.lock().iter_mut().for_each(|version| *version = newer.clone());
        self.0.changed.notify_all();
    }

    pub(super) fn close(&self) {
        *self.lock() = None;
        self.0.changed.notify_all();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.lock().is_none()
    }

    /// The newest version, once its number is at least `least`. `None` if the learner ends first.
    pub(super) fn wait_for(&self, least: u64) -> Option<Version> {
        let is_older = |it: &mut Option<Version>| it.as_ref().is_some_and(|it| it.number < least);
        let waited = self.0.changed.wait_while(self.lock(), is_older);
        waited.unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Version>> {
        self.0.version.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The slots that this host's workers and the link read.
pub(super) struct SlotOutlet {
    publisher: Publisher,
    layouts: Vec<Layout>,
    pod: Option<Pod>,
    rounds: u64,
    /// For drills: what each publication takes on top of its own time.
    delay: Duration,
}

impl SlotOutlet {
    pub(super) fn new(slots: &WeightSlots, layouts: Vec<Layout>, pod: Option<Pod>) -> Result<Self> {
        let seconds = std::env::var(DELAY_VARIABLE).unwrap_or_else(|_| "0".into());
        let delay = seconds.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let delay = delay.ok_or_else(|| Error::invalid("give seconds").at(DELAY_VARIABLE))?;
        Ok(Self { publisher: slots.publisher()?, layouts, pod, rounds: 0, delay })
    }
}

impl Outlet for SlotOutlet {
    fn publish(&mut self, newest: &Newest, mut least: u64) -> Result<Option<Publication>> {
        while let Some(version) = newest.wait_for(least) {
            let mut draft = self.publisher.reserve(version.number, total_bytes(&self.layouts))?;
            let is_whole = match &self.pod {
                Some(pod) => pod.gather(self.rounds, &version, &self.layouts, &mut draft)?,
                None => version.weights.gather(&self.layouts, &mut draft).map(|()| true)?,
            };
            self.rounds += 1;
            if is_whole {
                std::thread::sleep(self.delay);
                draft.commit();
                return Ok(Some(version.published()));
            }
            least = version.number + 1;
        }
        Ok(None)
    }
}
