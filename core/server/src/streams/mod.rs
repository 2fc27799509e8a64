//! The stream router carries frames between commands and the tasks of their jobs.
//!
//! The transaction core only decides who may attach to a task, and its commits open and close routes.
//! The frames themselves go from connection to connection, and never cross the core's thread.

mod command;
mod router;

pub(crate) use command::CommandFrames;
pub(crate) use router::{Attachment, NewRoute, StreamRouter};
