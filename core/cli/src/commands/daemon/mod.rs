//! This module has the commands that run a cluster: `server`, `agent`, and `up`, which is both.

mod agent;
mod links;
mod log;
mod server;
mod startup;
mod stop;
mod up;

pub(crate) use agent::Agent;
pub(super) use log::Log;
pub(crate) use server::Server;
pub(crate) use up::Up;
