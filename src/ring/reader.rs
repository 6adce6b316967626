//! Reading all lanes, in turns.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::protocol::Consumer;
use super::shared_file::check_owner;
use super::{Corrupt, Result, Ring, frame};
use crate::host_kernels::Crc32c;
use crate::os::{Access, Claim, Mapping};

/// A batch takes about this share of a lane at most, so that its writer has room meanwhile.
const BATCHES_PER_LANE: usize = 4;

/// The only reader of a ring. Its place is free again when it is dropped or its process dies.
#[derive(Debug)]
pub struct Reader {
    ring: Ring,
    lanes: Vec<Lane>,
    /// The lanes that have more for the current batch, in the order of their turns.
    turns: Vec<usize>,
    /// The lane that was served last.
    served: usize,
    crc: Crc32c,
    claim: Claim,
}

#[derive(Debug)]
struct Lane {
    consumer: Consumer,
    data: Mapping,
    /// The lane leaves the current batch when no more than this is unread.
    leave_at: usize,
}

impl Reader {
    pub(super) fn new(ring: Ring, claim: Claim) -> Result<Self> {
        let lane = |lane| {
            let consumer = Consumer::resume(ring.control(lane), ring.lane_bytes());
            Ok(Lane { consumer, data: ring.map_lane(lane, Access::Read)?, leave_at: 0 })
        };
        let lanes = (0..ring.lanes()).map(lane).collect::<Result<Vec<_>>>()?;
        let (turns, served) = (Vec::with_capacity(lanes.len()), lanes.len() - 1);
        Ok(Self { ring, lanes, turns, served, crc: Crc32c::fastest(), claim })
    }

    /// The ring that this reads.
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The next records, as soon as there is one. The batch is empty if `timeout` brings none.
    ///
    /// A batch need not hold all that is queued. Records that are not taken from it stay unread.
    pub fn read(&mut self, timeout: Duration) -> Result<Records<'_>> {
        check_owner(&self.claim)?;
        let Self { ring, lanes, turns, served, .. } = self;
        let share = ring.lane_bytes() / BATCHES_PER_LANE;
        let mut gather = || {
            turns.clear();
            for index in (*served + 1..lanes.len()).chain(0..*served + 1) {
                let Lane { consumer, leave_at, .. } = &mut lanes[index];
                // A lane with unsound cursors gets a turn with nothing unread, to report them.
                if consumer.unread() >= share
                    || !consumer.refresh(ring.control(index))
                    || consumer.unread() > 0
                {
                    *leave_at = consumer.unread().saturating_sub(share);
                    turns.push(index);
                }
            }
            !turns.is_empty()
        };
        if !gather() && !timeout.is_zero() {
            ring.data_signal().wait(timeout, gather);
        }
        Ok(Records { reader: self, turn: 0 })
    }

    /// [`Self::read`] without waiting.
    pub fn try_read(&mut self) -> Result<Records<'_>> {
        self.read(Duration::ZERO)
    }

    /// Frees every record read so far. Until then a successor would read them again.
    pub fn acknowledge(&mut self) -> Result<()> {
        check_owner(&self.claim)?;
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            lane.consumer.acknowledge(self.ring.control(index));
        }
        Ok(())
    }

    /// The next record of a lane that has a turn.
    ///
    /// # Safety
    /// The record must be gone before the next acknowledgement.
    #[inline]
    unsafe fn take<'a>(&mut self, index: usize) -> Result<Record<'a>, Corrupt> {
        let Lane { consumer, data, .. } = &mut self.lanes[index];
        let position = consumer.position();
        // SAFETY: the offset and the length are each within the capacity, and the lane is mapped
        // twice. The writer leaves committed bytes alone until they are acknowledged.
        let unread = unsafe {
            std::slice::from_raw_parts(data.start().add(consumer.offset()), consumer.unread())
        };
        match frame::payload(&self.crc, position, unread) {
            Some(bytes) => {
                consumer.advance(frame::size(bytes.len()), 1);
                Ok(Record { bytes, ring_id: self.ring.0.id, lane: index, position })
            }
            None => Err(Corrupt { lane: index, position, bytes: self.discard(index, unread) }),
        }
    }

    /// Returns the bytes skipped. A whole `Corrupt` would send every record through the stack.
    #[cold]
    fn discard(&mut self, lane: usize, unread: &[u8]) -> usize {
        let (consumer, control) = (&mut self.lanes[lane].consumer, self.ring.control(lane));
        let position = consumer.position();
        let bytes = frame::damaged_bytes(&self.crc, position, unread);
        if unread.is_empty() {
            consumer.restart(control);
        } else {
            consumer.advance(bytes, 0);
        }
        control.reader.corrupt.fetch_add(1, Relaxed);
        bytes
    }
}

/// Records from every lane that has any, one from each in turn. Each is checked as it is taken.
#[derive(Debug)]
#[must_use = "records are read only as they are taken from the batch"]
pub struct Records<'a> {
    reader: &'a mut Reader,
    turn: usize,
}

impl Records<'_> {
    /// Whether nothing is left to take.
    pub fn is_empty(&self) -> bool {
        self.reader.turns.is_empty()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Corrupt>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let reader = &mut *self.reader;
        if self.turn >= reader.turns.len() {
            self.turn = 0;
        }
        let index = *reader.turns.get(self.turn)?;
        reader.served = index;
        // SAFETY: the reader is borrowed for `'a`, so it cannot acknowledge while the record lives.
        let record = unsafe { reader.take(index) };
        let lane = &reader.lanes[index];
        if lane.consumer.unread() > lane.leave_at {
            self.turn += 1;
        } else {
            reader.turns.remove(self.turn);
        }
        Some(record)
    }
}

/// A record that passed its checks, still in shared memory and aligned to 16 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    bytes: &'a [u8],
    ring_id: u64,
    lane: usize,
    position: u64,
}

impl<'a> Record<'a> {
    /// What the writer committed.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The lane that it came from.
    pub fn lane(&self) -> usize {
        self.lane
    }

    /// The bytes written to its lane before it. A record that is read again has the same position.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Tells this lane of this ring from all others.
    pub(super) fn source(&self) -> u64 {
        self.ring_id.wrapping_add(self.lane as u64)
    }
}

impl Deref for Record<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}
