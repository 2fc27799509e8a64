//! Implements containers on cgroup v1, which hybrid hosts use too.
//!
//! Each controller has a hierarchy of its own, and a job has a directory in each that it needs.

use std::{
    cell::Cell,
    fs, io,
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
use nix::unistd::{AccessFlags, access};

use super::{
    capabilities::CgroupCapabilities,
    cgroup::{Cgroup, Device},
    cgroup_fs::{make_dir, remove_tree, sum_in_text},
    oom_events::OomEvents,
    open_files::OpenFiles,
};

/// The most kernel memory that a reused cgroup may carry over, since its next job could be given a
/// memory limit later.
const MAX_LEFTOVER_BYTES: u64 = 4 << 20;

/// A cgroup's directory in one hierarchy. The directory is made only when it is needed, because
/// each adds to the time that a job takes to start.
struct HierarchyDir {
    dir: PathBuf,
    is_made: bool,
    files: OpenFiles,
}

impl HierarchyDir {
    fn new(dir: PathBuf, is_made: bool) -> Self {
        Self { dir, is_made, files: OpenFiles::default() }
    }
}

/// An index into [`V1::by_hierarchy`]. Every job is put in the first three hierarchies.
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
    /// `None` for a hierarchy that is not mounted, or that the agent may not write to.
    by_hierarchy: [Option<HierarchyDir>; 5],
    /// Whether the cgroup has been limited or frozen, and so cannot be reused.
    was_modified: Cell<bool>,
    /// The latest reading of `cpuacct.usage`.
    latest_cpu_ns: Cell<u64>,
    /// The part of `cpuacct.usage` that belongs to the cgroup's earlier jobs.
    earlier_cpu_ns: u64,
    /// How many OOM kills the cgroup had before it was given a memory limit.
    earlier_kills: u64,
    /// The OOM notifications, which are watched from the first memory limit on.
    oom_events: Option<OomEvents>,
}

/// Makes the parent cgroup of this agent's jobs. Returns `None` if the v1 freezer cannot be used.
pub(super) fn open(name: &str) -> Option<Box<dyn Cgroup>> {
    own_cgroup()?.child(name).ok()
}

pub(super) fn predict_capabilities() -> Option<CgroupCapabilities> {
    own_cgroup().map(|own| own.capabilities())
}

/// Finds the cgroup that this process is in, if it may write to the freezer hierarchy there.
fn own_cgroup() -> Option<V1> {
    let mounts = hierarchies::V1::new();
    let own_paths = get_cgroups_relative_paths().ok()?;
    let writable_dir = |controller: Controllers| {
        let path = Path::new(own_paths.get(&controller.to_string())?);
        let (mount, mounted_root) = mounts.get_mount_point(controller)?;
        let dir = mount.join(path.strip_prefix(mounted_root).ok()?);
        access(&dir, AccessFlags::W_OK).ok()?;
        Some(HierarchyDir::new(dir, true))
    };
    use Controllers::*;
    let by_hierarchy = [Freezer, Mem, CpuAcct, CpuSet, Devices].map(writable_dir);
    let own = V1 { by_hierarchy, ..V1::default() };
    if own.dir(Hierarchy::Freezer).is_some() { Some(own) } else { None }
}

/// Makes a cpuset with its parent's processors and memory nodes. Without them it takes no process.
fn make_cpuset(dir: &Path) -> io::Result<()> {
    let parent = dir.parent().unwrap_or(dir);
    if !parent.exists() {
        make_cpuset(parent)?;
    }
    make_dir(dir)?;
    for file in ["cpuset.cpus", "cpuset.mems"] {
        fs::write(dir.join(file), fs::read(parent.join(file))?)?;
    }
    Ok(())
}

