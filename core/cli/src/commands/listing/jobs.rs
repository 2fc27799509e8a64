//! This module implements `cjobs` and `chist`, and their LSF twins. Their columns are in
//! `job_columns`.

use std::time::Duration;

use anyhow::Result;
use capstan_api::v1::{self, JobInfo};
use capstan_cli_kit::{
    FAILED,
    filters::JobFilters,
    output::{self, Column, Layout},
};
use capstan_client::{Client, JobList};
use capstan_model::{TimeUnit, parse_duration};
use clap::Args;

use super::{
    format::{Format, print_paragraphs},
    job_columns::{
        FIELDS, HISTORY_COLUMNS, JOB_COLUMNS, add_earlier_attempts, forget_earlier_runs, shorten,
    },
    job_details::details,
    why,
};

/// List jobs: by default yours that have not ended, with waiting ones in the order they would start
#[derive(Args)]
pub(crate) struct Cjobs {
    /// Jobs, such as 12 or "12[1-5]", whatever their state and age
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Those that have ended lately too
    #[arg(short)]
    all: bool,
    /// Those that wait, each with the reason
    #[arg(short)]
    pending: bool,
    /// Those that run
    #[arg(short)]
    running: bool,
    /// Those that are suspended or held, each with the reason
    #[arg(short)]
    suspended: bool,
    /// Those that have ended lately
    #[arg(short)]
    done: bool,
    /// Explain why these jobs wait: their places, scores, hosts, and what is in their way
    #[arg(long, requires = "jobs")]
    why: bool,
    #[command(flatten)]
    filters: JobFilters,
    #[command(flatten)]
    format: Format,
}

/// Show what jobs have done: their times and usage, and with -l every event
#[derive(Args)]
pub(crate) struct Chist {
    /// Jobs, such as 12 or "12[1-5]", whatever their age
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// How far back to go for jobs that have ended; a bare number is minutes
    #[arg(long, default_value = "7d", value_parser = |text: &str| parse_duration(text, TimeUnit::Minutes))]
    since: Duration,
    /// Go all the way back. The number, which counts LSF's log files, makes no difference
    #[arg(short = 'n', value_name = "N")]
    log_files: Option<u32>,
    /// Jobs in every state, as without it
    #[arg(short)]
    all: bool,
    /// Only those that have ended
    #[arg(short)]
    done: bool,
    /// Only those that have failed
    #[arg(short)]
    exited: bool,
    #[command(flatten)]
    filters: JobFilters,
    #[command(flatten)]
    format: Format,
}

/// Prints a listing of jobs, and returns the exit status. `if_none` is the message for an empty
/// listing.
fn print(
    list: &JobList,
    format: &Format,
    columns: &[Column<JobInfo>],
    with_reasons: bool,
    if_none: &str,
) -> Result<u8> {
    list.read(|entries| {
        let jobs = entries.clone().flat_map(JobInfo::unfolded_without_array);
        if format.records {
            return format.print_chosen(jobs, columns, FIELDS, &list.not_found).map(|()| 0);
        }
        for selector in &list.not_found {
            output::print_error(format!("Job <{selector}> is not found"));
        }
        if !format.json && list.is_empty() && list.not_found.is_empty() {
            output::print_error(if_none);
        }
        if format.json {
            output::json(entries.flat_map(JobInfo::unfolded))?;
        } else if format.is_chosen() {
            format.print_chosen(jobs, columns, FIELDS, &[])?;
        } else if format.long {
            print_paragraphs(entries.map(|job| details(&job)))?;
        } else if !list.is_empty() {
            print_table(jobs, format, columns, with_reasons)?;
        }
        Ok(if list.not_found.is_empty() { 0 } else { FAILED })
    })
}

fn print_table(
    jobs: impl Iterator<Item = JobInfo> + Clone,
    format: &Format,
    columns: &[Column<JobInfo>],
    with_reasons: bool,
) -> Result<()> {
    let jobs = jobs.map(|mut job| {
        if !format.wide {
            shorten(&mut job);
        }
        job
    });
    let layout = Layout::new(columns, jobs.clone());
    let heading = (!format.noheader).then(|| layout.heading());
    let lines = jobs.flat_map(|job| {
        let reason = if with_reasons { job.reason.as_ref() } else { None };
        [Some(layout.line(&job)), reason.map(|reason| format!(" {reason}"))]
    });
    output::print_lines(heading.into_iter().chain(lines.flatten()))
}

impl Cjobs {
    /// Lists the jobs. As `bjobs`, it succeeds if it finds any of the jobs that were named.
    pub(crate) async fn run(mut self, client: Client, is_lsf: bool) -> Result<u8> {
        self.jobs.retain(|job| job != "0");
        let asked = [
            (self.pending, &["PEND", "PSUSP"][..], "No pending job found"),
            (self.running, &["RUN"], "No running job found"),
            (self.suspended, &["PSUSP", "USUSP", "SSUSP"], "No suspended job found"),
            (self.done, &["DONE", "EXIT"], "No job found"),
        ];
        let asked = asked.iter().filter(|(is_asked, ..)| *is_asked && !self.all);
        let states = asked
            .clone()
            .flat_map(|(_, states, _)| states.iter().map(|state| state.to_string()))
            .collect();
        let if_none = asked.map(|(.., message)| *message).next().unwrap_or(if self.all {
            "No job found"
        } else {
            "No unfinished job found"
        });
        let filter = Some(self.filters.with(self.jobs));
        let ended = self.all || self.done;
        let request = v1::ListJobsRequest {
            filter,
            states,
            ended,
            details: self.format.long,
            why: self.why,
            without_arrays: !self.format.json,
            without_dependencies: self.format.is_table() && !self.why,
            earlier_attempts: self.format.is_chosen(),
            ..Default::default()
        };
        let list = client.job_list(request, forget_earlier_runs).await?;
        if self.why && !self.format.json && list.not_found.is_empty() {
            let lines = |job| why::lines(&job, self.format.wide);
            return list.read(|jobs| print_paragraphs(jobs.map(lines))).map(|()| 0);
        }
        let is_enough = is_lsf && !list.is_empty();
        let code =
            print(&list, &self.format, &JOB_COLUMNS, self.pending || self.suspended, if_none)?;
        Ok(if is_enough { 0 } else { code })
    }
}

impl Chist {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let since = if self.log_files.is_some() { Duration::MAX } else { self.since };
        let ended_since = Some((capstan_api::now().as_secs_f64() - since.as_secs_f64()).max(0.0));
        let states = [("DONE", self.done), ("EXIT", self.done || self.exited)];
        let states = states
            .iter()
            .filter(|(_, is_asked)| *is_asked && !self.all)
            .map(|(state, _)| state.to_string());
        let filter = Some(self.filters.with(self.jobs));
        let details = self.format.long || self.format.json;
        let request = v1::ListJobsRequest {
            filter,
            states: states.collect(),
            ended: true,
            ended_since,
            details,
            without_arrays: !self.format.json,
            without_dependencies: self.format.is_table(),
            by_id: true,
            earlier_attempts: true,
            ..Default::default()
        };
        let list = client.job_list(request, add_earlier_attempts).await?;
        print(&list, &self.format, &HISTORY_COLUMNS, false, "No job found")
    }
}
