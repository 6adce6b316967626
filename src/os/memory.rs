//! How much memory there is, and how many cores.

/// The machine's memory, or a container's limit if that is less.
pub(crate) fn memory_limit() -> Option<u64> {
    let number = |path: &str, word: usize| {
        std::fs::read_to_string(path).ok()?.split_whitespace().nth(word)?.parse::<u64>().ok()
    };
    let total = number("/proc/meminfo", 1)? * 1024;
    Some(number("/sys/fs/cgroup/memory.max", 0).map_or(total, |limit| limit.min(total)))
}

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, std::num::NonZero::get)
}
