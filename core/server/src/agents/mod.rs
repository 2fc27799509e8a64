//! The agent hub holds the agents' connections, and turns the engine's orders into their messages.
//!
//! The hub never answers a report by itself. A lease renewal tells a host that its jobs may go on, so
//! the renewal has to wait for a commit like any other order.

mod downlink;
mod hub;
mod launch;
mod variables;

pub(crate) use downlink::{FrameSender, OrderStream, Orders, Outgoing};
pub(crate) use hub::{AgentHub, ConnectionId, HubVersion};
pub(crate) use launch::OrderBuilder;
pub(crate) use variables::slurm as slurm_variables;
