//! An environment, or a persistent agent, that is a program of the user's, which is restarted when it fails.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use super::protocol::{self, ProgramLine};
use crate::agent::environment::{Environment, Failure, Fault, Problem, Reply, Turn};
use crate::agent::settings::ProgramSettings;
use crate::error::{At, Error, ErrorKind, Result};
use crate::os::Family;
use crate::run::{Echo, back_off, printable};

/// What a program that was late gets to put its things away.
const CLOSING_TIME: Duration = Duration::from_secs(4);
/// The most lines that wait to be read, and that one poll reads.
const LINES: usize = 1024;

/// One start of the program.
struct Process {
    family: Family,
    _echo: Echo,
    input: Sender<String>,
    output: Receiver<ProgramLine>,
    /// Until it is ready: when it must be.
    deadline: Option<Instant>,
    /// Its episodes, and whether each waits for its reply.
    episodes: BTreeMap<u64, bool>,
    /// It was late once, so it gets no new episode, and ends with its last.
    is_retired: bool,
}

#[derive(Default)]
pub(in crate::agent) struct EnvironmentProgram {
    settings: ProgramSettings,
    /// What is added to its processes' environment.
    variables: Vec<(&'static str, String)>,
    /// Only the last may not be retired.
    processes: Vec<Process>,
    restart_at: Option<Instant>,
    /// Processes that have failed since an episode was last completed.
    failures: u32,
    last_cause: String,
    /// Episodes whose process failed during the model's turn.
    orphans: BTreeMap<u64, Failure>,
    replies: VecDeque<(u64, Reply)>,
}

impl EnvironmentProgram {
    /// Waits until the program is ready. If it never is, a restart would not help.
    pub(in crate::agent) fn start(
        settings: ProgramSettings,
        variables: Vec<(&'static str, String)>,
    ) -> Result<Self> {
        let mut process = Process::spawn(&settings, &variables)?;
        while process.deadline.is_some() {
            // It has no episodes yet, so there are no replies.
            if let Err(failure) = process.listen(&settings, &mut VecDeque::new()) {
                return Err(
                    Error::invalid(failure.cause).at(format_args!("{}.command", settings.section))
                );
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(Self { settings, variables, processes: vec![process], ..Self::default() })
    }

    /// [`Environment::reset`], with `more` fields in its line.
    pub(in crate::agent) fn reset_with(
        &mut self,
        episode: u64,
        problem: Problem<'_>,
        more: &[(&str, &str)],
    ) {
        let process = self.processes.last_mut().expect("it is asked only while it is ready");
        process.ask(episode, protocol::reset(episode, problem, more));
    }

    fn owner(&mut self, episode: u64) -> Option<&mut Process> {
        self.processes.iter_mut().find(|process| process.episodes.contains_key(&episode))
    }

    fn plan_restart(&mut self, cause: &str) {
        self.failures += 1;
        self.last_cause = cause.to_owned();
        self.restart_at = Some(Instant::now() + back_off(self.failures));
    }

    fn look_after_processes(&mut self) -> Result<()> {
        for at in (0..self.processes.len()).rev() {
            let heard = self.processes[at].listen(&self.settings, &mut self.replies);
            if self.replies.iter().any(|(_, reply)| reply.is_done) {
                self.failures = 0;
            }
            let Err(failure) = heard else { continue };
            let Process { episodes, is_retired, .. } = self.processes.remove(at);
            for (episode, is_waiting) in episodes {
                self.orphans.insert(episode, failure.clone());
                if is_waiting {
                    self.fail(episode);
                }
            }
            if !is_retired {
                self.plan_restart(&failure.cause);
            }
        }
        for process in self.processes.extract_if(.., |it| it.is_retired && it.episodes.is_empty()) {
            process.family.retire(CLOSING_TIME);
        }
        if self.restart_at.take_if(|at| *at <= Instant::now()).is_some() {
            let Self { failures: count, last_cause: cause, .. } = &*self;
            if *count > self.settings.restarts {
                let section = self.settings.section;
                let message = format!(
                    "the {section} failed {count} times in a row, so {section}.restarts is \
                     used up; the last time {cause}"
                );
                return Err(Error::new(ErrorKind::Training, message));
            }
            self.processes.push(Process::spawn(&self.settings, &self.variables)?);
        }
        Ok(())
    }

    fn fail(&mut self, episode: u64) {
        let failure = self.orphans.remove(&episode);
        self.replies.push_back((episode, Reply { failure, ..Reply::new() }));
    }
}

impl Environment for EnvironmentProgram {
    fn reset(&mut self, episode: u64, problem: Problem<'_>) -> Option<Reply> {
        self.reset_with(episode, problem, &[]);
        None
    }

    fn step(&mut self, episode: u64, turn: Turn<'_>) -> Option<Reply> {
        match self.owner(episode) {
            Some(process) => process.ask(episode, protocol::step(episode, turn)),
            None => self.fail(episode),
        }
        None
    }

    fn poll(&mut self) -> Result<Option<(u64, Reply)>> {
        if self.replies.is_empty() {
            self.look_after_processes()?;
        }
        Ok(self.replies.pop_front())
    }

    fn close(&mut self, episode: u64, timed_out: bool) {
        self.orphans.remove(&episode);
        let Some(process) = self.owner(episode) else { return };
        process.episodes.remove(&episode);
        let _ = process.input.send(protocol::close(episode));
        // A thread of it may be stuck for good. Its other episodes may still end well.
        if !timed_out {
            self.failures = 0;
        } else if !std::mem::replace(&mut process.is_retired, true) {
            self.plan_restart(&format!(
                "it did not reply within {}.timeout_seconds",
                self.settings.section
            ));
        }
    }

    fn is_ready(&self) -> bool {
        self.processes.last().is_some_and(|it| it.deadline.is_none() && !it.is_retired)
    }
}

impl Process {
    fn spawn(settings: &ProgramSettings, variables: &[(&str, String)]) -> Result<Self> {
        let (stdin, mut requests) = io::pipe()?;
        let (answers, stdout) = io::pipe()?;
        let (_echo, printed) = Echo::start()?;
        let mut command = settings.command();
        command.envs(variables.to_vec()).stdin(stdin).stdout(stdout).stderr(printed);
        let spawned = Family::spawn_bound(&mut command).at(&settings.command[0]);
        let family = spawned.at(format_args!("{}.command", settings.section))?;

        // A thread for each direction, so that neither a full pipe nor a silent one holds up the model.
        let (input, unsent) = channel::<String>();
        let (read, output) = sync_channel(LINES);
        thread::Builder::new().name("to environment".into()).spawn(move || {
            unsent.into_iter().try_for_each(|line| requests.write_all((line + "\n").as_bytes()))
        })?;
        thread::Builder::new().name("from environment".into()).spawn(move || {
            let mut answers = BufReader::new(answers);
            let mut line = Vec::new();
            while let Ok(1..) =
                answers.by_ref().take(protocol::MAX_LINE_BYTES).read_until(b'\n', &mut line)
            {
                if !line.trim_ascii().is_empty() && read.send(protocol::parse(&line)).is_err() {
                    return;
                }
                line.clear();
            }
        })?;
        let deadline = Some(Instant::now() + Duration::from_secs_f64(settings.start_seconds));
        let episodes = BTreeMap::new();
        Ok(Self { family, _echo, input, output, deadline, episodes, is_retired: false })
    }

    fn ask(&mut self, episode: u64, line: String) {
        self.episodes.insert(episode, true);
        // A process that is gone is noticed by its output.
        let _ = self.input.send(line);
    }

    /// Takes in what it has printed. After a failure it is of no more use.
    fn listen(
        &mut self,
        settings: &ProgramSettings,
        replies: &mut VecDeque<(u64, Reply)>,
    ) -> Result<(), Failure> {
        let garbled = |cause: &str| Err(Failure::new(Fault::Garbled, cause));
        for _ in 0..LINES {
            match (self.output.try_recv(), self.deadline) {
                (Ok(ProgramLine::Ready(protocol::VERSION)), Some(_)) => self.deadline = None,
                (Ok(ProgramLine::Ready(other)), Some(_)) => {
                    let own = protocol::VERSION;
                    return garbled(&format!("it speaks version {other}, and this keepfed {own}"));
                }
                // Libraries print banners as they load.
                (Ok(ProgramLine::Other(text)), Some(_)) => {
                    drop(writeln!(io::stderr(), "{}", printable(&text)))
                }
                (Ok(ProgramLine::Other(text)), None) => {
                    return garbled(&format!("it printed a line that is no reply: {text}"));
                }
                (Ok(ProgramLine::Ready(_)), None) => return garbled("it was ready twice"),
                (Ok(ProgramLine::Reply(episode, mut reply)), _) => {
                    match self.episodes.remove(&episode) {
                        Some(true) => {
                            reply.is_done |= !settings.has_turns && reply.failure.is_none();
                            let goes_on = !reply.is_done && reply.failure.is_none();
                            self.episodes.extend(goes_on.then_some((episode, false)));
                            replies.push_back((episode, reply));
                        }
                        Some(false) => {
                            self.episodes.insert(episode, false);
                            return garbled("it replied twice to one request");
                        }
                        // It is late, and its episode has been closed.
                        None => {}
                    }
                }
                (Err(TryRecvError::Disconnected), _) => return Err(self.ending()),
                (Err(TryRecvError::Empty), _) => break,
            }
        }
        if self.family.has_ended() {
            // A child of its own may hold the pipe open.
            self.family.kill();
        }
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            let cause = format!(
                r#"it did not print {{"ready": 1}}, and flush, within {}.start_seconds"#,
                settings.section
            );
            return Err(Failure::new(Fault::Timeout, &cause));
        }
        Ok(())
    }

    fn ending(&mut self) -> Failure {
        // An interpreter closes its output a little before it ends, and its status tells why.
        let patience = Instant::now() + Duration::from_millis(200);
        while !self.family.has_ended() && Instant::now() < patience {
            thread::sleep(Duration::from_millis(1));
        }
        let status = self.family.end().map_or("an unknown status".into(), |it| it.to_string());
        let when = if self.deadline.is_some() { r#" before it printed {"ready": 1}"# } else { "" };
        Failure::new(Fault::Crashed, &format!("it ended with {status}{when}"))
    }
}
