//! The learner's queue of steps.
//!
//! Four threads keep the device going from one step straight to the next. The recipe's own packs
//! and uploads a batch. The dispatcher hands it to the plugin, which may hold the caller up for
//! as long as a step takes. The checker sees that the step is finite. The publisher
//! shares the newest weights whenever it is free, and skips the versions that it had no time for.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::publisher::{Newest, Publication, SlotWriter, WeightSet};
use super::{JoinedThread, Pod, Service, shared};
use crate::error::{At, Error, ErrorKind, Result};
use crate::model::Weights;
use crate::model::feed::{Feed, Input};
use crate::model::step::{Queued, State};
use crate::model::weights::total_bytes;
use crate::os::lock;
use crate::ring::WeightSlots;
use crate::spmd::Layout;

/// One step runs and the others wait behind it.
pub(super) const QUEUE_DEPTH: u64 = 3;

/// On the CPU plugin, a step on more bytes of weights is not queued behind another. It would take
/// memory before the older one had given any back, and it is too long to gain from the head start.
const MOST_QUEUED_HOST_BYTES: usize = 32 << 20;

/// As [`SlotWriter::publish`].
type Publish = dyn FnMut(WeightSet, &Newest) -> Result<Option<Publication>> + Send;

type Reporter = Sender<StepEvent>;

/// A step that has ended, and has proved finite.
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

struct StepOrder {
    input: Input,
    /// Whether to take a snapshot after the step.
    snapshot: bool,
}

struct Dispatched {
    queued: Queued,
    at: Instant,
    version: u64,
    weights: Weights,
    snapshot: Option<State>,
}

enum StepEvent {
    Ended(Step),
    /// It comes after the end of the step that made this version.
    Published(Publication),
    /// The publisher has ended. The steps are sound all the same.
    Unpublished(Error),
    /// A step has failed, and none follows it.
    Failed(Error),
}

pub(crate) struct Learner {
    /// The threads end first: a process that exits during a step would race the plugin's destructors.
    dispatcher: Service<StepOrder>,
    threads: Vec<JoinedThread>,
    state: Arc<Mutex<State>>,
    newest: Newest,
    /// Only a learner with workers has slots.
    slots: Option<WeightSlots>,
    pod: Option<Pod>,
    submitted: u64,
    completed: u64,
    published: Publication,
    publishing_failure: Option<Error>,
    events: Receiver<StepEvent>,
}

impl Learner {
    /// Publishes the weights of `state` and of later steps in `layouts`. They go to `folder` if
    /// shared memory is too small.
    pub(crate) fn new(
        state: State,
        layouts: Vec<Layout>,
        folder: &Path,
        pod: Option<Pod>,
    ) -> Result<Self> {
        let slots = shared::slots(folder, total_bytes(&layouts))?;
        let mut writer = SlotWriter::new(&slots, layouts, pod.clone())?;
        writer.publish(WeightSet::of(&state), &Newest::new(WeightSet::of(&state)))?;
        let publish = move |version, newest: &Newest| writer.publish(version, newest);
        let mut learner = Self::start(state, Some(Box::new(publish)))?;
        learner.slots = Some(slots);
        learner.pod = pod;
        Ok(learner)
    }

    /// A learner whose weights nobody takes.
    pub(crate) fn alone(state: State) -> Result<Self> {
        Self::start(state, None)
    }

    /// `publish` gets versions after that of `state`.
    fn start(state: State, publish: Option<Box<Publish>>) -> Result<Self> {
        let version = state.version;
        let (reporter, events) = channel();
        // A dispatched step takes the memory for its weights at once. With no room in this channel,
        // only one waits on the device, and the planner counts that copy.
        let (dispatched, running) = sync_channel(0);
        let newest = Newest::new(WeightSet::of(&state));
        let state = Arc::new(Mutex::new(state));
        let stepped = Arc::clone(&state);
        let checked = newest.clone();
        let dispatch = move |orders| dispatch_all(&stepped, orders, &dispatched, &checked);
        let mut learner = Self {
            dispatcher: Service::spawn("dispatcher", dispatch)?,
            threads: Vec::new(),
            state,
            newest: newest.clone(),
            slots: None,
            pod: None,
            submitted: version,
            completed: version,
            published: Publication { version, took: Duration::ZERO },
            publishing_failure: None,
            events,
        };
        if let Some(publish) = publish {
            let newest = newest.clone();
            let reporter = reporter.clone();
            let publish = move || publish_all(publish, &newest, version, &reporter);
            learner.threads.push(JoinedThread::spawn("publisher", publish)?);
        }
        let check = move || check_all(running, &newest, &reporter);
        learner.threads.push(JoinedThread::spawn("checker", check)?);
        Ok(learner)
    }

    /// The state of the completed version. No step may be queued.
    pub(crate) fn snapshot(&self) -> State {
        assert!(self.is_idle(), "a queued step may yet turn out not to be finite");
        lock(&self.state).clone()
    }

    pub(super) fn newest(&self) -> &Newest {
        &self.newest
    }

    pub(super) fn pod(&self) -> Option<&Pod> {
        self.pod.as_ref()
    }

