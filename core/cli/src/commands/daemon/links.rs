//! This module fills `DIR/bin` with a link for every command.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

use anyhow::{Context, Result};
use capstan_api::ClusterDir;

const EXECUTABLE: &str = "capstan";

fn is_open_to_all(path: &Path) -> bool {
    path.ancestors().all(|part| fs::metadata(part).is_ok_and(|found| found.mode() & 0o001 != 0))
}

/// Replaces the file at `path` in one step, since someone may be running the old file.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let new = path.with_extension(format!("new-{}", std::process::id()));
    let made = make(&new).and_then(|()| fs::rename(&new, path));
    _ = fs::remove_file(&new);
    made
}

/// Puts this executable in `DIR/bin`, and a link to it under the name of each of the `tools`.
pub(super) fn fill(dir: &ClusterDir, tools: &[String]) -> Result<()> {
    let bin = dir.bin();
    let fill = || {
        ClusterDir::make_public(&bin)?;
        let own = std::env::current_exe()?;
        let link = bin.join(EXECUTABLE);
        if own == fs::canonicalize(&bin)?.join(EXECUTABLE) {
            // This process runs from the copy that an earlier start put there.
        } else if is_open_to_all(&own) || !is_open_to_all(&bin) {
            replace(&link, |new| symlink(&own, new))?;
        } else {
            // Other users can reach the cluster, but could not follow a link to this executable.
            replace(&link, |new| {
                fs::hard_link(&own, new).or_else(|_| fs::copy(&own, new).map(drop))
            })?;
        }
        for name in tools {
            replace(&bin.join(name), |new| symlink(EXECUTABLE, new))?;
        }
        io::Result::Ok(())
    };
    fill().with_context(|| format!("cannot fill {}", bin.display()))
}
