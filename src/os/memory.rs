//! How much memory there is, and how many cores.

use std::fs;
use std::path::{Component, Path};

/// The machine's memory, or the limit of a control group around this process if that is less.
pub(crate) fn memory_limit() -> Option<u64> {
    memory_limit_under(Path::new("/"))
}

/// The cores that this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, std::num::NonZero::get)
}

/// Whether this thread is the process's only one, and so may change its environment.
pub(crate) fn has_one_thread() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

fn memory_limit_under(root: &Path) -> Option<u64> {
    let total = number_after("MemTotal:", &read(&root.join("proc/meminfo")))? * 1024;
    let groups = read(&root.join("proc/self/cgroup"));
    let mounts = read(&root.join("proc/self/mountinfo"));
    let limits = mounts.lines().filter_map(|mount| lowest_limit(root, mount, &groups));
    Some(limits.fold(total, u64::min))
}

/// The lowest limit from this process's group up, if `mount`, a line of `mountinfo`, is a tree of
/// control groups that can limit memory.
fn lowest_limit(root: &Path, mount: &str, groups: &str) -> Option<u64> {
    let (place, file_system) = mount.split_once(" - ")?;
    let is_v2 = match file_system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => true,
        ["cgroup", _, options] if names_memory(options) => false,
        _ => return None,
    };
    let unescape = |path: &str| path.replace("\\040", " ").replace("\\134", "\\");
    let mut paths = place.split(' ').skip(3).map(unescape);
    // The group that the mount shows as its top. In a container, that may be the container's own.
    let top_group = paths.next()?;
    let mount_point = root.join(paths.next()?.trim_start_matches('/'));

    let below_top = own_group(groups, is_v2)?.strip_prefix(top_group).ok()?;
    if below_top.components().any(|step| step == Component::ParentDir) {
        return None;
    }
    below_top.ancestors().filter_map(|group| limit_of(&mount_point.join(group), is_v2)).min()
}

/// `groups` has a line for each tree.
fn own_group(groups: &str, is_v2: bool) -> Option<&Path> {
    groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let is_ours = if is_v2 { controllers.is_empty() } else { names_memory(controllers) };
        is_ours.then_some(Path::new(group))
    })
}

fn limit_of(group: &Path, is_v2: bool) -> Option<u64> {
    let number_in = |name| read(&group.join(name)).trim().parse().ok();
    if is_v2 {
        return number_in("memory.max");
    }
    // This one also counts the groups above the mount's top.
    number_after("hierarchical_memory_limit", &read(&group.join("memory.stat")))
        .or_else(|| number_in("memory.limit_in_bytes"))
}

fn names_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

/// A file that is missing sets no limit.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn number_after(key: &str, text: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|&word| word != key).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOTAL: u64 = 1000 * 1024;
    const V2: &str = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n";
    const V1_UNLIMITED: &str = "9223372036854771712\n";

    fn limit(mounts: &str, groups: &str, files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        let process = [
            ("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  10 kB\n"),
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", groups),
        ];
        for (name, text) in process.iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory_limit_under(root.path()).unwrap()
    }

    #[test]
    fn the_lowest_limit_of_nested_groups_counts() {
        let files = [
            ("cg/jobs/memory.max", "7000\n"),
            ("cg/jobs/ours/memory.max", "9000\n"),
            ("cg/jobs/ours/step/memory.max", "max\n"),
            ("cg/jobs/theirs/memory.max", "5\n"),
        ];
        assert_eq!(limit(V2, "0::/jobs/ours/step\n", &files), 7000);
        assert_eq!(limit(V2, "0::/jobs/theirs\n", &files), 5);
        assert_eq!(limit(V2, "0::/\n", &files), TOTAL);
        assert_eq!(limit(V2, "0::/\n", &[("cg/memory.max", "300\n")]), 300);
        assert_eq!(limit(V2, "0::/../beside\n", &[("cg/memory.max", "300\n")]), TOTAL);
        assert_eq!(limit("", "", &[]), TOTAL);
    }

    #[test]
    fn limits_of_version_1_count() {
        let mounts = format!(
            "31 20 0:27 / /cpu rw - cgroup cgroup rw,cpu\n\
             32 20 0:28 / /memory rw - cgroup cgroup rw,memory\n{V2}"
        );
        let groups = "5:cpu:/other\n4:memory:/jobs/ours\n0::/\n";
        let files = [
            ("memory/memory.limit_in_bytes", V1_UNLIMITED),
            ("memory/jobs/memory.limit_in_bytes", "6000\n"),
            ("memory/jobs/ours/memory.limit_in_bytes", V1_UNLIMITED),
            ("memory/other/memory.limit_in_bytes", "5\n"),
        ];
        assert_eq!(limit(&mounts, groups, &files), 6000);
        assert_eq!(limit(&mounts, groups, &files[..1]), TOTAL);
    }

    #[test]
    fn a_container_whose_mount_hides_the_groups_above_it_is_limited_by_them() {
        let mounts = "32 20 0:28 /pods/a\\134x2db /memory ro - cgroup cgroup rw,memory\n";
        let files = [
            ("memory/memory.limit_in_bytes", "8000\n"),
            ("memory/memory.stat", "cache 1\nhierarchical_memory_limit 4000\n"),
        ];
        assert_eq!(limit(mounts, "4:memory:/pods/a\\x2db\n", &files[..1]), 8000);
        assert_eq!(limit(mounts, "4:memory:/pods/a\\x2db\n", &files), 4000);
    }
}
