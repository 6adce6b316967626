//! A shared-memory ring that loses nothing, and weight slots for the way back.
//!
//! A [`Ring`] is one file with a lane for each [`Writer`] and a single [`Reader`]. Any of their
//! processes may be killed or stopped at any instant: no committed record is lost, torn or
//! reordered within its lane.
//!
//! ```
//! use std::time::Duration;
//! use keepfed::ring::{Ring, RingOptions};
//!
//! let ring = Ring::create_unnamed(std::env::temp_dir(), &RingOptions::new().lanes(2))?;
//! let second = Duration::from_secs(1);
//!
//! // In an actor's process:
//! let mut writer = Ring::open(ring.path())?.writer()?;
//! writer.write(b"an episode", second)?;
//!
//! // In the learner's:
//! let mut reader = ring.reader()?;
//! for record in reader.read(second)? {
//!     assert_eq!(record?.bytes(), b"an episode");
//! }
//! reader.acknowledge()?;
//! # Ok::<(), keepfed::ring::Error>(())
//! ```
//!
//! [`WeightSlots`] carry the newest version of the weights from one [`Publisher`] to any number of
//! processes. A reader can keep what it read in a durable [`Log`], or sample it from a [`Replay`]
//! window.

mod error;
mod frame;
mod handle;
mod log;
mod preamble;
mod protocol;
mod reader;
mod replay;
mod shared_file;
mod slots;
mod status;
mod writer;

pub use error::{Corrupt, Error};
pub use handle::{Ring, RingOptions};
pub use log::{Entry, Log, LogOptions, LogReader, SyncPolicy};
pub use reader::{Reader, Record, Records};
pub use replay::{Replay, ReplayOptions, Sample, Sampling};
pub use slots::{Draft, Publisher, SlotOptions, Version, WeightSlots};
pub use status::{LaneStatus, Status};
pub use writer::{Reservation, Writer};

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use crate::os::Outlet;

type Result<T, E = Error> = std::result::Result<T, E>;

/// All that `protocol` takes from outside. The loom tests compile it against their own.
mod sync {
    pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

    pub(super) use crate::os::futex;

    /// How long a wait polls before it sleeps: about what a sleep and a wake-up would cost.
    pub(super) const SPIN: std::time::Duration = std::time::Duration::from_micros(20);
}
