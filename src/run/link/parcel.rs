//! Weights and files as checksummed chunks: in the server, or past a size in a shared folder.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::server::{Server, command, seal, unseal};
use super::{RemoteSettings, unique};
use crate::error::{At, Error, ErrorKind, Result, ensure};

const CHUNK_BYTES: usize = 1 << 20;
const SEAL_BYTES: usize = 4;
/// Chunks in one round trip.
const PIPELINE: usize = 8;
/// A hash of every parcel that may exist, with its file if it has one.
const ALL: &str = "parcels";
/// A hash of the parcel that each host is fetching, which is not cleared away meanwhile.
pub(super) const READING: &str = "reading";

/// Where some bytes are to be had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Parcel {
    pub(super) id: u64,
    pub(super) bytes: usize,
    folder: Option<PathBuf>,
}

impl Parcel {
    pub(super) fn new(bytes: usize, settings: &RemoteSettings) -> Result<Self> {
        let RemoteSettings { inline_megabytes, shared_folder, .. } = settings;
        let is_large = bytes > inline_megabytes << 20;
        ensure!(
            !is_large || !shared_folder.as_os_str().is_empty(),
            "{bytes} bytes of weights pass remote.inline_megabytes = {inline_megabytes}: raise \
             that, or set remote.shared_folder"
        );
        let folder = is_large.then(|| std::path::absolute(shared_folder)).transpose()?;
        Ok(Self { id: unique(), bytes, folder })
    }

    fn key(&self, server: &Server) -> String {
        server.key(format!("parcel:{}", self.id))
    }

    fn path(&self, folder: Option<&Path>) -> Option<PathBuf> {
        let own = self.folder.as_deref()?;
        Some(folder.unwrap_or(own).join(format!("keepfed-{}.parcel", self.id)))
    }

    /// Where the chunk with this `number` lies in the parcel.
    fn place(&self, number: usize) -> Range<usize> {
        number * CHUNK_BYTES..self.bytes.min((number + 1) * CHUNK_BYTES)
    }

    /// `read` fills a chunk from an offset.
    pub(super) fn put(
        &self,
        server: &mut Server,
        mut read: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut commands = vec![command!["HSET", server.key(ALL), self.id, json!(self)]];
        let mut file = None;
        if let (Some(folder), Some(path)) = (&self.folder, self.path(None)) {
            server.ask_all(&std::mem::take(&mut commands))?;
            let created = fs::create_dir_all(folder).and_then(|()| File::create(&path));
            file = Some(created.at("remote.shared_folder")?);
        }
        for number in 0..self.bytes.div_ceil(CHUNK_BYTES) {
            let place = self.place(number);
            let mut chunk = Vec::with_capacity(place.len() + SEAL_BYTES);
            chunk.resize(place.len(), 0);
            read(place.start, &mut chunk)?;
            let chunk = seal(self.id ^ number as u64, chunk);
            match &mut file {
                Some(file) => file.write_all(&chunk).at("remote.shared_folder")?,
                None => commands.push(command!["HSET", self.key(server), number; chunk]),
            }
            if commands.len() >= PIPELINE {
                server.ask_all(&std::mem::take(&mut commands))?;
            }
        }
        match file {
            Some(file) => file.sync_data().at("remote.shared_folder"),
            None => server.ask_all(&commands).map(drop),
        }
    }

    /// Hands `write` each chunk with its offset, and returns whether all were still there. A
    /// damaged one is an [`ErrorKind::Corrupt`]. `folder` is this host's name for the shared one.
    pub(super) fn get(
        &self,
        server: &mut Server,
        host: u64,
        folder: Option<&Path>,
        mut write: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<bool> {
        let mut commands = vec![command!["HSET", server.key(READING), host, self.id]];
        let mut file = None;
        if let Some(path) = self.path(folder) {
            server.ask_all(&commands)?;
            let listing = command!["HGET", server.key(ALL), self.id];
            let opened = File::open(&path);
            if opened.is_err() && server.ask(listing)?.bytes().is_none() {
                return Ok(false);
            }
            file = Some(opened.at(format_args!("{}, in the shared folder", path.display()))?);
        }
        for round in Vec::from_iter(0..self.bytes.div_ceil(CHUNK_BYTES)).chunks(PIPELINE) {
            let sealed: Vec<_> = if let Some(file) = &file {
                let read = |&number: &usize| {
                    let mut chunk = vec![0; self.place(number).len() + SEAL_BYTES];
                    let offset = (number * (CHUNK_BYTES + SEAL_BYTES)) as u64;
                    Some(file.read_exact_at(&mut chunk, offset).map_or(Vec::new(), |()| chunk))
                };
                round.iter().map(read).collect()
            } else {
                let skipped = commands.len();
                commands.extend(round.iter().map(|it| command!["HGET", self.key(server), it]));
                let replies = server.ask_all(&std::mem::take(&mut commands))?;
                replies.into_iter().skip(skipped).map(|it| it.bytes()).collect()
            };
            for (&number, sealed) in round.iter().zip(sealed) {
                let place = self.place(number);
                let Some(sealed) = sealed else { return Ok(false) };
                let chunk =
                    unseal(self.id ^ number as u64, sealed).filter(|it| it.len() == place.len());
                let damaged = || Error::new(ErrorKind::Corrupt, "a chunk failed its checksum");
                write(place.start, &chunk.ok_or_else(damaged)?)?;
            }
        }
        Ok(true)
    }

    /// Clears away every parcel but those to `keep` and, if `spares_read`, those being fetched.
    pub(super) fn sweep(
        server: &mut Server,
        settings: &RemoteSettings,
        keep: &[u64],
        spares_read: bool,
    ) -> Result<()> {
        let lists = [ALL, READING].map(|hash| command!["HVALS", server.key(hash)]);
        let [all, read] = server.ask_each(lists)?;
        let read = Vec::from_iter(read.items().filter_map(|it| it.json::<u64>()));
        let mut commands = Vec::new();
        for parcel in all.items().filter_map(|it| it.json::<Self>()) {
            let is_spared = keep.contains(&parcel.id) || spares_read && read.contains(&parcel.id);
            if !is_spared {
                // Only in our own folder, whatever the server says.
                parcel.path(Some(&settings.shared_folder)).map(fs::remove_file);
                commands.push(command!["UNLINK", parcel.key(server)]);
                commands.push(command!["HDEL", server.key(ALL), parcel.id]);
            }
        }
        if !commands.is_empty() {
            server.ask_all(&commands)?;
        }
        Ok(())
    }
}
