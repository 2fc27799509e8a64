//! Replaces files durably and all at once.

use std::{
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt as _, PermissionsExt},
    path::Path,
};

use atomic_write_file::{AtomicWriteFile, unix::OpenOptionsExt as _};

/// The mode of a file that only its owner can read.
pub const PRIVATE: u32 = 0o600;

/// Writes a file's next contents to disk beside it. The file itself changes only when the result is
/// committed. The file then has exactly this `mode`, or with `None` the mode that the umask leaves.
pub fn stage(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<AtomicWriteFile> {
    let mut file = AtomicWriteFile::options()
        .mode(mode.unwrap_or(0o666))
        .preserve_mode(false)
        .preserve_owner(false)
        .open(path)?;
    if let Some(mode) = mode {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    file.write_all(bytes)?;
    file.sync_all()?;
    Ok(file)
}

/// Replaces a file. `mode` is as for [`stage`].
pub fn replace(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<()> {
    stage(path, bytes, mode)?.commit()
}

/// Replaces a file, and lets only its owner read the new contents.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, Some(PRIVATE))
}
