//! Finds the processors that this process may use.

use std::{collections::BTreeMap, fs};

use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::Pid,
};

/// Returns the hardware threads of each core.
pub(crate) fn cores() -> Vec<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    let mut by_siblings = BTreeMap::<_, Vec<_>>::new();
    for cpu in (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true)) {
        let siblings = fs::read_to_string(format!(
            "/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        ));
        by_siblings.entry(siblings.unwrap_or(cpu.to_string())).or_default().push(cpu);
    }
    let mut cores: Vec<_> = by_siblings.into_values().collect();
    cores.sort();
    cores
}
