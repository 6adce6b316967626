//! Shares a kernel's tasks with the plugin's threads.
//!
//! The pool may start a helper late, or only after the kernel has returned. So the caller works too,
//! and waits only for tasks that a helper has begun.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

struct TaskQueue {
    tasks: usize,
    /// It lives until every task has ended.
    task: *const (dyn Fn(usize) + Sync),
    begun: AtomicUsize,
    ended: AtomicUsize,
    has_panicked: AtomicBool,
}

// SAFETY: the task is `Sync`, and the rest is atomic or constant.
unsafe impl Sync for TaskQueue {}
// SAFETY: as above.
unsafe impl Send for TaskQueue {}

impl TaskQueue {
    fn help(&self) {
        while let number = self.begun.fetch_add(1, Relaxed)
            && number < self.tasks
        {
            // SAFETY: this task has not ended, so `share` is still waiting.
            let outcome = catch_unwind(AssertUnwindSafe(|| unsafe { (*self.task)(number) }));
            self.has_panicked.fetch_or(outcome.is_err(), Relaxed);
            self.ended.fetch_add(1, Release);
        }
    }
}

/// Calls `task` with each number below `tasks`, on up to so many `threads`.
///
/// # Safety
/// `schedule` either returns false, or has its function called once with its pointer.
pub(super) unsafe fn share(
    threads: usize,
    tasks: usize,
    task: &(dyn Fn(usize) + Sync),
    schedule: impl Fn(unsafe extern "C" fn(*const c_void), *const c_void) -> bool,
) {
    unsafe extern "C" fn start(work: *const c_void) {
        thread_local! {
            // Where a learner and an actor share the cores, each helper that woke would push a busy
            // thread of the other off its core, whose partner then waits for it.
            static IS_PATIENT: () = crate::os::stop_preempting();
        }
        IS_PATIENT.with(|()| ());
        // SAFETY: this is one of the references that `share` gave away.
        unsafe { Arc::from_raw(work.cast::<TaskQueue>()) }.help();
    }
    // SAFETY: only the lifetime changes, and the loop below outlasts every use.
    let task = unsafe {
        std::mem::transmute::<&(dyn Fn(usize) + Sync), *const (dyn Fn(usize) + Sync)>(task)
    };
    let [begun, ended] = [0, 0].map(AtomicUsize::new);
    let work = Arc::new(TaskQueue { tasks, task, begun, ended, has_panicked: false.into() });
    for _ in 1..threads.min(tasks) {
        let given = Arc::into_raw(Arc::clone(&work));
        if !schedule(start, given.cast()) {
            // SAFETY: nobody took it.
            drop(unsafe { Arc::from_raw(given) });
        }
    }
    work.help();
    while work.ended.load(Acquire) < tasks {
        std::thread::yield_now();
    }
    assert!(!work.has_panicked.load(Relaxed), "a kernel's task has failed");
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn each_task_runs_once_whether_helpers_come_early_late_or_never() {
        let runs = [const { AtomicUsize::new(0) }; 50];
        let late = RefCell::new(Vec::new());
        let helpers = RefCell::new(Vec::new());
        // SAFETY: each function that is taken is called once, with its pointer.
        unsafe {
            share(9, 50, &|at| _ = runs[at].fetch_add(1, Relaxed), |start, data| {
                let (address, count) = (data.expose_provenance(), helpers.borrow().len());
                match count {
                    0..3 => {
                        helpers.borrow_mut().push(std::thread::spawn(move || start(address as _)))
                    }
                    _ if late.borrow().is_empty() => late.borrow_mut().push((start, data)),
                    _ => return false,
                }
                true
            });
            assert!(runs.iter().all(|it| it.load(Relaxed) == 1));
            late.take().into_iter().for_each(|(start, data)| start(data));
        }
        helpers.take().into_iter().for_each(|helper| helper.join().unwrap());
        assert!(runs.iter().all(|it| it.load(Relaxed) == 1));
    }
}
