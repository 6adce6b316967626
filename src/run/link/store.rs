//! Values that are written once and waited for: what a pod's processes agree through.

use std::time::{Duration, Instant};

use super::lock;
use super::server::{Server, command, seal, unseal};
use crate::error::{Error, ErrorKind, Result};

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

    fn with<T>(
        &self,
        name: &str,
        mut work: impl FnMut(&mut Server, &str) -> Result<T>,
    ) -> Result<T> {
        let mut server = lock(&self.idle).pop().unwrap_or_else(|| self.server.clone());
        let key = server.key(format!("pod:{name}"));
        let done = server.insist(self.patience, |server| work(server, &key));
        lock(&self.idle).push(server);
        done
    }

    /// A value that is there already stays, so a retry is harmless.
    pub(crate) fn put(&self, name: &str, value: Vec<u8>) -> Result<()> {
        let sealed = seal(0, value);
        self.with(name, |server, key| {
            let commands = [
                command!["XADD", key, "1-0", "v"; &sealed[..]],
                command!["EXPIRE", key, LIFE_SECONDS],
            ];
            server.ask_all(&commands).map(drop)
        })
    }

    /// The value, if it is there or comes within `timeout`.
    pub(crate) fn get(&self, name: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let started = Instant::now();
        loop {
            let wait = timeout.saturating_sub(started.elapsed()).min(WAIT).as_millis();
            let found = self.with(name, |server, key| match wait {
                0 => server.ask(command!["XREAD", "STREAMS", key, "0-0"]),
                _ => server.ask(command!["XREAD", "BLOCK", wait, "STREAMS", key, "0-0"]),
            })?;
            if let Some((_, value)) = found.streams().flat_map(|it| it.1.entries()).next() {
                let damaged =
                    || Error::new(ErrorKind::Corrupt, format!("{name} is damaged in the server"));
                return value.bytes().and_then(|it| unseal(0, it)).map(Some).ok_or_else(damaged);
            } else if wait == 0 {
                return Ok(None);
            }
        }
    }

    pub(crate) fn delete(&self, name: &str) -> Result<()> {
        self.with(name, |server, key| server.ask(command!["UNLINK", key]).map(drop))
    }

    /// Sets a number that is gone after the store's patience, unless it is set again.
    pub(crate) fn show(&self, name: &str, number: u64) -> Result<()> {
        let life = self.patience.as_millis();
        self.with(name, |server, key| {
            server.ask(command!["SET", key, number, "PX", life]).map(drop)
        })
    }

    /// Lets a shown number stay, if it is still there.
    pub(crate) fn prolong(&self, name: &str) -> Result<()> {
        let life = self.patience.as_millis();
        self.with(name, |server, key| server.ask(command!["PEXPIRE", key, life]).map(drop))
    }

    pub(crate) fn shown(&self, name: &str) -> Result<Option<u64>> {
        self.with(name, |server, key| Ok(server.ask(command!["GET", key])?.json()))
    }
}
