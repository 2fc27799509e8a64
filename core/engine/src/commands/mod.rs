//! What users, administrators and agents can ask of the engine.
//!
//! A command checks permissions and validates against `&Cluster`, and then returns the transitions
//! to apply, or an error. It is not given the means to change the cluster. A command that can be
//! refused does not get the engine's outbox either, so a refusal changes, stores and sends nothing.

mod access;
pub(crate) mod accounts;
pub(crate) mod agents;
pub(crate) mod control;
pub(crate) mod endings;
pub(crate) mod enforcement;
mod error;
mod failed_starts;
mod holds;
mod modify;
mod position;
pub(crate) mod revive;
mod run_limit;
pub(crate) mod submit;
pub(crate) mod switches;
mod validate;

pub use access::Caller;
pub use agents::Registration;
pub use control::Action;
pub use error::RequestError;
pub use modify::Changes;
pub use submit::{Accepted, Submission};

use crate::{cluster::Transition, outbox::Outbox};

/// What a command that has passed its checks wants done.
pub(crate) struct Approved {
    /// The command's history entries and orders, which come before those of its transition.
    pub(crate) outbox: Outbox,
    pub(crate) transition: Option<Transition>,
}
