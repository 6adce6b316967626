//! A child process together with all that it has started.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

/// A child in a process group of its own, so it misses the terminal's Ctrl-C, and a wrapper script
/// leaves nothing behind. Dropping it ends the whole group.
pub(crate) struct Family(Option<Child>);

impl Family {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self(Some(command.process_group(0).spawn()?)))
    }

    /// As [`Family::spawn`], and the child gets SIGTERM when the calling thread ends in any way.
    #[cfg(feature = "text")]
    pub(crate) fn spawn_bound(command: &mut Command) -> io::Result<Self> {
        // SAFETY: between fork and exec this makes one system call, which takes only numbers.
        unsafe {
            command.pre_exec(|| super::check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM)))
        };
        Self::spawn(command)
    }

    /// The child's number, until it has been collected.
    pub(crate) fn id(&self) -> Option<u32> {
        self.0.as_ref().map(Child::id)
    }

    /// Whether the child has ended. It is not collected, so no other process can get its number.
    pub(crate) fn has_ended(&self) -> bool {
        let Some(child) = &self.0 else { return true };
        // SAFETY: zeros are a valid `siginfo_t`, which the call fills in only for an ended child.
        unsafe {
            let (mut info, flags) =
                (std::mem::zeroed(), libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
            libc::waitid(libc::P_PID, child.id(), &mut info, flags) != 0 || info.si_pid() != 0
        }
    }

    /// Asks the child to end, and ends its group after `grace` at the latest. It does not wait.
    #[cfg(feature = "text")]
    pub(crate) fn retire(self, grace: std::time::Duration) {
        let Some(child) = &self.0 else { return };
        // SAFETY: the call takes only numbers, and the child has not been collected.
        unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
        let started = std::time::Instant::now();
        // If there is no thread to be had, the drop ends it at once.
        let _ = std::thread::Builder::new().spawn(move || {
            while !self.has_ended() && started.elapsed() < grace {
                std::thread::sleep(grace / 100);
            }
        });
    }

    pub(crate) fn kill(&mut self) {
        if let Some(child) = &mut self.0 {
            // SAFETY: the call takes only numbers.
            unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
            // It may have left its group.
            let _ = child.kill();
        }
    }

    /// Ends the group. The child's status is unknown in a program that ignores SIGCHLD.
    pub(crate) fn end(&mut self) -> Option<ExitStatus> {
        self.kill();
        self.0.take()?.wait().ok()
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.end();
    }
}
