//! The learner's queue of steps.
//!
//! Four threads keep the device going from one step straight to the next. The recipe's own packs
//! and uploads a batch. The dispatcher hands it to the plugin, which may return at once or, like
//! the CPU's, only when the step is over. The checker sees that the step is finite. The publisher
//! shares the newest weights whenever it is free, and skips the versions that it had no time for.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::publisher::{Newest, Outlet, Publication, Version};
use super::{Pod, shared};
use crate::error::{At, Error, ErrorKind, Result};
use crate::model::Weights;
use crate::model::feed::{Feed, Input};
use crate::model::step::{Queued, State};
use crate::model::weights::total_bytes;
use crate::ring::WeightSlots;
use crate::spmd::Layout;

/// One step runs and the others wait behind it.
pub(super) const QUEUE_DEPTH: u64 = 3;

/// As [`Outlet::publish`].
type Publish = dyn FnMut(Version, &Newest) -> Result<Option<Publication>> + Send;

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

struct Order {
    input: Input,
    /// Whether to take a snapshot after it.
    snapshot: bool,
}

struct Dispatched {
    queued: Queued,
    at: Instant,
    version: u64,
    weights: Weights,
    snapshot: Option<State>,
}

enum News {
    Ended(Step),
    /// It comes after the end of the step that made this version.
    Published(Publication),
    /// The publisher has ended. The steps are sound all the same.
    Unpublished(Error),
}

pub(crate) struct Learner {
    state: Arc<Mutex<State>>,
    newest: Newest,
    /// Only a learner that has workers has them.
    slots: Option<WeightSlots>,
    pod: Option<Pod>,
    submitted: u64,
    completed: u64,
    published: u64,
    publishing_time: Duration,
    publishing_failure: Option<Error>,
    orders: Option<Sender<Order>>,
    news: Receiver<Result<News>>,
    threads: Vec<JoinHandle<()>>,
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
        let mut outlet = Outlet::new(&slots, layouts, pod.clone())?;
        outlet.publish(Version::of(&state), &Newest::new(Version::of(&state)))?;
        let publish = move |version, newest: &Newest| outlet.publish(version, newest);
        let mut learner = Self::start(state, Some(Box::new(publish)))?;
        learner.slots = Some(slots);
        learner.pod = pod;
        Ok(learner)
    }

    /// One whose weights nobody takes.
    pub(crate) fn alone(state: State) -> Result<Self> {
        Self::start(state, None)
    }

    /// `publish` gets versions after that of `state`.
    fn start(state: State, publish: Option<Box<Publish>>) -> Result<Self> {
        let version = state.version;
        let (orders, ordered) = channel();
        let (reporter, news) = channel();
        // A dispatched step takes the memory for its weights at once. With no room in this channel,
        // only one waits on the device, and the planner counts that copy.
        let (dispatched, running) = sync_channel(0);
        let mut learner = Self {
            newest: Newest::new(Version::of(&state)),
            state: Arc::new(Mutex::new(state)),
            slots: None,
            pod: None,
            submitted: version,
            completed: version,
            published: version,
            publishing_time: Duration::ZERO,
            publishing_failure: None,
            orders: Some(orders),
            news,
            threads: Vec::new(),
        };
        let state = Arc::clone(&learner.state);
        learner.spawn("dispatcher", move || dispatch_all(&state, ordered, &dispatched))?;
        if let Some(publish) = publish {
            let newest = learner.newest.clone();
            let reporter = reporter.clone();
            learner
                .spawn("publisher", move || publish_all(publish, &newest, version, &reporter))?;
        }
        let newest = learner.newest.clone();
        learner.spawn("checker", move || check_all(running, &newest, &reporter))?;
        Ok(learner)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads.push(thread::Builder::new().name(name.into()).spawn(work)?);
        Ok(())
    }

    /// The state of the completed version. No step may be queued.
    pub(crate) fn snapshot(&self) -> State {
        assert!(self.is_idle(), "a queued step may yet turn out not to be finite");
        self.state.lock().unwrap_or_else(PoisonError::into_inner).clone()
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
        self.published
    }

    /// How long the last publication took.
    pub(super) fn publishing_time(&self) -> Duration {
        self.publishing_time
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
        !self.is_idle() || self.slots.is_some() && self.published < self.completed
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
        let _ = self.orders.as_ref().expect("open until the drop").send(Order { input, snapshot });
    }

    /// The oldest queued step, if it ends within `timeout`. A publication cuts the wait short.
    pub(crate) fn finished(&mut self, mut timeout: Duration) -> Result<Option<Step>> {
        loop {
            let news = match self.news.recv_timeout(timeout) {
                Ok(news) => news,
                Err(RecvTimeoutError::Timeout) => return Ok(None),
                Err(RecvTimeoutError::Disconnected) => {
                    Err(Error::new(ErrorKind::Training, "the learner has stopped after a failure"))
                }
            };
            match news? {
                News::Ended(step) => {
                    self.completed = step.version;
                    return Ok(Some(step));
                }
                News::Unpublished(error) => {
                    self.publishing_failure = Some(error);
                    return Ok(None);
                }
                News::Published(Publication { version, took }) => {
                    self.published = version;
                    self.publishing_time = took;
                    timeout = Duration::ZERO;
                }
            }
        }
    }
}

