//! The transaction core is the one thread that owns the engine and writes to the store.
//!
//! The core runs the requests that have queued up, lets the engine make one pass over their effects,
//! and commits once. Only then does it send orders to agents, answer the requests, and publish a
//! [`Committed`] to its subscribers.
//!
//! Other code reaches the core through a [`CoreHandle`]. A request that reads is given a [`View`], and
//! a request that writes is given a [`Transaction`]. Neither can commit, or send anything early.

mod committed;
mod core;
mod inbox;
mod throttle;
mod transaction;
mod writer;

pub(crate) use self::core::{ConfigLoader, TransactionCore};
pub(crate) use committed::{Committed, Subscriber, Timings};
pub(crate) use inbox::CoreHandle;
pub(crate) use transaction::{Transaction, View};
