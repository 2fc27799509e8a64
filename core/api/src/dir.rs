//! Names the files and folders in a cluster's directory.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// The directory of a controller or an agent: `DIR`, or `$CB_ENVDIR`.
#[derive(Debug, Clone)]
pub struct ClusterDir(PathBuf);

impl ClusterDir {
    /// The variable that leads commands to a cluster.
    pub const VARIABLE: &str = "CB_ENVDIR";

    /// Finds the directory: `given`, else `$CB_ENVDIR`, else `~/.local/state/capstan`.
    pub fn find(given: Option<PathBuf>) -> io::Result<Self> {
        let from_environment =
            || std::env::var_os(Self::VARIABLE).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let at_home = || Some(std::env::home_dir()?.join(".local/state/capstan"));
        let dir = given.or_else(from_environment).or_else(at_home);
        let dir =
            dir.ok_or_else(|| io::Error::other("there is no home directory; set CB_ENVDIR"))?;
        std::path::absolute(dir).map(Self)
    }

    /// Makes a cluster's directory or a folder inside it, and lets every user enter.
    pub fn make_public(dir: &Path) -> io::Result<()> {
        let existed = dir.exists();
        fs::create_dir_all(dir)?;
        let mode = fs::metadata(dir)?.permissions().mode();
        if mode & 0o011 == 0o011 {
            return Ok(());
        } else if existed && fs::read_dir(dir)?.next().is_some() {
            tracing::warn!(
                "other users may now enter {}, though not list it, to reach the cluster",
                dir.display()
            );
        }
        fs::set_permissions(dir, PermissionsExt::from_mode(mode | 0o011))
    }

    /// The directory itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The configuration file.
    pub fn config(&self) -> PathBuf {
        self.0.join("cb.yaml")
    }

    /// The folder that has a link for every command.
    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// The files in which clients of LSF look for settings: `$LSF_ENVDIR`.
    pub fn lsf(&self) -> PathBuf {
        self.0.join("lsf")
    }

    /// The variables by which programs find the cluster.
    pub fn variables(&self) -> [(&'static str, PathBuf); 4] {
        [
            (Self::VARIABLE, self.0.clone()),
            ("CB_BINDIR", self.bin()),
            ("LSF_BINDIR", self.bin()),
            ("LSF_ENVDIR", self.lsf()),
        ]
    }

    /// The socket that commands speak to: the controller's, or a joined agent's.
    pub fn socket(&self) -> PathBuf {
        self.0.join("capstan.sock")
    }

    /// A channel for commands, by [`Self::socket`] or else by [`Self::spare_socket`].
    pub fn channel(&self) -> tonic::transport::Channel {
        crate::socket::channel_with_spare(self.socket(), Some(self.spare_socket()))
    }

    /// The controller's private state.
    pub fn state(&self) -> PathBuf {
        self.0.join("state")
    }

    /// The folder of fault files, which keep the inputs on which policies failed.
    pub fn faults(&self) -> PathBuf {
        self.0.join("faults")
    }

    /// The key and certificate of a host that has joined a controller elsewhere.
    pub fn credentials(&self) -> PathBuf {
        self.0.join("credentials")
    }

    /// The credentials with which a master candidate, and its agent, reach whichever candidate is in charge.
    pub fn candidate_credentials(&self) -> PathBuf {
        self.state().join("credentials")
    }

    /// The socket on which a master candidate's agent serves commands while the controller of the same
    /// host is not running.
    pub fn spare_socket(&self) -> PathBuf {
        self.0.join("agent.sock")
    }

    /// The parent of every agent's own directory.
    pub fn agents(&self) -> PathBuf {
        self.0.join("agents")
    }
}
