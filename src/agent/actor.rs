//! An actor process: it plays the groups that it is ordered to, with the newest weights.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::job::Job;
use super::order::Order;
use super::player::Player;
use super::tasks::{self, Mail, Reply, Turn};
use super::{Task, planning};
use crate::error::{At, Error, Result, ensure};
use crate::model::weights::Transit;
use crate::model::{Architecture, Weights};
use crate::run::Worker;
use crate::spmd::Devices;

/// An idle actor looks this often whether its learner is gone. An order wakes it at once.
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// The environment that the actor's own program brings, if it brings one.
#[cfg(feature = "text")]
pub(super) type Given = Option<Box<dyn super::environment::Environment>>;
#[cfg(not(feature = "text"))]
pub(super) type Given = Option<std::convert::Infallible>;

/// Runs this process as an actor of the learner that started it. It returns only with an error,
/// which the learner has been told. When the learner is gone, it calls `orphaned` to end the process.
/// That should be `_exit` or `abort`: `exit` runs the plugin's destructors under threads that use it.
pub fn act(orphaned: fn() -> !) -> Result<()> {
    serve(None, orphaned)
}

/// As [`act`], in an environment of your own. The run's task must be `environment`.
#[cfg(feature = "text")]
pub fn act_in(
    environment: impl super::environment::Environment + 'static,
    orphaned: fn() -> !,
) -> Result<()> {
    serve(Some(Box::new(environment)), orphaned)
}

fn serve(given: Given, orphaned: fn() -> !) -> Result<()> {
    Worker::serve(|worker, job: Job| {
        ensure!(
            given.is_none() || job.settings.task == Task::Environment,
            "this actor has an environment of its own: set task = \"environment\""
        );
        job.settings.actors.device.apply_environment()?;
        Worker::watch_parent(orphaned)?;
        Actor::new(worker, job, given)?.play(Duration::MAX)?;
        Err(Error::invalid("the task `own` needs an actor of your own: set actors.command"))
    })
}

