//! The error with which a command is refused.

/// Why a request was refused. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The request names a queue, host or QOS that does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The caller may not do what the request asks.
    #[error("{0}")]
    Denied(String),
    /// The request cannot be done as it was asked.
    #[error("{0}")]
    Invalid(String),
    /// The selector names no job that is still active.
    #[error("Job <{0}> is not found")]
    NoSuchJob(String),
    /// An action on the selected jobs was refused. The cause is `Denied` or `Invalid`.
    #[error("Job <{selector}>: {cause}")]
    OfJob {
        /// The jobs, as the request named them.
        selector: String,
        /// Why the action was refused.
        cause: Box<Self>,
    },
}

impl RequestError {
    /// This error, as the cause of refusing an action on the selected jobs.
    pub fn about(self, selector: impl ToString) -> Self {
        Self::OfJob { selector: selector.to_string(), cause: Box::new(self) }
    }
}
