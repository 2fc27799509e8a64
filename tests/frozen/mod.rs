//! What each release left behind, in a folder of its number, which never changes. `make` adds one.

mod json;
mod stored;
mod surface;

use std::{fs, path::PathBuf};

use crate::harness::{Cluster, repository};

/// A release's folder.
pub(crate) struct Release(PathBuf);

pub(crate) fn releases() -> Vec<Release> {
    let all = fs::read_dir(repository().join("tests/frozen")).unwrap();
    let folders = all.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let releases: Vec<_> = folders.map(Release).collect();
    assert!(releases.iter().any(Release::is_this_one), "tests/frozen/make freezes this release");
    releases
}

impl Release {
    fn is_this_one(&self) -> bool {
        self.0.ends_with(env!("CARGO_PKG_VERSION"))
    }

    /// A place with one of its archives in it.
    pub(crate) fn unpack(&self, archive: &str) -> Cluster {
        let place = Cluster::empty();
        place.write("archive", fs::read(self.0.join(format!("{archive}.tar.gz"))).unwrap());
        place.ok("tar -xpzf archive --no-same-owner");
        place
    }

    /// A snapshot. CAPSTAN_TEST_FREEZE has `present` taken as this release's, if that has none.
    fn snapshot(&self, name: &str, present: &str) -> String {
        let path = self.0.join(name);
        if std::env::var_os("CAPSTAN_TEST_FREEZE").is_some() && self.is_this_one() && !path.exists()
        {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, present).unwrap();
        }
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }
}
