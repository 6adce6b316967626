use std::ffi::c_void;
use std::time::Duration;

use super::boundary::{free, kf_status};
use super::pointers::{array, give, set};
use super::ring::kf_ring;
use crate::ensure;
use crate::ring::{self, Writer};

/// The only writer of a lane. The lane is free again when it is freed or its process dies.
pub struct kf_writer {
    writer: Writer,
    reserved: Option<usize>,
}

#[repr(C)]
pub struct kf_bytes {
    pub data: *const c_void,
    pub length: usize,
}

#[repr(C)]
pub struct kf_writer_info {
    pub size: usize,
    pub lane: usize,
    /// How many records the lane has ever committed, so a successor knows where to go on.
    pub committed: u64,
}

impl kf_writer {
    fn new(writer: Writer) -> Self {
        Self { writer, reserved: None }
    }

    /// Returns the writer, for a new record.
    #[inline]
    pub(super) fn end_reservation(&mut self) -> &mut Writer {
        self.reserved = None;
        &mut self.writer
    }
}

/// Takes the first lane that has no live writer.
/// Ownership: gives `writer`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_writer_open(
    ring: Option<&kf_ring>,
    writer: *mut *mut kf_writer,
) -> kf_status {
    with!(|ring| give(output!(writer), kf_writer::new(ring.ring.writer()?)))
}

/// Takes `lane`, unless it has a live writer.
/// Ownership: gives `writer`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_writer_open_lane(
    ring: Option<&kf_ring>,
    lane: usize,
    writer: *mut *mut kf_writer,
) -> kf_status {
    with!(|ring| give(output!(writer), kf_writer::new(ring.ring.writer_on(lane)?)))
}

/// Ownership: takes `writer`. Threads: one per writer.
#[unsafe(no_mangle)]
pub extern "C" fn kf_writer_free(writer: Option<Box<kf_writer>>) {
    free(writer);
}

/// Ownership: borrows. Threads: one per writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_writer_get_info(
    writer: Option<&kf_writer>,
    info: *mut kf_writer_info,
) -> kf_status {
    with!(|writer| {
        let writer = &writer.writer;
        report!(info => kf_writer_info { lane: writer.lane(), committed: writer.committed() })
    })
}

/// Commits a copy of one record, or is KF_FULL after the timeout.
/// Ownership: borrows. Threads: one per writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_writer_write(
    writer: Option<&mut kf_writer>,
    data: *const c_void,
    length: usize,
    timeout_ns: u64,
) -> kf_status {
    with!(|writer| {
        let timeout = Duration::from_nanos(timeout_ns);
        Ok(writer.end_reservation().write(arg!(array(data.cast(), length)), timeout)?)
    })
}

/// Commits the first `*written` of `records`. It waits only for the first, and fails only if that
/// one does. Call it again with the rest.
/// Ownership: borrows. Threads: one per writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_writer_write_batch(
    writer: Option<&mut kf_writer>,
    records: *const kf_bytes,
    count: usize,
    timeout_ns: u64,
    written: *mut usize,
) -> kf_status {
    with!(|writer| {
        let written = output!(written);
        let writer = writer.end_reservation();
        let records = arg!(array(records, count));
        let bytes = |record: &kf_bytes| array(record.data.cast(), record.length, "a record's data");
        records.first().map(bytes).transpose()?;
        let valid = records.iter().map_while(|record| bytes(record).ok());
        set(written, writer.write_batch(valid, Duration::from_nanos(timeout_ns))?)
    })
}

/// Finds room for `length` bytes to build a record in, aligned to 16 and not zeroed.
/// Ownership: lends `*data` until the writer next commits, writes or reserves. Threads: one per writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_writer_reserve(
    writer: Option<&mut kf_writer>,
    length: usize,
    timeout_ns: u64,
    data: *mut *mut c_void,
) -> kf_status {
    with!(|writer| {
        let data = output!(data);
        let timeout = Duration::from_nanos(timeout_ns);
        let start = writer.end_reservation().reserve(length, timeout)?.as_mut_ptr();
        writer.reserved = Some(length);
        set(data, start.cast())
    })
}

/// Hands the first `length` of the reserved bytes to the reader.
/// Ownership: borrows. Threads: one per writer.
#[unsafe(no_mangle)]
pub extern "C" fn kf_writer_commit(writer: Option<&mut kf_writer>, length: usize) -> kf_status {
    with!(|writer| {
        ensure!(writer.reserved >= Some(length), "{length} bytes have not been reserved");
        // Until a commit, every reservation starts at the same place.
        Ok(writer.end_reservation().try_reserve(length).map(ring::Reservation::commit)?)
    })
}
