//! `cjobs` and `chist`.

use std::time::Duration;

use anyhow::Result;
use capstan_api::v1::{self, JobInfo};
use capstan_model::{Size, TimeUnit, parse_duration};
use clap::Args;

use super::{Filters, Format, job_details::details, job_fields::FIELDS, why};
use crate::{
    FAILED,
    client::Client,
    output::{self, Column, local_time, or_dash},
};

const NAME_CHARS: usize = 32;
const NAMED_HOSTS: usize = 3;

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
    filters: Filters,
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
    filters: Filters,
    #[command(flatten)]
    format: Format,
}

pub(super) fn name(job: &JobInfo) -> String {
    job.index.map_or(job.name.clone(), |index| format!("{}[{index}]", job.name))
}

pub(crate) fn hosts(job: &JobInfo) -> String {
    let seat = |seat: &v1::SeatInfo| {
        if seat.slots == 1 { seat.host.clone() } else { format!("{}*{}", seat.slots, seat.host) }
    };
    or_dash(job.allocation.iter().map(seat).reduce(|list, seat| format!("{list}:{seat}")))
}

/// Cuts what would make a table too wide.
pub(crate) fn shorten(job: &mut JobInfo) {
    if job.name.chars().count() > NAME_CHARS {
        job.name = format!("{:.*}...", NAME_CHARS - 3, job.name);
    }
    if job.allocation.len() > NAMED_HOSTS {
        job.allocation.truncate(NAMED_HOSTS - 1);
        job.allocation.push(v1::SeatInfo {
            host: format!("+{}", job.hosts.len() + 1 - NAMED_HOSTS),
            slots: 1,
            ..Default::default()
        });
    }
}

pub(crate) fn waited_s(job: &JobInfo) -> f64 {
    job.start_time.or(job.end_time).unwrap_or(capstan_api::now().as_secs_f64()) - job.submit_time
}

fn seconds(time: Option<f64>) -> String {
    or_dash(time.map(|seconds| format!("{:.0}", seconds.max(0.0))))
}

const JOB_COLUMNS: [Column<JobInfo>; 8] = [
    Column("JOBID", |job| job.id.to_string()),
    Column("USER", |job| job.user.clone()),
    Column("STAT", |job| job.state.clone()),
    Column("QUEUE", |job| job.queue.clone()),
    Column("FROM_HOST", |job| job.from_host.clone()),
    Column("EXEC_HOST", hosts),
    Column("JOB_NAME", name),
    Column("SUBMIT_TIME", |job| local_time(job.submit_time, "%b %e %H:%M")),
];

const HISTORY_COLUMNS: [Column<JobInfo>; 10] = [
    Column("JOBID", |job| job.id.to_string()),
    Column("USER", |job| job.user.clone()),
    Column("JOB_NAME", name),
    Column("STAT", |job| job.state.clone()),
    Column(" PEND", |job| seconds(Some(waited_s(job)))),
    Column(" RUN", |job| seconds(job.run_time_s)),
    Column(" SUSP", |job| seconds(job.suspended_time_s)),
    Column(" CPU_TIME", |job| or_dash(job.cpu_time_s.map(|seconds| format!("{seconds:.2}")))),
    Column(" MAX_MEM", |job| or_dash(job.peak_memory_bytes.map(Size))),
    Column(" EXIT_CODE", |job| or_dash(job.exit_code)),
];

/// A row for each element of the arrays that came folded.
fn unfold(jobs: Vec<JobInfo>) -> impl Iterator<Item = JobInfo> {
    jobs.into_iter().flat_map(JobInfo::unfolded)
}

/// `if_none` is the message for an empty listing.
fn print(
    reply: v1::ListJobsReply,
    format: &Format,
    columns: &[Column<JobInfo>],
    with_reasons: bool,
    if_none: &str,
) -> Result<u8> {
    if format.records {
        let jobs: Vec<_> = unfold(reply.jobs).collect();
        return format.print_chosen(&jobs, columns, FIELDS, &reply.not_found).map(|()| 0);
    }
    reply
        .not_found
        .iter()
        .for_each(|selector| output::complain(format!("Job <{selector}> is not found")));
    if format.json {
        output::json(unfold(reply.jobs))?;
    } else if format.is_chosen() {
        (reply.jobs.is_empty() && reply.not_found.is_empty()).then(|| output::complain(if_none));
        format.print_chosen(&unfold(reply.jobs).collect::<Vec<_>>(), columns, FIELDS, &[])?;
    } else if reply.jobs.is_empty() {
        reply.not_found.is_empty().then(|| output::complain(if_none));
    } else if format.long {
        format.print(&reply.jobs, columns, details)?;
    } else {
        let mut jobs: Vec<_> = unfold(reply.jobs).collect();
        jobs.iter_mut().filter(|_| !format.wide).for_each(shorten);
        let mut lines = output::table(columns, &jobs).into_iter();
        let heading = lines.next().filter(|_| !format.noheader);
        let reason = |job: &JobInfo| {
            job.reason.as_ref().filter(|_| with_reasons).map(|reason| format!(" {reason}"))
        };
        output::say_all(
            heading.into_iter().chain(
                lines.zip(&jobs).flat_map(|(line, job)| [Some(line), reason(job)]).flatten(),
            ),
        )?;
    }
    Ok(if reply.not_found.is_empty() { 0 } else { FAILED })
}

impl Cjobs {
    /// `bjobs` succeeds if it finds any of the jobs that it was asked for.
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
        let (filter, ended) = (Some(self.filters.with(self.jobs)), self.all || self.done);
        let reply = client
            .jobs(v1::ListJobsRequest {
                filter,
                states,
                ended,
                ended_since: None,
                details: self.format.long,
                why: self.why,
                without_commands: false,
            })
            .await?;
        if self.why && !self.format.json && reply.not_found.is_empty() {
            let each = reply.jobs.iter().map(|job| why::lines(job, self.format.wide));
            return output::say_all(each.collect::<Vec<_>>().join(&String::new())).map(|()| 0);
        }
        let is_enough = is_lsf && !reply.jobs.is_empty();
        let code =
            print(reply, &self.format, &JOB_COLUMNS, self.pending || self.suspended, if_none)?;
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
        let (filter, details) =
            (Some(self.filters.with(self.jobs)), self.format.long || self.format.json);
        let mut reply = client
            .jobs(v1::ListJobsRequest {
                filter,
                states: states.collect(),
                ended: true,
                ended_since,
                details,
                why: false,
                without_commands: false,
            })
            .await?;
        reply.jobs.sort_by_key(|job| (job.id, job.index));
        print(reply, &self.format, &HISTORY_COLUMNS, false, "No job found")
    }
}
