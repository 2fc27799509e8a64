//! This module has the native and LSF commands that list jobs, queues, hosts and resources.
//!
//! A listing column is one `Column` row: a heading, and a function from the API's record to text.
//! The columns of jobs are in `job_columns`; those of queues, hosts and resources are the `COLUMNS`
//! of `queues`, `hosts` and `resources`. A value that the API lacks must first be added to its
//! `.proto` message and filled in by the server. Slurm's listings are in the `capstan-slurm` crate.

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
