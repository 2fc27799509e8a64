//! This module has the native and LSF commands that list jobs, queues, hosts and resources.
//!
//! A listing column is one `Column` row: a heading, and a function from the API's record to text.
//! The columns of jobs are in `job_columns`; those of queues, hosts and resources are the `COLUMNS`
//! of `queues`, `hosts` and `resources`. Slurm's listings are in the `capstan-slurm` crate.
//!
//! A value that the API lacks must first be added to its `.proto` message, which also adds it to
//! `--json`. The server fills the messages in `app/hosts.rs`, `app/queues.rs` and `app/job_info.rs`,
//! from the views of the engine's `query/`. A field that the server forgets still compiles, and reads
//! as empty. A job's field is filled in one of three places:
//! - `public_info` in `app/job_info.rs`, if everyone may see it;
//! - `add_outline` beside that, if it comes from the job's stored command, which is private;
//! - under `may_control` in `app/list_jobs/page.rs`, if it is any other private field.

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