fn set_memory_limit(dir: &Path, limit: Size) -> io::Result<()> {
    let bytes = limit.0.min(i64::MAX as u64).to_string();
    let set = |file| fs::write(dir.join(file), &bytes);
    // The limit on memory may never exceed the limit on memory plus swap. The second is therefore
    // written both before, for a rise, and after, for a fall.
    _ = set("memory.memsw.limit_in_bytes");
    set("memory.limit_in_bytes")?;
    if set("memory.memsw.limit_in_bytes").is_err() {
        // Where swap is not accounted, the job is kept out of swap instead.
        fs::write(dir.join("memory.swappiness"), "0")?;
    }
    Ok(())
}

fn deny_devices(dir: PathBuf, devices: &[Device]) -> io::Result<()> {
    let controller = DevicesController::new(dir, PathBuf::new());
    for &Device { is_block, major, minor } in devices {
        let kind = if is_block { DeviceType::Block } else { DeviceType::Char };
        controller
            .deny_device(kind, major.into(), minor.into(), &DevicePermissions::all())
            .map_err(io::Error::other)?;
    }
    Ok(())
}

impl V1 {
    fn dir(&self, hierarchy: Hierarchy) -> Option<&PathBuf> {
        self.by_hierarchy[hierarchy as usize].as_ref().map(|entry| &entry.dir)
    }

    fn is_made(&self, hierarchy: Hierarchy) -> bool {
        self.by_hierarchy[hierarchy as usize].as_ref().is_some_and(|entry| entry.is_made)
    }

    /// Returns the cgroup's directory in a hierarchy, after making it with `make` the first time.
    fn make(
        &mut self,
        hierarchy: Hierarchy,
        make: fn(&Path) -> io::Result<()>,
    ) -> Option<io::Result<PathBuf>> {
        let entry = self.by_hierarchy[hierarchy as usize].as_mut()?;
        if !entry.is_made {
            entry.is_made = true;
            if let Err(error) = make(&entry.dir) {
                return Some(Err(error));
            }
        }
        Some(Ok(entry.dir.clone()))
    }

    fn read(&self, hierarchy: Hierarchy, file: &'static str) -> Option<String> {
        let HierarchyDir { dir, files, .. } = self.by_hierarchy[hierarchy as usize].as_ref()?;
        files.read(dir, file)
    }

    fn memory_number(&self, file: &'static str) -> Option<u64> {
        self.read(Hierarchy::Memory, file)?.trim().parse().ok()
    }
}

impl Cgroup for V1 {
    fn child(&self, name: &str) -> io::Result<Box<dyn Cgroup>> {
        let below = |own: &HierarchyDir| HierarchyDir::new(own.dir.join(name), false);
        let by_hierarchy = self.by_hierarchy.each_ref().map(|own| own.as_ref().map(below));
        let mut child = Self { by_hierarchy, ..Self::default() };
        for hierarchy in [Hierarchy::Freezer, Hierarchy::Memory, Hierarchy::CpuAcct] {
            if let Some(Err(error)) = child.make(hierarchy, make_dir) {
                child.remove();
                return Err(error);
            }
        }
        Ok(Box::new(child))
    }

    fn capabilities(&self) -> CgroupCapabilities {
        CgroupCapabilities {
            version: 1,
            memory: self.dir(Hierarchy::Memory).is_some(),
            cpus: self.dir(Hierarchy::CpuSet).is_some(),
            devices: self.dir(Hierarchy::Devices).is_some(),
        }
    }

    fn dirs(&self) -> Vec<&Path> {
        let made = self.by_hierarchy.iter().flatten().filter(|entry| entry.is_made);
        made.map(|entry| entry.dir.as_path()).collect()
    }

