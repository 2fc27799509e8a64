//! Holds the product to what each release stored and offered.
//!
//! Each release has a folder here, named for its version, which never changes. The script `make`
//! adds the folder of a new release.

mod json;
mod stored;
mod surface;

use std::{fs, path::PathBuf};

use crate::harness::{Cluster, repository};

/// The folder of one release.
pub(crate) struct Release(PathBuf);

pub(crate) fn releases() -> Vec<Release> {
    let all = fs::read_dir(repository().join("tests/frozen")).unwrap();
    let folders = all.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let releases: Vec<_> = folders.map(Release).collect();
    assert!(releases.iter().any(Release::is_current), "tests/frozen/make freezes this release");
    releases
}

impl Release {
    fn is_current(&self) -> bool {
        self.0.ends_with(env!("CARGO_PKG_VERSION"))
    }

    /// Returns an idle cluster whose working directory has the contents of one of the release's
    /// archives.
    pub(crate) fn unpack(&self, archive: &str) -> Cluster {
        let workdir = Cluster::empty();
        workdir.write("archive", fs::read(self.0.join(format!("{archive}.tar.gz"))).unwrap());
        workdir.ok("tar -xpzf archive --no-same-owner");
        workdir
    }

    /// Returns the text of a snapshot. If `CAPSTAN_TEST_FREEZE` is set and the current release
    /// lacks this snapshot, `present` is first saved as the snapshot.
    fn snapshot(&self, name: &str, present: &str) -> String {
        let path = self.0.join(name);
        if std::env::var_os("CAPSTAN_TEST_FREEZE").is_some() && self.is_current() && !path.exists()
        {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, present).unwrap();
        }
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }
}
