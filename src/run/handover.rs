//! What a learner hands a new worker through its link: a line, and the shared files themselves.
//!
//! A path under /proc would be closed to a worker in a user or pid namespace of its own, and
//! descriptors left open across the exec would be closed by some wrappers and spread by others.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::unix::net::UnixStream;

use crate::error::{Error, Result};
use crate::os;
use crate::ring::{Ring, WeightSlots};

/// The files that a worker shares with its learner.
pub struct SharedFiles {
    /// It has one lane, which the worker reads.
    pub orders: Ring,
    /// It has a lane for each worker.
    pub results: Ring,
    /// The learner publishes to them.
    pub weights: WeightSlots,
}

/// A handover as the worker receives it.
pub struct Handover {
    /// The briefing, in JSON.
    pub line: String,
    files: Vec<File>,
}

impl Handover {
    /// A worker that is already dead is no error here: its exit status says more.
    pub(super) fn send(mut link: &UnixStream, line: &str, shared: &SharedFiles) -> io::Result<()> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        let bytes = format!("{line}\n").into_bytes();
        let files = [shared.orders.file(), shared.results.file(), shared.weights.file()];
        match os::send_files(link, bytes[0], files).and_then(|()| link.write_all(&bytes[1..])) {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(()),
            sent => sent,
        }
    }

    /// Reads it from a worker's standard input.
    pub fn receive(link: &UnixStream) -> io::Result<Self> {
        let (first_byte, files) = os::receive_files::<3>(link)?;
        let mut line = String::from(char::from(first_byte));
        io::BufReader::new(link).read_line(&mut line)?;
        Ok(Self { line, files })
    }

    /// Opens the files anew. What was received shares its locks with the learner, so it is closed.
    pub fn open(self) -> Result<SharedFiles> {
        let [orders, results, weights] = &self.files[..] else {
            return Err(Error::invalid(
                "the briefing came without the learner's files: use a worker of the learner's \
                 release, and let a wrapper pass its standard input on as it is",
            ));
        };
        Ok(SharedFiles {
            orders: Ring::reopen(orders)?,
            results: Ring::reopen(results)?,
            weights: WeightSlots::reopen(weights)?,
        })
    }
}
