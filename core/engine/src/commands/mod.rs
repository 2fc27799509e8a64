//! What users, administrators and agents can ask of the engine.
//!
//! A command checks permissions and validates against `&Cluster`, and then returns the transitions
//! to apply, or an error. It cannot change the cluster itself, so a refused command changes nothing.
//! Once its checks have passed, a command may add history entries and orders to the outbox.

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
