//! The first thing to run on a new machine: does this plugin compute what the CPU does, and how fast?
//!
//! The checks run in a child process, so a crash or a hang is one more finding.

mod checks;
mod devices;
mod model;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::checks::{Check, OpenPlugin};
use super::child;
use crate::error::{At, Error, Result};
use crate::pjrt::plugins::{self, Kind};
use crate::spmd::DeviceSettings;

/// A failure is shown with this many of the lines that were printed before it.
const LAST_LINES: usize = 6;

/// What one check has shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was tried.
    pub check: String,
    /// Whether it worked.
    pub passed: bool,
    /// What was measured, or what went wrong.
    pub detail: String,
    /// What to do about a failure.
    pub advice: Option<String>,
    /// For the speed of the matrix product: operations a second on one device.
    pub flops: Option<f64>,
}

/// Tries a plugin's devices.
///
/// ```no_run
/// use std::{process::Command, time::Duration};
///
/// // That program calls `Doctor::serve`.
/// let doctor = keepfed::run::Doctor::new(|| Command::new("my-checks"), Duration::from_secs(600));
/// assert!(doctor.examine("cuda", |_| Ok(()))?.iter().all(|finding| finding.passed));
/// # Ok::<(), keepfed::Error>(())
/// ```
pub struct Doctor<'a> {
    command: Box<dyn Fn() -> Command + 'a>,
    patience: Duration,
}

#[derive(Serialize, Deserialize)]
struct CheckRequest {
    device: DeviceSettings,
    /// The number of the check to begin with.
    first: usize,
}

impl<'a> Doctor<'a> {
    /// `command` gives a process that calls [`Doctor::serve`]. A check that takes longer than
    /// `patience` has failed.
    pub fn new(command: impl Fn() -> Command + 'a, patience: Duration) -> Self {
        Self { command: Box::new(command), patience }
    }

    /// Runs every check on the devices of `plugin`, a name or a path, and hands each finding to
    /// `report` as it comes. If the plugin does not start, that is the only one.
    pub fn examine(
        &self,
        plugin: &str,
        mut report: impl FnMut(&Finding) -> Result<()>,
    ) -> Result<Vec<Finding>> {
        let device = DeviceSettings { plugin: plugin.into(), ..DeviceSettings::default() };
        let checks = Check::all(device.kind());
        let mut findings = Vec::<Finding>::new();
        let has_started = |all: &[Finding]| all.first().is_none_or(|start| start.passed);
        while findings.len() < checks.len() && has_started(&findings) {
            let request = CheckRequest { device: device.clone(), first: findings.len() };
            let ending = self.visit(&request, |it| report(&it).map(|()| findings.push(it)))?;
            if let Some(check) = checks.get(findings.len()).filter(|_| has_started(&findings)) {
                let finding = check.failed_with(ending, device.kind());
                report(&finding)?;
                findings.push(finding);
            }
        }
        Ok(findings)
    }

    /// Takes the findings of one child, and says how it ended.
    fn visit(
        &self,
        request: &CheckRequest,
        mut take: impl FnMut(Finding) -> Result<()>,
    ) -> Result<String> {
        let (mut child, _input) = child::ask((self.command)(), request)?;
        let (heard, lines) = channel();
        listen(child.stdout.take().expect("a piped output"), heard.clone());
        listen(child.stderr.take().expect("a piped log"), heard);
        let Reaped(child) = &mut Reaped(child);
        let mut log = Vec::new();
        let mut started = Instant::now();
        loop {
            match lines.recv_timeout(self.patience.saturating_sub(started.elapsed())) {
                Ok(line) if let Ok(mut finding) = serde_json::from_str::<Finding>(&line) => {
                    if !finding.passed {
                        finding.detail += &log_tail(&log);
                    }
                    take(finding)?;
                    log.clear();
                    started = Instant::now();
                }
                Ok(line) => log.push(line),
                Err(RecvTimeoutError::Timeout) => {
                    let seconds = self.patience.as_secs_f64();
                    return Ok(format!("it did not end within {seconds} s{}", log_tail(&log)));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let cause = child::crash_cause(&log.join("\n"));
                    return Ok(format!("it crashed ({}){cause}", child.wait()?));
                }
            }
        }
    }

    /// Answers the request on standard input, and calls `leave` to end the process: then, or as
    /// soon as the caller is gone. The process must have only one thread.
    pub fn serve(leave: fn() -> !) -> ! {
        if let Err(error) = answer(leave) {
            let _ = writeln!(io::stderr(), "{error}");
        }
        leave()
    }

    /// Whether `plugin` is an accelerator's, and only the CPU plugin is missing for its checks.
    #[doc(hidden)]
    pub fn lacks_its_twin(plugin: &str) -> bool {
        plugins::locate(Some(plugin)).is_ok()
            && plugins::locate(Some("cpu")).is_err()
            && Kind::of_setting(plugin).is_some_and(|kind| kind != Kind::Cpu)
    }

    /// A remark, if this machine has an accelerator that `plugin` does not drive.
    #[doc(hidden)]
    pub fn overlooked(plugin: &str) -> Option<String> {
        let (device, name) = match Kind::of_setting(plugin) {
            Some(Kind::Cpu) | None if plugins::has_tpu() => ("a TPU", "tpu"),
            Some(Kind::Cpu) | None if plugins::has_gpu() => ("an NVIDIA GPU", "cuda"),
            _ => return None,
        };
        Some(format!(
            "this machine has {device}: run `keepfed plugin install {name}`, and then \
             `keepfed doctor --plugin {name}`"
        ))
    }
}

/// Sends on each line of `stream`. Plugins and NCCL print on both of a process's outputs.
fn listen(stream: impl Read + Send + 'static, heard: Sender<String>) {
    thread::spawn(move || {
        let lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
        let mut lines = lines.filter(|line| !line.is_empty());
        lines.try_for_each(|line| heard.send(String::from_utf8_lossy(&line).into_owned()))
    });
}

/// The end of what was printed during a check, each line after a line end.
fn log_tail(log: &[String]) -> String {
    log[log.len().saturating_sub(LAST_LINES)..].iter().map(|line| format!("\n{line}")).collect()
}

/// A child that is gone when this is.
struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn answer(orphaned: fn() -> !) -> Result<()> {
    let CheckRequest { device, first } = child::read_request()?;
    device.apply_environment()?;
    super::Worker::watch_parent(orphaned)?;
    let kind = device.kind();
    let checks = Check::all(kind);
    let say = |finding: Finding| writeln!(io::stdout(), "\n{}", serde_json::json!(finding));
    let opened = OpenPlugin::open(&device);
    if let (Err(error), 0) = (&opened, first) {
        return Ok(say(checks[0].failed(error, kind))?);
    }
    let opened = opened.at("not run, since the plugin no longer starts");
    for check in &checks[first..] {
        let finding = opened.as_ref().map_err(Error::clone).and_then(|it| check.run(it));
        say(finding.unwrap_or_else(|error| check.failed(&error, kind)))?;
    }
    Ok(())
}
