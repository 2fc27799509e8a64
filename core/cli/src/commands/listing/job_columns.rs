//! This module declares the columns of `cjobs` and `chist`, and the further fields that `-o` can
//! choose.
//!
//! To add a field for `-o`, add a row to `FIELDS`. Scripts read the default columns by position, so
//! `JOB_COLUMNS` and `HISTORY_COLUMNS` should not be reordered. The server sends scores and events
//! only if the request has `details`, so `jobs.rs` must set that for a field that shows either.

use capstan_api::v1::{self, JobInfo};
use capstan_cli_kit::output::{Column, local_time, or_dash};
use capstan_model::{Placeholders, Size};

const NAME_CHARS: usize = 32;

const MAX_NAMED_HOSTS: usize = 3;

pub(super) fn name(job: &JobInfo) -> String {
    job.index.map_or(job.name.clone(), |index| format!("{}[{index}]", job.name))
}

/// Lists a job's hosts as LSF does, as in `4*n1:n2`.
pub(crate) fn hosts(job: &JobInfo) -> String {
    let host_allocation = |host_allocation: &v1::SeatInfo| {
        if host_allocation.slots == 1 {
            host_allocation.host.clone()
        } else {
            format!("{}*{}", host_allocation.slots, host_allocation.host)
        }
    };
    or_dash(
        job.allocation
            .iter()
            .map(host_allocation)
            .reduce(|list, host_allocation| format!("{list}:{host_allocation}")),
    )
}

/// Cuts a job's name and list of hosts, which would make a table too wide.
pub(crate) fn shorten(job: &mut JobInfo) {
    if job.name.chars().count() > NAME_CHARS {
        job.name = format!("{:.*}...", NAME_CHARS - 3, job.name);
    }
    if job.allocation.len() > MAX_NAMED_HOSTS {
        job.allocation.truncate(MAX_NAMED_HOSTS - 1);
        job.allocation.push(v1::SeatInfo {
            host: format!("+{}", job.hosts.len() + 1 - MAX_NAMED_HOSTS),
            slots: 1,
            ..Default::default()
        });
    }
}

/// Makes a job's times and peak memory those of all its attempts together.
pub(super) fn add_earlier_attempts(mut job: JobInfo) -> JobInfo {
    let add = |total: &mut Option<f64>, more: Option<f64>| {
        *total = total.iter().copied().chain(more).reduce(|total, more| total + more);
    };
    for attempt in &job.earlier_attempts {
        add(&mut job.run_time_s, attempt.run_time_s);
        add(&mut job.suspended_time_s, attempt.suspended_time_s);
        add(&mut job.cpu_time_s, attempt.cpu_time_s);
        job.peak_memory_bytes = job.peak_memory_bytes.max(attempt.peak_memory_bytes);
    }
    job
}

/// Removes the run times of a job's earlier attempts, for a listing that does not add them to the job's.
pub(super) fn forget_earlier_runs(mut job: JobInfo) -> JobInfo {
    for attempt in &mut job.earlier_attempts {
        attempt.run_time_s = None;
    }
    job
}

/// The seconds from a job's submission to its start, or to its end or now if it has not started.
/// After an attempt that is listed with the job, the count goes on when the job is eligible again.
pub(crate) fn waited_s(job: &JobInfo) -> f64 {
    let mut waited = 0.0;
    let mut last_end = None;
    for attempt in job.earlier_attempts.iter().chain([job]) {
        let from = last_end.map_or(job.submit_time, |end: f64| end.max(attempt.eligible_time));
        let until = attempt.start_time.or(attempt.end_time);
        waited += until.unwrap_or(capstan_api::now().as_secs_f64()) - from;
        last_end = attempt.end_time;
    }
    waited
}

fn seconds(time: Option<f64>) -> String {
    or_dash(time.map(|seconds| format!("{:.0}", seconds.max(0.0))))
}