/// What an actor needs from the program that it is in, under [`Task::Own`].
pub(crate) enum Request<'a> {
    /// The tokens that this group's episodes start with.
    Prompt(&'a Order),
    /// A reply to this turn, which may take its time.
    Turn(Turn<'a>),
}

pub(crate) struct Actor {
    worker: Worker,
    devices: Devices,
    architecture: Architecture,
    transit: Transit,
    /// The model under an adapter.
    base: Weights,
    player: Player,
    orders: VecDeque<Order>,
    is_own: bool,
    mail: Rc<RefCell<Mail>>,
    /// The order whose prompt has been asked for.
    unprompted: Option<Order>,
    /// By episode: whether its turn has been handed out and has had no reply.
    awaits_reply: Vec<bool>,
}

impl Actor {
    /// Joins the learner that started this process, and compiles the sampler.
    pub(crate) fn attach() -> Result<Self> {
        Worker::serve(|worker, job| Self::new(worker, job, None))
    }

    fn new(worker: Worker, job: Job, given: Given) -> Result<Self> {
        let Job { mut settings, config, model, adapted, published, restart } = job;
        settings.settle_sampler();
        worker.avoid_failures(&mut settings.actors.device)?;
        let (mut architecture, (lora, base)) =
            (Architecture::from_config(config)?, adapted.unzip());
        (architecture.lora, architecture.has_value_head) =
            (lora, settings.loss.method().has_value_head());
        let devices = planning::open_actor(&settings, &architecture).at("actors.device")?;
        let mail = Rc::default();
        let counterpart = tasks::open(&settings, &architecture, model.as_deref(), &mail, given)?;
        let precision = settings.actors.sampler.precision;
        let base = base.map(|folder| Weights::load_as(precision, &devices, &architecture, &folder));
        let base = base.transpose()?;
        Ok(Self {
            transit: Transit::new(
                &architecture.parameters(devices.mesh())?.trained,
                published,
                precision,
            ),
            base: base.unwrap_or_else(|| Weights::new(Vec::new())),
            player: Player::new(&devices, &architecture, &settings, counterpart, restart)?,
            orders: VecDeque::new(),
            is_own: settings.task == Task::Own,
            unprompted: None,
            awaits_reply: vec![false; settings.actors.sampler.slots],
            worker,
            devices,
            architecture,
            mail,
        })
    }

    /// Plays until there is a request, or for about `timeout`. A failure is sent to the learner too,
    /// and the learner's end is an [`Interrupted`](crate::ErrorKind::Interrupted) error.
    pub(crate) fn next(&mut self, timeout: Duration) -> Result<Option<Request<'_>>> {
        ensure!(self.unprompted.is_none(), "the prompt that was asked for has not been given");
        self.play(timeout).inspect_err(|error| self.worker.complain(error))?;
        if let Some(order) = &self.unprompted {
            return Ok(Some(Request::Prompt(order)));
        }
        let episode = self.mail.borrow_mut().turns.pop_front();
        Ok(episode.map(|episode| {
            self.awaits_reply[episode] = true;
            Request::Turn(self.player.turn(episode))
        }))
    }

    /// The longest episode.
    pub(crate) fn max_tokens(&self) -> usize {
        self.player.max_tokens
    }

    /// Answers a [`Request::Prompt`].
    pub(crate) fn begin(&mut self, tokens: &[u32]) -> Result<()> {
        let (length, limit) = (tokens.len(), self.max_tokens());
        ensure!(
            (1..limit).contains(&length),
            "the prompt has {length} tokens: it needs one, and a whole episode has at most {limit}"
        );
        self.architecture.check_tokens(tokens)?;
        let mut order =
            self.unprompted.take().ok_or_else(|| Error::invalid("no prompt was asked for"))?;
        order.example.tokens = tokens.to_vec();
        self.player.start(order)
    }

    /// Answers a [`Request::Turn`].
    pub(crate) fn reply(&mut self, episode: usize, reply: Reply) -> Result<()> {
        ensure!(
            self.awaits_reply.get(episode) == Some(&true),
            "episode {episode} has no turn that waits for a reply"
        );
        if let Reply::Observation(tokens) = &reply {
            let (length, limit) = (self.player.length_with(episode, tokens), self.max_tokens());
            ensure!(
                length < limit,
                "the episode would have {length} tokens of at most {limit}, and no room for a turn"
            );
            self.architecture.check_tokens(tokens)?;
        }
        self.awaits_reply[episode] = false;
        self.mail.borrow_mut().replies.push_back((episode, reply));
        Ok(())
    }

    fn play(&mut self, timeout: Duration) -> Result<()> {
        let (started, mut is_late) = (Instant::now(), false);
        loop {
            self.worker.report(&self.devices);
            while let Some(trajectory) = self.player.finished()? {
                self.worker.send(&trajectory.encode())?;
            }
            while let Some(order) = self.orders.pop_front_if(|it| self.player.has_room(it.size)) {
                if self.is_own {
                    self.unprompted = Some(order);
                    return Ok(());
                }
                self.player.start(order)?;
            }
            if is_late || self.has_turns() {
                return Ok(());
            }
            if self.player.can_step() {
                let (version, weights) = self.worker.weights(&self.devices, &self.transit)?;
                let (frozen, trained) = (self.base.trained.clone(), weights.trained.clone());
                self.player.step(*version, &Weights { frozen, trained })?;
            }
            let left = timeout.saturating_sub(started.elapsed());
            let spare = self.player.spare_time().unwrap_or(IDLE_WAIT).min(IDLE_WAIT).min(left);
            let wait = if self.has_turns() { Duration::ZERO } else { spare };
            self.orders.extend(self.worker.orders::<Order>(wait)?);
            is_late = started.elapsed() >= timeout;
        }
    }

    fn has_turns(&self) -> bool {
        !self.mail.borrow().turns.is_empty()
    }
}
