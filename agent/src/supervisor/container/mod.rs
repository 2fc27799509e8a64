//! What holds a job's processes together: cgroups where they can be made, or else the process tree.
//!
//! Every cgroup is made beneath the one that the agent was started in, or on v2 the one that it was
//! given, under a parent that is named for the agent's directory, so that several agents can share
//! a machine.

mod capabilities;
mod oom_events;
mod processors;
mod tree;
mod v1;
mod v2;

use std::{
    fs,
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use capstan_model::Size;
use nix::{
    libc::{SIGCONT, SIGKILL, SIGSTOP},
    unistd::Pid,
};

use capabilities::CgroupCapabilities;
pub use capabilities::foresee;
pub(super) use processors::Processors;
pub(super) use tree::{descendants, first_child};

use super::sys;

/// How long a new supervisor tries to kill what an earlier one left.
const SWEEP_ROUNDS: u32 = 200;
/// How long the cgroup of a job that has ended waits for another.
const SPARE_TTL: Duration = Duration::from_millis(200);

/// The processors and devices that the kernel is to hold a job to.
#[derive(Default)]
pub(super) struct Confinement<'a> {
    pub(super) cpus: Option<Vec<usize>>,
    pub(super) denied_devices: Vec<&'a Path>,
}

/// Whose lack of memory made the kernel kill a process of a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OomKill {
    /// The job reached the limit of its own cgroup.
    OwnLimit,
    /// The host ran out, or a cgroup above the job's did.
    Outside,
}

/// A device node's numbers.
struct Device {
    is_block: bool,
    major: u32,
    minor: u32,
}

impl Device {
    fn at(path: &Path) -> io::Result<Self> {
        let node = fs::metadata(path)?;
        let (is_block, number) = (node.file_type().is_block_device(), node.rdev());
        if !is_block && !node.file_type().is_char_device() {
            return Err(io::Error::other(format!("{} is not a device", path.display())));
        }
        Ok(Self {
            is_block,
            major: nix::sys::stat::major(number) as u32,
            minor: nix::sys::stat::minor(number) as u32,
        })
    }
}

/// A cgroup, of either version. What it has no controller for gives `None`.
trait Cgroup {
    /// One beneath it, which may exist already.
    fn child(&self, name: &str) -> io::Result<Box<dyn Cgroup>>;
    /// What it can do for the jobs beneath it.
    fn capabilities(&self) -> CgroupCapabilities;
    /// Its directories. The first has all of its processes.
    fn dirs(&self) -> Vec<&Path>;
    /// The files to which a process with one thread writes 0 to join it.
    fn join_files(&self) -> Vec<PathBuf>;
    /// Fails with `EBUSY`, and kills nothing, if the cgroup holds more than the kernel can reclaim.
    fn limit_memory(&mut self, limit: Size) -> Option<io::Result<()>>;
    fn limit_cpus(&mut self, list: &str) -> Option<io::Result<()>>;
    fn deny(&mut self, devices: &[Device]) -> Option<io::Result<()>>;
    fn freeze(&self, is_frozen: bool) -> io::Result<()>;
    /// Kills every process in one step, if the kernel can.
    fn kill(&self) -> Option<()>;
    /// Anonymous and shared memory and swap: all but the file cache.
    fn memory(&self) -> Option<Size>;
    /// The most that it has had, file cache included.
    fn peak(&self) -> Option<Size>;
    fn cpu(&self) -> Option<Duration>;
    /// The processes that the OOM killer has taken from it, for any reason.
    fn oom_kills(&self) -> Option<u64>;
    /// Whether it has run out of memory at its own limit.
    fn has_reached_limit(&self) -> bool;
    /// Readies an empty one for another job, if that would be unable to tell it from a new one.
    fn reset_for_reuse(&mut self) -> bool {
        false
    }
    fn rename(&mut self, _name: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Removes it, if it is empty.
    fn remove(&self);
}

/// A cgroup's file has no size, so this does not ask for it.
fn read(file: &Path) -> io::Result<String> {
    let mut text = String::with_capacity(2048);
    fs::File::open(file)?.take(u64::MAX).read_to_string(&mut text).map(|_| text)
}

/// The sum of these keys in a file of `key value` lines.
fn sum_of(file: &Path, keys: &[&str]) -> Option<u64> {
    let text = read(file).ok()?;
    let pairs =
        text.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| keys.contains(key));
    Some(pairs.filter_map(|(_, value)| value.parse::<u64>().ok()).sum())
}