/// Every queue in which a job waits, or the one in which it has started.
pub(super) fn queue_names(job: &JobInfo) -> String {
    // A controller of an earlier release gives only `queue`.
    if job.queues.is_empty() { job.queue.clone() } else { job.queues.join(",") }
}

/// The default columns of `cjobs`.
pub(super) const JOB_COLUMNS: [Column<JobInfo>; 8] = [
    Column::left("JOBID", |job| job.id.to_string()),
    Column::left("USER", |job| job.user.clone()),
    Column::left("STAT", |job| job.state.clone()),
    Column::left("QUEUE", queue_names),
    Column::left("FROM_HOST", |job| job.from_host.clone()),
    Column::left("EXEC_HOST", hosts),
    Column::left("JOB_NAME", name),
    Column::left("SUBMIT_TIME", |job| local_time(job.submit_time, "%b %e %H:%M")),
];

/// The default columns of `chist`.
pub(super) const HISTORY_COLUMNS: [Column<JobInfo>; 10] = [
    Column::left("JOBID", |job| job.id.to_string()),
    Column::left("USER", |job| job.user.clone()),
    Column::left("JOB_NAME", name),
    Column::left("STAT", |job| job.state.clone()),
    Column::right("PEND", |job| seconds(Some(waited_s(job)))),
    Column::right("RUN", |job| seconds(job.run_time_s)),
    Column::right("SUSP", |job| seconds(job.suspended_time_s)),
    Column::right("CPU_TIME", |job| or_dash(job.cpu_time_s.map(|seconds| format!("{seconds:.2}")))),
    Column::right("MAX_MEM", |job| or_dash(job.peak_memory_bytes.map(Size))),
    Column::right("EXIT_CODE", |job| or_dash(job.exit_code)),
];

fn time(seconds: Option<f64>) -> String {
    or_dash(seconds.map(|seconds| local_time(seconds, "%b %e %H:%M")))
}

fn size(bytes: Option<u64>) -> String {
    or_dash(bytes.map(|bytes| format!("{} Mbytes", bytes.div_ceil(Size::MB))))
}

fn path(job: &JobInfo, pattern: &Option<Vec<u8>>) -> String {
    or_dash(pattern.as_ref().map(|pattern| {
        String::from_utf8_lossy(&Placeholders::from(job).fill(pattern)).into_owned()
    }))
}

fn label(job: &JobInfo, key: &str) -> String {
    or_dash(job.labels.get(key))
}

fn reason_if(job: &JobInfo, states: &[&str]) -> String {
    if states.contains(&&*job.state) { or_dash(job.reason.as_ref()) } else { "-".into() }
}

/// The fewest and the most slots that a job has asked for.
fn asked_slots(job: &JobInfo) -> (u32, u32) {
    job.size_range.map_or((job.slots, job.slots), |range| (range.min_slots, range.max_slots))
}

fn exit_reason(job: &JobInfo) -> String {
    let name = match job.cause() {
        "killed" if job.killed_by() == job.user => "TERM_OWNER",
        "killed" => "TERM_ADMIN",
        "run-limit" => "TERM_RUNLIMIT",
        "memory-limit" => "TERM_MEMLIMIT",
        "preempted" => "TERM_PREEMPT",
        "dependency-lost" if job.end_time.is_some() => "TERM_ORPHAN_SYSTEM",
        "lost" | "not-started" | "out-of-memory" => "TERM_UNKNOWN",
        _ => return String::new(),
    };
    format!("{name}: {}", job.reason())
}

fn time_left(job: &JobInfo) -> Option<String> {
    if job.start_time.is_none() || job.end_time.is_some() {
        return None;
    }
    let earlier_s: f64 = job.earlier_attempts.iter().map(JobInfo::run_time_s).sum();
    let minutes = (job.run_limit_s? - (job.run_time_s? - earlier_s)).max(0.0) as u64 / 60;
    Some(format!("{}:{:02} L", minutes / 60, minutes % 60))
}

