//! A controller's state directory.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::{Error, Result, database::Sqlite};

/// An empty file beside the store.
const HAS_HAD_STORE: &str = "has-had-store";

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

/// Whether a directory has had a SQLite store, and that is now empty or gone.
pub(crate) fn has_lost_store(dir: &Path) -> bool {
    match fs::metadata(file_in(dir)) {
        Ok(file) => file.len() == 0,
        Err(_) => dir.join(HAS_HAD_STORE).exists(),
    }
}

/// Leaves the mark by which [`has_lost_store`] knows a deleted store from a first start.
pub(crate) fn note_store(dir: &Path) -> Result<()> {
    let mark = dir.join(HAS_HAD_STORE);
    File::create(&mark).map(drop).map_err(|error| Error::File(mark, error))
}

/// Makes an empty store. It gets its name only once it has its tables, so that a first start
/// which fails leaves nothing that looks like a lost store.
pub(crate) fn make_store(dir: &Path) -> Result<()> {
    let (path, new) = (file_in(dir), dir.join("capstan.db.new"));
    _ = fs::remove_file(&new);
    drop(Sqlite::open(&new, false)?);
    // SQLite would apply the log of the lost store to this one. The log may have the last commits, so it is kept.
    _ = fs::rename(dir.join("capstan.db-wal"), dir.join("lost.db-wal"));
    fs::rename(&new, &path).map_err(|error| Error::File(path, error))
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
