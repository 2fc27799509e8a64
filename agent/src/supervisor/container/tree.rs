//! Finds and measures a job's processes through `/proc`, where there is no cgroup to ask.

use std::{collections::BTreeMap, fs, time::Duration};

use capstan_model::Size;
use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};

/// Reads `/proc/PID/stat` of every process, skipping any that exits meanwhile.
fn all_stats() -> impl Iterator<Item = Stat> {
    let processes = all_processes().into_iter().flatten();
    processes.filter_map(|process| process.ok()?.stat().ok())
}

/// Returns every living descendant of `roots`, without the roots themselves.
pub(in crate::supervisor) fn descendants(roots: &[Pid]) -> Vec<Pid> {
    if roots.is_empty() {
        return Vec::new();
    }
    let mut children_of = BTreeMap::<i32, Vec<Pid>>::new();
    for stat in all_stats() {
        children_of.entry(stat.ppid).or_default().push(Pid::from_raw(stat.pid));
    }
    let mut found = Vec::new();
    let mut parents = roots.to_vec();
    while let Some(parent) = parents.pop() {
        let children = children_of.remove(&parent.as_raw()).unwrap_or_default();
        found.extend(&children);
        parents.extend(children);
    }
    found
}

/// Returns the oldest child of a process.
pub(in crate::supervisor) fn first_child(parent: Pid) -> Option<Pid> {
    let children = all_stats().filter(|stat| stat.ppid == parent.as_raw());
    children.min_by_key(|stat| stat.starttime).map(|stat| Pid::from_raw(stat.pid))
}

/// Adds up the processes' proportional set sizes, so that a page that several share counts once.
pub(super) fn memory(processes: &[Pid]) -> Size {
    Size(processes.iter().copied().map(memory_kb).sum::<u64>() * 1024)
}

fn memory_kb(pid: Pid) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let field = |name: &str| {
        text.lines().find_map(|line| {
            line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok()
        })
    };
    let resident = match field("Pss_Anon:") {
        Some(anonymous) => anonymous + field("Pss_Shmem:").unwrap_or(0),
        // Before Linux 5.3 the file cache cannot be told apart, so it is counted too.
        None => field("Pss:").unwrap_or(0),
    };
    resident + field("SwapPss:").unwrap_or(0)
}

/// Adds up the processor time of the processes, and of the children that they have waited for.
pub(super) fn cpu(processes: &[Pid]) -> Duration {
    let mut ticks = 0;
    for pid in processes {
        if let Ok(stat) = Process::new(pid.as_raw()).and_then(|process| process.stat()) {
            ticks += stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
        }
    }
    Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
}
