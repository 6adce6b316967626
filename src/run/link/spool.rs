//! A host's messages to the learner. Those that cannot leave now wait on disk, up to a bound.

use std::collections::VecDeque;
use std::path::Path;

use super::exchange::Exchange;
use super::messages::{self, Up};
use crate::error::{At, Result};
use crate::ring::{self, Reader, Ring, RingOptions, Writer};

pub(super) struct Spool {
    pub(super) exchange: Exchange,
    host: u64,
    /// The two ends of the ring on disk.
    writer: Writer,
    reader: Reader,
    on_disk: bool,
    /// What came when the disk was full. Meanwhile no more is taken from the workers.
    overflow: VecDeque<Vec<u8>>,
}

impl Spool {
    pub(super) fn new(exchange: Exchange, host: u64, folder: &Path, bytes: usize) -> Result<Self> {
        let options = RingOptions::new().lanes(1).lane_bytes(bytes);
        let ring = Ring::create_unnamed(folder, &options).at("the buffer")?;
        let writer = ring.writer()?;
        let reader = ring.reader()?;
        Ok(Self { exchange, host, writer, reader, on_disk: false, overflow: VecDeque::new() })
    }

    pub(super) fn is_full(&self) -> bool {
        !self.overflow.is_empty()
    }

    /// Whether messages wait on this host for their turn.
    pub(super) fn is_behind(&self) -> bool {
        self.on_disk || self.is_full() || !self.exchange.has_room(self.host)
    }

    /// Whether the learner has taken all.
    pub(super) fn is_through(&self) -> bool {
        !self.on_disk && !self.is_full() && self.exchange.untaken(self.host) == 0
    }

    pub(super) fn send(&mut self, head: &Up, body: &[u8]) -> Result<()> {
        let message = messages::encode(head, body);
        if !self.is_behind() {
            self.exchange.send(self.host, message);
            return Ok(());
        }
        self.overflow.push_back(message);
        self.store()
    }

    /// Moves on what can move.
    pub(super) fn advance(&mut self) -> Result<()> {
        while self.on_disk && self.exchange.has_room(self.host) {
            let Some(record) = self.reader.try_read()?.next() else {
                self.on_disk = false;
                break;
            };
            let damaged = |_| messages::encode(&Up::Damaged, &[]);
            self.exchange.send(self.host, record.map_or_else(damaged, |it| it.to_vec()));
            self.reader.acknowledge()?;
        }
        self.store()
    }

    fn store(&mut self) -> Result<()> {
        while let Some(message) = self.overflow.front() {
            match self.writer.try_write(message) {
                Err(ring::Error::Full) => break,
                written => written.at("the buffer")?,
            }
            self.overflow.pop_front();
            self.on_disk = true;
        }
        Ok(())
    }
}
