//! Finds which store a directory's controller uses. The answer comes from the directory, and never from
//! a stored configuration.

use std::fs;

use capstan_api::ClusterDir;
use capstan_store::Url;

use crate::error::Error;

/// The file that holds the URL at which the directory's cluster was last found. Without that record, a
/// mistake in cb.yaml could start a second cluster.
const REMEMBERED: &str = "store-url";

/// A directory's PostgreSQL database.
#[derive(Clone)]
pub struct Location {
    /// The database's URL.
    pub url: Url,
    /// The URL as it was written.
    pub(super) text: String,
}

impl Location {
    /// The database of a directory, or `None` if the directory uses SQLite.
    pub fn of(dir: &ClusterDir) -> Result<Option<Self>, Error> {
        let written = fs::read(dir.config()).ok().and_then(|text| capstan_config::store_url(&text));
        let text = written.or_else(|| fs::read_to_string(dir.state().join(REMEMBERED)).ok());
        text.map(|text| Ok(Self { url: text.parse()?, text })).transpose()
    }

    /// Records that the directory's cluster is in this database.
    pub fn remember(&self, dir: &ClusterDir) -> Result<(), Error> {
        let path = dir.state().join(REMEMBERED);
        capstan_api::write_private(&path, self.text.as_bytes())
            .map_err(|error| Error::File(path, error))
    }

    /// Refuses to begin a cluster in this database, if the directory has a cluster elsewhere.
    pub(super) fn check_first_start(&self, dir: &ClusterDir) -> Result<(), Error> {
        if dir.state().join(REMEMBERED).exists() {
            Err(Error::Strayed(self.url.to_string(), dir.state()))
        } else if capstan_store::file_in(&dir.state()).exists() {
            Err(Error::NotMigrated(dir.path().into()))
        } else {
            Ok(())
        }
    }

    /// Another candidate's cb.yaml, with this URL in place of the URL that the file has. The result is
    /// `None` if the file's URL is written in a way that cannot be replaced.
    pub(super) fn put_into(&self, yaml: &[u8]) -> Option<Vec<u8>> {
        let Some(other) = capstan_config::store_url(yaml) else { return Some(yaml.into()) };
        let own = str::from_utf8(yaml).ok()?.replace(&other, &self.text).into_bytes();
        (capstan_config::store_url(&own)? == self.text).then_some(own)
    }
}
