//! The learner's queue of steps.
//!
//! Three threads keep the device going from one step straight to the next. The recipe's own packs
//! and uploads a batch. The dispatcher hands it to the plugin, which may return at once or, like
//! the CPU's, only when the step is over. The publisher checks each step and shares its weights.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Pod, shared};
use crate::error::{At, Error, ErrorKind, Result};
use crate::model::Weights;
use crate::model::feed::{Feed, Input};
use crate::model::step::{Queued, State};
use crate::ring::WeightSlots;

/// One step runs and the others wait behind it.
pub(super) const QUEUE_DEPTH: u64 = 3;

/// A step that has ended, and whose weights are published.
pub(crate) struct Step {
    /// The version that it made.
    pub(crate) version: u64,
    /// When the plugin had been handed it, and the step before it had ended.
    pub(crate) started: Instant,
    pub(crate) ended: Instant,
    pub(crate) gradient_norm: f32,
    /// The loss, then its statistics.
    pub(crate) sums: Vec<f32>,
    /// The state after it, if that was asked for.
    pub(crate) snapshot: Option<State>,
}

struct Dispatched {
    queued: Queued,
    at: Instant,
    version: u64,
    weights: Weights,
    snapshot: Option<State>,
}

pub(crate) struct Learner {
    state: Arc<Mutex<State>>,
    /// A pod's followers have none.
    slots: Option<WeightSlots>,
    pod: Option<Pod>,
    submitted: u64,
    published: u64,
    /// Each input, and whether to take a snapshot after it.
    inputs: Option<Sender<(Input, bool)>>,
    steps: Receiver<Result<Step>>,
    threads: Vec<JoinHandle<()>>,
}

impl Learner {
    /// Publishes the weights of `state`. They go to `folder` if shared memory is too small.
    pub(crate) fn new(state: State, folder: &Path, pod: Option<Pod>) -> Result<Self> {
        let slots = shared::slots(folder, state.weights.bytes())?;
        let (mut publisher, others) = (slots.publisher()?, pod.clone());
        let mut learner = Self::publishing(state, move |version, weights| {
            let mut draft = publisher.reserve(version, weights.bytes())?;
            match &others {
                Some(pod) => pod.gather(version, weights, &mut draft)?,
                None => weights.gather(&mut draft)?,
            }
            draft.commit();
            Ok(())
        })?;
        (learner.slots, learner.pod) = (Some(slots), pod);
        Ok(learner)
    }

    /// It hands each version to `publish`, from that of `state` on.
    pub(super) fn publishing(
        state: State,
        mut publish: impl FnMut(u64, &Weights) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let version = state.version;
        publish(version, &state.weights)?;
        let state = Arc::new(Mutex::new(state));
        let (inputs, waiting) = channel::<(Input, bool)>();
        // A dispatched step takes the memory for its weights at once. With no room in this channel,
        // only one waits on the device, and the planner counts that copy.
        let ((dispatched, running), (finished, steps)) = (sync_channel(0), channel());
        let shared_state = Arc::clone(&state);
        let dispatcher =
            std::thread::Builder::new().name("dispatcher".into()).spawn(move || {
                for (input, snapshot) in waiting {
                    let state = &mut *shared_state.lock().unwrap_or_else(PoisonError::into_inner);
                    let step = dispatch(state, &input, snapshot);
                    let has_failed = step.is_err();
                    if dispatched.send(step).is_err() || has_failed {
                        return;
                    }
                }
            })?;
        let publisher = std::thread::Builder::new().name("publisher".into()).spawn(move || {
            let mut last_end = None;
            for step in running {
                let step = step.and_then(|step| finish(step, last_end, &mut publish));
                last_end = step.as_ref().ok().map(|step| step.ended);
                // Nothing that follows a failed step is published.
                if finished.send(step).is_err() || last_end.is_none() {
                    return;
                }
            }
        })?;
        let (inputs, threads) = (Some(inputs), vec![dispatcher, publisher]);
        Ok(Self {
            state,
            slots: None,
            pod: None,
            submitted: version,
            published: version,
            inputs,
            steps,
            threads,
        })
    }