/// The fields that `-o` can choose beside the default columns, by LSF's names. Words after the
/// first in a heading are aliases; a default column is repeated here if it has an alias.
#[rustfmt::skip]
pub(super) const FIELDS: &[Column<JobInfo>] = &[
    Column::left("JOBID id", |job| job.id.to_string()),
    Column::left("JOB_NAME name", name),
    Column::left("JOBINDEX", |job| job.index().to_string()),
    Column::left("PROJ_NAME proj project", |job| job.project.clone()),
    Column::left("JOB_DESCRIPTION description", |job| label(job, "Jd")),
    Column::left("JOB_GROUP group", |job| label(job, "g")),
    Column::left("USER_GROUP ugroup", |job| label(job, "G")),
    Column::left("COMMAND cmd", |job| job.command().into()),
    Column::left("DEPENDENCY", |job| job.dependency().into()),
    Column::left("FIRST_HOST", |job| or_dash(job.hosts.first())),
    Column::left("NEXEC_HOST", |job| or_dash(job.start_time.map(|_| job.hosts.len()))),
    Column::left("ALLOC_SLOT", hosts),
    Column::left("SLOTS", |job| or_dash(job.start_time.map(|_| job.slots))),
    Column::left("NALLOC_SLOT", |job| job.start_time.map_or(0, |_| job.slots).to_string()),
    Column::left("NREQ_SLOT", |job| asked_slots(job).0.to_string()),
    Column::left("MIN_REQ_PROC", |job| asked_slots(job).0.to_string()),
    Column::left("MAX_REQ_PROC", |job| asked_slots(job).1.to_string()),
    Column::left("START_TIME", |job| time(job.start_time)),
    Column::left("FINISH_TIME", |job| time(job.end_time)),
    Column::left("ESTIMATED_START_TIME estart_time", |job| time(job.expected_start_time)),
    Column::left("SPECIFIED_START_TIME sstart_time", |job| time(job.begin_time)),
    Column::left("PEND_TIME", |job| format!("{:.0}", waited_s(job))),
    Column::left("RUN_TIME", |job| format!("{:.0} second(s)", job.run_time_s())),
    Column::left("TIME_LEFT", |job| or_dash(time_left(job))),
    Column::left("CPU_USED", |job| or_dash(job.cpu_time_s.map(|seconds| format!("{seconds:.1} second(s)")))),
    Column::left("RUNTIMELIMIT rtlimit", |job| or_dash(job.run_limit_s.map(|seconds| format!("{:.1}", seconds / 60.0)))),
    Column::left("MEM", |job| size(job.memory_bytes)),
    Column::left("MAX_MEM", |job| size(job.peak_memory_bytes)),
    Column::left("MEMLIMIT", |job| or_dash(job.memory_limit_bytes.map(|bytes| format!("{} M", bytes / Size::MB)))),
    Column::left("COMBINED_RESREQ cresreq", |job| job.effective_requirement.clone().unwrap_or(job.requirement.clone())),
    Column::left("EFFECTIVE_RESREQ eresreq", |job| job.effective_requirement.clone().unwrap_or(job.requirement.clone())),
    Column::left("EXIT_CODE", |job| or_dash(if job.state == "EXIT" { job.exit_code } else { None })),
    Column::left("EXIT_REASON", exit_reason),
    Column::left("PEND_REASON", |job| reason_if(job, &["PEND", "PSUSP"])),
    // In LSF these two fields hold the comments of `bkill -C` and `bstop -C`.
    Column::left("KILL_REASON", |_| String::new()),
    Column::left("SUSPEND_REASON", |_| String::new()),
    Column::left("SUB_CWD", |job| job.cwd().into()),
    Column::left("EXEC_CWD", |job| job.cwd().into()),
    Column::left("INPUT_FILE", |job| path(job, &job.input_pattern)),
    Column::left("OUTPUT_FILE", |job| path(job, &job.output_pattern)),
    Column::left("ERROR_FILE", |job| path(job, &job.error_pattern)),
];
