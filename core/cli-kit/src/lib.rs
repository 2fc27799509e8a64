//! This crate has what the commands of every dialect share: option tables and their parser, the
//! draft of a job, scripts and their directives, job filters, and the printing of tables and JSON.

pub mod delimited;
pub mod draft;
mod exit;
pub mod filters;
pub mod host_file;
pub mod options;
pub mod output;
pub mod script;

pub use exit::FAILED;