    pub(crate) fn slots(&self) -> &WeightSlots {
        self.slots.as_ref().expect("the learner that publishes")
    }

    /// The version that the next submitted step will start from.
    pub(crate) fn submitted(&self) -> u64 {
        self.submitted
    }

    /// The version that the last step to end has made.
    pub(crate) fn completed(&self) -> u64 {
        self.completed
    }

    /// The newest version that workers can take.
    pub(crate) fn published(&self) -> u64 {
        self.published.version
    }

    /// How long the last publication took.
    pub(super) fn publishing_time(&self) -> Duration {
        self.published.took
    }

    /// Fails if workers will get no further version.
    pub(super) fn check_publishing(&self) -> Result<()> {
        self.publishing_failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.submitted - self.completed < QUEUE_DEPTH
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.submitted == self.completed
    }

    /// Whether a step will end, or workers will get a version, with no further order.
    pub(super) fn expects_news(&self) -> bool {
        !self.is_idle() || self.slots.is_some() && self.published() < self.completed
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
        self.dispatcher.send(StepOrder { input, snapshot });
    }

    /// The oldest queued step, if it ends within `timeout`. A publication cuts the wait short.
    pub(crate) fn finished(&mut self, mut timeout: Duration) -> Result<Option<Step>> {
        loop {
            match self.events.recv_timeout(timeout) {
                Err(RecvTimeoutError::Timeout) => return Ok(None),
                Err(RecvTimeoutError::Disconnected) => {
                    let message = "the learner has stopped after a failure";
                    return Err(Error::new(ErrorKind::Training, message));
                }
                Ok(StepEvent::Failed(error)) => return Err(error),
                Ok(StepEvent::Ended(step)) => {
                    self.completed = step.version;
                    return Ok(Some(step));
                }
                Ok(StepEvent::Unpublished(error)) => {
                    self.publishing_failure = Some(error);
                    return Ok(None);
                }
                Ok(StepEvent::Published(publication)) => {
                    self.published = publication;
                    timeout = Duration::ZERO;
                }
            }
        }
    }
}

impl Drop for Learner {
    fn drop(&mut self) {
        self.newest.close();
    }
}

fn dispatch_all(
    state: &Mutex<State>,
    orders: Receiver<StepOrder>,
    dispatched: &SyncSender<Result<Dispatched>>,
    newest: &Newest,
) {
    let bytes: usize = lock(state).weights.trained.iter().map(|it| it.shape().bytes()).sum();
    for StepOrder { input, snapshot } in orders {
        let mut state = lock(state);
        let version = state.version + 1;
        let at = Instant::now();
        let step = state.advance(&input).at(format_args!("step {version}")).map(|queued| {
            let snapshot = snapshot.then(|| state.clone());
            Dispatched { queued, at, version, weights: state.weights.clone(), snapshot }
        });
        drop(state);
        let has_failed = step.is_err();
        if dispatched.send(step).is_err() || has_failed {
            return;
        }
        if input.is_on_host() && bytes > MOST_QUEUED_HOST_BYTES {
            newest.wait_newer(version - 1);
        }
    }
}

/// Nothing that follows a failed step is published.
fn check_all(running: Receiver<Result<Dispatched>>, newest: &Newest, events: &Reporter) {
    let mut last_end = None;
    for step in running {
        match step.and_then(|step| check(step, last_end)) {
            Ok((step, weights)) => {
                let version = WeightSet { number: step.version, weights };
                last_end = Some(step.ended);
                let _ = events.send(StepEvent::Ended(step));
                newest.replace(version);
            }
            Err(error) => {
                let _ = events.send(StepEvent::Failed(error));
                break;
            }
        }
    }
    // The publisher ends too, so that nobody waits for an event that cannot come.
    newest.close();
}

fn check(step: Dispatched, last_end: Option<Instant>) -> Result<(Step, Weights)> {
    let Dispatched { queued, at, version, weights, snapshot } = step;
    let ended = queued.completion.wait().at(format_args!("step {version}"))?;
    let mut sums = queued.sums.to_vec::<f32>()?;
    let weight_norm = sums.remove(0);
    let gradient_norm = sums.remove(0);
    let loss = sums[0];
    if ![loss, gradient_norm, weight_norm].iter().all(|value| value.is_finite()) {
        let message = format!(
            "step {version} is not finite (loss {loss}, gradient norm {gradient_norm}, weight norm \
             {weight_norm}), so its weights were neither used nor saved; lower optimizer.learning_rate"
        );
        return Err(Error::new(ErrorKind::NotFinite, message));
    }
    let started = last_end.map_or(at, |last| last.max(at)).min(ended);
    Ok((Step { version, started, ended, gradient_norm, sums, snapshot }, weights))
}

fn publish_all(mut publish: Box<Publish>, newest: &Newest, mut last: u64, events: &Reporter) {
    while let Some(version) = newest.wait_newer(last) {
        let publication = match publish(version, newest).at("publishing the weights") {
            Ok(Some(publication)) => publication,
            Ok(None) => return,
            Err(error) => return drop(events.send(StepEvent::Unpublished(error))),
        };
        last = publication.version;
        let _ = events.send(StepEvent::Published(publication));
    }
}

#[cfg(test)]
mod tests;
