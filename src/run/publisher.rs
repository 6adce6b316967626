//! Publishing beside the steps. No step waits for it, and the newest version wins.

use std::cmp::Ordering;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Pod;
use crate::error::{Error, Result};
use crate::model::Weights;
use crate::model::step::State;
use crate::model::weights::total_bytes;
use crate::os::lock;
use crate::ring::{Publisher, WeightSlots};
use crate::spmd::Layout;

const DELAY_VARIABLE: &str = "KEEPFED_PUBLISH_DELAY";

/// The weights that one step has made.
#[derive(Clone)]
pub(crate) struct WeightSet {
    pub(crate) number: u64,
    pub(crate) weights: Weights,
}

/// The newest version that has proved finite. Clones share it.
///
/// It takes no memory of its own, since that version is what the next step starts from.
#[derive(Clone)]
pub(super) struct Newest {
    /// `None` once the learner has ended.
    held: Arc<Mutex<Option<NewestVersion>>>,
    changed: Arc<Condvar>,
}

struct NewestVersion {
    version: WeightSet,
    /// The number of a version that is still to come, and who waits for it.
    claim: Option<(u64, Sender<WeightSet>)>,
}

/// Brings one version, however many follow it. It closes empty if the version was gone when it was
/// claimed, or if the learner ends before it comes.
pub(super) type Claimed = Receiver<WeightSet>;

/// The slots that this host's workers and the link read.
pub(super) struct SlotWriter {
    publisher: Publisher,
    layouts: Vec<Layout>,
    pod: Option<Pod>,
    /// For drills: what each publication takes on top of its own time.
    delay: Duration,
}

/// A version that workers can take.
pub(super) struct Publication {
    pub(super) version: u64,
    pub(super) took: Duration,
}

impl WeightSet {
    pub(super) fn of(state: &State) -> Self {
        Self { number: state.version, weights: state.weights.clone() }
    }
}

impl Newest {
    pub(super) fn new(version: WeightSet) -> Self {
        let held = Some(NewestVersion { version, claim: None });
        Self { held: Arc::new(Mutex::new(held)), changed: Arc::default() }
    }

    pub(super) fn replace(&self, newer: WeightSet) {
        if let Some(held) = &mut *lock(&self.held) {
            if let Some((_, claimant)) = held.claim.take_if(|(number, _)| *number == newer.number) {
                let _ = claimant.send(newer.clone());
            }
            held.version = newer;
        }
        self.changed.notify_all();
    }

    pub(super) fn close(&self) {
        *lock(&self.held) = None;
        self.changed.notify_all();
    }

    /// The newest version, once its number is above `than`. `None` if the learner ends first.
    pub(super) fn wait_newer(&self, than: u64) -> Option<WeightSet> {
        let waited = self.changed.wait_while(lock(&self.held), |held| {
            held.as_ref().is_some_and(|held| held.version.number <= than)
        });
        waited.unwrap_or_else(PoisonError::into_inner).as_ref().map(|held| held.version.clone())
    }

    /// Asks for the version `number`. Only one that is still to come can be claimed at a time.
    pub(super) fn claim(&self, number: u64) -> Claimed {
        let (claimant, claim) = channel();
        if let Some(held) = &mut *lock(&self.held) {
            match held.version.number.cmp(&number) {
                Ordering::Less => held.claim = Some((number, claimant)),
                Ordering::Equal => drop(claimant.send(held.version.clone())),
                Ordering::Greater => {}
            }
        }
        claim
    }
}

impl SlotWriter {
    pub(super) fn new(slots: &WeightSlots, layouts: Vec<Layout>, pod: Option<Pod>) -> Result<Self> {
        let seconds = std::env::var(DELAY_VARIABLE).unwrap_or_else(|_| "0".into());
        let delay = seconds.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let delay = delay.ok_or_else(|| Error::invalid("give seconds").at(DELAY_VARIABLE))?;
        Ok(Self { publisher: slots.publisher()?, layouts, pod, delay })
    }

    /// Publishes `version`, or in a pod perhaps a later one of `newest`. `None` if the learner ends first.
    pub(super) fn publish(
        &mut self,
        version: WeightSet,
        newest: &Newest,
    ) -> Result<Option<Publication>> {
        let started = Instant::now();
        let agreed = match &self.pod {
            Some(pod) => pod.agree(version, newest, &self.layouts)?,
            None => Some(version),
        };
        let Some(WeightSet { number, weights }) = agreed else { return Ok(None) };
        let mut draft = self.publisher.reserve(number, total_bytes(&self.layouts))?;
        match &self.pod {
            Some(pod) => pod.take_shards(number, &mut draft)?,
            None => weights.gather(&self.layouts, &mut draft)?,
        }
        std::thread::sleep(self.delay);
        draft.commit();
        Ok(Some(Publication { version: number, took: started.elapsed() }))
    }
}
