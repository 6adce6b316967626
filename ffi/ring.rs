use std::ffi::{CString, c_char};
use std::path::Path;

use super::boundary::{Result, free, guard, kf_status};
use super::pointers::{c_string, give, given};
use crate::ensure;
use crate::ring::{self, Ring, RingOptions};

/// A ring in shared memory: one file with a lane for each writer, and one reader. Any of their
/// processes may be killed at any instant, and no committed record is lost or torn.
pub struct kf_ring {
    pub(super) ring: Ring,
    path: CString,
}

#[repr(C)]
pub struct kf_ring_config {
    pub size: usize,
    /// How many writers there can be at once, up to 4,096. Default: 16.
    pub lanes: usize,
    /// Up to 2 GiB. Default: 2 MiB, or an equal share of 32 MiB if that is less.
    pub lane_bytes: usize,
    /// The file's permissions. Default: 0600.
    pub mode: u64,
}

#[repr(C)]
pub struct kf_ring_info {
    pub size: usize,
    /// Where other processes open it.
    pub path: *const c_char,
    pub lanes: usize,
    pub lane_bytes: usize,
    pub max_record_bytes: usize,
    /// Committed and not acknowledged, in all lanes.
    pub queued_bytes: u64,
    pub reader_alive: u64,
}

/// Counts run from the ring's creation.
#[repr(C)]
pub struct kf_lane_info {
    pub size: usize,
    pub writer_alive: u64,
    pub queued_bytes: u64,
    /// Records.
    pub committed: u64,
    pub acknowledged: u64,
    /// Writes that had to wait for room, and those that got none.
    pub waited: u64,
    pub refused: u64,
    /// Reports of corruption.
    pub corrupt: u64,
}

pub(super) fn permissions(mode: u64) -> Result<Option<u32>> {
    ensure!(mode <= 0o777, "mode is {mode:#o}: it must be at most 0o777");
    Ok(given(mode as u32))
}

impl kf_ring {
    fn new(ring: Ring) -> Self {
        Self { path: c_string(ring.path()), ring }
    }
}

unsafe fn create(
    path: *const c_char,
    config: *const kf_ring_config,
    ring: *mut *mut kf_ring,
    make: fn(&Path, &RingOptions) -> std::result::Result<Ring, ring::Error>,
) -> kf_status {
    guard(|| {
        let ring = output!(ring);
        let config = arg!(settings(config));
        let mut options = RingOptions::new();
        options = given(config.lanes).into_iter().fold(options, RingOptions::lanes);
        options = given(config.lane_bytes).into_iter().fold(options, RingOptions::lane_bytes);
        options = permissions(config.mode)?.into_iter().fold(options, RingOptions::mode);
        give(ring, kf_ring::new(make(arg!(path(path)), &options)?))
    })
}

/// Creates a ring at `path`, where nothing may exist yet. Remove the file when you are done.
/// Ownership: gives `ring`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_ring_create(
    path: *const c_char,
    config: *const kf_ring_config,
    ring: *mut *mut kf_ring,
) -> kf_status {
    create(path, config, ring, |path, options| Ring::create(path, options))
}

/// Creates a ring without a name in `folder`, such as "/dev/shm". It vanishes with its last user.
/// Others open it by the path in its info while this handle, or one made from it, lives.
/// Ownership: gives `ring`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_ring_create_unnamed(
    folder: *const c_char,
    config: *const kf_ring_config,
    ring: *mut *mut kf_ring,
) -> kf_status {
    create(folder, config, ring, |folder, options| Ring::create_unnamed(folder, options))
}

/// Opens the ring at `path` if it has these sizes, and creates it if there is none.
/// Ownership: gives `ring`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_ring_open_or_create(
    path: *const c_char,
    config: *const kf_ring_config,
    ring: *mut *mut kf_ring,
) -> kf_status {
    create(path, config, ring, |path, options| Ring::open_or_create(path, options))
}

/// Ownership: gives `ring`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_ring_open(path: *const c_char, ring: *mut *mut kf_ring) -> kf_status {
    guard(|| give(output!(ring), kf_ring::new(Ring::open(arg!(path(path)))?)))
}

/// Ownership: takes `ring`. Threads: one per ring.
#[unsafe(no_mangle)]
pub extern "C" fn kf_ring_free(ring: Option<Box<kf_ring>>) {
    free(ring);
}

/// Ownership: lends the path until `ring` is freed. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_ring_get_info(
    ring: Option<&kf_ring>,
    info: *mut kf_ring_info,
) -> kf_status {
    with!(|ring| {
        let kf_ring { ring, path } = ring;
        report!(info => kf_ring_info {
            path: path.as_ptr(),
            lanes: ring.lanes(),
            lane_bytes: ring.lane_bytes(),
            max_record_bytes: ring.max_record_bytes(),
            queued_bytes: ring.queued_bytes(),
            reader_alive: ring.reader_alive()?.into(),
        })
    })
}

/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_ring_get_lane(
    ring: Option<&kf_ring>,
    lane: usize,
    info: *mut kf_lane_info,
) -> kf_status {
    with!(|ring| {
        let status = ring.ring.lane_status(lane)?;
        report!(info => kf_lane_info {
            writer_alive: status.writer_alive.into(),
            queued_bytes: status.queued_bytes,
            committed: status.committed,
            acknowledged: status.acknowledged,
            waited: status.waited,
            refused: status.refused,
            corrupt: status.corrupt,
        })
    })
}
