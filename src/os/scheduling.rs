//! How threads share the cores.

/// From now on this thread, when it wakes, takes an idle core or waits its turn. Its share of time
/// stays the same. A thread that the user has given another policy keeps that.
pub(crate) fn stop_preempting() {
    // SAFETY: zeros are valid parameters, and the calls change only this thread's policy.
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}
