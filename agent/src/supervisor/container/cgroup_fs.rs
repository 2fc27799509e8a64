//! Reads the files, and makes and removes the directories, of cgroups of either version.

use std::{
    fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use nix::unistd::Pid;

/// The link count of a directory with no subdirectories. Each subdirectory adds a link.
pub(super) const LEAF_DIR_LINKS: u64 = 2;

/// Reads a cgroup's file. Such a file has no size, so `take` keeps the library from asking for it.
fn read(file: &Path) -> io::Result<String> {
    let mut text = String::with_capacity(2048);
    fs::File::open(file)?.take(u64::MAX).read_to_string(&mut text)?;
    Ok(text)
}

/// Adds up the values of these keys in a file of `key value` lines.
pub(super) fn sum_of(file: &Path, keys: &[&str]) -> Option<u64> {
    Some(sum_in_text(&read(file).ok()?, keys))
}

/// As [`sum_of`], for a file that has been read.
pub(super) fn sum_in_text(text: &str, keys: &[&str]) -> u64 {
    let mut sum = 0;
    for line in text.lines() {
        if let Some((key, value)) = line.split_once(' ')
            && keys.contains(&key)
            && let Ok(value) = value.parse::<u64>()
        {
            sum += value;
        }
    }
    sum
}

/// Reads a file that holds one number.
pub(super) fn number_in(file: &Path) -> Option<u64> {
    read(file).ok()?.trim().parse().ok()
}

/// Makes a directory, unless it exists already.
pub(super) fn make_dir(dir: &Path) -> io::Result<()> {
    match fs::create_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

/// Lists the subdirectories of `dir`, skipping whatever cannot be read.
pub(super) fn subdirs(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().filter_map(Result::ok);
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

/// Removes a cgroup, and any cgroups that its job made beneath it.
pub(super) fn remove_tree(dir: &Path) {
    if fs::remove_dir(dir).is_ok() {
        return;
    }
    for inner in subdirs(dir) {
        remove_tree(&inner.path());
    }
    _ = fs::remove_dir(dir);
}

/// Returns the processes in a cgroup and in the cgroups beneath it.
pub(super) fn members(dir: &Path) -> Vec<Pid> {
    let mut pids = Vec::new();
    for line in read(&dir.join("cgroup.procs")).unwrap_or_default().lines() {
        // A process of another pid namespace is listed as 0, which `kill` would take for the
        // supervisor's own process group.
        if let Ok(pid @ 1..) = line.parse::<i32>() {
            pids.push(Pid::from_raw(pid));
        }
    }
    if fs::metadata(dir).is_ok_and(|found| found.nlink() > LEAF_DIR_LINKS) {
        for inner in subdirs(dir) {
            pids.extend(members(&inner.path()));
        }
    }
    pids
}
