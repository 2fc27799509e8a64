//! This module has the options by which native and LSF commands choose jobs.

use anyhow::Result;
use capstan_api::v1;
use clap::Args;

/// The options that narrow down jobs.
#[derive(Args, Default, PartialEq)]
pub struct JobFilters {
    /// The jobs of this user or user group, or of `all`, and not yours
    #[arg(short, value_parser = not_blank)]
    user: Option<String>,
    /// Only those in this queue
    #[arg(short, value_parser = not_blank)]
    queue: Option<String>,
    /// Only those on this host, range or group
    #[arg(short = 'm', value_parser = not_blank)]
    host: Option<String>,
    /// Only those of this name, in which * stands for anything
    #[arg(short = 'J', value_parser = not_blank)]
    name: Option<String>,
    /// Only those of this project
    #[arg(short = 'P', value_parser = not_blank)]
    project: Option<String>,
}

/// Refuses a blank value, because an unset variable in a script must not remove a filter.
pub fn not_blank(text: &str) -> Result<String, &'static str> {
    capstan_model::names::split_list(text).next().map(|_| text.into()).ok_or("it is empty")
}

impl JobFilters {
    /// Combines the options with job selectors into the API's filter.
    pub fn with(self, selectors: Vec<String>) -> v1::JobFilter {
        v1::JobFilter {
            selectors,
            user: self.user.unwrap_or_default(),
            queue: self.queue.unwrap_or_default(),
            host: self.host.unwrap_or_default(),
            name: self.name.unwrap_or_default(),
            project: self.project.unwrap_or_default(),
        }
    }
}
