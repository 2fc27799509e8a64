//! Makes the containers of a host's jobs, and reuses the cgroups of jobs that have just ended.

use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::Path,
    time::{Duration, Instant},
};

use capstan_api::v1::AgentInfo;
use nix::libc::SIGKILL;

use super::{Container, capabilities, cgroup::Cgroup, cgroup_fs::subdirs, v1, v2};

/// How many times a new supervisor tries to kill a job that an earlier supervisor left.
const SWEEP_ROUNDS: u32 = 200;
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);
/// How long the cgroup of a job that has ended is kept for another job.
const SPARE_TTL: Duration = Duration::from_millis(200);

const NO_CGROUPS: &str = "no cgroup can be made, so jobs are tracked by their process trees: \
    memory limits are checked at each report rather than by the kernel, and processors and GPUs \
    are not fenced";

/// The source of a host's containers.
pub(in crate::supervisor) struct Containers {
    /// The cgroup beneath which jobs' cgroups are made. `None` if the agent may make no cgroup.
    parent: Option<Box<dyn Cgroup>>,
    /// Empty cgroups, each with the time at which its job ended. They are kept because making and
    /// removing a job's cgroups can cost half as much as running a short command.
    spares: Vec<(Instant, Box<dyn Cgroup>)>,
}

impl Containers {
    /// Opens the agent's parent cgroup, and kills whatever is left beneath it. Also returns a
    /// warning if the cgroups cannot do all that they should.
    pub(in crate::supervisor) fn open(agent_dir: &Path) -> (Self, Option<String>) {
        let dir = fs::canonicalize(agent_dir).unwrap_or(agent_dir.into());
        let name =
            format!("capstan-{:.12}", capstan_api::tls::fingerprint(dir.as_os_str().as_bytes()));
        let mut warning = None;
        let parent = v1::open(&name).or_else(|| v2::open(&name, &mut warning));
        match &parent {
            Some(parent) => remove_leftovers(parent.as_ref()),
            None => warning = Some(NO_CGROUPS.into()),
        }
        (Self { parent, spares: Vec::new() }, warning)
    }

    /// Describes, for the controller, how jobs are tracked and which limits the kernel enforces.
    pub(in crate::supervisor) fn describe(&self) -> AgentInfo {
        capabilities::describe(self.parent.as_ref().map(|parent| parent.capabilities()))
    }

    /// Makes a container, from a spare cgroup if possible.
    ///
    /// A job with a memory limit always gets a new cgroup. A spare is still charged for kernel
    /// memory, such as the inodes of files that its last job made, and that would count against the
    /// limit.
    pub(in crate::supervisor) fn make(
        &mut self,
        name: &str,
        has_memory_limit: bool,
    ) -> io::Result<Container> {
        if !has_memory_limit && let Some((_, mut spare)) = self.spares.pop() {
            match spare.rename(name) {
                Ok(()) => return Ok(Container { cgroup: Some(spare) }),
                Err(_) => spare.remove(),
            }
        }
        match &self.parent {
            Some(parent) => Ok(Container { cgroup: Some(parent.child(name)?) }),
            None => Ok(Container::default()),
        }
    }

    /// Takes back an empty container. The cgroup becomes a spare if it can be reused.
    pub(in crate::supervisor) fn recycle(&mut self, container: Container) {
        let Some(mut cgroup) = container.cgroup else { return };
        if cgroup.reset_for_reuse() {
            self.spares.push((Instant::now(), cgroup));
        } else {
            cgroup.remove();
        }
    }

    pub(in crate::supervisor) fn has_spares(&self) -> bool {
        !self.spares.is_empty()
    }

    pub(in crate::supervisor) fn remove_old_spares(&mut self) {
        for (_, spare) in self.spares.extract_if(.., |(since, _)| since.elapsed() > SPARE_TTL) {
            spare.remove();
        }
    }

    /// Removes the parent cgroup, and the spares beneath it.
    pub(in crate::supervisor) fn close(&self) {
        if let Some(parent) = &self.parent {
            parent.remove();
        }
    }
}

/// Kills the jobs that an earlier supervisor left beneath `parent`, and removes their cgroups.
fn remove_leftovers(parent: &dyn Cgroup) {
    for dir in subdirs(parent.dirs()[0]) {
        let name = dir.file_name();
        let Some(name) = name.to_str() else { continue };
        let Ok(cgroup) = parent.child(name) else { continue };
        let leftover = Container { cgroup: Some(cgroup) };
        for _ in 0..SWEEP_ROUNDS {
            if leftover.is_empty() {
                break;
            }
            leftover.signal(&[], SIGKILL);
            // On cgroup v1 a frozen process does not die until it is thawed.
            _ = leftover.freeze(&[], false);
            std::thread::sleep(SWEEP_INTERVAL);
        }
        leftover.remove();
    }
}
