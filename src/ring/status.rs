//! Looking at a ring without taking part.

use std::sync::atomic::Ordering::Relaxed;

use super::{Result, Ring};

/// A ring at about one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Whether there is a reader.
    pub reader_alive: bool,
    /// Each lane.
    pub lanes: Vec<LaneStatus>,
}

/// A lane at about one moment. Counts run from the ring's creation, across all its processes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaneStatus {
    /// Whether it has a writer.
    pub writer_alive: bool,
    /// Bytes committed and not acknowledged, with their headers.
    pub queued_bytes: u64,
    /// Records committed.
    pub committed: u64,
    /// Good records acknowledged.
    pub acknowledged: u64,
    /// Writes that had to wait for room.
    pub waited: u64,
    /// Writes refused, because the lane was full or the record too large.
    pub refused: u64,
    /// Reports of corruption.
    pub corrupt: u64,
}

impl Ring {
    /// Bytes committed and not acknowledged in all lanes. It makes no system call.
    pub fn queued_bytes(&self) -> u64 {
        (0..self.lanes()).map(|lane| self.queued_in(lane)).sum()
    }

    fn queued_in(&self, lane: usize) -> u64 {
        // The tail first, so that it cannot have passed the head that we see.
        let tail = self.control(lane).reader.tail.load().position;
        let head = self.control(lane).writer.head.load().position;
        head.wrapping_sub(tail).min(self.lane_bytes() as u64)
    }

    /// Who is alive, and every counter.
    pub fn status(&self) -> Result<Status> {
        let lanes = (0..self.lanes()).map(|lane| self.lane_status(lane)).collect::<Result<_>>()?;
        Ok(Status { reader_alive: self.reader_alive()?, lanes })
    }

    /// One lane's part of [`Self::status`].
    pub fn lane_status(&self, lane: usize) -> Result<LaneStatus> {
        let (writer_alive, control) = (self.writer_alive(lane)?, self.control(lane));
        Ok(LaneStatus {
            writer_alive,
            queued_bytes: self.queued_in(lane),
            acknowledged: control.reader.tail.load().records,
            committed: control.writer.head.load().records,
            waited: control.writer.waited.load(Relaxed),
            refused: control.writer.refused.load(Relaxed),
            corrupt: control.reader.corrupt.load(Relaxed),
        })
    }
}
