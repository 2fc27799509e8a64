//! This module has the native and LSF commands that list jobs, queues, hosts and resources.
//!
//! A listing column is one `Column` row: a heading, and a function from the API's record to text.
//! The columns of jobs are in `job_columns`; those of queues, hosts and resources are the `COLUMNS`
//! of `queues`, `hosts` and `resources`. Slurm's listings are in the `capstan-slurm` crate.
//!
//! A value that the API lacks must first be added to its `.proto` message, which also adds it to
//! `--json`. The server fills the messages in `app/hosts.rs`, `app/queues.rs` and `app/job_info.rs`,
//! from the views of the engine's `query/`. A job's field goes in `public_info` there, or in
//! `add_outline` if only its owner may see it. A field that the server forgets still compiles, and
//! reads as empty.

pub(super) mod cells;
mod format;
pub(super) mod hosts;
pub(super) mod job_columns;
pub(super) mod job_details;
mod jobs;
pub(super) mod queues;
mod resources;
pub(super) mod why;

pub(crate) use hosts::Chosts;
pub(crate) use jobs::{Chist, Cjobs};
pub(crate) use queues::Cqueues;
pub(crate) use resources::Cinfo;
