//! cgroup v2. `cgroups-rs` is not used here: it writes to every ancestor, misses OOM kills and has
//! no control of devices.

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_model::Size;
use nix::{
    errno::Errno,
    unistd::{AccessFlags, Pid, access, getpid, getppid},
};
use procfs::process::Process;

use super::{Cgroup, CgroupCapabilities, Device, make_dir, number_in, remove_tree, sum_of, sys};

/// A cgroup that hands controllers down may hold no process, so Capstan's own move to this one beneath it.
const DAEMONS: &str = "capstan-daemons";
const CONTROLLERS: [&str; 2] = ["memory", "cpuset"];

/// Names a delegated cgroup for the supervisor and its jobs, by its path from the agent's own.
///
/// systemd starts a unit's process in the unit's own cgroup, which the kernel refuses once that hands
/// controllers down. So an agent could not be restarted in a unit that held running jobs.
const JOBS_CGROUP: &str = "CAPSTAN_JOBS_CGROUP";

struct V2(PathBuf);

fn own_cgroup() -> Option<PathBuf> {
    let process = Process::myself().ok()?;
    let path = PathBuf::from(
        process.cgroups().ok()?.into_iter().find(|cgroup| cgroup.hierarchy == 0)?.pathname,
    );
    let mut mounts =
        process.mountinfo().ok()?.into_iter().filter(|mount| mount.fs_type == "cgroup2");
    mounts.find_map(|mount| Some(mount.mount_point.join(path.strip_prefix(&mount.root).ok()?)))
}

/// Hands down each controller that it has.
fn enable_controllers(dir: &Path) {
    CONTROLLERS
        .iter()
        .for_each(|name| _ = fs::write(dir.join("cgroup.subtree_control"), format!("+{name}")));
}

/// The processes in a cgroup itself.
fn processes_in(dir: &Path) -> io::Result<Vec<Pid>> {
    let listed = fs::read_to_string(dir.join("cgroup.procs"))?;
    Ok(listed.lines().filter_map(|line| line.parse().ok()).map(Pid::from_raw).collect())
}

fn move_to_daemons(top: &Path, processes: &[Pid]) -> io::Result<()> {
    make_dir(&top.join(DAEMONS))?;
    let entrance = top.join(DAEMONS).join("cgroup.procs");
    processes.iter().map(|pid| fs::write(&entrance, pid.to_string())).fold(Ok(()), Result::and)
}

/// Moves this process to a cgroup that was set aside for it, with whatever keeps that one open.
fn enter(dir: &Path) -> io::Result<PathBuf> {
    let dir = fs::canonicalize(dir)?;
    if is_root(&dir) {
        return Err(io::Error::other("it is not a cgroup beneath the root"));
    }
    move_to_daemons(&dir, &[processes_in(&dir)?, vec![getpid()]].concat()).map(|()| dir)
}

fn is_root(dir: &Path) -> bool {
    !dir.join("cgroup.type").exists()
}

/// Leaves the agent's cgroup empty, if only Capstan is in it.
fn vacate(top: &Path) {
    let present = processes_in(top).unwrap_or_default();
    let is_ours =
        |pid: &Pid| [getpid(), getppid()].contains(pid) || parent_of(*pid) == Some(getppid());
    if !is_root(top) && !present.is_empty() && present.iter().all(is_ours) {
        _ = move_to_daemons(top, &present);
    }
}

/// The parent of this agent's jobs. If other programs share the agent's cgroup it has no
/// controllers, and can still track, freeze, kill and fence.
pub(super) fn open(name: &str, warning: &mut Option<String>) -> Option<Box<dyn Cgroup>> {
    let own = own_cgroup()?;
    let own = if own.ends_with(DAEMONS) { own.parent()? } else { &own };
    access(&own.join("cgroup.procs"), AccessFlags::W_OK).ok()?;
    let top = match std::env::var_os(JOBS_CGROUP).filter(|path| !path.is_empty()) {
        Some(path) => enter(&own.join(&path)).unwrap_or_else(|error| {
            *warning = Some(format!(
                "{JOBS_CGROUP}: cannot enter {} ({error}), so jobs stay in the agent's cgroup, without controllers",
                own.join(path).display()
            ));
            own.into()
        }),
        None => {
            vacate(own);
            own.into()
        }
    };
    // A cgroup that has processes would accept `cpuset`, and then refuse any to its children.
    let is_clear = is_root(&top) || processes_in(&top).is_ok_and(|present| present.is_empty());
    let parent = V2(top.clone()).child(name).ok()?;
    if is_clear {
        enable_controllers(&top);
        enable_controllers(parent.dirs()[0]);
    }
    parent.dirs()[0].join("cgroup.freeze").exists().then_some(parent)
}

pub(super) fn predict_capabilities() -> Option<CgroupCapabilities> {
    let own = own_cgroup()?;
    access(&own.join("cgroup.procs"), AccessFlags::W_OK).ok()?;
    let is_clear = is_root(&own) || processes_in(&own).is_ok_and(|present| present == [getpid()]);
    Some(capabilities(is_clear.then(|| own.join("cgroup.controllers"))))
}

/// Those that a file's list of controllers gives. Devices need none.
fn capabilities(list: Option<PathBuf>) -> CgroupCapabilities {
    let listed = list.and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    let [memory, cpus] = CONTROLLERS.map(|name| listed.split_whitespace().any(|it| it == name));
    CgroupCapabilities { version: 2, memory, cpus, devices: true }
}

