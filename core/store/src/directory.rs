//! Locks a controller's state directory, and creates or finds the SQLite store in it.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::{Error, Result, database::Sqlite};

/// The name of an empty file beside the store, which tells a deleted store from a first start.
const HAS_HAD_STORE: &str = "has-had-store";

/// The file systems that are refused, because SQLite's WAL mode needs shared memory and reliable
/// locks.
const NETWORK_FILE_SYSTEMS: &str = "9p afs beegfs ceph cifs davfs gfs2 glusterfs gpfs lustre nfs nfs4 ocfs2 panfs smb3 smbfs sshfs wekafs";

/// An exclusive lock on a state directory, held until this value is dropped.
pub struct Lock {
    pub(crate) dir: PathBuf,
    _file: File,
}

impl Lock {
    /// Creates the directory if need be, makes it private to its owner, and locks it.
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

/// Whether a directory has had a SQLite store whose file is now empty or gone.
pub(crate) fn has_lost_store(dir: &Path) -> bool {
    match fs::metadata(file_in(dir)) {
        Ok(file) => file.len() == 0,
        Err(_) => dir.join(HAS_HAD_STORE).exists(),
    }
}

/// Opens a directory's SQLite store, which is created at the first start. A lost store is an error.
pub(crate) fn open_store(dir: &Path) -> Result<Sqlite> {
    check_place(dir)?;
    if has_lost_store(dir) {
        return Err(Error::Lost(dir.into()));
    }
    if !file_in(dir).exists() {
        make_store(dir)?;
    }
    let mark = dir.join(HAS_HAD_STORE);
    File::create(&mark).map_err(|error| Error::File(mark, error))?;
    Sqlite::open(&file_in(dir), true)
}

/// Creates an empty store. The file gets its final name only once it has its tables, so that a
/// first start which fails leaves nothing that looks like a lost store.
pub(crate) fn make_store(dir: &Path) -> Result<()> {
    let path = file_in(dir);
    let new = dir.join("capstan.db.new");
    _ = fs::remove_file(&new);
    drop(Sqlite::open(&new, false)?);
    // SQLite would apply the lost store's log to the new store. The log may hold the last commits,
    // so it is moved aside rather than deleted.
    _ = fs::rename(dir.join("capstan.db-wal"), dir.join("lost.db-wal"));
    fs::rename(&new, &path).map_err(|error| Error::File(path, error))
}

/// Refuses a directory on a network file system.
pub fn check_place(dir: &Path) -> Result<()> {
    let device = fs::metadata(dir).map_err(|error| Error::File(dir.into(), error))?.dev();
    match file_system_type(device) {
        Some(kind) if is_network_file_system(&kind) => Err(Error::Remote(dir.into(), kind)),
        _ => Ok(()),
    }
}

/// The type of the file system on a device, or `None` if the table of mounts does not tell.
fn file_system_type(device: u64) -> Option<String> {
    let major = (device >> 8) & 0xfff;
    let minor = (device & 0xff) | ((device >> 12) & 0xf_ff00);
    let numbers = format!("{major}:{minor}");
    let mounts = procfs::process::Process::myself().ok()?.mountinfo().ok()?;
    mounts.into_iter().find(|mount| mount.majmin == numbers).map(|mount| mount.fs_type)
}

fn is_network_file_system(kind: &str) -> bool {
    NETWORK_FILE_SYSTEMS.split(' ').any(|known| known == kind.trim_start_matches("fuse."))
}
