//! A program that leaves no process behind, however it or this process ends.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

/// Waits for the end of its input, which even SIGKILL of the writer brings. A shell does this in
/// no memory, where a fork would keep a copy of the model's. The second pass is for a process that
/// was born during the first.
const SCRIPT: &str = r#"trap '' HUP INT QUIT TERM TSTP TTIN TTOU
read -r _
for _ in 1 2; do
    files=$(grep -ls "^Max file locks  *$0 " /proc/[0-9]*/limits)
    [ -n "$files" ] || break
    for file in $files; do
        file=${file#/proc/}
        kill -KILL "${file%/*}" 2>/dev/null
    done
done
kill -KILL 0"#;

/// Once it is cut, or this process is gone, its guard ends all that it guards.
#[derive(Clone)]
pub(crate) struct Lifeline(Arc<UnixStream>);

/// The leader of a new process group. Dropping it ends that group, and waits until that is done.
pub(crate) struct Guard {
    shell: Child,
    lifeline: Lifeline,
    /// Its program's descendants have this as their limit of file locks. Linux has not enforced that
    /// limit since 2.4, and unlike a group, a session or a variable, no program has cause to shed it.
    mark: u64,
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
    /// `unique` is a random number.
    pub(crate) fn start(lifeline: Lifeline, end: OwnedFd, unique: u64) -> io::Result<Self> {
        // Far from any limit that someone has set, and from that which stands for none.
        let mark = unique >> 2 | 1 << 61;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, &mark.to_string()]);
        shell.stdin(end).stdout(Stdio::null()).process_group(0);
        Ok(Self { shell: shell.spawn()?, lifeline, mark })
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let limit = libc::rlimit { rlim_cur: self.mark, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: between fork and exec this makes one system call, on a struct of its own.
        unsafe {
            command.pre_exec(move || {
                // Where the limit may not be this high, only the group is guarded.
                libc::setrlimit(libc::RLIMIT_LOCKS, &limit);
                Ok(())
            })
        };
        command.process_group(self.shell.id() as i32).spawn()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.lifeline.cut();
        let _ = self.shell.wait();
    }
}
