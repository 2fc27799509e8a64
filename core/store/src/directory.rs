//! A controller's state directory.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::{Error, Result};

/// WAL mode needs memory that all users of the file share, and locks that hold.
const NETWORK_FILE_SYSTEMS: &str = "9p afs beegfs ceph cifs davfs gfs2 glusterfs gpfs lustre nfs nfs4 ocfs2 panfs smb3 smbfs sshfs wekafs";

/// A state directory, which no other process can have while this lives.
pub struct Lock {
    pub(crate) dir: PathBuf,
    _file: File,
}

impl Lock {
    /// Makes the directory if need be, and keeps others out of it.
    pub fn take(dir: &Path) -> Result<Self> {
        let unusable = |error| Error::File(dir.into(), error);
        fs::create_dir_all(dir)
            .and_then(|()| fs::set_permissions(dir, PermissionsExt::from_mode(0o700)))
            .map_err(unusable)?;
        let file = File::create(dir.join("lock")).map_err(unusable)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(dir.into()),
            TryLockError::Error(error) => unusable(error),
        })?;
        Ok(Self { dir: dir.into(), _file: file })
    }
}

/// The SQLite file of a state directory.
pub fn file_in(dir: &Path) -> PathBuf {
    dir.join("capstan.db")
}

/// Refuses a directory on a network file system.
pub fn check_place(dir: &Path) -> Result<()> {
    let device = fs::metadata(dir).map_err(|error| Error::File(dir.into(), error))?.dev();
    let device =
        format!("{}:{}", (device >> 8) & 0xfff, (device & 0xff) | ((device >> 12) & 0xf_ff00));
    let mounts = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    let kind = mounts
        .into_iter()
        .flatten()
        .find(|mount| mount.majmin == device)
        .map(|mount| mount.fs_type);
    let is_remote = |kind: &String| {
        NETWORK_FILE_SYSTEMS.split(' ').any(|it| it == kind.trim_start_matches("fuse."))
    };
    kind.filter(is_remote).map_or(Ok(()), |kind| Err(Error::Remote(dir.into(), kind)))
}
