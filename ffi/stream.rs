use super::boundary::{empty, free, guard, kf_status};
use super::layout::kf_layout;
use super::packer::{kf_pack_config, kf_pack_summary, options, summarize};
use super::pointers::{give, set};
use crate::pack::{Stream, Window};

/// Packs episodes as they arrive, a micro-batch at a time. The clock is yours, in any unit.
pub struct kf_stream(Stream);

/// A stream in which at most `window` episodes wait, each for at most `max_wait`.
/// Ownership: gives `stream`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_stream_new(
    config: *const kf_pack_config,
    window: usize,
    max_wait: u64,
    stream: *mut *mut kf_stream,
) -> kf_status {
    guard(|| {
        let window = Window::new(window, max_wait);
        give(output!(stream), kf_stream(Stream::new(options(config)?, window)?))
    })
}

/// Ownership: takes `stream`. Threads: one per stream.
#[unsafe(no_mangle)]
pub extern "C" fn kf_stream_free(stream: Option<Box<kf_stream>>) {
    free(stream);
}

/// Adds an episode under a number of your choice. `*kept` is 0 if it is dropped or empty, and so
/// will not come out. A full window is an error, so pop between pushes.
/// Ownership: borrows. Threads: one per stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_stream_push(
    stream: Option<&mut kf_stream>,
    episode: u32,
    length: usize,
    now: u64,
    kept: *mut u32,
) -> kf_status {
    with!(|stream| set(output!(kept), stream.0.push(episode, length, now)?.into()))
}

/// Puts a micro-batch into `layout` if the window is full or the oldest episode's wait is over.
/// Call it until it is KF_EMPTY.
/// Ownership: borrows. Threads: one per stream and layout.
#[unsafe(no_mangle)]
pub extern "C" fn kf_stream_pop(
    stream: Option<&mut kf_stream>,
    now: u64,
    layout: Option<&mut kf_layout>,
) -> kf_status {
    with!(|stream, layout| {
        stream.0.pop(now, &mut layout.0).then_some(()).ok_or(empty("no micro-batch is due"))
    })
}

/// As kf_stream_pop, for as long as any episode waits.
/// Ownership: borrows. Threads: one per stream and layout.
#[unsafe(no_mangle)]
pub extern "C" fn kf_stream_flush(
    stream: Option<&mut kf_stream>,
    layout: Option<&mut kf_layout>,
) -> kf_status {
    with!(|stream, layout| {
        stream.0.flush(&mut layout.0).then_some(()).ok_or(empty("no episode waits"))
    })
}

/// When the oldest episode's wait is over, or KF_EMPTY.
/// Ownership: borrows. Threads: one per stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_stream_get_deadline(
    stream: Option<&kf_stream>,
    deadline: *mut u64,
) -> kf_status {
    with!(|stream| set(output!(deadline), stream.0.deadline().ok_or(empty("no episode waits"))?))
}

/// What has come out, and what was left out, since the start.
/// Ownership: borrows. Threads: one per stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_stream_get_summary(
    stream: Option<&kf_stream>,
    summary: *mut kf_pack_summary,
) -> kf_status {
    with!(|stream| summarize(stream.0.summary(), summary))
}
