use std::ffi::c_void;
use std::time::Duration;

use super::boundary::{Result, guard, kf_status};
use super::pointers::{flag, set};
use super::writer::kf_writer;
use crate::ensure;
use crate::episode_record::EpisodeRecord;

const _: () = assert!(cfg!(target_endian = "little"), "records are lent as they lie");

/// Consecutive tokens that one version of the policy sampled. Only these carry loss.
#[repr(C)]
pub struct kf_span {
    /// At least 1: nothing can have sampled the first token.
    pub start: u32,
    pub length: u32,
    pub version: u64,
}

/// One episode. Its record has 32 bytes, 8 more for each token and 16 for each span.
#[repr(C)]
pub struct kf_trajectory {
    pub size: usize,
    /// The prompt that it belongs to, and its place among that prompt's episodes.
    pub group: u64,
    pub member: u32,
    /// How often the run had been resumed.
    pub restart: u32,
    pub reward: f64,
    /// 1 if it could not be scored, which is not a reward of zero.
    pub unscored: u32,
    /// 1 if it ran into a limit of length.
    pub cut_short: u32,
    /// Both have `length` values. The log-probabilities are finite, and zero outside the spans.
    pub tokens: *const u32,
    pub log_probabilities: *const f32,
    pub length: usize,
    /// In order, without overlap.
    pub spans: *const kf_span,
    pub span_count: usize,
}

unsafe fn record<'a>(trajectory: *const kf_trajectory) -> Result<EpisodeRecord<'a>> {
    let trajectory = arg!(settings(trajectory));
    let kf_trajectory { group, member, restart, reward, length, span_count, .. } = trajectory;
    ensure!(length.max(span_count) <= 1 << 28, "a trajectory has at most 2^28 tokens and spans");
    let is_scored = !flag(trajectory.unscored, "unscored")?;
    let is_cut_short = flag(trajectory.cut_short, "cut_short")?;
    let is_finite = (reward as f32).is_finite();
    ensure!(is_finite || !is_scored, "the reward is {reward}: it must be a finite float");
    let record = EpisodeRecord {
        restart,
        group,
        member,
        is_cut_short,
        reward: is_scored.then_some(reward as f32),
        spans: arg!(chunks(trajectory.spans, span_count)),
        tokens: arg!(chunks(trajectory.tokens, length)),
        log_probabilities: arg!(chunks(trajectory.log_probabilities, length)),
        ..EpisodeRecord::default()
    };
    record.check().map_err(|error| error.at("trajectory"))?;
    Ok(record)
}

/// Writes a trajectory's record, which has the reward as a float.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_trajectory_encode(
    trajectory: *const kf_trajectory,
    buffer: *mut c_void,
    capacity: usize,
    length: *mut usize,
) -> kf_status {
    guard(|| {
        let length = output!(length);
        let record = record(trajectory)?;
        let bytes = record.bytes();
        ensure!(bytes <= capacity, "the record has {bytes} bytes, and the buffer only {capacity}");
        record.write(arg!(array_mut(buffer.cast(), bytes)));
        set(length, bytes)
    })
}

/// Checks a record, which is aligned to 8 as those of a ring are, and points into it.
/// Ownership: borrows `data` for as long as you use `trajectory`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_trajectory_decode(
    data: *const c_void,
    length: usize,
    trajectory: *mut kf_trajectory,
) -> kf_status {
    guard(|| {
        let trajectory = arg!(sized_output(trajectory));
        ensure!(data.cast::<kf_span>().is_aligned(), "data is not aligned to 8 bytes");
        let record = EpisodeRecord::parse(arg!(array(data.cast(), length)))?;
        ensure!(record.sequence_starts.is_empty(), "the episode has more than one sequence");
        let decoded = kf_trajectory {
            size: size_of::<kf_trajectory>(),
            group: record.group,
            member: record.member,
            restart: record.restart,
            reward: record.reward.unwrap_or(0.0).into(),
            unscored: record.reward.is_none().into(),
            cut_short: record.is_cut_short.into(),
            tokens: record.tokens.as_ptr().cast(),
            log_probabilities: record.log_probabilities.as_ptr().cast(),
            length: record.tokens.len(),
            spans: record.spans.as_ptr().cast(),
            span_count: record.spans.len(),
        };
        set(trajectory, decoded)
    })
}

/// Encodes a trajectory straight into the ring, or is KF_FULL after the timeout.
/// Ownership: borrows. Threads: one per writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_trajectory_write(
    trajectory: *const kf_trajectory,
    writer: Option<&mut kf_writer>,
    timeout_ns: u64,
) -> kf_status {
    with!(|writer| {
        let record = record(trajectory)?;
        let timeout = Duration::from_nanos(timeout_ns);
        let mut place = writer.end_reservation().reserve(record.bytes(), timeout)?;
        record.write(&mut place);
        place.commit();
        Ok(())
    })
}
