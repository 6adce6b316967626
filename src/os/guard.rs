//! A program that leaves no process behind, however it or this process ends.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

/// Marks a guarded program's descendants, so that those that leave its group are found too.
const MARK: &str = "KEEPFED_FAMILY";

/// Waits for the end of its input, which even SIGKILL of the writer brings. A shell does this in
/// no memory, where a fork would keep a copy of the model's.
const SCRIPT: &str = r#"trap '' HUP INT QUIT TERM TSTP TTIN TTOU
read -r _
for file in $(grep -lsxzF "$0" /proc/[0-9]*/environ); do
    file=${file#/proc/}
    kill -KILL "${file%/*}" 2>/dev/null
done
kill -KILL 0"#;

/// Once it is cut, or this process is gone, its guard ends all that it guards.
#[derive(Clone)]
pub(crate) struct Lifeline(Arc<UnixStream>);

/// The leader of a new process group. Dropping it ends that group, and waits until that is done.
pub(crate) struct Guard {
    shell: Child,
    lifeline: Lifeline,
    family: String,
}

impl Lifeline {
    /// With the end that [`Guard::start`] takes.
    pub(crate) fn new() -> io::Result<(Self, OwnedFd)> {
        let (own, other) = UnixStream::pair()?;
        Ok((Self(Arc::new(own)), other.into()))
    }

    pub(crate) fn cut(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Guard {
    /// No other guard on the machine may have the name `family`.
    pub(crate) fn start(lifeline: Lifeline, end: OwnedFd, family: String) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, &format!("{MARK}={family}")]);
        shell.stdin(end).stdout(Stdio::null()).process_group(0);
        Ok(Self { shell: shell.spawn()?, lifeline, family })
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.env(MARK, &self.family).process_group(self.shell.id() as i32).spawn()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.lifeline.cut();
        let _ = self.shell.wait();
    }
}