    /// The state of the published version. No step may be queued.
    pub(crate) fn snapshot(&self) -> State {
        assert!(self.is_idle(), "a queued step may yet turn out not to be finite");
        self.state.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn pod(&self) -> Option<&Pod> {
        self.pod.as_ref()
    }

    pub(crate) fn slots(&self) -> &WeightSlots {
        self.slots.as_ref().expect("the learner that publishes")
    }

    /// Copies the newest published weights into `bytes`, and returns their version.
    pub(crate) fn read_published(&self, bytes: &mut [u8]) -> Result<u64> {
        let version = self.slots().read_newer(None, bytes, Duration::from_secs(60))?;
        let late = || Error::new(ErrorKind::Training, "the weights change faster than they copy");
        version.map(|version| version.number).ok_or_else(late)
    }

    /// The version that the next submitted step will start from.
    pub(crate) fn submitted(&self) -> u64 {
        self.submitted
    }

    /// The newest version that workers can take.
    pub(crate) fn published(&self) -> u64 {
        self.published
    }

    pub(crate) fn has_room(&self) -> bool {
        self.submitted - self.published < QUEUE_DEPTH
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.submitted == self.published
    }

    /// Queues a step. With `snapshot`, it comes back with the state that it made.
    pub(crate) fn submit(&mut self, feed: &Feed, snapshot: bool) -> Result<()> {
        self.pod.iter().try_for_each(|pod| pod.order_step(self.submitted, feed, snapshot))?;
        self.queue(feed.upload()?, snapshot);
        Ok(())
    }

    pub(super) fn queue(&mut self, input: Input, snapshot: bool) {
        self.submitted += 1;
        // If the other threads have stopped, `finished` says why.
        let _ = self.inputs.as_ref().expect("open until the drop").send((input, snapshot));
    }

    /// The oldest queued step, if it ends within `timeout`.
    pub(crate) fn finished(&mut self, timeout: Duration) -> Result<Option<Step>> {
        match self.steps.recv_timeout(timeout) {
            Ok(step) => {
                let step = step?;
                self.published = step.version;
                Ok(Some(step))
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(Error::new(ErrorKind::Training, "the learner has stopped after a failure"))
            }
        }
    }
}

impl Drop for Learner {
    fn drop(&mut self) {
        // A process that exits during a step would race the plugin's destructors.
        self.inputs = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn dispatch(state: &mut State, input: &Input, snapshot: bool) -> Result<Dispatched> {
    let (version, at) = (state.version + 1, Instant::now());
    let queued = state.advance(input).at(format_args!("step {version}"))?;
    let (weights, snapshot) = (state.weights.clone(), snapshot.then(|| state.clone()));
    Ok(Dispatched { queued, at, version, weights, snapshot })
}

fn finish(
    step: Dispatched,
    last_end: Option<Instant>,
    publish: impl FnOnce(u64, &Weights) -> Result<()>,
) -> Result<Step> {
    let Dispatched { queued, at, version, weights, snapshot } = step;
    let ended = queued.completion.wait().at(format_args!("step {version}"))?;
    let mut sums = queued.sums.to_vec::<f32>()?;
    let [weight_norm, gradient_norm] = [sums.remove(0), sums.remove(0)];
    let loss = sums[0];
    if ![loss, gradient_norm, weight_norm].iter().all(|value| value.is_finite()) {
        let message = format!(
            "step {version} is not finite (loss {loss}, gradient norm {gradient_norm}, weight norm \
             {weight_norm}), so its weights were neither used nor saved; lower optimizer.learning_rate"
        );
        return Err(Error::new(ErrorKind::NotFinite, message));
    }
    publish(version, &weights)?;
    let started = last_end.map_or(at, |last| last.max(at)).min(ended);
    Ok(Step { version, started, ended, gradient_norm, sums, snapshot })
}
