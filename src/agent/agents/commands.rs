//! An agent that is started once for each episode.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::programs::{AgentProgram, Invitation};
use crate::agent::environment::{Fault, Reply};
use crate::agent::settings::ProgramSettings;
use crate::agent::text::rewards_in;
use crate::error::{At, Result};
use crate::os::{Guard, Lifeline, lock};
use crate::run::{Echo, JoinedThread, one_line, unique};

/// A longer line is no reward.
const LINE_BYTES: u64 = 1 << 16;
/// How long the last of its output may take, should a process have got away with the pipe.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

/// How one run of the command has ended: its status, and the last line that it printed.
type Outcome = io::Result<(ExitStatus, String)>;

pub(super) struct Commands {
    settings: ProgramSettings,
    variables: Vec<(&'static str, String)>,
    runs: BTreeMap<u64, Run>,
    sender: Sender<(u64, Outcome)>,
    outcomes: Receiver<(u64, Outcome)>,
    /// Their standard error. It is dropped before the echo, which waits for its end.
    printed: PipeWriter,
    _echo: Echo,
}

/// Dropping it ends the episode's processes, and waits until they are gone.
struct Run {
    lifeline: Lifeline,
    _watcher: JoinedThread,
}

impl Commands {
    pub(super) fn new(
        settings: ProgramSettings,
        variables: Vec<(&'static str, String)>,
    ) -> Result<Self> {
        let (sender, outcomes) = channel();
        let (_echo, printed) = Echo::start()?;
        Ok(Self { settings, variables, runs: BTreeMap::new(), sender, outcomes, printed, _echo })
    }

    fn spawn(&self, episode: u64, invitation: Invitation<'_>) -> io::Result<Run> {
        let mut command = self.settings.command();
        command.envs(self.variables.clone()).env("OPENAI_API_KEY", invitation.api_key);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(self.printed.try_clone()?);
        let record = format!("{}\n", invitation.problem.data);
        let (lifeline, end) = Lifeline::new()?;
        let own = lifeline.clone();
        let sender = self.sender.clone();
        let watch = move || drop(sender.send((episode, run(command, record, own, end))));
        Ok(Run { lifeline, _watcher: JoinedThread::spawn("agent", watch)? })
    }
}

impl AgentProgram for Commands {
    fn start(&mut self, episode: u64, invitation: Invitation<'_>) {
        match self.spawn(episode, invitation) {
            Ok(run) => drop(self.runs.insert(episode, run)),
            Err(error) => drop(self.sender.send((episode, Err(error)))),
        }
    }

    fn poll(&mut self) -> Result<Option<(u64, Reply)>> {
        let Ok((episode, outcome)) = self.outcomes.try_recv() else { return Ok(None) };
        self.runs.remove(&episode);
        let reply = match outcome {
            Ok((status, line)) if status.success() => reward(&line),
            Ok((status, _)) => Reply::failed(Fault::Crashed, &format!("it ended with {status}")),
            // No other episode would fare better.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                return Err(error).at(&self.settings.command[0]).at("agent.command");
            }
            Err(error) => Reply::error(format!("it could not be started: {error}")),
        };
        Ok(Some((episode, reply)))
    }

    fn end(&mut self, episode: u64) {
        if let Some(run) = self.runs.get(&episode) {
            run.lifeline.cut();
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.lifeline.cut();
    }
}

/// Runs `command` on `record`, until it ends or the `lifeline` is cut.
fn run(mut command: Command, record: String, lifeline: Lifeline, end: OwnedFd) -> Outcome {
    let guard = Guard::start(lifeline, end, unique())?;
    let mut child = guard.spawn(&mut command)?;
    drop(command);
    let mut input = child.stdin.take().expect("a pipe");
    let output = child.stdout.take().expect("a pipe");
    let last_line = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&last_line);
    let (reading, read) = channel::<()>();
    // An agent need not read its input, and may print before it does.
    let writer = thread::Builder::new().spawn(move || input.write_all(record.as_bytes()));
    let reader = thread::Builder::new().spawn(move || {
        let _reading = reading;
        keep_last_line(output, &kept)
    });
    let started = writer.and(reader);
    if started.is_err() {
        child.kill()?;
    }
    let status = child.wait();
    drop(guard);
    started?;
    let _ = read.recv_timeout(LAST_OUTPUT);
    let line = String::from_utf8_lossy(&lock(&last_line)).into_owned();
    Ok((status?, line))
}

fn keep_last_line(output: impl Read, kept: &Mutex<Vec<u8>>) -> io::Result<()> {
    let mut output = BufReader::new(output);
    loop {
        let mut line = Vec::new();
        match output.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? as u64 {
            0 => return Ok(()),
            // Its end must not pass for a line of its own, nor its start for a number.
            LINE_BYTES if !line.ends_with(b"\n") => {
                output.skip_until(b'\n')?;
                line.insert(0, b'<');
            }
            _ => {}
        }
        if !line.trim_ascii().is_empty() {
            *lock(kept) = line;
        }
    }
}

/// What an agent's last `line` pays: a number, a truth value, or an object of named ones.
fn reward(line: &str) -> Reply {
    let line = line.trim_start_matches('\u{feff}').trim();
    // Python spells truth with a capital, and bc prints `.5`.
    let value = match (line.to_ascii_lowercase().parse::<bool>(), line.parse::<f64>()) {
        (Ok(truth), _) => truth.into(),
        (_, Ok(number)) => number.into(),
        _ => serde_json::from_str(line).unwrap_or(Value::Null),
    };
    match rewards_in(value) {
        Ok(rewards) if !rewards.is_empty() => Reply { rewards, ..Reply::new().done() },
        _ if line.is_empty() => {
            Reply::failed(Fault::NoReward, "it printed nothing; its last line must be the reward")
        }
        _ => Reply::failed(
            Fault::NoReward,
            &format!("its last line is no reward: {:.100}", one_line(line)),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_is_the_reward_as_programs_print_it() {
        let paid = |output: &str| {
            let kept = Mutex::default();
            keep_last_line(output.as_bytes(), &kept).unwrap();
            let reply = reward(&String::from_utf8(kept.into_inner().unwrap()).unwrap());
            assert_eq!(
                reply.failure.map(|it| it.reason),
                reply.rewards.is_empty().then_some(Fault::NoReward)
            );
            Vec::from_iter(reply.rewards.into_values())
        };
        for (output, expected) in [
            ("7\n0.5\r\n\n \n", 0.5),
            ("\u{feff}-2", -2.0),
            (".5\n", 0.5),
            ("1e-2", 0.01),
            ("True\n", 1.0),
            ("false", 0.0),
        ] {
            assert_eq!(paid(output), [expected], "{output:?}");
        }
        assert_eq!(paid("thinking\n{\"a\": 1, \"b\": true, \"c\": null}\n"), [1.0, 1.0]);
        let long = format!("{}1\n", "x".repeat(LINE_BYTES as usize));
        for output in [
            "",
            "1\ndone\n",
            "nan",
            "inf",
            "None",
            "null",
            "\"1\"",
            "[1]",
            "{}",
            "0,5",
            "{\"a\": \"1\"}",
            &long,
        ] {
            assert!(paid(output).is_empty(), "{output:.20}");
        }
    }
}
