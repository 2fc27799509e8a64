//! Finds the v2 cgroup beneath which an agent's jobs go, and moves Capstan's own processes out of
//! it.
//!
//! Except for the root, a cgroup that enables controllers for its children may hold no process
//! itself.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, Pid, access, getpid, getppid};
use procfs::process::Process;

use crate::supervisor::container::cgroup_fs::make_dir;

/// The child cgroup to which Capstan's own processes move, to leave their cgroup empty.
const DAEMONS: &str = "capstan-daemons";

/// The environment variable that names a delegated cgroup for the supervisor and its jobs, by its
/// path from the agent's own cgroup.
///
/// systemd starts a unit's process in the unit's own cgroup, which the kernel refuses once that
/// cgroup has enabled controllers. An agent could therefore not be restarted in a unit that held
/// running jobs.
const JOBS_CGROUP: &str = "CAPSTAN_JOBS_CGROUP";

/// Returns the cgroup beneath which jobs go, after emptying it if possible. Returns `None` if the
/// agent may not write to its own cgroup.
pub(super) fn take_over(warning: &mut Option<String>) -> Option<PathBuf> {
    let own = own_cgroup()?;
    // An earlier supervisor may have moved the agent already.
    let own = if own.ends_with(DAEMONS) { own.parent()? } else { &own };
    if !is_writable(own) {
        return None;
    }
    let Some(path) = std::env::var_os(JOBS_CGROUP).filter(|path| !path.is_empty()) else {
        vacate(own);
        return Some(own.into());
    };
    let delegated = own.join(path);
    match enter(&delegated) {
        Ok(top) => Some(top),
        Err(error) => {
            *warning = Some(format!(
                "{JOBS_CGROUP}: cannot enter {} ({error}), so jobs stay in the agent's cgroup, without controllers",
                delegated.display()
            ));
            Some(own.into())
        }
    }
}

/// Returns the directory of the v2 cgroup that this process is in.
pub(super) fn own_cgroup() -> Option<PathBuf> {
    let process = Process::myself().ok()?;
    let cgroup = process.cgroups().ok()?.into_iter().find(|cgroup| cgroup.hierarchy == 0)?;
    for mount in process.mountinfo().ok()? {
        if mount.fs_type == "cgroup2"
            && let Ok(path) = Path::new(&cgroup.pathname).strip_prefix(&mount.root)
        {
            return Some(mount.mount_point.join(path));
        }
    }
    None
}

pub(super) fn is_writable(dir: &Path) -> bool {
    access(&dir.join("cgroup.procs"), AccessFlags::W_OK).is_ok()
}

/// Whether a cgroup is the root or is empty. A cgroup that has processes would accept `cpuset`, and
/// then let no process into its children.
pub(super) fn can_enable_controllers(dir: &Path) -> bool {
    is_root(dir) || processes_in(dir).is_ok_and(|processes| processes.is_empty())
}

/// Whether a cgroup could enable controllers once this process had left it.
pub(super) fn could_vacate(dir: &Path) -> bool {
    is_root(dir) || processes_in(dir).is_ok_and(|processes| processes == [getpid()])
}

/// Moves this process beneath a cgroup that was delegated to it, together with any process that is
/// there to keep that cgroup alive. Returns the cgroup's canonical path.
fn enter(dir: &Path) -> io::Result<PathBuf> {
    let dir = fs::canonicalize(dir)?;
    if is_root(&dir) {
        return Err(io::Error::other("it is not a cgroup beneath the root"));
    }
    let mut processes = processes_in(&dir)?;
    processes.push(getpid());
    move_to_daemons(&dir, &processes)?;
    Ok(dir)
}

/// Empties the agent's cgroup, if it holds only this supervisor, the agent and the agent's
/// children.
fn vacate(top: &Path) {
    let processes = processes_in(top).unwrap_or_default();
    let is_ours =
        |pid: &Pid| [getpid(), getppid()].contains(pid) || parent_of(*pid) == Some(getppid());
    if !is_root(top) && !processes.is_empty() && processes.iter().all(is_ours) {
        _ = move_to_daemons(top, &processes);
    }
}

/// Tries to move every process, and returns the first error.
fn move_to_daemons(top: &Path, processes: &[Pid]) -> io::Result<()> {
    let daemons = top.join(DAEMONS);
    make_dir(&daemons)?;
    let mut result = Ok(());
    for pid in processes {
        result = result.and(fs::write(daemons.join("cgroup.procs"), pid.to_string()));
    }
    result
}

/// Returns the processes in a cgroup itself, without the cgroups beneath it.
fn processes_in(dir: &Path) -> io::Result<Vec<Pid>> {
    let listed = fs::read_to_string(dir.join("cgroup.procs"))?;
    Ok(listed.lines().filter_map(|line| line.parse().ok()).map(Pid::from_raw).collect())
}

/// Whether `dir` is the root cgroup, the only cgroup that has no `cgroup.type`.
fn is_root(dir: &Path) -> bool {
    !dir.join("cgroup.type").exists()
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = Process::new(pid.as_raw()).ok()?.stat().ok()?;
    Some(Pid::from_raw(stat.ppid))
}
