//! Commands to the server, over a connection that opens again after a failure.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::client::{Connection, ServerClient};
use super::{PASSWORD_VARIABLE, ServerUrl};
use crate::error::{At, Error, ErrorKind, Result};

/// The pause before a command that failed is tried again.
pub(super) const RETRY: Duration = Duration::from_millis(100);

pub(super) type RespCommand = Vec<Vec<u8>>;

/// A command of words that print, and after a semicolon one of bytes.
macro_rules! command {
    ($($word:expr),+ $(; $bytes:expr)?) => {
        vec![$($word.to_string().into_bytes(),)+ $(Vec::<u8>::from($bytes))?]
    };
}
pub(super) use command;

#[derive(Debug, Default, PartialEq)]
#[cfg_attr(not(feature = "valkey"), allow(dead_code, reason = "only the client makes replies"))]
pub(super) enum RespValue {
    #[default]
    Nil,
    Bytes(Vec<u8>),
    List(Vec<RespValue>),
    Refused(String),
}

pub(super) struct StreamEntry {
    pub(super) id: String,
    /// That of its last field.
    pub(super) value: RespValue,
}

/// One run's keys on a server. A clone has a connection of its own.
pub(crate) struct Server {
    client: ServerClient,
    connection: Option<Connection>,
    prefix: String,
    pub(super) url: ServerUrl,
}

impl Server {
    pub(crate) fn new(url: &ServerUrl) -> Result<Self> {
        let (address, name) = url.parts()?;
        let client = ServerClient::new(address)?;
        let prefix = format!("keepfed:{name}:");
        Ok(Self { client, connection: None, prefix, url: url.clone() })
    }

    pub(super) fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The replies to `commands`. A failure that may pass is an [`ErrorKind::Io`].
    pub(super) fn ask_all(&mut self, commands: &[RespCommand]) -> Result<Vec<RespValue>> {
        let started = Instant::now();
        let ask = |mut link: Connection| link.ask(commands).map(|replies| (link, replies));
        let (connection, replies) = match self.connection.take().map(ask) {
            Some(Ok(answered)) => answered,
            Some(Err(error)) if started.elapsed() > RETRY => return Err(error.at(&self.url)),
            // A connection that was closed while it lay idle fails at once. Every command bears repeating.
            _ => self.client.connect().and_then(ask).at(&self.url)?,
        };
        for reply in &replies {
            // An entry that is there already: its id has made the retry harmless.
            if let RespValue::Refused(cause) = reply
                && !cause.contains("equal or smaller")
            {
                return Err(refusal(cause).at(&self.url));
            }
        }
        self.connection = Some(connection);
        Ok(replies)
    }

    /// As [`Server::ask_all`], for replies that each get a name.
    pub(super) fn ask_each<const N: usize>(
        &mut self,
        all: [RespCommand; N],
    ) -> Result<[RespValue; N]> {
        let mut replies = self.ask_all(&all)?.into_iter();
        Ok(all.map(|_| replies.next().unwrap_or_default()))
    }

    pub(super) fn ask(&mut self, command: RespCommand) -> Result<RespValue> {
        Ok(self.ask_all(&[command])?.pop().unwrap_or_default())
    }

    /// Repeats `attempt` for as long as `patience`, while the server is out of reach.
    pub(super) fn retry_for<T>(
        &mut self,
        patience: Duration,
        mut attempt: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt(self) {
                Err(error) if error.kind() == ErrorKind::Io && started.elapsed() < patience => {
                    std::thread::sleep(RETRY)
                }
                outcome => return outcome,
            }
        }
    }
}

impl Clone for Server {
    fn clone(&self) -> Self {
        let Self { client, prefix, url, .. } = self;
        Self { prefix: prefix.clone(), url: url.clone(), connection: None, client: client.clone() }
    }
}

pub(super) fn refusal(cause: &str) -> Error {
    let advice = match cause.split(' ').next() {
        Some("NOAUTH" | "WRONGPASS") => {
            format!("give the password in the URL or in {PASSWORD_VARIABLE}")
        }
        Some("NOPERM") => "the user needs +@all -@dangerous on the keys ~keepfed:*".into(),
        Some("MOVED" | "CROSSSLOT") => "cluster mode is not supported".into(),
        Some("DENIED") => "give it a password".into(),
        _ => return Error::new(ErrorKind::Io, format!("the server says {cause}")),
    };
    Error::invalid(format!("the server says {cause}; {advice}"))
}

impl RespValue {
    pub(super) fn bytes(self) -> Option<Vec<u8>> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub(super) fn text(self) -> Option<String> {
        String::from_utf8(self.bytes()?).ok()
    }

    pub(super) fn json<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_slice(&self.bytes()?).ok()
    }

    pub(super) fn items(self) -> std::vec::IntoIter<Self> {
        if let Self::List(items) = self { items.into_iter() } else { Default::default() }
    }

    /// A hash's fields with their values.
    pub(super) fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut items = self.items();
        std::iter::from_fn(move || items.next().zip(items.next()))
    }

    pub(super) fn entries(self) -> impl Iterator<Item = StreamEntry> {
        self.items().flat_map(Self::pairs).filter_map(|(id, fields)| {
            Some(StreamEntry { id: id.text()?, value: fields.items().last()? })
        })
    }

    /// What `XREAD` found: each stream's key, with its entries.
    pub(super) fn streams(self) -> impl Iterator<Item = (String, Self)> {
        self.items().flat_map(Self::pairs).filter_map(|(key, entries)| Some((key.text()?, entries)))
    }
}

/// `payload` with a checksum that covers its `number` too.
pub(super) fn seal(number: u64, mut payload: Vec<u8>) -> Vec<u8> {
    payload.extend(checksum(number, &payload).to_le_bytes());
    payload
}

/// The inverse of [`seal`], unless the bytes are damaged.
pub(super) fn unseal(number: u64, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
    let (payload, found) = sealed.split_last_chunk()?;
    (checksum(number, payload) == u32::from_le_bytes(*found)).then_some(())?;
    sealed.truncate(payload.len());
    Some(sealed)
}

fn checksum(number: u64, payload: &[u8]) -> u32 {
    use crate::host_kernels::{Crc32c, crc32c};
    Crc32c::fastest().extend(crc32c(&number.to_le_bytes()), payload)
}
