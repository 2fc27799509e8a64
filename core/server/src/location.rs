//! Which store a directory's controller uses. That is never taken from a stored configuration.

use std::fs;

use capstan_api::ClusterDir;
use capstan_store::Url;

use crate::Error;

/// The URL that was last used, in the state directory. A mistake in cb.yaml must not start a second cluster.
const REMEMBERED: &str = "store-url";

fn text(dir: &ClusterDir) -> Option<String> {
    let written = fs::read(dir.config()).ok().and_then(|text| capstan_config::store_url(&text));
    written.or_else(|| fs::read_to_string(dir.state().join(REMEMBERED)).ok())
}

/// The PostgreSQL database of a directory, or `None` if it uses SQLite.
pub fn database_of(dir: &ClusterDir) -> Result<Option<Url>, Error> {
    Ok(text(dir).map(|text| text.parse()).transpose()?)
}

pub(crate) fn remember(dir: &ClusterDir) -> Result<(), Error> {
    let path = dir.state().join(REMEMBERED);
    let written =
        text(dir).map_or(Ok(()), |text| capstan_api::write_private(&path, text.as_bytes()));
    written.map_err(|error| Error::File(path, error))
}
