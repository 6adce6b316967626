//! The C library's allocator, which the CPU plugin takes its arrays from.

/// Makes this process keep the memory that it frees. Call it before the process starts a thread.
///
/// The CPU plugin allocates a program's results and temporary arrays anew for each execution. glibc
/// would map them and unmap them, so that every step paid a page fault for every 4 KiB.
pub fn keep_freed_memory() {
    // Only the first arena can grow past 64 MiB without a mapping of its own.
    #[cfg(target_env = "gnu")]
    for (option, value) in
        [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_MAX, 0), (libc::M_TRIM_THRESHOLD, -1)]
    {
        // SAFETY: it takes plain numbers, under the allocator's own lock.
        unsafe { libc::mallopt(option, value) };
    }
}
