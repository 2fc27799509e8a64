//! Holds what all of a host's attempts share: the clock, cgroups, processors and script directory.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_model::Name;
use nix::time::ClockId;

use super::{
    container::{Containers, Processors},
    process::Spawner,
};

/// Reads the supervisor's clock, which never steps. The clock also counts the time that the machine
/// is suspended, so a job cannot outlive its lease by sleeping through it.
pub(super) fn clock() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
}

pub(super) struct Host {
    pub(super) name: Name,
    /// The directory for jobs' scripts.
    pub(super) scripts: PathBuf,
    pub(super) containers: Containers,
    pub(super) spawner: Spawner,
    pub(super) processors: Processors,
    /// Warnings that wait to be sent to the agent, for its log.
    pub(super) warnings: Vec<String>,
}

impl Host {
    /// Sets up the host whose agent has the directory `dir`, which is named after the host. Scripts
    /// that an earlier supervisor left are removed.
    pub(super) fn new(
        dir: &Path,
        containers: Containers,
        spawner: Spawner,
        warning: Option<String>,
    ) -> io::Result<Self> {
        let scripts = dir.join("scripts");
        _ = fs::remove_dir_all(&scripts);
        fs::create_dir_all(&scripts)?;
        fs::set_permissions(&scripts, PermissionsExt::from_mode(0o711))?;
        Ok(Self {
            name: Name::from(&*dir.file_name().unwrap_or_default().to_string_lossy()),
            scripts,
            containers,
            spawner,
            processors: Processors::new(),
            warnings: warning.into_iter().collect(),
        })
    }
}
