//! The link between hosts, over a Valkey or Redis server. `docs/formats.md` has the keys.
//!
//! The server is only a meeting place. Each side keeps what it has sent until the other has taken
//! it, so a server that restarts empty loses nothing.

mod address;
#[cfg_attr(not(feature = "valkey"), path = "no_client.rs")]
mod client;
mod depot;
mod exchange;
mod fetcher;
mod hub;
mod join;
mod messages;
mod parcel;
mod relay;
mod server;
mod spool;
mod store;
#[cfg(all(test, feature = "cli"))]
pub(crate) mod tests;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

pub(super) use address::PASSWORD_VARIABLE;
pub use address::{ServerUrl, hide_passwords};
pub(crate) use depot::Offer;
pub(super) use hub::Hub;
pub use join::{Contribution, JoinHost, JoinSettings, join};
pub(crate) use messages::{decode, encode};
pub(super) use server::Server;
pub(super) use store::Store;

use crate::error::{At, Result};
use crate::settings::{check_ranges, section};

section! {
    /// Workers on other hosts.
    RemoteSettings {
        /// The server, with the run's name after a `#`. Empty keeps the run on this host.
        url: ServerUrl = ServerUrl::default(),
        /// A host that is silent for this long has its work given to others.
        timeout_seconds: f64 = 10.0,
        /// Weights and files up to this size travel through the server.
        inline_megabytes: usize = 1024,
        /// Where larger ones go. Every host must see it.
        shared_folder: PathBuf = PathBuf::new(),
    }
}

impl RemoteSettings {
    pub(crate) fn is_on(&self) -> bool {
        !self.url.is_empty()
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.timeout_seconds)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.url.parts().at("remote.url")?;
        check_ranges(&[("remote.timeout_seconds", self.timeout_seconds, 0.5, 1e6)])?;
        check_ranges(&[("remote.inline_megabytes", self.inline_megabytes, 0, 1 << 20)])
    }
}

/// A number that no other process will draw.
pub(crate) fn unique() -> u64 {
    RandomState::new().hash_one(std::time::SystemTime::now())
}
