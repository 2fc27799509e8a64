//! This crate is the command line's connection to a cluster: typed calls with retries, signals, and
//! the streams of tasks. It returns values, and prints nothing but notices on standard error.

mod connection;
mod job_list;
pub mod signals;
pub mod task;
pub mod terminal;

pub use connection::{Client, RETRY_INTERVAL, is_transient};
pub use job_list::{JobList, JobListBuilder, ListedJobs};
