//! The controller joins the engine to the store, the sandbox and the network.
//!
//! A request enters through a transport (`grpc`, `http`), which calls one function of `app`. That
//! function works through five parts, each of which keeps its own state private:
//!
//! - `txn` is the one thread that owns the engine and writes to the store.
//! - `agents` holds the agents' connections.
//! - `streams` carries tasks' input and output, apart from the engine's thread.
//! - `config` reads, compiles and applies configurations.
//! - `history` reads committed records on a connection of its own.
//!
//! `metrics` and `notify` follow the commits that `txn` publishes. `daemon` builds all the parts.

mod addresses;
mod agents;
mod app;
mod config;
mod daemon;
mod error;
mod grpc;
mod history;
mod http;
mod identity;
mod metrics;
mod notify;
mod secrets;
mod streams;
mod sync;
mod txn;

pub use config::{check_file, has_password, look_up_groups, read_files, read_module, write_files};
pub use daemon::{Location, Locked, Server};
pub use error::{Error, Findings};
pub use identity::{ControllerIdentity, Mode};
