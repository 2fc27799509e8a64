//! Defines the server's errors: [`Error`] stops a controller, [`OperationError`] fails one request, and
//! [`Findings`] lists the mistakes in a configuration.

mod findings;
mod operation;

use std::{io, path::PathBuf};

use capstan_model::Name;

pub use findings::Findings;
pub(crate) use operation::{ErrorKind, OperationError, Result};

/// Why a controller could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration cannot be used.
    #[error("{0}")]
    Config(Findings),
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] capstan_store::Error),
    /// Policies cannot be run.
    #[error(transparent)]
    Sandbox(#[from] capstan_sandbox::StartError),
    /// A file or socket cannot be made.
    #[error("cannot make {0}: {1}")]
    File(PathBuf, io::Error),
    /// A port cannot be listened on.
    #[error("{0}")]
    Listen(String),
    /// The controller's keys or certificates cannot be made.
    #[error(transparent)]
    Tls(#[from] capstan_api::tls::Error),
    /// The host is not among the first three of cb.yaml, which the second field lists.
    #[error(
        "host `{0}` is not a master candidate; give --name with one of the first three hosts of cb.yaml: {1}"
    )]
    NoCandidate(Name, String),
    /// The directory has a SQLite store, and names an empty PostgreSQL database.
    #[error("the cluster of {0} is still in SQLite; `csadmin migrate` moves it to PostgreSQL")]
    NotMigrated(PathBuf),
    /// The database is empty, and the state directory has been part of a cluster.
    #[error(
        "{0} is empty, and this host's cluster is elsewhere; mend `store`, or run `csadmin restore`, or remove {1} to begin a new one"
    )]
    Strayed(String, PathBuf),
    /// The controller is no longer in charge of its PostgreSQL database, and may stand by again.
    #[error("this controller has stepped down, because {0}")]
    SteppedDown(capstan_store::Error),
    /// The controller's thread could not start, or has gone.
    #[error("the controller has stopped")]
    Stopped,
}
