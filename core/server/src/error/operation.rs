//! Says why an operation failed, in terms that belong to no transport.

use capstan_api::v1::{self, refusal};
use capstan_engine::RequestError;

/// The result of an operation.
pub(crate) type Result<T, E = OperationError> = std::result::Result<T, E>;

/// Why an operation failed. The text is for the caller to read.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum OperationError {
    /// The engine refused the request, or the server did so for one of the engine's reasons.
    #[error(transparent)]
    Refused(#[from] RequestError),
    /// The selector names an active job that the request's other options exclude.
    #[error("Job <{0}> does not match the other options")]
    FilteredOut(String),
    /// The selector names only jobs that have ended.
    #[error("Job <{0}>: Job has already finished")]
    AlreadyFinished(String),
    /// The caller's identity cannot be established.
    #[error("{0}")]
    Unauthenticated(String),
    /// The request is valid, but the job or the cluster is in the wrong state for it.
    #[error("{0}")]
    WrongState(String),
    /// The caller has reached a limit on what one user may have open.
    #[error("{0}")]
    OverLimit(String),
    /// The request cannot be served now, and the caller should send it again.
    #[error("{0}")]
    Unavailable(String),
    /// The transaction core's thread has ended.
    #[error("the controller has stopped")]
    Stopped,
    /// The commit of the request's batch failed for this reason, and the batch was undone.
    #[error("nothing was changed, because {0}")]
    RolledBack(String),
    /// A record that the request needs cannot be read.
    #[error("{0}")]
    Damaged(String),
    /// The controller itself failed.
    #[error("{0}")]
    Internal(String),
}

/// The classes of error that a transport turns into its own status codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    Invalid,
    NotFound,
    Denied,
    Unauthenticated,
    WrongState,
    OverLimit,
    Unavailable,
    Damaged,
    Internal,
}

fn kind_of(error: &RequestError) -> ErrorKind {
    match error {
        RequestError::NotFound(_) | RequestError::NoSuchJob(_) => ErrorKind::NotFound,
        RequestError::Denied(_) => ErrorKind::Denied,
        RequestError::Invalid(_) => ErrorKind::Invalid,
        RequestError::OfJob { cause, .. } => kind_of(cause),
    }
}

impl OperationError {
    pub(crate) fn invalid(why: impl ToString) -> Self {
        RequestError::Invalid(why.to_string()).into()
    }

    pub(crate) fn not_found(why: impl ToString) -> Self {
        RequestError::NotFound(why.to_string()).into()
    }

    pub(crate) fn denied(why: impl ToString) -> Self {
        RequestError::Denied(why.to_string()).into()
    }

    pub(crate) fn internal(why: impl ToString) -> Self {
        Self::Internal(why.to_string())
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Refused(error) => kind_of(error),
            Self::FilteredOut(_) => ErrorKind::NotFound,
            Self::AlreadyFinished(_) | Self::WrongState(_) => ErrorKind::WrongState,
            Self::Unauthenticated(_) => ErrorKind::Unauthenticated,
            Self::OverLimit(_) => ErrorKind::OverLimit,
            Self::Unavailable(_) | Self::Stopped => ErrorKind::Unavailable,
            Self::Damaged(_) => ErrorKind::Damaged,
            Self::RolledBack(_) | Self::Internal(_) => ErrorKind::Internal,
        }
    }
}

/// A request about several jobs succeeds as a whole, and reports each job's error as a refusal.
impl From<OperationError> for v1::Refusal {
    fn from(error: OperationError) -> Self {
        let kind = match error.kind() {
            ErrorKind::NotFound => refusal::Kind::NotFound,
            ErrorKind::Denied => refusal::Kind::Denied,
            ErrorKind::WrongState => refusal::Kind::Finished,
            ErrorKind::Invalid => refusal::Kind::Invalid,
            _ => refusal::Kind::Unspecified,
        };
        Self { kind: kind.into(), message: error.to_string(), ..Self::default() }
    }
}
