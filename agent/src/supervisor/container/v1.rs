//! cgroup v1, which hybrid hosts use too. A job is in a cgroup of each hierarchy that it needs.

use std::{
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
    memory::MemController,
};

use super::{Cgroup, Device, make_dir, number_in, remove_tree, sum_of};

/// A cgroup in one hierarchy. It is made only when it is needed, since each adds to a job's start.
struct Branch {
    dir: PathBuf,
    is_made: bool,
}

/// The hierarchies, as indexes into [`V1`]. A job always has the first three.
#[derive(Clone, Copy)]
enum Of {
    Freezer,
    Memory,
    CpuAcct,
    CpuSet,
    Devices,
}

struct V1([Option<Branch>; 5]);

/// The parent of this agent's jobs, if the freezer is there to be used.
pub(super) fn open(name: &str) -> Option<Box<dyn Cgroup>> {
    let (mounts, own) = (hierarchies::V1::new(), get_cgroups_relative_paths().ok()?);
    let branch = |controller: Controllers| {
        let path = Path::new(own.get(&controller.to_string())?);
        let (mount, mounted_root) = mounts.get_mount_point(controller)?;
        let dir = mount.join(path.strip_prefix(mounted_root).ok()?);
        let is_writable = nix::unistd::access(&dir, nix::unistd::AccessFlags::W_OK).is_ok();
        is_writable.then_some(Branch { dir, is_made: true })
    };
    use Controllers::*;
    let started_in = V1([Freezer, Mem, CpuAcct, CpuSet, Devices].map(branch));
    started_in.dir(Of::Freezer).and_then(|_| started_in.child(name).ok())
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
    fn dir(&self, of: Of) -> Option<&PathBuf> {
        self.0[of as usize].as_ref().map(|branch| &branch.dir)
    }

    fn make(&mut self, of: Of, make: fn(&Path) -> io::Result<()>) -> Option<io::Result<PathBuf>> {
        let branch = self.0[of as usize].as_mut()?;
        let made =
            if std::mem::replace(&mut branch.is_made, true) { Ok(()) } else { make(&branch.dir) };
        Some(made.map(|()| branch.dir.clone()))
    }
}

impl Cgroup for V1 {
    fn child(&self, name: &str) -> io::Result<Box<dyn Cgroup>> {
        let below = |branch: &Branch| Branch { dir: branch.dir.join(name), is_made: false };
        let mut child = Self(self.0.each_ref().map(|branch| branch.as_ref().map(below)));
        let made = [Of::Freezer, Of::Memory, Of::CpuAcct]
            .into_iter()
            .filter_map(|of| child.make(of, make_dir))
            .collect::<io::Result<Vec<_>>>();
        made.inspect_err(|_| child.remove())?;
        Ok(Box::new(child))
    }

    fn dirs(&self) -> Vec<&Path> {
        self.0.iter().flatten().filter(|branch| branch.is_made).map(|branch| &*branch.dir).collect()
    }

    /// Moving a thread through `tasks` avoids a lock that is global to the kernel, and can take milliseconds.
    fn entrances(&self) -> Vec<PathBuf> {
        self.dirs().into_iter().rev().map(|dir| dir.join("tasks")).collect()
    }

    fn limit_memory(&mut self, limit: Size) -> Option<io::Result<()>> {
        let (memory, bytes) = (
            MemController::new(self.dir(Of::Memory)?.clone(), PathBuf::new(), false),
            limit.0.min(i64::MAX as u64) as i64,
        );
        // The limit on memory may never be above that on memory and swap, so a rise starts with that.
        _ = memory.set_memswap_limit(bytes);
        // Where swap is not accounted, the job is kept out of it instead.
        let limited = memory
            .set_limit(bytes)
            .and_then(|()| memory.set_memswap_limit(bytes).or_else(|_| memory.set_swappiness(0)));
        Some(limited.map_err(io::Error::other))
    }

    fn limit_cpus(&mut self, list: &str) -> Option<io::Result<()>> {
        let limit = |dir| {
            CpuSetController::new(dir, PathBuf::new(), false)
                .set_cpus(list)
                .map_err(io::Error::other)
        };
        Some(self.make(Of::CpuSet, make_cpuset)?.and_then(limit))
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
        Some(self.make(Of::Devices, |dir| fs::create_dir_all(dir))?.and_then(deny))
    }

    fn freeze(&self, is_frozen: bool) -> io::Result<()> {
        let freezer = FreezerController::new(self.dirs()[0].into(), PathBuf::new(), false);
        if is_frozen { freezer.freeze() } else { freezer.thaw() }.map_err(io::Error::other)
    }

    fn kill(&self) -> Option<()> {
        None
    }

    fn memory(&self) -> Option<Size> {
        sum_of(
            &self.dir(Of::Memory)?.join("memory.stat"),
            &["total_rss", "total_shmem", "total_swap"],
        )
        .map(Size)
    }

    fn peak(&self) -> Option<Size> {
        let peak = |file| number_in(&self.dir(Of::Memory)?.join(file));
        peak("memory.memsw.max_usage_in_bytes")
            .or_else(|| peak("memory.max_usage_in_bytes"))
            .map(Size)
    }

    fn cpu(&self) -> Option<Duration> {
        number_in(&self.dir(Of::CpuAcct)?.join("cpuacct.usage")).map(Duration::from_nanos)
    }

    fn oom_kills(&self) -> Option<u64> {
        sum_of(&self.dir(Of::Memory)?.join("memory.oom_control"), &["oom_kill"])
    }

    fn remove(&self) {
        self.0.iter().flatten().for_each(|branch| remove_tree(&branch.dir));
    }
}
