//! Finding processes that a signal such as SIGSTOP has stopped.

use std::fs;

/// Whether the leader of the process group `group` is stopped, or `with_children` any of its
/// descendants in that group. One that a debugger holds does not count.
pub(super) fn is_stopped(group: u32, with_children: bool) -> bool {
    let group = group.to_string();
    let mut processes = vec![group.clone()];
    while let Some(process) = processes.pop() {
        let read = |name: &str| fs::read_to_string(format!("/proc/{process}/{name}"));
        let stat = read("stat").unwrap_or_default();
        // The program's name comes before these, in brackets, and may hold any sign.
        let fields: Vec<_> = stat.rsplit_once(") ").unwrap_or_default().1.split(' ').collect();
        let [state, _parent, own_group, ..] = fields[..] else { continue };
        if own_group != group {
            continue;
        } else if state == "T" {
            return true;
        } else if with_children {
            let children = read(&format!("task/{process}/children")).unwrap_or_default();
            processes.extend(children.split_whitespace().map(String::from));
        }
    }
    false
}
