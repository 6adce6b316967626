//! Text from files and from other programs, made safe for a terminal.

use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::secrets::{hide_keys, unfinished_key};

/// A longer line is passed on in parts.
const LINE_BYTES: u64 = 1 << 16;
/// How long a program's last lines may take. A child of its own may hold the pipe open for good.
const LAST_LINES: Duration = Duration::from_millis(200);

/// `text` with every control character but the newline and the tab spelt out, as in `\u001b`.
/// That is JSON's spelling, so JSON keeps its meaning. An episode's key is left out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for sign in hide_keys(text).chars() {
        if sign.is_control() && sign != '\n' && sign != '\t' {
            shown += &format!("\\u{:04x}", u32::from(sign));
        } else {
            shown.push(sign);
        }
    }
    shown
}

/// The start of `text`, with a space for each control character: another program's words, for a message.
pub(crate) fn one_line(text: &str) -> String {
    hide_keys(text).chars().take(500).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

/// Passes what a child process prints to standard error, as [`printable`] text. Drop it after the
/// child has ended, and it waits for the last lines.
pub(crate) struct Echo(Receiver<()>);

impl Echo {
    /// With the pipe for the child to print into.
    pub(crate) fn start() -> io::Result<(Self, PipeWriter)> {
        let (printed, pipe) = io::pipe()?;
        let (running, ended) = channel();
        std::thread::Builder::new().name("echo".into()).spawn(move || {
            let _running = running;
            let mut printed = BufReader::new(printed);
            let mut line = Vec::new();
            while let Ok(1..) = printed.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line) {
                let is_cut = line.len() as u64 >= LINE_BYTES && !line.ends_with(b"\n");
                let rest = line.split_off(if is_cut { unfinished_key(&line) } else { line.len() });
                let text = String::from_utf8_lossy(&line).replace("\r\n", "\n").replace('\r', "\n");
                // With standard error gone the child must still be able to print.
                let _ = io::stderr().write_all(printable(&text).as_bytes());
                line = rest;
            }
        })?;
        Ok((Self(ended), pipe))
    }

    /// Waits until all who can print into the pipe have ended, or else until `deadline`.
    pub(super) fn wait_until(&self, deadline: Instant) {
        let _ = self.0.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.wait_until(Instant::now() + LAST_LINES);
    }
}
