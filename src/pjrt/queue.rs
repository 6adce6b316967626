//! Bounds the executions that wait on each device, and gives all devices one order of them.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::os::lock;

/// The CPU plugin has room for 32 on a device. A launch on several devices waits for more room on
/// the very threads that would make it, so past that it hangs.
const MOST_QUEUED: usize = 16;

/// One device's executions that have been launched and have not ended.
#[derive(Debug, Default)]
pub(super) struct Queue {
    length: Mutex<usize>,
    has_room: Condvar,
}

/// An execution's place in the queue of each of its devices, until it is dropped.
pub(super) struct Places(Arc<[Arc<Queue>]>);

impl Places {
    /// Waits for room in all `queues`. With several, the caller must hold its client's `turn`.
    pub(super) fn take(queues: &Arc<[Arc<Queue>]>) -> Self {
        for queue in queues.iter() {
            let waited = queue.has_room.wait_while(lock(&queue.length), |it| *it == MOST_QUEUED);
            *waited.unwrap_or_else(PoisonError::into_inner) += 1;
        }
        Self(Arc::clone(queues))
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        for queue in self.0.iter() {
            let mut length = lock(&queue.length);
            // Waking is a system call, which a small execution would notice.
            if *length == MOST_QUEUED {
                queue.has_room.notify_all();
            }
            *length -= 1;
        }
    }
}
