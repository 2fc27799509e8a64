//! Finds and measures processes through `/proc`, for want of a cgroup.

use std::{collections::BTreeMap, fs, time::Duration};

use capstan_model::Size;
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

/// Every living process beneath these, which are not included themselves.
pub(in crate::supervisor) fn descendants(roots: &[Pid]) -> Vec<Pid> {
    let mut children = BTreeMap::<i32, Vec<Pid>>::new();
    let all = (!roots.is_empty()).then(all_processes).into_iter().flatten().flatten().flatten();
    for stat in all.filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push(Pid::from_raw(stat.pid));
    }
    let (mut found, mut parents) = (Vec::new(), roots.to_vec());
    while let Some(parent) = parents.pop() {
        let below = children.remove(&parent.as_raw()).unwrap_or_default();
        found.extend(&below);
        parents.extend(below);
    }
    found
}

/// The child that a process has had longest.
pub(in crate::supervisor) fn first_child(parent: Pid) -> Option<Pid> {
    let stats = all_processes().ok()?.flatten().filter_map(|process| process.stat().ok());
    let children = stats.filter(|stat| stat.ppid == parent.as_raw());
    children.min_by_key(|stat| stat.starttime).map(|stat| Pid::from_raw(stat.pid))
}

/// Proportional sizes, so that a page that several of them share counts once.
pub(super) fn memory(processes: &[Pid]) -> Size {
    let kb_of = |pid: &Pid| {
        let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
        let field = |name: &str| {
            text.lines().find_map(|line| {
                line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok()
            })
        };
        // Before Linux 5.3 the file cache cannot be told apart.
        let resident = field("Pss_Anon:")
            .map(|anonymous| anonymous + field("Pss_Shmem:").unwrap_or(0))
            .or(field("Pss:"));
        resident.unwrap_or(0) + field("SwapPss:").unwrap_or(0)
    };
    Size(processes.iter().map(kb_of).sum::<u64>() * 1024)
}

/// Theirs, and that of the children that they have waited for.
pub(super) fn cpu(processes: &[Pid]) -> Duration {
    let stats = processes
        .iter()
        .filter_map(|pid| Process::new(pid.as_raw()).and_then(|process| process.stat()).ok());
    let ticks: u64 = stats
        .map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs())
        .sum();
    Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
}
