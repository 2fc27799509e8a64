//! Keeps the files of a cgroup open. A reused cgroup's counters are read after every job, and
//! opening one takes several times as long as reading it.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::File,
    io,
    os::{
        fd::{AsRawFd, RawFd},
        unix::fs::{FileExt, MetadataExt},
    },
    path::Path,
};

use super::cgroup_fs::LEAF_DIR_LINKS;

/// A file is kept only if its descriptor is below this, which bounds the descriptors of all cgroups.
const MAX_KEPT_FD: RawFd = 128;
/// More than the size of any file that is read here.
const MAX_FILE_BYTES: usize = 8192;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Read,
    Write,
}

/// The open files of one directory. Each method takes the directory's present path, because the
/// directory may be renamed.
#[derive(Default)]
pub(super) struct OpenFiles(RefCell<BTreeMap<(&'static str, Access), File>>);

impl OpenFiles {
    fn with<T>(
        &self,
        dir: &Path,
        (name, access): (&'static str, Access),
        action: impl FnOnce(&File) -> io::Result<T>,
    ) -> Option<T> {
        let mut files = self.0.borrow_mut();
        if let Some(file) = files.get(&(name, access)) {
            return action(file).ok();
        }
        let is_read = access == Access::Read;
        let file = File::options().read(is_read).write(!is_read).open(dir.join(name)).ok()?;
        let result = action(&file).ok();
        if file.as_raw_fd() < MAX_KEPT_FD {
            files.insert((name, access), file);
        }
        result
    }

    pub(super) fn read(&self, dir: &Path, name: &'static str) -> Option<String> {
        // The kernel makes the text anew for each read from the start.
        let mut text = [0; MAX_FILE_BYTES];
        let length = self.with(dir, (name, Access::Read), |file| file.read_at(&mut text, 0))?;
        Some(str::from_utf8(&text[..length]).ok()?.into())
    }

    /// Writes 0 to a counter. Returns whether that worked.
    pub(super) fn reset(&self, dir: &Path, name: &'static str) -> bool {
        self.with(dir, (name, Access::Write), |file| file.write_at(b"0", 0)).is_some()
    }

    /// Whether the directory exists, and has no subdirectory.
    pub(super) fn is_leaf(&self, dir: &Path) -> bool {
        let found = self.with(dir, (".", Access::Read), File::metadata);
        found.is_some_and(|found| found.nlink() == LEAF_DIR_LINKS)
    }
}

#[test]
fn a_kept_file_is_read_anew_and_follows_its_directory() {
    let top = std::env::temp_dir().join(format!("capstan-open-files-{}", std::process::id()));
    let (old, new) = (top.join("old"), top.join("new"));
    std::fs::create_dir_all(&old).unwrap();
    std::fs::write(old.join("count"), "7").unwrap();
    let files = OpenFiles::default();
    assert_eq!(files.read(&old, "count").unwrap(), "7");
    std::fs::rename(&old, &new).unwrap();
    assert!(files.reset(&new, "count") && !files.reset(&new, "missing"));
    assert_eq!(files.read(&new, "count").unwrap(), "0");
    std::fs::remove_dir_all(top).unwrap();
}