    /// A process joins through `tasks`, because `cgroup.procs` takes a lock that is global to the
    /// kernel, which can take milliseconds.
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
        Some(set_memory_limit(&dir, limit))
    }

    fn limit_cpus(&mut self, list: &str) -> Option<io::Result<()>> {
        let made = self.make(Hierarchy::CpuSet, make_cpuset)?;
        Some(made.and_then(|dir| {
            let controller = CpuSetController::new(dir, PathBuf::new(), false);
            controller.set_cpus(list).map_err(io::Error::other)
        }))
    }

    fn deny(&mut self, devices: &[Device]) -> Option<io::Result<()>> {
        let made = self.make(Hierarchy::Devices, |dir| fs::create_dir_all(dir))?;
        Some(made.and_then(|dir| deny_devices(dir, devices)))
    }

    fn freeze(&self, is_frozen: bool) -> io::Result<()> {
        self.was_modified.set(true);
        let freezer = FreezerController::new(self.dirs()[0].into(), PathBuf::new(), false);
        let result = if is_frozen { freezer.freeze() } else { freezer.thaw() };
        result.map_err(io::Error::other)
    }

    fn memory(&self) -> Option<Size> {
        let stat = self.read(Hierarchy::Memory, "memory.stat")?;
        Some(Size(sum_in_text(&stat, &["total_rss", "total_shmem", "total_swap"])))
    }

    fn peak(&self) -> Option<Size> {
        let with_swap = self.memory_number("memory.memsw.max_usage_in_bytes");
        with_swap.or_else(|| self.memory_number("memory.max_usage_in_bytes")).map(Size)
    }

    fn cpu(&self) -> Option<Duration> {
        let total_ns: u64 = self.read(Hierarchy::CpuAcct, "cpuacct.usage")?.trim().parse().ok()?;
        self.latest_cpu_ns.set(total_ns);
        Some(Duration::from_nanos(total_ns.saturating_sub(self.earlier_cpu_ns)))
    }

    fn oom_kills(&self) -> Option<u64> {
        let control = self.read(Hierarchy::Memory, "memory.oom_control")?;
        Some(sum_in_text(&control, &["oom_kill"]).saturating_sub(self.earlier_kills))
    }

    fn has_reached_limit(&self) -> bool {
        if let Some(events) = &self.oom_events {
            return events.has_reached_own_limit();
        }
        // A real-time kernel has no notifications, so the failure counts stand in. They are less
        // exact, because the file cache can raise them too.
        let has_failed = |file| self.memory_number(file).is_some_and(|count| count > 0);
        has_failed("memory.failcnt") || has_failed("memory.memsw.failcnt")
    }

    /// The caller must have called [`Self::cpu`] since the last process exited.
    fn reset_for_reuse(&mut self) -> bool {
        let has_children = |entry: &HierarchyDir| entry.is_made && !entry.files.is_leaf(&entry.dir);
        if self.was_modified.get()
            || self.is_made(Hierarchy::CpuSet)
            || self.is_made(Hierarchy::Devices)
            || self.by_hierarchy.iter().flatten().any(has_children)
        {
            return false;
        }
        self.earlier_cpu_ns = self.latest_cpu_ns.get();
        let Some(memory) = &self.by_hierarchy[Hierarchy::Memory as usize] else { return false };
        // The last job's file cache may stay, but what it left in a tmpfs would count as the next
        // job's.
        let is_clear = self.memory() == Some(Size(0))
            && self.memory_number("memory.kmem.usage_in_bytes").unwrap_or(0) <= MAX_LEFTOVER_BYTES
            && self.oom_kills() == Some(0);
        if !is_clear {
            return false;
        }
        let reset = |file| memory.files.reset(&memory.dir, file);
        reset("memory.memsw.max_usage_in_bytes") || reset("memory.max_usage_in_bytes")
    }

    fn rename(&mut self, name: &str) -> io::Result<()> {
        for HierarchyDir { dir, is_made, .. } in self.by_hierarchy.iter_mut().flatten() {
            let new = dir.with_file_name(name);
            // Controllers that are mounted together share a directory, which may have moved
            // already.
            if *is_made
                && let Err(error) = fs::rename(&dir, &new)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(error);
            }
            *dir = new;
        }
        Ok(())
    }

    fn remove(&self) {
        for entry in self.by_hierarchy.iter().flatten() {
            remove_tree(&entry.dir);
        }
    }
}
