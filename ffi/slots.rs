use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::time::Duration;

use super::boundary::{empty, free, guard, kf_status};
use super::pointers::{c_string, give, given, set};
use super::ring::permissions;
use crate::Error;
use crate::ring::{self, Publisher, SlotOptions, WeightSlots};

/// Weight slots: the newest version of a payload, from one publisher to any number of processes.
pub struct kf_slots {
    slots: WeightSlots,
    path: CString,
}

/// The only publisher of some slots. It never waits for a subscriber.
pub struct kf_publisher(Publisher);

#[repr(C)]
pub struct kf_slots_config {
    pub size: usize,
    /// The size of the largest payload. Required.
    pub slot_bytes: usize,
    /// From 2 to 8. Each above 2 spares one version that is being copied. Default: 3.
    pub slots: usize,
    /// The file's permissions. Default: 0600.
    pub mode: u64,
}

#[repr(C)]
pub struct kf_slots_info {
    pub size: usize,
    /// Where other processes open them.
    pub path: *const c_char,
    pub slot_bytes: usize,
    pub publisher_alive: u64,
}

impl kf_slots {
    fn new(slots: WeightSlots) -> Self {
        Self { path: c_string(slots.path()), slots }
    }
}

unsafe fn create(
    path: *const c_char,
    config: *const kf_slots_config,
    slots: *mut *mut kf_slots,
    make: fn(&Path, &SlotOptions) -> Result<WeightSlots, ring::Error>,
) -> kf_status {
    guard(|| {
        let slots = output!(slots);
        let config = arg!(settings(config));
        let mut options = SlotOptions::new(config.slot_bytes);
        options = given(config.slots).into_iter().fold(options, SlotOptions::slots);
        options = permissions(config.mode)?.into_iter().fold(options, SlotOptions::mode);
        give(slots, kf_slots::new(make(arg!(path(path)), &options)?))
    })
}

/// Creates slots at `path`, where nothing may exist yet.
/// Ownership: gives `slots`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_slots_create(
    path: *const c_char,
    config: *const kf_slots_config,
    slots: *mut *mut kf_slots,
) -> kf_status {
    create(path, config, slots, |path, options| WeightSlots::create(path, options))
}

/// As kf_ring_create_unnamed.
/// Ownership: gives `slots`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_slots_create_unnamed(
    folder: *const c_char,
    config: *const kf_slots_config,
    slots: *mut *mut kf_slots,
) -> kf_status {
    create(folder, config, slots, |folder, options| WeightSlots::create_unnamed(folder, options))
}

/// Ownership: gives `slots`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_slots_open(
    path: *const c_char,
    slots: *mut *mut kf_slots,
) -> kf_status {
    guard(|| give(output!(slots), kf_slots::new(WeightSlots::open(arg!(path(path)))?)))
}

/// Ownership: takes `slots`. Threads: one per slots.
#[unsafe(no_mangle)]
pub extern "C" fn kf_slots_free(slots: Option<Box<kf_slots>>) {
    free(slots);
}

/// Ownership: lends the path until `slots` is freed. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_slots_get_info(
    slots: Option<&kf_slots>,
    info: *mut kf_slots_info,
) -> kf_status {
    with!(|slots| {
        report!(info => kf_slots_info {
            path: slots.path.as_ptr(),
            slot_bytes: slots.slots.slot_bytes(),
            publisher_alive: slots.slots.publisher_alive()?.into(),
        })
    })
}

/// The newest version's number once it is `at_least`, or KF_EMPTY after the timeout.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_slots_wait(
    slots: Option<&kf_slots>,
    at_least: u64,
    timeout_ns: u64,
    version: *mut u64,
) -> kf_status {
    with!(|slots| {
        let version = output!(version);
        let timeout = Duration::from_nanos(timeout_ns);
        let newest = slots.slots.wait_newer(at_least.checked_sub(1), timeout)?;
        set(version, newest.ok_or(empty("no such version came"))?)
    })
}

/// As kf_slots_wait, and copies that version. A copy that the publisher overtakes starts over, so
/// `buffer` is the one output that may have changed after KF_EMPTY.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_slots_read(
    slots: Option<&kf_slots>,
    at_least: u64,
    buffer: *mut c_void,
    capacity: usize,
    timeout_ns: u64,
    version: *mut u64,
    length: *mut usize,
) -> kf_status {
    with!(|slots| {
        let version = output!(version);
        let length = output!(length);
        let timeout = Duration::from_nanos(timeout_ns);
        let buffer = arg!(array_mut(buffer.cast(), capacity));
        let read = slots.slots.read_newer(at_least.checked_sub(1), buffer, timeout)?;
        let read = read.ok_or(empty("no such version came"))?;
        length.write(read.len);
        set(version, read.number)
    })
}

/// Becomes the publisher, unless there is a live one. The newest version stays.
/// Ownership: gives `publisher`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_publisher_open(
    slots: Option<&kf_slots>,
    publisher: *mut *mut kf_publisher,
) -> kf_status {
    with!(|slots| give(output!(publisher), kf_publisher(slots.slots.publisher()?)))
}

/// Ownership: takes `publisher`. Threads: one per publisher.
#[unsafe(no_mangle)]
pub extern "C" fn kf_publisher_free(publisher: Option<Box<kf_publisher>>) {
    free(publisher);
}

/// Publishes a copy of `data` as `version`, which must be above the newest.
/// Ownership: borrows. Threads: one per publisher.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_publisher_publish(
    publisher: Option<&mut kf_publisher>,
    version: u64,
    data: *const c_void,
    length: usize,
) -> kf_status {
    with!(|publisher| Ok(publisher.0.publish(version, arg!(array(data.cast(), length)))?))
}

/// Finds `length` bytes to build `version` in, aligned to a page and not zeroed.
/// Ownership: lends `*data` until the publisher's next call. Threads: one per publisher.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_publisher_reserve(
    publisher: Option<&mut kf_publisher>,
    version: u64,
    length: usize,
    data: *mut *mut c_void,
) -> kf_status {
    with!(|publisher| set(output!(data), publisher.0.reserve(version, length)?.as_mut_ptr().cast()))
}

/// Makes what was reserved the newest version.
/// Ownership: borrows. Threads: one per publisher.
#[unsafe(no_mangle)]
pub extern "C" fn kf_publisher_commit(publisher: Option<&mut kf_publisher>) -> kf_status {
    with!(|publisher| {
        publisher.0.draft().ok_or_else(|| Error::invalid("nothing is reserved"))?.commit();
        Ok(())
    })
}
