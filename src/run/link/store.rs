//! Values that are written once and waited for: what a pod's processes agree through.

use std::time::{Duration, Instant};

use super::server::{RespCommand, RespValue, Server, command, seal, unseal};
use crate::error::{Error, ErrorKind, Result};
use crate::os::lock;

/// One blocking read, well below the connection's own limit.
const WAIT: Duration = Duration::from_millis(250);
/// Whatever nobody deletes is gone after this long.
const LIFE_SECONDS: u64 = 24 * 3600;

/// Any thread may use it. It rides out a server that is away for up to `patience`.
pub(crate) struct Store {
    server: Server,
    idle: std::sync::Mutex<Vec<Server>>,
    patience: Duration,
}

impl Store {
    pub(crate) fn new(server: Server, patience: Duration) -> Self {
        Self { server, idle: Default::default(), patience }
    }

    fn key(&self, name: &str) -> String {
        self.server.key(format!("pod:{name}"))
    }

    /// The reply to the last of `commands`.
    fn ask(&self, commands: &[RespCommand]) -> Result<RespValue> {
        let mut server = lock(&self.idle).pop().unwrap_or_else(|| self.server.clone());
        let replies = server.retry_for(self.patience, |server| server.ask_all(commands));
        lock(&self.idle).push(server);
        Ok(replies?.pop().unwrap_or_default())
    }

    /// A value that is there already stays, so a retry is harmless.
    pub(crate) fn put(&self, name: &str, value: Vec<u8>) -> Result<()> {
        let add = command!["XADD", self.key(name), "1-0", "v"; seal(0, value)];
        self.ask(&[add, command!["EXPIRE", self.key(name), LIFE_SECONDS]]).map(drop)
    }

    /// The value, if it is there or comes within `timeout`.
    pub(crate) fn get(&self, name: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let started = Instant::now();
        let damaged = || Error::new(ErrorKind::Corrupt, format!("{name} is damaged in the server"));
        loop {
            let wait = timeout.saturating_sub(started.elapsed()).min(WAIT).as_millis();
            let found = self.ask(&[match wait {
                0 => command!["XREAD", "STREAMS", self.key(name), "0-0"],
                _ => command!["XREAD", "BLOCK", wait, "STREAMS", self.key(name), "0-0"],
            }])?;
            if let Some(entry) = found.streams().flat_map(|(_, stream)| stream.entries()).next() {
                let value = entry.value.bytes().and_then(|sealed| unseal(0, sealed));
                return value.map(Some).ok_or_else(damaged);
            } else if wait == 0 {
                return Ok(None);
            }
        }
    }

    pub(crate) fn delete(&self, name: &str) -> Result<()> {
        self.ask(&[command!["UNLINK", self.key(name)]]).map(drop)
    }

    /// Sets a number that is gone after the store's patience, unless it is set again.
    pub(crate) fn show(&self, name: &str, number: u64) -> Result<()> {
        let life = self.patience.as_millis();
        self.ask(&[command!["SET", self.key(name), number, "PX", life]]).map(drop)
    }

    /// Lets a shown number stay, if it is still there.
    pub(crate) fn prolong(&self, name: &str) -> Result<()> {
        self.ask(&[command!["PEXPIRE", self.key(name), self.patience.as_millis()]]).map(drop)
    }

    pub(crate) fn shown(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.ask(&[command!["GET", self.key(name)]])?.json())
    }
}
