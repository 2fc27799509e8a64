//! Writes a job's scripts and other files, and removes them when the job ends.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use crate::supervisor::start_error::{OWNER_ERRORS, StartError};

const USUAL_SCRIPT_BYTES: usize = 4096;

/// The files that were made for one job.
#[derive(Default)]
pub(super) struct JobFiles(Vec<PathBuf>);

impl JobFiles {
    /// Creates a file that only `owner` may use.
    pub(super) fn create(
        &mut self,
        path: &Path,
        bytes: &[u8],
        owner: u32,
    ) -> Result<(), StartError> {
        self.0.push(path.into());
        let Err(error) = write_private(path, bytes, owner) else { return Ok(()) };
        _ = fs::remove_file(path);
        // If a script of the usual size fits, the host is sound and only this job is too large.
        let has_room_for_others = fs::write(path, [0; USUAL_SCRIPT_BYTES]).is_ok();
        _ = fs::remove_file(path);
        match StartError::of(&format!("write {}", path.display()), error, OWNER_ERRORS) {
            StartError::Host(why) if has_room_for_others => Err(StartError::Declined(why)),
            error => Err(error),
        }
    }

    pub(super) fn remove_all(&self) {
        for path in &self.0 {
            _ = fs::remove_file(path);
        }
    }
}

fn write_private(path: &Path, bytes: &[u8], owner: u32) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(path)?;
    file.write_all(bytes)?;
    fchown(&file, Some(owner), None)
}
