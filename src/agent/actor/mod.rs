//! An actor process: it plays the groups that it is ordered to, with the newest weights.

mod play_loop;
mod requests;

use std::time::{Duration, Instant};

use self::play_loop::ActorLoop;
use self::requests::{Question, Requests};
use super::environment::{Environment, Problem, Reply, Turn};
use super::job::ActorJob;
use super::play::{self, InEnvironment};
use super::player::{Earnings, Player};
use super::{Task, tasks};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::run::Worker;

/// Runs this process as an actor of the learner that started it, in a built-in task or with the
/// program in `environment.command` or `agent.command`. It returns only with an error, which the learner has been told.
///
/// When the learner is gone, it calls `orphaned` to end the process. That should be `_exit` or
/// `abort`: `exit` runs the plugin's destructors under threads that use it.
/// [`train`](super::train) has an example.
pub fn act(orphaned: fn() -> !) -> Result<()> {
    Worker::serve(Some(orphaned), |worker, job: ActorJob| {
        if job.settings.task() == Task::Agent {
            let (mut actor_loop, mut player) = ActorLoop::new(worker, job, play::with_agent)?;
            return actor_loop.play(&mut *player);
        }
        let mut environment = tasks::open(&job.settings)?.ok_or_else(|| no_environment(&job))?;
        let (mut actor_loop, mut player) = ActorLoop::new(worker, job, Player::new)?;
        actor_loop.play(&mut InEnvironment { player: &mut player, environment: &mut *environment })
    })
}

fn no_environment(job: &ActorJob) -> Error {
    Error::invalid(match job.settings.task {
        Task::Own => "the task `own` needs an actor of your own: set actors.command",
        _ => "set environment.command",
    })
}

/// This process as an actor of the learner that started it, in an environment of your own. keepfed
/// samples with the newest weights and sends the episodes.
///
/// Either hand an [`Environment`] to [`Actor::play`], or keep your own loop on token ids, as in C:
///
/// ```no_run
/// use std::time::Duration;
///
/// use keepfed::agent::{Actor, Request};
///
/// let mut actor = Actor::attach()?;
/// while let Some(request) = actor.next(Duration::MAX)? {
///     match request {
///         Request::Prompt(problem) => {
///             let prompt = [problem.number as u32];
///             actor.begin(&prompt)?;
///         }
///         Request::Turn(turn) => {
///             let is_echo = turn.tokens[turn.start] == turn.tokens[0];
///             let slot = turn.problem.slot;
///             actor.finish(slot, is_echo.into())?;
///         }
///     }
/// }
/// # Ok::<(), keepfed::Error>(())
/// ```
pub struct Actor {
    actor_loop: ActorLoop,
    player: Player,
    /// That of the run's task, if it has one. No request is made then.
    built_in: Option<Box<dyn Environment>>,
    requests: Requests,
}

/// What an [`Actor`] needs from the program that it is in.
#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    /// The tokens that this group's episodes start with. Answer with [`Actor::begin`], before you
    /// ask for more.
    Prompt(Problem<'a>),
    /// A reply to this turn. Answer with [`Actor::observe`], [`Actor::finish`] or
    /// [`Actor::abandon`], at any later time and in any order.
    Turn(Turn<'a>),
}

impl Actor {
    /// Joins the learner, whose link is standard input, and compiles the sampler. A process can do
    /// that only once.
    pub fn attach() -> Result<Self> {
        Worker::serve(None, |worker, job: ActorJob| {
            let built_in = tasks::open(&job.settings)?;
            let (actor_loop, player) = ActorLoop::new(worker, job, Player::new)?;
            Ok(Self { actor_loop, player, built_in, requests: Requests::default() })
        })
    }

    /// Plays in `environment` until the learner ends. A failure is sent to the learner too.
    pub fn play(mut self, environment: &mut dyn Environment) -> Result<()> {
        let played = match self.built_in {
            None => {
                self.actor_loop.play(&mut InEnvironment { player: &mut self.player, environment })
            }
            Some(_) => Err(Error::invalid(
                "this actor has an environment of its own: set task = \"own\" for token ids, or \
                 task = \"environment\" for text, and no environment.command",
            )),
        };
        match played {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            played => played.inspect_err(|error| self.actor_loop.worker.complain(error)),
        }
    }

    /// Plays until there is a request, or for about `timeout`. A failure is sent to the learner too,
    /// and the learner's end is an [`Interrupted`](crate::ErrorKind::Interrupted) error.
    pub fn next(&mut self, timeout: Duration) -> Result<Option<Request<'_>>> {
        ensure!(
            self.requests.unprompted.is_empty(),
            "the prompt that was asked for has not been given"
        );
        self.play_until_asked(timeout)
            .inspect_err(|error| self.actor_loop.worker.complain(error))?;
        let player = &self.player;
        Ok(self.requests.unasked.pop_front().map(|question| match question {
            Question::Prompt { slot, episodes } => {
                self.requests.unprompted = episodes;
                Request::Prompt(player.problem(slot))
            }
            Question::Turn { slot, episode } => {
                self.requests.unanswered.insert(slot, episode);
                Request::Turn(player.turn(slot))
            }
        }))
    }

    /// Gives the prompt that was asked for.
    pub fn begin(&mut self, tokens: &[u32]) -> Result<()> {
        self.player.rules.check_prompt(tokens)?;
        ensure!(!self.requests.unprompted.is_empty(), "no prompt was asked for");
        self.requests.give_prompt(tokens);
        Ok(())
    }

    /// Appends `tokens`, which carry no loss, to the episode in `slot`. The model then has another turn.
    pub fn observe(&mut self, slot: usize, tokens: &[u32]) -> Result<()> {
        self.requests.waiting(slot)?;
        let player = &self.player;
        player.rules.check_observation(player.turn(slot).tokens.len(), tokens)?;
        self.requests.answer(slot, Reply::new().tokens(tokens))
    }

    /// Ends the episode in `slot` with its `reward`.
    pub fn finish(&mut self, slot: usize, reward: f64) -> Result<()> {
        Earnings::check("", reward)?;
        self.requests.answer(slot, Reply::scored(reward))
    }

    /// Ends the episode in `slot`, which could not be scored. It is not trained on.
    pub fn abandon(&mut self, slot: usize) -> Result<()> {
        self.requests.answer(slot, Reply::new().done())
    }

    fn play_until_asked(&mut self, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        let mut is_late = false;
        loop {
            let environment = self.built_in.as_deref_mut().unwrap_or(&mut self.requests);
            self.actor_loop
                .exchange(&mut InEnvironment { player: &mut self.player, environment })?;
            if is_late || !self.requests.unasked.is_empty() {
                return Ok(());
            }
            let environment = self.built_in.as_deref_mut().unwrap_or(&mut self.requests);
            let mut player = InEnvironment { player: &mut self.player, environment };
            self.actor_loop.advance(&mut player, timeout.saturating_sub(started.elapsed()))?;
            is_late = started.elapsed() >= timeout;
        }
    }
}
