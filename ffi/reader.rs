use std::ffi::c_void;
use std::time::Duration;

use super::boundary::{empty, free, kf_status};
use super::pointers::{give, set};
use super::ring::kf_ring;
use crate::ensure;
use crate::ring::{Corrupt, Error, Reader};

/// The only reader of a ring. Its place is free again when it is freed or its process dies.
pub struct kf_reader {
    reader: Reader,
    /// Damage that came after good records, for the next call to report.
    damage: Option<Corrupt>,
}

/// A record that passed its checks. It is still in shared memory, read-only and aligned to 16.
#[repr(C)]
pub struct kf_record {
    pub data: *const c_void,
    pub length: usize,
    pub lane: usize,
    /// The bytes written to its lane before it. A record that is read again has the same position.
    pub position: u64,
}

/// Becomes the reader, unless there is a live one, and goes on from the last acknowledgement.
/// Ownership: gives `reader`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_reader_open(
    ring: Option<&kf_ring>,
    reader: *mut *mut kf_reader,
) -> kf_status {
    with!(|ring| give(output!(reader), kf_reader { reader: ring.ring.reader()?, damage: None }))
}

/// Ownership: takes `reader`. Threads: one per reader.
#[unsafe(no_mangle)]
pub extern "C" fn kf_reader_free(reader: Option<Box<kf_reader>>) {
    free(reader);
}

/// The next records as soon as there is one, from each lane in turn; or KF_EMPTY after the timeout.
/// KF_CORRUPT reports damaged bytes that were skipped, and reading can go on.
/// Ownership: lends the records' data until the next acknowledgement. Threads: one per reader.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_reader_read(
    reader: Option<&mut kf_reader>,
    records: *mut kf_record,
    capacity: usize,
    timeout_ns: u64,
    count: *mut usize,
) -> kf_status {
    with!(|reader| {
        let count = output!(count);
        ensure!(capacity > 0, "capacity is 0");
        let records = arg!(array_mut(records, capacity));
        let mut taken = 0;
        if reader.damage.is_none() {
            let batch = reader.reader.read(Duration::from_nanos(timeout_ns))?;
            for (place, record) in records.iter_mut().zip(batch) {
                let Ok(record) = record.map_err(|damage| reader.damage = Some(damage)) else {
                    break;
                };
                *place = kf_record {
                    data: record.as_ptr().cast(),
                    length: record.len(),
                    lane: record.lane(),
                    position: record.position(),
                };
                taken += 1;
            }
        }
        if taken > 0 {
            return set(count, taken);
        }
        Err(reader.damage.take().map_or(empty("no record came"), |it| Error::from(it).into()))
    })
}

/// Frees every record read so far. Until then a successor would read them again.
/// Ownership: borrows. Threads: one per reader.
#[unsafe(no_mangle)]
pub extern "C" fn kf_reader_acknowledge(reader: Option<&mut kf_reader>) -> kf_status {
    with!(|reader| Ok(reader.reader.acknowledge()?))
}
