//! Implements containers on cgroup v2.
//!
//! `cgroups-rs` is not used here, because it writes to every ancestor, misses OOM kills and has no
//! control of devices.

mod delegation;
mod device_filter;

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_model::Size;
use nix::errno::Errno;

use super::{
    capabilities::CgroupCapabilities,
    cgroup::{Cgroup, Device},
    cgroup_fs::{make_dir, number_in, remove_tree, sum_of},
};
use crate::supervisor::sys;

const CONTROLLERS: [&str; 2] = ["memory", "cpuset"];

struct V2 {
    dir: PathBuf,
}

/// Makes the parent cgroup of this agent's jobs. If other programs share the agent's cgroup, the
/// parent gets no controllers, but can still track, freeze and kill jobs, and deny them devices.
pub(super) fn open(name: &str, warning: &mut Option<String>) -> Option<Box<dyn Cgroup>> {
    let top = delegation::take_over(warning)?;
    let can_enable_controllers = delegation::can_enable_controllers(&top);
    let parent = V2 { dir: top.clone() }.child(name).ok()?;
    let parent_dir = parent.dirs()[0];
    if can_enable_controllers {
        enable_controllers(&top);
        enable_controllers(parent_dir);
    }
    if parent_dir.join("cgroup.freeze").exists() { Some(parent) } else { None }
}

pub(super) fn predict_capabilities() -> Option<CgroupCapabilities> {
    let own = delegation::own_cgroup()?;
    if !delegation::is_writable(&own) {
        None
    } else if delegation::could_vacate(&own) {
        Some(capabilities_in(&own.join("cgroup.controllers")))
    } else {
        Some(capabilities_of(""))
    }
}

/// Lets the cgroups beneath `dir` use each controller that `dir` has.
fn enable_controllers(dir: &Path) {
    for name in CONTROLLERS {
        _ = fs::write(dir.join("cgroup.subtree_control"), format!("+{name}"));
    }
}

fn capabilities_in(file: &Path) -> CgroupCapabilities {
    capabilities_of(&fs::read_to_string(file).unwrap_or_default())
}

/// Returns what a list of controllers can enforce. Denying devices needs no controller.
fn capabilities_of(controllers: &str) -> CgroupCapabilities {
    let [memory, cpus] =
        CONTROLLERS.map(|name| controllers.split_whitespace().any(|listed| listed == name));
    CgroupCapabilities { version: 2, memory, cpus, devices: true }
}

impl V2 {
    /// Writes to one of the cgroup's files. Returns `None` if the file's controller is missing.
    fn set(&self, file: &str, value: &str) -> Option<io::Result<()>> {
        let path = self.dir.join(file);
        if path.exists() { Some(fs::write(path, value)) } else { None }
    }

    fn number(&self, file: &str) -> Option<u64> {
        number_in(&self.dir.join(file))
    }

    /// Brings the cgroup's memory use down to `bytes`, if dropping caches is enough. A `memory.max`
    /// below the present use would set off the OOM killer, whereas `memory.high` only reclaims.
    fn shrink_to(&self, bytes: u64) -> io::Result<()> {
        let fits = || self.number("memory.current").is_none_or(|current| current <= bytes);
        if fits() {
            return Ok(());
        }
        if self.memory().is_none_or(|without_cache| without_cache <= Size(bytes)) {
            let high = self.dir.join("memory.high");
            fs::write(&high, bytes.to_string())?;
            let has_shrunk = fits();
            fs::write(&high, "max")?;
            if has_shrunk {
                return Ok(());
            }
        }
        Err(Errno::EBUSY.into())
    }
}

impl Cgroup for V2 {
    fn child(&self, name: &str) -> io::Result<Box<dyn Cgroup>> {
        let dir = self.dir.join(name);
        make_dir(&dir)?;
        Ok(Box::new(Self { dir }))
    }

    fn capabilities(&self) -> CgroupCapabilities {
        capabilities_in(&self.dir.join("cgroup.subtree_control"))
    }

    fn dirs(&self) -> Vec<&Path> {
        vec![&self.dir]
    }

    fn join_files(&self) -> Vec<PathBuf> {
        vec![self.dir.join("cgroup.procs")]
    }

    /// Cgroup v2 has no limit on memory and swap together, so a limited job gets no swap.
    fn limit_memory(&mut self, limit: Size) -> Option<io::Result<()>> {
        let bytes = limit.0.min(i64::MAX as u64);
        if let Err(error) = self.shrink_to(bytes) {
            return Some(Err(error));
        }
        // Every file is written, and the first error is returned.
        let mut result = self.set("memory.max", &bytes.to_string())?;
        for (file, value) in [("memory.swap.max", "0"), ("memory.oom.group", "1")] {
            if let Some(written) = self.set(file, value) {
                result = result.and(written);
            }
        }
        Some(result)
    }

    fn limit_cpus(&mut self, list: &str) -> Option<io::Result<()>> {
        self.set("cpuset.cpus", list)
    }

    fn deny(&mut self, devices: &[Device]) -> Option<io::Result<()>> {
        use io::ErrorKind::{PermissionDenied, Unsupported};
        let program = device_filter::program(devices);
        match File::open(&self.dir)
            .and_then(|dir| sys::attach_device_program(dir.as_fd(), &program))
        {
            Err(error) if matches!(error.kind(), PermissionDenied | Unsupported) => None,
            result => Some(result),
        }
    }

    fn freeze(&self, is_frozen: bool) -> io::Result<()> {
        fs::write(self.dir.join("cgroup.freeze"), if is_frozen { "1" } else { "0" })
    }

    fn kill(&self) {
        _ = self.set("cgroup.kill", "1");
    }

    fn memory(&self) -> Option<Size> {
        let resident = sum_of(&self.dir.join("memory.stat"), &["anon", "shmem"])?;
        Some(Size(resident + self.number("memory.swap.current").unwrap_or(0)))
    }

    fn peak(&self) -> Option<Size> {
        Some(Size(self.number("memory.peak")? + self.number("memory.swap.peak").unwrap_or(0)))
    }

    fn cpu(&self) -> Option<Duration> {
        sum_of(&self.dir.join("cpu.stat"), &["usage_usec"]).map(Duration::from_micros)
    }

    fn oom_kills(&self) -> Option<u64> {
        sum_of(&self.dir.join("memory.events"), &["oom_kill"])
    }

    /// An `oom` event is counted in the cgroup whose limit was reached, not in the cgroups beneath
    /// it.
    fn has_reached_limit(&self) -> bool {
        sum_of(&self.dir.join("memory.events"), &["oom"]).is_some_and(|events| events > 0)
    }

    fn remove(&self) {
        remove_tree(&self.dir);
    }
}