impl Drop for Learner {
    fn drop(&mut self) {
        // A process that exits during a step would race the plugin's destructors.
        self.orders = None;
        self.newest.close();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn dispatch_all(
    state: &Mutex<State>,
    orders: Receiver<Order>,
    dispatched: &SyncSender<Result<Dispatched>>,
) {
    for order in orders {
        let step = dispatch(&mut state.lock().unwrap_or_else(PoisonError::into_inner), &order);
        let has_failed = step.is_err();
        if dispatched.send(step).is_err() || has_failed {
            return;
        }
    }
}

fn dispatch(state: &mut State, order: &Order) -> Result<Dispatched> {
    let version = state.version + 1;
    let at = Instant::now();
    let queued = state.advance(&order.input).at(format_args!("step {version}"))?;
    let weights = state.weights.clone();
    let snapshot = order.snapshot.then(|| state.clone());
    Ok(Dispatched { queued, at, version, weights, snapshot })
}

/// Nothing that follows a failed step is published.
fn check_all(running: Receiver<Result<Dispatched>>, newest: &Newest, news: &Sender<Result<News>>) {
    let mut last_end = None;
    for step in running {
        match step.and_then(|step| check(step, last_end)) {
            Ok((step, weights)) => {
                let version = Version { number: step.version, weights };
                last_end = Some(step.ended);
                let _ = news.send(Ok(News::Ended(step)));
                newest.replace(version);
            }
            Err(error) => {
                let _ = news.send(Err(error));
                break;
            }
        }
    }
    // The publisher ends too, so that nobody waits for news that cannot come.
    newest.close();
}

fn check(step: Dispatched, last_end: Option<Instant>) -> Result<(Step, Weights)> {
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
    let started = last_end.map_or(at, |last| last.max(at)).min(ended);
    Ok((Step { version, started, ended, gradient_norm, sums, snapshot }, weights))
}

fn publish_all(
    mut publish: Box<Publish>,
    newest: &Newest,
    mut last: u64,
    news: &Sender<Result<News>>,
) {
    while let Some(version) = newest.wait_newer(last) {
        match publish(version, newest) {
            Ok(Some(publication)) => {
                last = publication.version;
                let _ = news.send(Ok(News::Published(publication)));
            }
            Ok(None) => return,
            Err(error) => {
                return drop(news.send(Ok(News::Unpublished(error.at("publishing the weights")))));
            }
        }
    }
}

#[cfg(test)]
mod tests;
