//! Defines the operations that cgroup v1 and v2 both provide.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_model::Size;

use super::capabilities::CgroupCapabilities;

/// A cgroup of either version. A method returns `None` if the controller that it needs is missing.
pub(super) trait Cgroup {
    /// Makes a cgroup beneath this cgroup, or opens it if it exists already.
    fn child(&self, name: &str) -> io::Result<Box<dyn Cgroup>>;

    /// Returns what the kernel can enforce for the jobs beneath this cgroup.
    fn capabilities(&self) -> CgroupCapabilities;

    /// Returns the cgroup's directories. The first directory lists all of its processes.
    fn dirs(&self) -> Vec<&Path>;

    /// Returns the files to which a process with one thread writes 0 to join the cgroup.
    fn join_files(&self) -> Vec<PathBuf>;

    /// Caps the cgroup's memory. If the kernel cannot reclaim enough to get under the cap, the call
    /// fails with `EBUSY`, and kills nothing.
    fn limit_memory(&mut self, limit: Size) -> Option<io::Result<()>>;

    /// Confines the cgroup to the processors in a list such as `0,1,4`.
    fn limit_cpus(&mut self, list: &str) -> Option<io::Result<()>>;

    /// Keeps the cgroup's processes from opening these devices.
    fn deny(&mut self, devices: &[Device]) -> Option<io::Result<()>>;

    fn freeze(&self, is_frozen: bool) -> io::Result<()>;

    /// Kills every process in one step, if the kernel can do that.
    fn kill(&self) {}

    /// Returns the anonymous memory, shared memory and swap in use: everything but the file cache.
    fn memory(&self) -> Option<Size>;

    /// Returns the highest memory use so far, including the file cache.
    fn peak(&self) -> Option<Size>;

    /// Returns the processor time that the present job has used.
    fn cpu(&self) -> Option<Duration>;

    /// Returns how many processes the OOM killer has killed in the cgroup, for any reason.
    fn oom_kills(&self) -> Option<u64>;

    /// Whether the cgroup has run out of memory at its own limit.
    fn has_reached_limit(&self) -> bool;

    /// Prepares an empty cgroup for another job. Returns false if that job could tell it from a new
    /// cgroup.
    fn reset_for_reuse(&mut self) -> bool {
        false
    }

    fn rename(&mut self, _name: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Removes the cgroup, if it has no processes.
    fn remove(&self);
}

/// The type and numbers of a device node.
pub(super) struct Device {
    pub(super) is_block: bool,
    pub(super) major: u32,
    pub(super) minor: u32,
}

impl Device {
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        let node = fs::metadata(path)?;
        let is_block = node.file_type().is_block_device();
        if !is_block && !node.file_type().is_char_device() {
            return Err(io::Error::other(format!("{} is not a device", path.display())));
        }
        Ok(Self {
            is_block,
            major: nix::sys::stat::major(node.rdev()) as u32,
            minor: nix::sys::stat::minor(node.rdev()) as u32,
        })
    }
}
