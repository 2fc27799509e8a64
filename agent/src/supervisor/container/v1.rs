//! cgroup v1, which hybrid hosts use too. A job is in a cgroup of each hierarchy that it needs.

use std::{
    cell::Cell,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_model::Size;
use cgroups_rs::fs::{
    Controllers,
    cgroup::get_cgroups_relative_paths,
    cpuset::CpuSetController,
    devices::{DevicePermissions, DeviceType, DevicesController},
    freezer::FreezerController,
    hierarchies,
};

use super::{
    Cgroup, CgroupCapabilities, Device, make_dir, number_in, oom_events::OomEvents, remove_tree,
    sum_of,
};

/// The most kernel memory that a cgroup may pass on to another job, which could be given a limit later.
const MAX_LEFTOVER_BYTES: u64 = 4 << 20;

/// A cgroup in one hierarchy. It is made only when it is needed, since each adds to a job's start.
struct HierarchyDir {
    dir: PathBuf,
    is_made: bool,
}

/// The hierarchies, as indexes into [`V1`]. A job always has the first three.
#[derive(Clone, Copy)]
enum Hierarchy {
    Freezer,
    Memory,
    CpuAcct,
    CpuSet,
    Devices,
}

#[derive(Default)]
struct V1 {
    by_hierarchy: [Option<HierarchyDir>; 5],
    /// Whether it has been limited or frozen, and so is not fit for another job.
    was_modified: Cell<bool>,
    /// Its processor time when it was last read, and when its present job began.
    cpu_ns: (Cell<u64>, u64),
    /// The processes that the kernel had killed in it before it had a limit.
    earlier_kills: u64,
    /// Watched from when it is first given a memory limit.
    oom_events: Option<OomEvents>,
}

/// The parent of this agent's jobs, if the freezer is there to be used.
pub(super) fn open(name: &str) -> Option<Box<dyn Cgroup>> {
    own_cgroup()?.child(name).ok()
}

pub(super) fn predict_capabilities() -> Option<CgroupCapabilities> {
    own_cgroup().map(|own| own.capabilities())
}

fn own_cgroup() -> Option<V1> {
    let (mounts, own) = (hierarchies::V1::new(), get_cgroups_relative_paths().ok()?);
    let branch = |controller: Controllers| {
        let path = Path::new(own.get(&controller.to_string())?);
        let (mount, mounted_root) = mounts.get_mount_point(controller)?;
        let dir = mount.join(path.strip_prefix(mounted_root).ok()?);
        let is_writable = nix::unistd::access(&dir, nix::unistd::AccessFlags::W_OK).is_ok();
        is_writable.then_some(HierarchyDir { dir, is_made: true })
    };
    use Controllers::*;
    let started_in =
        V1 { by_hierarchy: [Freezer, Mem, CpuAcct, CpuSet, Devices].map(branch), ..V1::default() };
    started_in.dir(Hierarchy::Freezer).is_some().then_some(started_in)
}

/// A new cpuset takes no process until it has its parent's processors and memory nodes.
fn make_cpuset(dir: &Path) -> io::Result<()> {
    let parent = dir.parent().unwrap_or(dir);
    if !parent.exists() {
        make_cpuset(parent)?;
    }
    make_dir(dir)?;
    ["cpuset.cpus", "cpuset.mems"]
        .iter()
        .try_for_each(|file| fs::write(dir.join(file), fs::read(parent.join(file))?))
}

impl V1 {
    fn dir(&self, hierarchy: Hierarchy) -> Option<&PathBuf> {
        self.by_hierarchy[hierarchy as usize].as_ref().map(|branch| &branch.dir)
    }

    fn make(
        &mut self,
        hierarchy: Hierarchy,
        make: fn(&Path) -> io::Result<()>,
    ) -> Option<io::Result<PathBuf>> {
        let branch = self.by_hierarchy[hierarchy as usize].as_mut()?;
        let made =
            if std::mem::replace(&mut branch.is_made, true) { Ok(()) } else { make(&branch.dir) };
        Some(made.map(|()| branch.dir.clone()))
    }
}

impl Cgroup for V1 {
    fn child(&self, name: &str) -> io::Result<Box<dyn Cgroup>> {
        let below =
            |branch: &HierarchyDir| HierarchyDir { dir: branch.dir.join(name), is_made: false };
        let mut child = Self {
            by_hierarchy: self.by_hierarchy.each_ref().map(|branch| branch.as_ref().map(below)),
            ..Self::default()
        };
        let made = [Hierarchy::Freezer, Hierarchy::Memory, Hierarchy::CpuAcct]
            .into_iter()
            .filter_map(|hierarchy| child.make(hierarchy, make_dir))
            .collect::<io::Result<Vec<_>>>();
        made.inspect_err(|_| child.remove())?;
        Ok(Box::new(child))
    }

    fn capabilities(&self) -> CgroupCapabilities {
        let [memory, cpus, devices] = [Hierarchy::Memory, Hierarchy::CpuSet, Hierarchy::Devices]
            .map(|hierarchy| self.dir(hierarchy).is_some());
        CgroupCapabilities { version: 1, memory, cpus, devices }
    }

    fn dirs(&self) -> Vec<&Path> {
        self.by_hierarchy
            .iter()
            .flatten()
            .filter(|branch| branch.is_made)
            .map(|branch| &*branch.dir)
            .collect()
    }

    /// Moving a thread through `tasks` avoids a lock that is global to the kernel, and can take milliseconds.
    fn join_files(&self) -> Vec<PathBuf> {
        self.dirs().into_iter().rev().map(|dir| dir.join("tasks")).collect()
    }

    fn limit_memory(&mut self, limit: Size) -> Option<io::Result<()>> {
        let dir = self.dir(Hierarchy::Memory)?.clone();
        self.was_modified.set(true);
        if self.oom_events.is_none() {
            self.earlier_kills += self.oom_kills()?;
            self.oom_events = OomEvents::watch(&dir).ok();
        }
        let bytes = limit.0.min(i64::MAX as u64).to_string();
        let set = |file| fs::write(dir.join(file), &bytes);
        // The limit on memory may never be above that on memory and swap, so a rise starts with that.
        _ = set("memory.memsw.limit_in_bytes");
        // Where swap is not accounted, the job is kept out of it instead.
        Some(set("memory.limit_in_bytes").and_then(|()| {
            set("memory.memsw.limit_in_bytes")
                .or_else(|_| fs::write(dir.join("memory.swappiness"), "0"))
        }))
    }

    fn limit_cpus(&mut self, list: &str) -> Option<io::Result<()>> {
        let limit = |dir| {
            CpuSetController::new(dir, PathBuf::new(), false)
                .set_cpus(list)
                .map_err(io::Error::other)
        };
        Some(self.make(Hierarchy::CpuSet, make_cpuset)?.and_then(limit))
    }

    fn deny(&mut self, devices: &[Device]) -> Option<io::Result<()>> {
        let deny = |dir| {
            let controller = DevicesController::new(dir, PathBuf::new());
            devices.iter().try_for_each(|device| {
                let kind = if device.is_block { DeviceType::Block } else { DeviceType::Char };
                controller
                    .deny_device(
                        kind,
                        device.major.into(),
                        device.minor.into(),
                        &DevicePermissions::all(),
                    )
                    .map_err(io::Error::other)
            })
        };
        Some(self.make(Hierarchy::Devices, |dir| fs::create_dir_all(dir))?.and_then(deny))
    }

    fn freeze(&self, is_frozen: bool) -> io::Result<()> {
        self.was_modified.set(true);
        let freezer = FreezerController::new(self.dirs()[0].into(), PathBuf::new(), false);
        if is_frozen { freezer.freeze() } else { freezer.thaw() }.map_err(io::Error::other)
    }

    fn kill(&self) -> Option<()> {
        None
    }

    fn memory(&self) -> Option<Size> {
        sum_of(
            &self.dir(Hierarchy::Memory)?.join("memory.stat"),
            &["total_rss", "total_shmem", "total_swap"],
        )
        .map(Size)
    }

    fn peak(&self) -> Option<Size> {
        let peak = |file| number_in(&self.dir(Hierarchy::Memory)?.join(file));
        peak("memory.memsw.max_usage_in_bytes")
            .or_else(|| peak("memory.max_usage_in_bytes"))
            .map(Size)
    }

    fn cpu(&self) -> Option<Duration> {
        self.cpu_ns.0.set(number_in(&self.dir(Hierarchy::CpuAcct)?.join("cpuacct.usage"))?);
        Some(Duration::from_nanos(self.cpu_ns.0.get().saturating_sub(self.cpu_ns.1)))
    }

    fn oom_kills(&self) -> Option<u64> {
        let kills =
            sum_of(&self.dir(Hierarchy::Memory)?.join("memory.oom_control"), &["oom_kill"])?;
        Some(kills.saturating_sub(self.earlier_kills))
    }

    fn has_reached_limit(&self) -> bool {
        if let Some(events) = &self.oom_events {
            return events.has_reached_own_limit();
        }
        // A real-time kernel has no notifications. File cache can raise these counts too.
        let count = |file| number_in(&self.dir(Hierarchy::Memory)?.join(file));
        count("memory.failcnt") > Some(0) || count("memory.memsw.failcnt") > Some(0)
    }

    /// Its processor time has been read since its last process went.
    fn reset_for_reuse(&mut self) -> bool {
        let has_no_children = |dir: &&Path| fs::metadata(dir).is_ok_and(|found| found.nlink() == 2);
        let is_plain = !self.was_modified.get()
            && self.by_hierarchy[Hierarchy::CpuSet as usize..]
                .iter()
                .flatten()
                .all(|branch| !branch.is_made)
            && self.dirs().iter().all(has_no_children);
        let Some(memory) = self.dir(Hierarchy::Memory).filter(|_| is_plain) else { return false };
        // Its file cache may stay, but what it has left in a tmpfs would count as the next job's.
        let is_clear = self.memory() == Some(Size(0))
            && number_in(&memory.join("memory.kmem.usage_in_bytes")) <= Some(MAX_LEFTOVER_BYTES)
            && self.oom_kills() == Some(0);
        let reset = |file| fs::write(memory.join(file), "0");
        let is_reset = is_clear
            && reset("memory.memsw.max_usage_in_bytes")
                .or_else(|_| reset("memory.max_usage_in_bytes"))
                .is_ok();
        self.cpu_ns.1 = self.cpu_ns.0.get();
        is_reset
    }

    fn rename(&mut self, name: &str) -> io::Result<()> {
        for HierarchyDir { dir, is_made } in self.by_hierarchy.iter_mut().flatten() {
            let new = dir.with_file_name(name);
            // Controllers that are mounted together have one directory, which has moved already.
            match is_made.then(|| fs::rename(&dir, &new)) {
                Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => *dir = new,
            }
        }
        Ok(())
    }

    fn remove(&self) {
        self.by_hierarchy.iter().flatten().for_each(|branch| remove_tree(&branch.dir));
    }
}
