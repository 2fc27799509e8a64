//! This crate has what the commands of every dialect share: option tables and their parser, the
//! draft of a job, scripts and their directives, job filters, and the printing of tables and JSON.

pub(crate) mod delimited;
pub(crate) mod draft;
mod exit;
pub(crate) mod filters;
pub(crate) mod host_file;
pub(crate) mod options;
pub(crate) mod output;
pub(crate) mod script;

pub(crate) use exit::FAILED;
