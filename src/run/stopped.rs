//! Finding processes that a signal such as SIGSTOP has stopped.

use std::{fs, io};

/// Whether the leader of the process group `group` is stopped, or `with_children` any of its
/// descendants in that group. One that a debugger holds does not count.
pub(super) fn is_stopped(group: u32, with_children: bool) -> bool {
    let group = group.to_string();
    let mut processes = vec![group.clone()];
    while let Some(process) = processes.pop() {
        let fields = stat_fields(&process).unwrap_or_default();
        let [state, _parent, own_group, ..] = &fields[..] else { continue };
        if *own_group != group {
            continue;
        } else if state == "T" {
            return true;
        } else if with_children {
            let children = fs::read_to_string(format!("/proc/{process}/task/{process}/children"));
            processes.extend(children.unwrap_or_default().split_whitespace().map(String::from));
        }
    }
    false
}

/// The fields of a process's `stat` file, from the third on.
pub(super) fn stat_fields(process: &str) -> io::Result<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    // The second field is the program's name, in brackets, which may hold any sign.
    let (_, from_third) = stat.rsplit_once(") ").unwrap_or_default();
    Ok(from_third.split(' ').map(String::from).collect())
}
