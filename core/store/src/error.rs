//! The ways in which using the store can fail.

use std::{io, path::PathBuf};

use crate::{file_in, migrations::FORMAT};

/// Why the store could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A directory or file could not be made.
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    /// A file could not be opened, for this reason.
    #[error("cannot open {0}: {1}")]
    Unreadable(PathBuf, String),
    /// The state directory is on a network file system of this type.
    #[error(
        "{0} is on a network file system ({1}), where SQLite could lose jobs; give --dir on a local disk, or use PostgreSQL"
    )]
    Remote(PathBuf, String),
    /// Another controller has locked the state directory.
    #[error("another controller is already running on {0}")]
    Locked(PathBuf),
    /// The SQLite file of a directory that has had a cluster is empty or gone.
    #[error(
        "{} is empty or missing, and this directory has had a cluster; `csadmin restore FILE` brings back a backup, or move {} away to begin a new cluster", file_in(.0).display(), .0.display()
    )]
    Lost(PathBuf),
    /// A later release wrote the store, in this format.
    #[error("the store has format {0}, and this release reads up to {FORMAT}; run a later one")]
    TooNew(usize),
    /// A store that was to be filled from another already holds a cluster.
    #[error("the store already holds a cluster")]
    NotEmpty,
    /// The database's URL is invalid.
    #[error("the URL of `store` cannot be used: {0}")]
    Url(String),
    /// PostgreSQL refuses this controller, or is unfit for it. Trying again will not help.
    #[error("cannot use PostgreSQL: {0}")]
    Refused(String),
    /// The database failed, or cannot be reached.
    #[error("the store failed: {0}")]
    Database(String),
    /// Another controller is in charge, or may be.
    #[error("this controller has lost its lease")]
    Deposed,
    /// A record could not be read.
    #[error("the store holds a damaged record: {0}")]
    Damaged(String),
}

impl Error {
    /// Whether the error is transient: the open transaction is lost, but another try may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Database(_) | Self::Deposed)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// The result of using the store.
pub type Result<T> = std::result::Result<T, Error>;
