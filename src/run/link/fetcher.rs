//! What a host fetches from the server: the lease, the invitation, files, and weights.

use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{Receiver, TryRecvError, channel};

use super::messages::unsealed;
use super::messages::{FILES, FORMAT, INVITATION, Invitation, LEASE, Lease, POINTER, Pointer};
use super::parcel::Parcel;
use super::server::{RETRY, Server, StreamEntry, command};
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::ring::Publisher;
use crate::run::Service;

const WAIT_MS: u64 = 100;

#[derive(Clone)]
pub(super) struct Fetcher {
    pub(super) server: Server,
    pub(super) host: u64,
    /// This host's name for the learner's shared folder, if it has one of its own.
    pub(super) shared_folder: Option<PathBuf>,
    /// The last parcel that this host began to fetch.
    pub(super) parcel: u64,
}

pub(super) enum FetchEvent {
    /// The server has another lease than the one that is being served.
    NewLease,
    /// With the parcel that was being fetched.
    Failed { error: Error, parcel: u64 },
}

/// Keeps a host's weight slots up to date, until it is dropped.
pub(super) struct Follower {
    pub(super) events: Receiver<FetchEvent>,
    _thread: Service,
}

impl Fetcher {
    pub(super) fn lease(&mut self) -> Result<Option<Lease>> {
        let found = self.server.ask(command!["GET", self.server.key(LEASE)])?.json();
        let found: serde_json::Value = found.unwrap_or_default();
        let format = found["format"].as_u64().unwrap_or(FORMAT.into());
        ensure!(
            format == u64::from(FORMAT),
            "the learner's link has format {format}, and this keepfed {FORMAT}: run one release on both"
        );
        Ok(serde_json::from_value(found).ok())
    }

    pub(super) fn invitation(&mut self, lease: Lease) -> Result<Option<Invitation>> {
        let found = self.server.ask(command!["GET", self.server.key(INVITATION)])?;
        Ok(unsealed(found).filter(|it: &Invitation| it.start == lease.start))
    }

    /// Puts the file `name` into `folder`, and returns whether it was to be had.
    pub(super) fn file(&mut self, name: &str, folder: &Path) -> Result<bool> {
        ensure!(
            Path::new(name).components().all(|it| matches!(it, Component::Normal(_))),
            "the learner offers the file {name:?}, which would lie outside this host's folder"
        );
        let path = folder.join(name);
        if path.exists() {
            return Ok(true);
        }
        let found = self.server.ask(command!["HGET", self.server.key(FILES), name])?;
        let Some(parcel) = unsealed::<Parcel>(found) else { return Ok(false) };
        std::fs::create_dir_all(path.with_file_name("")).at(folder.display())?;
        crate::files::replace(&path, |out| {
            let is_whole = self.get(&parcel, |_, chunk| out.write_all(chunk).at(path.display()))?;
            if is_whole { Ok(true) } else { Err(lost_chunk()) }
        })
    }

    fn get<W>(&mut self, parcel: &Parcel, write: W) -> Result<bool>
    where
        W: FnMut(usize, &[u8]) -> Result<()>,
    {
        self.parcel = parcel.id;
        parcel.get(&mut self.server, self.host, self.shared_folder.as_deref(), write)
    }

    pub(super) fn follow(mut self, lease: Lease, mut publisher: Publisher) -> Result<Follower> {
        let (sender, events) = channel();
        let _thread = Service::spawn("link-weights", move |stop| {
            let mut last = None;
            while stop.try_recv() == Err(TryRecvError::Empty) {
                let _ = sender.send(match self.advance(lease, &mut publisher, &mut last) {
                    Ok(None) => continue,
                    Ok(Some(_)) => FetchEvent::NewLease,
                    Err(error) => FetchEvent::Failed { error, parcel: self.parcel },
                });
                std::thread::sleep(RETRY);
            }
        })?;
        Ok(Follower { events, _thread })
    }

    /// Waits a moment for the pointer after the entry `last`, and fetches its weights.
    fn advance(
        &mut self,
        lease: Lease,
        publisher: &mut Publisher,
        last: &mut Option<String>,
    ) -> Result<Option<Lease>> {
        let key = self.server.key(POINTER);
        let after = last.take().unwrap_or("0-0".into());
        let found = self.server.ask(command!["XREAD", "BLOCK", WAIT_MS, "STREAMS", key, after])?;
        let entries = found.streams().flat_map(|(_, stream)| stream.entries());
        let Some(StreamEntry { id, value }) = entries.last() else {
            // With `last` gone, the next look also finds a stream whose ids have begun anew.
            return Ok(self.lease()?.filter(|it| *it != lease));
        };
        let newest = publisher.slots().newest()?;
        match unsealed::<Pointer>(value) {
            Some(pointer) if pointer.start != lease.start => {
                *last = Some(id);
                return Ok(self.lease()?.filter(|it| *it != lease));
            }
            Some(Pointer { version, parcel, .. }) if Some(version) > newest => {
                let mut draft = publisher.reserve(version, parcel.bytes)?;
                let is_whole = self.get(&parcel, |at, chunk| {
                    draft[at..at + chunk.len()].copy_from_slice(chunk);
                    Ok(())
                })?;
                if is_whole {
                    draft.commit();
                } else if self.server.ask(command!["XRANGE", key, id, id])?.items().len() > 0 {
                    return Err(lost_chunk());
                }
            }
            _ => {}
        }
        *last = Some(id);
        Ok(None)
    }
}

fn lost_chunk() -> Error {
    Error::new(ErrorKind::Corrupt, "the server has lost a chunk")
}
