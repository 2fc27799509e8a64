//! What all of a host's attempts share.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use capstan_model::Name;

use super::{
    container::{Containers, Processors},
    process::Spawner,
};

pub(super) struct Host {
    pub(super) name: Name,
    /// The directory for jobs' scripts.
    pub(super) scripts: PathBuf,
    pub(super) containers: Containers,
    pub(super) spawner: Spawner,
    pub(super) processors: Processors,
    /// For the agent's log.
    pub(super) warnings: Vec<String>,
}

impl Host {
    pub(super) fn new(
        dir: &Path,
        (containers, warning): (Containers, Option<String>),
        spawner: Spawner,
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