fn number_in(file: &Path) -> Option<u64> {
    read(file).ok()?.trim().parse().ok()
}

fn make_dir(dir: &Path) -> io::Result<()> {
    fs::create_dir(dir).or_else(|error| {
        if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
    })
}

fn subdirs(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

/// Removes a cgroup, and any that its job made beneath it.
fn remove_tree(dir: &Path) {
    if fs::remove_dir(dir).is_err() {
        subdirs(dir).for_each(|inner| remove_tree(&inner.path()));
        _ = fs::remove_dir(dir);
    }
}

/// The processes in a cgroup and beneath it.
fn members(dir: &Path) -> Vec<Pid> {
    let listed = read(&dir.join("cgroup.procs")).unwrap_or_default();
    // A process of another pid namespace is listed as 0, which `kill` would take for our own group.
    let own = listed
        .lines()
        .filter_map(|line| line.parse().ok())
        .filter(|pid| *pid > 0)
        .map(Pid::from_raw);
    let has_subdirs = fs::metadata(dir).is_ok_and(|found| found.nlink() > 2);
    own.chain(
        has_subdirs
            .then(|| subdirs(dir))
            .into_iter()
            .flatten()
            .flat_map(|inner| members(&inner.path())),
    )
    .collect()
}

/// Makes containers.
pub(super) struct Containers {
    parent: Option<Box<dyn Cgroup>>,
    /// To make and remove a job's cgroups can cost half as much as to run a short command.
    spares: Vec<(Instant, Box<dyn Cgroup>)>,
}

impl Containers {
    /// Kills whatever is left in the agent's cgroups. Also gives a warning if they fall short.
    pub(super) fn open(agent_dir: &Path) -> (Self, Option<String>) {
        let dir = fs::canonicalize(agent_dir).unwrap_or(agent_dir.into());
        let name =
            format!("capstan-{:.12}", capstan_api::tls::fingerprint(dir.as_os_str().as_bytes()));
        let mut warning = None;
        let parent = v1::open(&name).or_else(|| v2::open(&name, &mut warning));
        let without = "no cgroup can be made, so jobs are tracked by their process trees: memory limits are checked at \
            each report rather than by the kernel, and processors and GPUs are not fenced";
        for left in parent.iter().flat_map(|parent| {
            subdirs(parent.dirs()[0]).filter_map(|dir| parent.child(dir.file_name().to_str()?).ok())
        }) {
            let left = Container(Some(left));
            for _ in (0..SWEEP_ROUNDS).take_while(|_| !left.is_empty()) {
                left.signal(&[], SIGKILL);
                _ = left.freeze(&[], false);
                std::thread::sleep(Duration::from_millis(10));
            }
            left.remove();
        }
        let warning = parent.is_none().then(|| without.into()).or(warning);
        (Self { parent, spares: Vec::new() }, warning)
    }

    pub(super) fn describe(&self) -> capstan_api::v1::AgentInfo {
        capabilities::describe(self.parent.as_ref().map(|parent| parent.capabilities()))
    }

    /// A job with a memory limit gets a new cgroup. A spare is still charged for kernel memory, such
    /// as the inodes of files that its last job made, and that would count against the limit.
    pub(super) fn make(&mut self, name: &str, has_memory_limit: bool) -> io::Result<Container> {
        if !has_memory_limit && let Some((_, mut spare)) = self.spares.pop() {
            match spare.rename(name) {
                Ok(()) => return Ok(Container(Some(spare))),
                Err(_) => spare.remove(),
            }
        }
        self.parent.as_ref().map(|parent| parent.child(name)).transpose().map(Container)
    }

    /// Takes back one that is empty.
    pub(super) fn recycle(&mut self, Container(cgroup): Container) {
        let Some(mut cgroup) = cgroup else { return };
        if cgroup.reset_for_reuse() {
            self.spares.push((Instant::now(), cgroup))
        } else {
            cgroup.remove()
        }
    }

    pub(super) fn has_spares(&self) -> bool {
        !self.spares.is_empty()
    }

    pub(super) fn remove_old_spares(&mut self) {
        let old = self.spares.extract_if(.., |(since, _)| since.elapsed() > SPARE_TTL);
        old.for_each(|(_, spare)| spare.remove());
    }

    pub(super) fn close(&self) {
        self.parent.iter().for_each(|parent| parent.remove());
    }
}

/// One attempt's processes. `children` are those that the supervisor forked for it: with a cgroup
/// they may not have joined it yet, and without one they are shepherds.
#[derive(Default)]
pub(super) struct Container(Option<Box<dyn Cgroup>>);

impl Container {
    /// Empty if there is no cgroup.
    pub(super) fn join_files(&self) -> Vec<PathBuf> {
        self.0.as_ref().map(|cgroup| cgroup.join_files()).unwrap_or_default()
    }

    /// Sets the kernel's cap on its memory, or warns that there can be none.
    pub(super) fn limit_memory(&mut self, cap: Size, warnings: &mut Vec<String>) -> io::Result<()> {
        let Some(cgroup) = &mut self.0 else { return Ok(()) };
        cgroup.limit_memory(cap).unwrap_or_else(|| {
            warnings.push(
                "the memory controller is not available, so memory limits are checked only at each report".into(),
            );
            Ok(())
        })
    }

    /// Applies what the kernel can enforce, and warns of the rest. Says whether devices are fenced.
    pub(super) fn confine(
        &mut self,
        to: &Confinement<'_>,
        warnings: &mut Vec<String>,
    ) -> io::Result<bool> {
        let Some(cgroup) = &mut self.0 else { return Ok(false) };
        let mut check = |result: Option<Option<io::Result<()>>>, otherwise: &str| match result {
            Some(None) => {
                warnings.push(otherwise.into());
                Ok(false)
            }
            result => result.flatten().transpose().map(|applied| applied.is_some()),
        };
        let list = to
            .cpus
            .as_ref()
            .map(|cpus| cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(","));
        check(
            list.map(|list| cgroup.limit_cpus(&list)),
            "the cpuset controller is not available, so jobs may use every processor",
        )?;
        let devices = to
            .denied_devices
            .iter()
            .map(|path| Device::at(path))
            .collect::<io::Result<Vec<_>>>()?;
        check(
            (!devices.is_empty()).then(|| cgroup.deny(&devices)),
            "devices cannot be controlled, so GPUs are not fenced",
        )
    }

    fn processes(&self, children: &[Pid]) -> Vec<Pid> {
        let Some(cgroup) = &self.0 else { return descendants(children) };
        let mut all = [&members(cgroup.dirs()[0]), children].concat();
        all.sort_unstable();
        all.dedup();
        all
    }

    pub(super) fn signal(&self, children: &[Pid], signal: i32) {
        let mut processes = self.processes(children);
        if signal == SIGKILL {
            self.0.as_ref().and_then(|cgroup| cgroup.kill());
        } else if processes.is_empty() && signal != SIGSTOP {
            // A shepherd that has yet to fork passes it on when it has.
            processes = children.to_vec();
        }
        processes.into_iter().for_each(|pid| sys::kill(pid, signal));
    }

    pub(super) fn freeze(&self, children: &[Pid], is_frozen: bool) -> io::Result<()> {
        if let Some(cgroup) = &self.0 {
            return cgroup.freeze(is_frozen);
        }
        // The later rounds catch processes that were being forked during the first.
        (0..3).for_each(|_| self.signal(children, if is_frozen { SIGSTOP } else { SIGCONT }));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|cgroup| members(cgroup.dirs()[0]).is_empty())
    }

    pub(super) fn memory(&self, children: &[Pid]) -> Size {
        self.0
            .as_ref()
            .and_then(|cgroup| cgroup.memory())
            .unwrap_or_else(|| tree::memory(&self.processes(children)))
    }

    pub(super) fn cpu(&self, children: &[Pid]) -> Duration {
        self.0
            .as_ref()
            .and_then(|cgroup| cgroup.cpu())
            .unwrap_or_else(|| tree::cpu(&self.processes(children)))
    }

    /// A size that its use of memory has never been over.
    pub(super) fn memory_bound(&self) -> Size {
        self.0.as_ref().and_then(|cgroup| cgroup.peak()).unwrap_or(Size(u64::MAX))
    }

    /// Why the kernel has killed one of its processes, if it has.
    pub(super) fn oom_kill(&self) -> Option<OomKill> {
        let cgroup = self.0.as_ref()?;
        if cgroup.oom_kills()? == 0 {
            None
        } else if cgroup.has_reached_limit() {
            Some(OomKill::OwnLimit)
        } else {
            Some(OomKill::Outside)
        }
    }

    fn remove(&self) {
        self.0.iter().for_each(|cgroup| cgroup.remove());
    }
}
