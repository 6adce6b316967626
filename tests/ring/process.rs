//! Real child processes. A child runs the same test again, and leaves it where its role is defined.
#![allow(unsafe_code)]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, Command, Stdio};
use std::time::Duration;

/// Something that children can do. Define roles before anything else in a test.
pub struct Role(&'static str);

impl Role {
    /// `body` gets the path and the number given to [`Self::spawn`], and reports with `eprintln!`.
    pub fn new(name: &'static str, body: impl FnOnce(&Path, usize)) -> Self {
        let variable = |name| std::env::var(format!("KEEPFED_TEST_{name}"));
        if variable("ROLE").as_deref() == Ok(name) {
            // SAFETY: the call takes no pointers. It keeps a child from outliving a killed test.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            body(variable("PATH").unwrap().as_ref(), variable("NUMBER").unwrap().parse().unwrap());
            std::process::exit(0);
        }
        Self(name)
    }

    pub fn spawn(&self, path: &Path, number: usize) -> Child {
        self.spawn_under(&[], path, number)
    }

    /// Starts the child through a program such as `unshare`.
    pub fn spawn_under(&self, wrapper: &[&str], path: &Path, number: usize) -> Child {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut words = wrapper.iter().map(PathBuf::from).chain(std::env::current_exe());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args([&test, "--exact", "--include-ignored", "--nocapture"]);
        command.env("KEEPFED_TEST_ROLE", self.0).env("KEEPFED_TEST_PATH", path);
        Child::spawn(command.env("KEEPFED_TEST_NUMBER", number.to_string()).stdout(Stdio::null()))
    }
}

/// A process that is killed when this is dropped.
pub struct Child {
    pub process: std::process::Child,
    reports: BufReader<ChildStderr>,
}

impl Child {
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { reports: BufReader::new(process.stderr.take().unwrap()), process }
    }

    /// The next line of its standard error.
    pub fn report(&mut self) -> String {
        let mut line = String::new();
        self.reports.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    #[track_caller]
    pub fn expect(&mut self, wanted: &str) {
        let line = self.report();
        if line != wanted {
            self.process.kill().unwrap();
            panic!("wanted {wanted:?}, got {line:?} {}", self.remaining_reports());
        }
    }

    /// Sends a line to its standard input, which ends a [`pause`].
    pub fn send(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Returns once it has stopped.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(self.process.id() as i32, &mut status, libc::WUNTRACED) };
        assert!(libc::WIFSTOPPED(status), "it ended with status {status}");
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointers.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, signal) }, 0);
    }

    /// Kills it, and checks that it had not ended by itself.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        // `wait` would close its input.
        let input = self.process.stdin.take();
        let signal = self.process.wait().unwrap().signal();
        self.process.stdin = input;
        assert_eq!(signal, Some(libc::SIGKILL), "{}", self.remaining_reports());
    }

    /// Closes its input, and checks that it ends well.
    #[track_caller]
    pub fn finish(mut self) {
        assert!(self.process.wait().unwrap().success(), "{}", self.remaining_reports());
    }

    fn remaining_reports(&mut self) -> String {
        std::io::read_to_string(&mut self.reports).unwrap()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// In a child: reports `message`, then waits until the parent sends a line or closes the input.
pub fn pause(message: &str) {
    eprintln!("{message}");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// Forks without an exec. The new process runs `body` and exits.
pub fn fork(body: impl FnOnce()) {
    // SAFETY: only children call this, whose one other thread is asleep and holds no lock.
    unsafe {
        if libc::fork() == 0 {
            body();
            libc::_exit(0);
        }
    }
}

/// Confines this thread, and the processes that it starts, to the core that it is on.
pub fn use_one_core() {
    // SAFETY: zeros are an empty set, and the size is that of the set.
    unsafe {
        let mut cores = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
    }
}

/// The processor time that this thread has used.
pub fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Makes this process's writes past `bytes` of any file fail, as on a full disk.
pub fn limit_file_size(bytes: Option<u64>) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives the calls, and ignoring a signal needs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        limit.rlim_cur = bytes.unwrap_or(limit.rlim_max);
        assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
    }
}

/// A pseudo-terminal: the end that shows its output, and the end that a program writes to.
#[cfg(feature = "cli")]
pub fn terminal() -> (std::fs::File, std::fs::File) {
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::os::unix::fs::OpenOptionsExt;
    let mut options = std::fs::File::options();
    let screen = options.read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx");
    let screen = screen.unwrap();
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: the calls take only numbers, and nothing else owns the new descriptor.
    unsafe {
        assert_eq!(libc::unlockpt(screen.as_raw_fd()), 0);
        let terminal = libc::ioctl(screen.as_raw_fd(), libc::TIOCGPTPEER, flags);
        assert!(terminal >= 0);
        (screen, std::fs::File::from_raw_fd(terminal))
    }
}

/// In a child: runs `body` and exits, but dies if this thread makes a system call meanwhile.
pub fn without_system_calls(body: impl FnOnce()) -> ! {
    filter_system_calls(&mut [
        filter_step(LOAD, 0, CALL_NUMBER_AT),
        filter_step(SKIP_UNLESS, 1, libc::SYS_exit_group as u32),
        filter_step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        filter_step(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
    ]);
    body();
    // SAFETY: the call takes no pointers.
    unsafe { libc::_exit(0) }
}

/// In a child: from now on this thread's locks are not set, and asking for one gives `error`. With 0
/// it seems to work, as on a file system that only pretends.
pub fn disable_locks(error: u32) {
    filter_system_calls(&mut [
        filter_step(LOAD, 0, CALL_NUMBER_AT),
        filter_step(SKIP_UNLESS, 3, libc::SYS_fcntl as u32),
        filter_step(LOAD, 0, SECOND_ARGUMENT_AT),
        filter_step(SKIP_UNLESS, 1, libc::F_OFD_SETLK as u32),
        filter_step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | error),
        filter_step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ]);
}

const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const SKIP_UNLESS: u32 = libc::BPF_JMP | libc::BPF_JEQ;
/// Offsets in what a filter is given.
const CALL_NUMBER_AT: u32 = 0;
const SECOND_ARGUMENT_AT: u32 = 24;

fn filter_step(code: u32, skipped_steps: u8, value: u32) -> libc::sock_filter {
    libc::sock_filter { code: code as u16, jt: 0, jf: skipped_steps, k: value }
}

fn filter_system_calls(steps: &mut [libc::sock_filter]) {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: `program` and its steps outlive the calls.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64), 0);
        let mode = u64::from(libc::SECCOMP_MODE_FILTER);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &program), 0);
    }
}
