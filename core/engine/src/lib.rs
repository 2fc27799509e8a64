//! All of scheduling, as a state machine with no clock, I/O or threads.
//!
//! The caller gives an [`Engine`] inputs, each with the present time. After any number of inputs it
//! calls [`Engine::advance`], stores the records of [`Engine::take_output`], and only then sends the
//! orders and answers its users. If the records cannot be stored, the caller drops the engine and
//! loads a new one from the store. [`Engine::next_deadline`] says when to advance again.
//!
//! | Module | Its job |
//! |---|---|
//! | `cluster` | the jobs, hosts, queues, usage and limits; changed only by `Cluster::apply` |
//! | `placement` | matches a request against hosts |
//! | `policy` | the four policy interfaces, and each queue's instances of them |
//! | `scheduler` | decides which job starts next, and where |
//! | `commands` | checks what users and agents ask for, and turns that into transitions |
//! | `query` | listings, pending reasons and previews |
//! | `outbox` | records and orders that wait for the commit |
//! | `audit` | shows the engine's state to the tests' checkers |

pub mod audit;
mod cluster;
mod commands;
mod dump;
mod engine;
mod ids;
mod outbox;
mod placement;
pub mod policy;
mod query;
mod scheduler;
mod ticker;

pub use cluster::{History, HostStatus, SlotCounts};
pub use commands::{Accepted, Action, Caller, Changes, Registration, RequestError, Submission};
pub use engine::{Engine, Reconfig, Work};
pub use outbox::{Order, Output};
pub use query::{Change, HostView, JobView, QueueView, Reason, ResourceView, Why};
pub use scheduler::{Refresh, Refreshed, ShareView};

/// How many of a user's latest run times the cluster keeps, and a priority policy can read.
const RECENT_RUNS: usize = 4;