fn parent_of(pid: Pid) -> Option<Pid> {
    Some(Pid::from_raw(Process::new(pid.as_raw()).ok()?.stat().ok()?.ppid))
}

/// An eBPF program that refuses these devices and allows all others.
fn device_filter(devices: &[Device]) -> Vec<[u8; 8]> {
    const LOAD_WORD: u8 = 0x61;
    const AND: u8 = 0x57;
    const SKIP_UNLESS: u8 = 0x55;
    const SET: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    let instruction = |code: u8, to: u8, from: u8, offset: i16, value: u32| {
        let registers =
            if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), value.to_ne_bytes());
        [code, registers, a, b, c, d, e, f]
    };
    let verdict =
        |allowed: u32| [instruction(SET, 0, 0, 0, allowed), instruction(EXIT, 0, 0, 0, 0)];
    // Register 1 points at three words: the device's type in the low half of the first, its major, its minor.
    let mut program = [(2, 0), (3, 4), (4, 8)]
        .map(|(to, offset)| instruction(LOAD_WORD, to, 1, offset, 0))
        .to_vec();
    program.push(instruction(AND, 2, 0, 0, 0xffff));
    for device in devices {
        let tests = [
            (2, 4, if device.is_block { 1 } else { 2 }),
            (3, 3, device.major),
            (4, 2, device.minor),
        ];
        program.extend(tests.map(|(register, skipped, value)| {
            instruction(SKIP_UNLESS, register, 0, skipped, value)
        }));
        program.extend(verdict(0));
    }
    program.extend(verdict(1));
    program
}

impl V2 {
    /// `None` if the file's controller is not there.
    fn set(&self, file: &str, value: &str) -> Option<io::Result<()>> {
        let path = self.0.join(file);
        path.exists().then(|| fs::write(path, value))
    }

    /// Brings the cgroup's use down to `bytes`, if dropping caches is enough. A `memory.max` below
    /// that use would set off the OOM killer, whereas `memory.high` only reclaims.
    fn shrink_to(&self, bytes: u64) -> io::Result<()> {
        let fits = || number_in(&self.0.join("memory.current")) <= Some(bytes);
        if fits() {
            return Ok(());
        }
        if self.memory() <= Some(Size(bytes)) {
            let high = self.0.join("memory.high");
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
        make_dir(&self.0.join(name))?;
        Ok(Box::new(Self(self.0.join(name))))
    }

    fn capabilities(&self) -> CgroupCapabilities {
        capabilities(Some(self.0.join("cgroup.subtree_control")))
    }

    fn dirs(&self) -> Vec<&Path> {
        vec![&self.0]
    }

    fn join_files(&self) -> Vec<PathBuf> {
        vec![self.0.join("cgroup.procs")]
    }

    /// v2 has no limit on memory and swap together, so a limited job gets no swap.
    fn limit_memory(&mut self, limit: Size) -> Option<io::Result<()>> {
        let bytes = limit.0.min(i64::MAX as u64);
        if let Err(error) = self.shrink_to(bytes) {
            return Some(Err(error));
        }
        let limited = self.set("memory.max", &bytes.to_string())?;
        Some(
            [("memory.swap.max", "0"), ("memory.oom.group", "1")]
                .iter()
                .filter_map(|(file, value)| self.set(file, value))
                .fold(limited, Result::and),
        )
    }

    fn limit_cpus(&mut self, list: &str) -> Option<io::Result<()>> {
        self.set("cpuset.cpus", list)
    }

    fn deny(&mut self, devices: &[Device]) -> Option<io::Result<()>> {
        let attached = File::open(&self.0)
            .and_then(|dir| sys::attach_device_program(dir.as_fd(), &device_filter(devices)));
        let is_unavailable = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported)
        };
        (!attached.as_ref().is_err_and(is_unavailable)).then_some(attached)
    }

    fn freeze(&self, is_frozen: bool) -> io::Result<()> {
        fs::write(self.0.join("cgroup.freeze"), if is_frozen { "1" } else { "0" })
    }

    fn kill(&self) -> Option<()> {
        self.set("cgroup.kill", "1")?.ok()
    }

    fn memory(&self) -> Option<Size> {
        let resident = sum_of(&self.0.join("memory.stat"), &["anon", "shmem"])?;
        Some(Size(resident + number_in(&self.0.join("memory.swap.current")).unwrap_or(0)))
    }

    fn peak(&self) -> Option<Size> {
        Some(Size(
            number_in(&self.0.join("memory.peak"))?
                + number_in(&self.0.join("memory.swap.peak")).unwrap_or(0),
        ))
    }

    fn cpu(&self) -> Option<Duration> {
        sum_of(&self.0.join("cpu.stat"), &["usage_usec"]).map(Duration::from_micros)
    }

    fn oom_kills(&self) -> Option<u64> {
        sum_of(&self.0.join("memory.events"), &["oom_kill"])
    }

    /// An `oom` event is counted in the cgroup whose limit was reached, and not in those beneath it.
    fn has_reached_limit(&self) -> bool {
        sum_of(&self.0.join("memory.events"), &["oom"]) > Some(0)
    }

    fn remove(&self) {
        remove_tree(&self.0);
    }
}
