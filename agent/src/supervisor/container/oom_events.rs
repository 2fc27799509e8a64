//! Tells on cgroup v1 whether a job has run out of memory at its own limit.
//!
//! Cgroup v1 counts OOM kills whatever their cause. But it also sends a cgroup a notification when
//! the cgroup or an ancestor reaches its limit, and never when the host runs out. So a job has
//! reached its own limit if its cgroup has had more notifications than the parent cgroup.

use std::{
    cell::Cell,
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::Path,
};

use nix::sys::eventfd::{EfdFlags, EventFd};

/// Counts the notifications of one cgroup.
struct Counter {
    events: EventFd,
    total: Cell<u64>,
}

impl Counter {
    fn register(dir: &Path) -> io::Result<Self> {
        let events = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?;
        let control = File::open(dir.join("memory.oom_control"))?;
        let request = format!("{} {}", events.as_raw_fd(), control.as_raw_fd());
        fs::write(dir.join("cgroup.event_control"), request)?;
        Ok(Self { events, total: Cell::new(0) })
    }

    fn total(&self) -> u64 {
        self.total.set(self.total.get() + self.events.read().unwrap_or(0));
        self.total.get()
    }
}

/// Watches a job's cgroup and its parent.
///
/// The kernel notifies the parent first. The parent is therefore registered first and read last, so
/// that an ancestor's event is never seen in the job's cgroup alone.
pub(super) struct OomEvents {
    parent: Counter,
    job: Counter,
}

impl OomEvents {
    pub(super) fn watch(job_dir: &Path) -> io::Result<Self> {
        let parent = Counter::register(job_dir.parent().unwrap_or(job_dir))?;
        Ok(Self { parent, job: Counter::register(job_dir)? })
    }

    pub(super) fn has_reached_own_limit(&self) -> bool {
        let of_job = self.job.total();
        of_job > self.parent.total()
    }
}
