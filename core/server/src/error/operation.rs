//! Says why an operation failed, in terms that belong to no transport.

use capstan_api::v1::{self, refusal};
use capstan_engine::RequestError;

const ALREADY_FINISHED: &str = "Job has already finished";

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
    #[error("Job <{0}>: {ALREADY_FINISHED}")]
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
        let code = match error {
            OperationError::Refused(RequestError::NoSuchJob(_)) => refusal::Code::NoSuchJob,
            OperationError::FilteredOut(_) => refusal::Code::FilteredOut,
            _ => refusal::Code::Unspecified,
        };
        let message = error.to_string();
        let cause = match error {
            OperationError::Refused(RequestError::OfJob { cause, .. }) => cause.to_string(),
            OperationError::AlreadyFinished(_) => ALREADY_FINISHED.into(),
            _ => message.clone(),
        };
        Self { kind: kind.into(), message, code: code.into(), cause }
    }
}

#[test]
fn a_refusal_has_a_code_and_its_cause_without_the_jobs_name() {
    use refusal::{Code, Kind};

    let check = |error: OperationError, kind, code, prefix: &str, cause: &str| {
        let refusal = v1::Refusal::from(error);
        assert_eq!((refusal.kind(), refusal.code(), &*refusal.cause), (kind, code, cause));
        assert_eq!(refusal.message, format!("{prefix}{cause}"));
    };
    let missing = RequestError::NoSuchJob("7".into()).into();
    check(missing, Kind::NotFound, Code::NoSuchJob, "", "Job <7> is not found");
    let filtered = OperationError::FilteredOut("7".into());
    check(
        filtered,
        Kind::NotFound,
        Code::FilteredOut,
        "",
        "Job <7> does not match the other options",
    );
    let finished = OperationError::AlreadyFinished("7".into());
    check(finished, Kind::Finished, Code::Unspecified, "Job <7>: ", "Job has already finished");
    let denied = RequestError::Denied("User permission denied".into()).about("7[1]").into();
    check(denied, Kind::Denied, Code::Unspecified, "Job <7[1]>: ", "User permission denied");
    let no_queue = OperationError::not_found("no queue is called `q`");
    check(no_queue, Kind::NotFound, Code::Unspecified, "", "no queue is called `q`");
}
