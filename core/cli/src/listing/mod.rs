//! This module has the native and LSF commands that list jobs, queues, hosts and resources.
//!
//! A listing column is one `Column` row: a heading, and a function from the API's record to text.
//! The columns of jobs are in `job_columns`; those of queues, hosts and resources are the `COLUMNS`
//! of `queues`, `hosts` and `resources`. A value that the API lacks must first be added to its
//! `.proto` message and filled in by the server. Slurm's listings are in the `capstan-slurm` crate.

mod chosen;
pub(crate) mod hosts;
pub(crate) mod job_details;
mod job_fields;
pub(crate) mod jobs;
pub(crate) mod queues;
mod resources;
pub(crate) mod why;

use anyhow::Result;
use capstan_api::v1::{self, SlotCounts, ThresholdInfo};
use capstan_model::LoadIndex;
use clap::Args;

pub(crate) use hosts::Chosts;
pub(crate) use jobs::{Chist, Cjobs};
pub(crate) use queues::Cqueues;
pub(crate) use resources::Cinfo;

use crate::output::{self, Column, or_dash};

/// The options that narrow down jobs.
#[derive(Args, Default, PartialEq)]
pub(crate) struct JobFilters {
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
pub(crate) fn not_blank(text: &str) -> Result<String, &'static str> {
    capstan_model::names::split_list(text).next().map(|_| text.into()).ok_or("it is empty")
}

impl JobFilters {
    /// Combines the options with job selectors into the API's filter.
    pub(crate) fn with(self, selectors: Vec<String>) -> v1::JobFilter {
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

/// The options that choose how a listing looks.
#[derive(Args)]
struct Format {
    /// Print all that is known
    #[arg(short)]
    long: bool,
    /// Cut nothing short
    #[arg(short)]
    wide: bool,
    /// Leave out the heading
    #[arg(long)]
    noheader: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only these fields, as in "jobid stat job_name:20 delimiter=','"; :-8 sets one to the right
    #[arg(short = 'o', value_name = "FIELDS", conflicts_with_all = ["long", "json"])]
    fields: Option<String>,
    /// Print those fields as LSF's JSON. The b commands spell this -json
    #[arg(long, conflicts_with_all = ["long", "json"])]
    records: bool,
}

impl Format {
    fn print<T: serde::Serialize>(
        &self,
        rows: &[T],
        columns: &[Column<T>],
        details: impl Fn(&T) -> Vec<String>,
    ) -> Result<u8> {
        if self.json {
            output::json(rows)?;
        } else if self.is_chosen() {
            self.print_chosen(rows, columns, &[], &[])?;
        } else if self.long {
            output::print_lines(rows.iter().map(details).collect::<Vec<_>>().join(&String::new()))?;
        } else {
            output::print_lines(
                output::table(columns, rows).into_iter().skip(self.noheader.into()),
            )?;
        }
        Ok(0)
    }
}

fn all_slots(counts: Option<SlotCounts>) -> u64 {
    counts.map_or(0, |slots| {
        slots.pending + slots.running + slots.system_suspended + slots.user_suspended
    })
}

fn count(counts: Option<SlotCounts>, which: fn(SlotCounts) -> u64) -> String {
    which(counts.unwrap_or_default()).to_string()
}

/// Formats a value of the named load index in that index's usual unit.
pub(crate) fn load_value(index: &str, value: f64) -> String {
    LoadIndex::from_name(index).map_or(value.to_string(), |index| index.show(value))
}

/// Formats load thresholds as cb.yaml writes them, with commas between them.
fn thresholds(all: &[ThresholdInfo]) -> String {
    let bound = |threshold: &ThresholdInfo, bound: Option<f64>| {
        or_dash(bound.map(|value| load_value(&threshold.index, value)))
    };
    all.iter()
        .map(|it| format!("{} {}/{}", it.index, bound(it, it.schedule), bound(it, it.stop)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Formats each field that has a value as `NAME: value`.
pub(crate) fn fields<const N: usize>(all: [(&str, String); N]) -> impl Iterator<Item = String> {
    all.into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}: {value}"))
}
