//! Tracks, signals, limits and measures the processes of a job.
//!
//! A [`Container`] is a cgroup where the agent may make one, and otherwise the job's process tree.
//! Cgroups are made beneath the cgroup that the agent was started in or, on v2, beneath the cgroup
//! that was delegated to it. Their parent is named after the agent's directory, so that several
//! agents can share a machine.

mod capabilities;
mod cgroup;
mod cgroup_fs;
mod oom_events;
mod open_files;
mod pool;
mod processors;
mod tree;
mod v1;
mod v2;

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_model::Size;
use nix::{
    libc::{SIGCONT, SIGKILL, SIGSTOP},
    unistd::Pid,
};

pub use capabilities::predict_agent_info;
use cgroup::{Cgroup, Device};
use cgroup_fs::members;
pub(super) use pool::Containers;
pub(super) use processors::Processors;
pub(super) use tree::{descendants, first_child};

use super::sys;

const NO_MEMORY_CONTROLLER: &str =
    "the memory controller is not available, so memory limits are checked only at each report";
const NO_CPUSET_CONTROLLER: &str =
    "the cpuset controller is not available, so jobs may use every processor";
const NO_DEVICE_CONTROL: &str = "devices cannot be controlled, so GPUs are not fenced";

/// The processors that a job may use, and the devices that it may not open.
#[derive(Default)]
pub(super) struct Confinement<'a> {
    /// `None` leaves the job's processors as they are.
    pub(super) cpus: Option<Vec<usize>>,
    pub(super) denied_devices: Vec<&'a Path>,
}

/// Why the kernel's OOM killer killed a process of a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OomKill {
    /// The job reached the limit of its own cgroup.
    OwnLimit,
    /// The host ran out of memory, or a cgroup above the job's did.
    Outside,
}

/// The processes of one attempt.
///
/// Several methods take `children`, the processes that the supervisor forked for the attempt. With
/// a cgroup, they may not have joined it yet. Without a cgroup they are shepherds, and the job's
/// processes are their descendants.
#[derive(Default)]
pub(super) struct Container {
    cgroup: Option<Box<dyn Cgroup>>,
}

impl Container {
    pub(super) fn has_cgroup(&self) -> bool {
        self.cgroup.is_some()
    }

    /// Returns the files to which a new process writes 0 to join the cgroup, if there is a cgroup.
    pub(super) fn join_files(&self) -> Vec<PathBuf> {
        self.cgroup.as_ref().map(|cgroup| cgroup.join_files()).unwrap_or_default()
    }

    /// Sets the kernel's cap on the job's memory, or warns that the memory controller is missing.
    pub(super) fn limit_memory(&mut self, cap: Size, warnings: &mut Vec<String>) -> io::Result<()> {
        let Some(cgroup) = &mut self.cgroup else { return Ok(()) };
        match cgroup.limit_memory(cap) {
            Some(result) => result?,
            None => warnings.push(NO_MEMORY_CONTROLLER.into()),
        }
        Ok(())
    }

    /// Applies what the kernel can enforce, and warns of the rest. Returns whether any device was
    /// denied to the job.
    pub(super) fn confine(
        &mut self,
        confinement: &Confinement<'_>,
        warnings: &mut Vec<String>,
    ) -> io::Result<bool> {
        let Some(cgroup) = &mut self.cgroup else { return Ok(false) };
        if let Some(cpus) = &confinement.cpus {
            let list = cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
            match cgroup.limit_cpus(&list) {
                Some(result) => result?,
                None => warnings.push(NO_CPUSET_CONTROLLER.into()),
            }
        }
        if confinement.denied_devices.is_empty() {
            return Ok(false);
        }
        let mut devices = Vec::new();
        for path in &confinement.denied_devices {
            devices.push(Device::at(path)?);
        }
        let Some(result) = cgroup.deny(&devices) else {
            warnings.push(NO_DEVICE_CONTROL.into());
            return Ok(false);
        };
        result?;
        Ok(true)
    }

    fn processes(&self, children: &[Pid]) -> Vec<Pid> {
        let Some(cgroup) = &self.cgroup else { return descendants(children) };
        let mut all = members(cgroup.dirs()[0]);
        all.extend(children);
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Sends a signal to every process of the job.
    pub(super) fn signal(&self, children: &[Pid], signal: i32) {
        let mut processes = self.processes(children);
        if signal == SIGKILL {
            if let Some(cgroup) = &self.cgroup {
                cgroup.kill();
            }
        } else if processes.is_empty() && signal != SIGSTOP {
            // A shepherd that has not forked its command yet passes the signal on once it has.
            processes = children.to_vec();
        }
        for pid in processes {
            sys::kill(pid, signal);
        }
    }

    /// Freezes or thaws the job. Without a cgroup, STOP and CONT stand in for the freezer.
    pub(super) fn freeze(&self, children: &[Pid], is_frozen: bool) -> io::Result<()> {
        if let Some(cgroup) = &self.cgroup {
            return cgroup.freeze(is_frozen);
        }
        // The later rounds catch processes that were being forked during the first.
        for _ in 0..3 {
            self.signal(children, if is_frozen { SIGSTOP } else { SIGCONT });
        }
        Ok(())
    }

    /// Whether the cgroup has no processes. Without a cgroup this is always true, because a
    /// shepherd exits only after the job's last process.
    pub(super) fn is_empty(&self) -> bool {
        self.cgroup.as_ref().is_none_or(|cgroup| members(cgroup.dirs()[0]).is_empty())
    }

    /// Returns the memory that the job uses now, without the file cache.
    pub(super) fn memory(&self, children: &[Pid]) -> Size {
        let of_cgroup = self.cgroup.as_ref().and_then(|cgroup| cgroup.memory());
        of_cgroup.unwrap_or_else(|| tree::memory(&self.processes(children)))
    }

    /// Returns the processor time that the job has used.
    pub(super) fn cpu(&self, children: &[Pid]) -> Duration {
        let of_cgroup = self.cgroup.as_ref().and_then(|cgroup| cgroup.cpu());
        of_cgroup.unwrap_or_else(|| tree::cpu(&self.processes(children)))
    }

    /// Returns a size that the job's memory use has never exceeded.
    pub(super) fn memory_bound(&self) -> Size {
        self.cgroup.as_ref().and_then(|cgroup| cgroup.peak()).unwrap_or(Size(u64::MAX))
    }

    /// Returns why the OOM killer has killed a process of the job, if it has.
    pub(super) fn oom_kill(&self) -> Option<OomKill> {
        let cgroup = self.cgroup.as_ref()?;
        if cgroup.oom_kills()? == 0 {
            None
        } else if cgroup.has_reached_limit() {
            Some(OomKill::OwnLimit)
        } else {
            Some(OomKill::Outside)
        }
    }

    fn remove(&self) {
        if let Some(cgroup) = &self.cgroup {
            cgroup.remove();
        }
    }
}
