//! Standard output, for a writer that must know whether its bytes were taken.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::check;

/// The kernel wakes nobody when a queue runs empty, so a wait looks again and again: this often
/// without sleeping, and then after pauses that double.
const QUICK_LOOKS: u32 = 16;
const FIRST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

static WAS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Rust's start-up opens /dev/null in place of a closed standard output, and afterwards nothing
/// tells that from one that the user asked for. The loader runs this earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_CLOSED_OUTPUT: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: the call takes only numbers.
        let flags = unsafe { libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFD) };
        WAS_CLOSED.store(flags == -1, Ordering::Relaxed);
    }
    note
};

/// Standard output without a buffer, and without the errors that [`io::Stdout`] hides. A record
/// that was written to it may be acknowledged after [`Self::wait_until_taken`].
#[derive(Debug)]
pub struct Outlet {
    file: File,
    queue: Option<Queue>,
}

/// Where written bytes wait for a reader that may never come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Queue {
    Pipe,
    Socket,
}

impl Outlet {
    /// It fails if the program was started with its standard output closed.
    pub fn standard_output() -> io::Result<Self> {
        if WAS_CLOSED.load(Ordering::Relaxed) {
            return Err(io::Error::other("it is closed; to discard records, use >/dev/null"));
        }
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let queue = match file.metadata()?.file_type() {
            kind if kind.is_fifo() => Some(Queue::Pipe),
            kind if kind.is_socket() => Some(Queue::Socket),
            _ => None,
        };
        Ok(Self { file, queue })
    }

    /// Whether it is a pipe or a socket. Anything else has taken what was written to it.
    pub fn has_reader(&self) -> bool {
        self.queue.is_some()
    }

    /// Writes all of `bytes`, in one system call if they fit.
    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    /// Waits until the reader has taken all that was written, or fails with
    /// [`io::ErrorKind::BrokenPipe`] when it leaves before that.
    pub fn wait_until_taken(&self) -> io::Result<()> {
        let Some(queue) = self.queue else { return Ok(()) };
        let mut looks = 0;
        let mut pause = FIRST_PAUSE;
        let mut has_left = false;
        while self.queued_bytes(queue)? > 0 {
            if has_left {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if looks < QUICK_LOOKS {
                looks += 1;
                std::thread::yield_now();
            } else {
                has_left = self.trouble_within(pause)? != 0;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
        // A socket's queue also empties when its reader leaves, but an error then tells of the loss.
        if queue == Queue::Socket && self.trouble_within(Duration::ZERO)? & libc::POLLERR != 0 {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }

    fn queued_bytes(&self, queue: Queue) -> io::Result<libc::c_int> {
        let request = match queue {
            Queue::Pipe => libc::FIONREAD,
            Queue::Socket => libc::TIOCOUTQ,
        };
        let mut bytes: libc::c_int = 0;
        // SAFETY: both requests store one integer, which outlives the call.
        check(unsafe { libc::ioctl(self.file.as_raw_fd(), request, &mut bytes) })?;
        Ok(bytes)
    }

    /// The flags of an error or a hang-up, or 0 if none comes within `timeout`, under a second.
    fn trouble_within(&self, timeout: Duration) -> io::Result<libc::c_short> {
        let mut watched = libc::pollfd { fd: self.file.as_raw_fd(), events: 0, revents: 0 };
        let timeout = libc::timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: both structs outlive the call, and the signal mask may be null.
        match check(unsafe { libc::ppoll(&mut watched, 1, &timeout, std::ptr::null()) }) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(watched.revents),
        }
    }
}
