//! Matches a request against hosts. These functions only read the cluster, and ask no policy.
//!
//! `filter.rs` says whether a job may use a host at all, `allocate.rs` lays a job's slots on hosts
//! that have resources available, `supply.rs` counts what hosts could give while a search changes
//! them, and `feasibility.rs` says whether a job could ever start.

mod allocate;
mod feasibility;
mod filter;
mod supply;

pub(crate) use allocate::{Shortage, allocate, place, place_counted, slots_that_fit};
pub(crate) use feasibility::why_infeasible;
pub(crate) use filter::{HostAttributes, HostFilterReason, filter_reason, is_usable, usable_hosts};
pub(crate) use supply::{Supply, Tally};
