//! The learner's end of one worker process.

use std::io::{BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::clock::LONGEST_GAP;
use super::handover::{Handover, SharedFiles};
use super::job::Assignment;
use super::stopped::is_stopped;
use super::worker::{Briefing, Notice, RELEASE};
use super::{Echo, Journal, PausableClock, Team};
use crate::error::{At, Error, ErrorKind, Result};
use crate::os::Family;
use crate::ring::{Ring, Writer};

/// How long a dead worker's last notices may take.
const LAST_NOTICES_WAIT: Duration = Duration::from_millis(100);
/// A worker that has lived for this long has proved itself, whatever ends it.
const PROVEN: Duration = Duration::from_secs(600);
/// A worker that a signal has kept stopped for this long is not going to go on.
const STOPPED_PATIENCE: Duration = Duration::from_secs(3);

/// Dropping it hangs up, whoever else has inherited an end.
struct WorkerLink {
    socket: UnixStream,
}

/// A running worker.
pub(super) struct WorkerProcess {
    pub(super) child: Family,
    /// After the child, so that it is dropped after it.
    pub(super) echo: Echo,
    _link: WorkerLink,
    pub(super) orders: Writer,
    notices: Receiver<Notice>,
    born: Instant,
    clock: PausableClock,
    /// When it last said anything, by that clock.
    heard: Instant,
    /// When its state was last looked at, and how long it had been stopped by then.
    looked: Instant,
    stopped_for: Duration,
    /// Whether a sound result has come from it.
    pub(super) has_delivered: bool,
    /// Whether it has told of a failure of its own.
    has_complained: bool,
    /// Its count of compiles, once it is ready.
    pub(super) compiles: Option<u64>,
    failure: Option<String>,
    /// The name of its row in the timeline.
    name: String,
    journal: Journal,
    /// How busy it last said that it was.
    pub(super) busy: Option<f32>,
}

/// The command of a user's program and its arguments. No shell runs it.
pub(crate) fn command_of(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

impl WorkerProcess {
    /// Starts the `team`'s worker that writes to this `lane` of `results`.
    pub(super) fn spawn(
        team: &Team<'_>,
        results: &Ring,
        lane: usize,
        is_restart: bool,
    ) -> Result<Self> {
        // A new ring each time, so that a successor never acts on orders that were given up.
        let orders = team.ring(1)?.writer()?;
        let shared = SharedFiles {
            orders: orders.ring().clone(),
            results: results.clone(),
            weights: team.weights.clone(),
        };
        let Assignment { job, variables } = &team.jobs[lane];
        let briefing = Briefing { release: RELEASE.to_owned(), lane, is_restart, job };
        let name = format!("{} {lane}", team.role);
        let mut command = (team.command)();
        // A user's program may have threads before it could set them itself.
        command.envs(variables);
        let (link, other_end) = UnixStream::pair()?;
        // The learner's standard output is for its results, so both go to its standard error.
        let (echo, printed) = Echo::start()?;
        command.stdin(OwnedFd::from(other_end)).stdout(printed.try_clone()?).stderr(printed);
        command.env_remove(super::link::PASSWORD_VARIABLE);
        let child = Family::spawn(&mut command).at(command.get_program().display())?;
        drop(command);
        let output = link.try_clone()?;
        let link = WorkerLink { socket: link };
        let (sender, notices) = channel();
        std::thread::Builder::new().name(name.clone()).spawn(move || {
            let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            let mut notices = lines.filter_map(|line| serde_json::from_slice(&line).ok());
            notices.try_for_each(|notice| sender.send(notice))
        })?;
        Handover::send(&link.socket, &serde_json::json!(briefing).to_string(), &shared)?;
        let mut clock = PausableClock::new();
        Ok(Self {
            child,
            echo,
            _link: link,
            orders,
            notices,
            born: Instant::now(),
            heard: clock.now(),
            clock,
            looked: Instant::now(),
            stopped_for: Duration::ZERO,
            has_delivered: false,
            has_complained: false,
            compiles: None,
            failure: None,
            name,
            journal: team.journal.clone(),
            busy: None,
        })
    }

    /// Takes in the notices that come within `patience` of each other, and returns how many
    /// compiles they tell of after the first.
    pub(super) fn listen(&mut self, patience: Duration) -> Result<u64> {
        let mut late = 0;
        while let Ok(notice) = self.notices.recv_timeout(patience) {
            self.heard = self.clock.now();
            match notice {
                Notice::Ready(count) => {
                    late += count.saturating_sub(self.compiles.replace(count).unwrap_or(count))
                }
                Notice::Spent(stretch) => {
                    self.busy = Some(stretch.busy);
                    self.journal.add_stretch(&self.name, stretch);
                }
                Notice::Alive => {}
                Notice::Failed(cause) => {
                    self.failure = Some(cause);
                    self.has_complained = true;
                }
                Notice::NotFinite(cause) => {
                    let message =
                        format!("{cause} with the newest weights; lower optimizer.learning_rate");
                    return Err(Error::new(ErrorKind::NotFinite, message));
                }
            }
        }
        Ok(late)
    }

    pub(super) fn kill(&mut self, cause: String) {
        self.failure = Some(cause);
        self.child.kill();
    }

    /// Kills the worker if it has warmed up, and then been silent for that many `seconds`.
    pub(super) fn kill_if_silent(&mut self, seconds: f64) {
        let silence = self.clock.now() - self.heard;
        if self.compiles.is_some() && silence.as_secs_f64() > seconds {
            self.kill(format!("it gave no sign of life for {seconds} s"));
        }
    }

    /// Kills the worker if a signal has stopped it for good, be it warming up or at work.
    pub(super) fn kill_if_stopped(&mut self) {
        if self.looked.elapsed() < LONGEST_GAP {
            return;
        }
        self.looked = Instant::now();
        // A wrapper's child has no time-out while it warms up. Later, one may be stopped on purpose.
        let with_children = self.compiles.is_none();
        self.stopped_for = match self.child.id().is_some_and(|id| is_stopped(id, with_children)) {
            true => self.stopped_for + LONGEST_GAP,
            false => Duration::ZERO,
        };
        if self.was_stopped() {
            self.kill("a signal had stopped it".into());
        }
    }

    pub(super) fn was_stopped(&self) -> bool {
        self.stopped_for >= STOPPED_PATIENCE
    }

    /// Whether it worked well before it died, so that its death is the first of a row. A failure
    /// that it tells of itself may well come again after a few results, and never end.
    pub(super) fn is_proven(&self) -> bool {
        self.has_delivered && !self.has_complained || self.born.elapsed() >= PROVEN
    }

    /// Why the process ended, if it has.
    pub(super) fn death(&mut self) -> Result<Option<String>> {
        if !self.child.has_ended() {
            return Ok(None);
        }
        let status = self.child.end().map_or("an unknown status".into(), |it| it.to_string());
        self.listen(LAST_NOTICES_WAIT)?;
        Ok(Some(self.failure.take().unwrap_or_else(|| format!("it ended with {status}"))))
    }
}

impl Drop for WorkerLink {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
