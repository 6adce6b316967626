use std::ffi::{c_char, c_void};

use super::boundary::{Result, empty, free, guard, kf_status};
use super::pointers::{give, given, set};
use crate::ring::{Replay, ReplayOptions, Sampling};
use crate::{Error, ensure};

/// Any record, with equal chances.
pub const KF_SAMPLE_UNIFORM: u64 = 0;
/// The oldest, which then leaves. A full window is KF_FULL.
pub const KF_SAMPLE_FIFO: u64 = 1;
/// In proportion to its priority to the power of the exponent.
pub const KF_SAMPLE_PRIORITISED: u64 = 2;

/// The newest records, within a count and a size, to sample from.
pub struct kf_replay(Replay);

#[repr(C)]
pub struct kf_replay_config {
    pub size: usize,
    /// The most that it holds. Both are required.
    pub records: usize,
    pub bytes: usize,
    /// A KF_SAMPLE_ constant.
    pub sampling: u64,
    /// Default: 1.
    pub exponent: f64,
    /// Keeps all samples at or below this many times all inserts. Default: no limit.
    pub samples_per_insert: f64,
    /// Allows no sample before this many inserts.
    pub warm_up: u64,
    pub seed: u64,
}

#[repr(C)]
pub struct kf_replay_info {
    pub size: usize,
    pub records: usize,
    pub inserted: u64,
    pub sampled: u64,
    /// How many samples can be drawn before another insert is needed.
    pub available: u64,
}

#[repr(C)]
pub struct kf_sample {
    pub data: *const c_void,
    pub length: usize,
    /// What its insert returned.
    pub key: u64,
    /// The chance that this draw had of giving it, for importance weights.
    pub probability: f64,
    pub times_sampled: u64,
}

unsafe fn options(config: *const kf_replay_config) -> Result<ReplayOptions> {
    let config = arg!(settings(config));
    let sampling = match config.sampling {
        KF_SAMPLE_UNIFORM => Sampling::Uniform,
        KF_SAMPLE_FIFO => Sampling::Fifo,
        KF_SAMPLE_PRIORITISED => {
            Sampling::Prioritised { exponent: given(config.exponent).unwrap_or(1.0) }
        }
        other => {
            Err(Error::invalid(format!("sampling is {other}: it must be a KF_SAMPLE_ constant")))?
        }
    };
    let options = ReplayOptions::new(config.records, config.bytes).sampling(sampling);
    let options = options.warm_up(config.warm_up).seed(config.seed);
    let limit = given(config.samples_per_insert);
    Ok(limit.into_iter().fold(options, ReplayOptions::samples_per_insert))
}

/// Ownership: gives `replay`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_replay_new(
    config: *const kf_replay_config,
    replay: *mut *mut kf_replay,
) -> kf_status {
    guard(|| give(output!(replay), kf_replay(Replay::new(&options(config)?)?)))
}

/// Reads a saved window. With the configuration that it had, it goes on exactly as it would have.
/// Ownership: gives `replay`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_replay_restore(
    path: *const c_char,
    config: *const kf_replay_config,
    replay: *mut *mut kf_replay,
) -> kf_status {
    guard(|| {
        give(output!(replay), kf_replay(Replay::restore(arg!(path(path)), &options(config)?)?))
    })
}

/// Ownership: takes `replay`. Threads: one per replay.
#[unsafe(no_mangle)]
pub extern "C" fn kf_replay_free(replay: Option<Box<kf_replay>>) {
    free(replay);
}

/// Writes the window durably. A crash leaves the old file or the new one.
/// Ownership: borrows. Threads: one per replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_replay_save(
    replay: Option<&kf_replay>,
    path: *const c_char,
) -> kf_status {
    with!(|replay| Ok(replay.0.save(arg!(path(path)))?))
}

/// Ownership: borrows. Threads: one per replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_replay_get_info(
    replay: Option<&kf_replay>,
    info: *mut kf_replay_info,
) -> kf_status {
    with!(|replay| {
        let replay = &replay.0;
        report!(info => kf_replay_info {
            records: replay.len(),
            inserted: replay.inserted(),
            sampled: replay.sampled(),
            available: replay.available(),
        })
    })
}

/// Copies a record in, with the highest priority so far. The oldest make room, so `data` must not
/// be a sample of this window.
/// Ownership: borrows. Threads: one per replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_replay_insert(
    replay: Option<&mut kf_replay>,
    data: *const c_void,
    length: usize,
    key: *mut u64,
) -> kf_status {
    with!(|replay| set(output!(key), replay.0.insert(arg!(array(data.cast(), length)))?))
}

/// Sets a priority of 0 or more. It is KF_EMPTY if that record has left the window.
/// Ownership: borrows. Threads: one per replay.
#[unsafe(no_mangle)]
pub extern "C" fn kf_replay_set_priority(
    replay: Option<&mut kf_replay>,
    key: u64,
    priority: f64,
) -> kf_status {
    with!(|replay| {
        replay.0.set_priority(key, priority)?.then_some(()).ok_or(empty("that record is not there"))
    })
}

/// Draws exactly `count` samples, or none and is KF_EMPTY.
/// Ownership: lends the samples' data until the next insert. Threads: one per replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_replay_sample(
    replay: Option<&mut kf_replay>,
    samples: *mut kf_sample,
    count: usize,
) -> kf_status {
    with!(|replay| {
        ensure!(count > 0, "count is 0");
        let samples = arg!(array_mut(samples, count));
        if replay.0.available() < count as u64 {
            return Err(empty("not that many samples are available"));
        }
        for place in samples {
            let sample = replay.0.sample().expect("a sample that is available");
            *place = kf_sample {
                data: sample.bytes.as_ptr().cast(),
                length: sample.bytes.len(),
                key: sample.key,
                probability: sample.probability,
                times_sampled: sample.times_sampled,
            };
        }
        Ok(())
    })
}
