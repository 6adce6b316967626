//! Writing to one lane.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::frame::{self, HEADER_BYTES};
use super::protocol::Producer;
use super::shared_file::check_owner;
use super::{Error, Result, Ring};
use crate::host_kernels::Crc32c;
use crate::os::{Access, Claim, Mapping};

/// The only writer of a lane. The lane is free again when this is dropped or its process dies.
#[derive(Debug)]
pub struct Writer {
    ring: Ring,
    lane: usize,
    producer: Producer,
    data: Mapping,
    crc: Crc32c,
    claim: Claim,
}

impl Writer {
    pub(super) fn new(ring: Ring, lane: usize, claim: Claim) -> Result<Self> {
        let producer = Producer::resume(ring.control(lane), ring.lane_bytes())
            .ok_or_else(|| Error::damaged(ring.path(), format!("a cursor of lane {lane}")))?;
        let data = ring.map_lane(lane, Access::ReadWrite)?;
        Ok(Self { ring, lane, producer, data, crc: Crc32c::fastest(), claim })
    }

    /// The ring that this writes to.
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The lane that this holds.
    pub fn lane(&self) -> usize {
        self.lane
    }

    /// How many records the lane has ever committed. It is exact, also after a kill, so a
    /// successor knows where to go on.
    pub fn committed(&self) -> u64 {
        self.producer.head().records
    }

    /// Whether a record of `len` bytes would be taken without waiting. Asking counts nothing.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        len <= self.ring.max_record_bytes()
            && self.producer.make_room(
                self.ring.control(self.lane),
                frame::size(len),
                Duration::ZERO,
            )
    }

    /// Commits a copy of `record`, or fails with [`Error::Full`] if `timeout` brings no room.
    #[inline]
    pub fn write(&mut self, record: &[u8], timeout: Duration) -> Result<()> {
        self.make_room(record.len(), timeout)?;
        // SAFETY: room was just made.
        let checksum = unsafe { self.copy_in(record) };
        self.commit(record.len(), checksum);
        Ok(())
    }

    /// Commits `records` for as long as there is room, and returns how many that were. Only the
    /// first can wait or fail, as in [`Self::write`]. The others wake the reader once for all.
    #[inline]
    pub fn write_batch<'r>(
        &mut self,
        records: impl IntoIterator<Item = &'r [u8]>,
        timeout: Duration,
    ) -> Result<usize> {
        let mut records = records.into_iter();
        let Some(first) = records.next() else { return Ok(0) };
        self.write(first, timeout)?;
        let mut count = 1;
        for record in records {
            if !self.has_room(record.len()) {
                break;
            }
            // SAFETY: there is room.
            let checksum = unsafe { self.copy_in(record) };
            self.write_header(record.len(), checksum);
            self.producer.commit_quietly(self.ring.control(self.lane), frame::size(record.len()));
            count += 1;
        }
        self.ring.data_signal().notify();
        Ok(count)
    }

    /// Copies the next payload, and returns its checksum.
    ///
    /// # Safety
    /// Room has been made for `record`.
    #[inline]
    unsafe fn copy_in(&mut self, record: &[u8]) -> u32 {
        // SAFETY: the caller's promise.
        let target = unsafe { std::slice::from_raw_parts_mut(self.payload(), record.len()) };
        self.crc.copy(frame::seed(record.len()), record, target)
    }

    /// [`Self::write`] without waiting.
    #[inline]
    pub fn try_write(&mut self, record: &[u8]) -> Result<()> {
        self.write(record, Duration::ZERO)
    }

    /// Lends `len` bytes of the lane to build a record in, or fails with [`Error::Full`] if
    /// `timeout` brings no room. They are aligned to 16 bytes and hold leftovers, not zeros.
    #[inline]
    pub fn reserve(&mut self, len: usize, timeout: Duration) -> Result<Reservation<'_>> {
        self.make_room(len, timeout)?;
        Ok(Reservation { writer: self, len })
    }

    /// [`Self::reserve`] without waiting.
    #[inline]
    pub fn try_reserve(&mut self, len: usize) -> Result<Reservation<'_>> {
        self.reserve(len, Duration::ZERO)
    }

    #[inline(always)]
    fn make_room(&mut self, len: usize, timeout: Duration) -> Result<()> {
        check_owner(&self.claim)?;
        let control = self.ring.control(self.lane);
        let limit = self.ring.max_record_bytes();
        if len <= limit && self.producer.make_room(control, frame::size(len), timeout) {
            return Ok(());
        }
        control.writer.refused.fetch_add(1, Relaxed);
        Err(if len <= limit { Error::Full } else { Error::TooLarge { bytes: len, limit } })
    }

    /// Where the next payload goes. The lane is mapped twice, so whatever room was made for lies
    /// within the mapping, and the reader does not look at it before the commit.
    #[inline]
    fn payload(&self) -> *mut u8 {
        self.data.start().wrapping_add(self.producer.offset() + HEADER_BYTES)
    }

    #[inline]
    fn write_header(&mut self, len: usize, checksum: u32) {
        let header = frame::header(self.producer.head().position, len, checksum);
        // SAFETY: the room that was made for the payload includes the header before it.
        unsafe { self.payload().sub(HEADER_BYTES).cast::<[u8; HEADER_BYTES]>().write(header) };
    }

    #[inline(always)]
    fn commit(&mut self, len: usize, checksum: u32) {
        self.write_header(len, checksum);
        let control = self.ring.control(self.lane);
        self.producer.commit(control, self.ring.data_signal(), frame::size(len));
    }
}

/// A record being built in place. Dropping it, or dying with it, commits nothing.
#[derive(Debug)]
#[must_use = "the reader sees nothing until it is committed"]
pub struct Reservation<'a> {
    writer: &'a mut Writer,
    len: usize,
}

impl Reservation<'_> {
    /// Keeps only the first `len` bytes, for a record that came out shorter than its bound.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Hands the record to the reader. A forked child's copy does nothing.
    #[inline]
    pub fn commit(self) {
        if !self.writer.claim.is_inherited() {
            let checksum = self.writer.crc.extend(frame::seed(self.len), &self);
            self.writer.commit(self.len, checksum);
        }
    }
}

impl Deref for Reservation<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: room for `len` bytes was made, and the writer stays borrowed.
        unsafe { std::slice::from_raw_parts(self.writer.payload(), self.len) }
    }
}

impl DerefMut for Reservation<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.writer.payload(), self.len) }
    }
}
