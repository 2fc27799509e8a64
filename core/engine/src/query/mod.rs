//! Answers questions about the cluster: listings, why a job is pending, and what a reconfig would do.
//!
//! Nothing is kept for these answers. Each is worked out from the cluster and the scheduler when it
//! is asked for, so it costs nothing in a pass.

mod host_reasons;
pub(crate) mod hosts;
pub(crate) mod jobs;
mod pending_reason;
pub(crate) mod preview;
pub(crate) mod queues;
mod reason;
pub(crate) mod warnings;
pub(crate) mod why;

pub use hosts::{HostView, ResourceView};
pub use jobs::JobView;
pub use preview::Change;
pub use queues::QueueView;
pub use reason::Reason;
pub use why::Why;
