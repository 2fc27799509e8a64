//! What users, administrators and agents can ask of the engine.

mod access;
mod accounts;
mod agents;
mod control;
mod endings;
mod failed_starts;
mod holds;
mod modify;
mod places;
mod run_limit;
mod submit;
mod switches;

pub use access::Caller;
pub use agents::Registration;
pub use control::Action;
pub use modify::Changes;
pub use submit::{Accepted, Submission};

/// Why a request was turned down. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// It names something that does not exist, or a job that has ended.
    #[error("{0}")]
    NotFound(String),
    /// The caller may not do that.
    #[error("{0}")]
    Denied(String),
    /// It cannot be done as asked.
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

/// For each job that a dependency names, the part that has ended.
pub type History = std::collections::BTreeMap<capstan_model::JobRef, capstan_model::StateCounts>;
