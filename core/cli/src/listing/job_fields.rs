//! The fields of a job that `-o` can choose, by LSF's names.

use capstan_api::v1::JobInfo;
use capstan_model::{Placeholders, Size};

use crate::output::{Column, local_time, or_dash};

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
    or_dash(job.reason.as_ref().filter(|_| states.contains(&&*job.state)))
}

fn exit_reason(job: &JobInfo) -> String {
    let name = match job.cause() {
        "killed" if job.killed_by() == job.user => "TERM_OWNER",
        "killed" => "TERM_ADMIN",
        "run-limit" => "TERM_RUNLIMIT",
        "memory-limit" => "TERM_MEMLIMIT",
        "preempted" => "TERM_PREEMPT",
        "lost" | "not-started" | "out-of-memory" => "TERM_UNKNOWN",
        _ => return String::new(),
    };
    format!("{name}: {}", job.reason())
}

fn time_left(job: &JobInfo) -> Option<String> {
    let minutes = (job.run_limit_s? - job.run_time_s.filter(|_| job.end_time.is_none())?).max(0.0)
        as u64
        / 60;
    Some(format!("{}:{:02} L", minutes / 60, minutes % 60))
}

/// Those beside the usual columns, and those that have other names too.
#[rustfmt::skip]
pub(super) const FIELDS: &[Column<JobInfo>] = &[
    Column("JOBID id", |job| job.id.to_string()),
    Column("JOB_NAME name", super::jobs::name),
    Column("JOBINDEX", |job| job.index().to_string()),
    Column("PROJ_NAME proj project", |job| job.project.clone()),
    Column("JOB_DESCRIPTION description", |job| label(job, "Jd")),
    Column("JOB_GROUP group", |job| label(job, "g")),
    Column("USER_GROUP ugroup", |job| label(job, "G")),
    Column("COMMAND cmd", |job| job.command().into()),
    Column("DEPENDENCY", |job| job.dependency().into()),
    Column("FIRST_HOST", |job| or_dash(job.hosts.first())),
    Column("NEXEC_HOST", |job| or_dash(job.start_time.map(|_| job.hosts.len()))),
    Column("ALLOC_SLOT", super::jobs::hosts),
    Column("SLOTS", |job| or_dash(job.start_time.map(|_| job.slots))),
    Column("NALLOC_SLOT", |job| job.start_time.map_or(0, |_| job.slots).to_string()),
    Column("NREQ_SLOT", |job| job.slots.to_string()),
    Column("MIN_REQ_PROC", |job| job.slots.to_string()),
    Column("MAX_REQ_PROC", |job| job.slots.to_string()),
    Column("START_TIME", |job| time(job.start_time)),
    Column("FINISH_TIME", |job| time(job.end_time)),
    Column("ESTIMATED_START_TIME estart_time", |job| time(job.expected_start_time)),
    Column("SPECIFIED_START_TIME sstart_time", |job| time(job.begin_time)),
    Column("PEND_TIME", |job| format!("{:.0}", super::jobs::waited_s(job))),
    Column("RUN_TIME", |job| format!("{:.0} second(s)", job.run_time_s())),
    Column("TIME_LEFT", |job| or_dash(time_left(job))),
    Column("CPU_USED", |job| or_dash(job.cpu_time_s.map(|seconds| format!("{seconds:.1} second(s)")))),
    Column("RUNTIMELIMIT rtlimit", |job| or_dash(job.run_limit_s.map(|seconds| format!("{:.1}", seconds / 60.0)))),
    Column("MEM", |job| size(job.memory_bytes)),
    Column("MAX_MEM", |job| size(job.peak_memory_bytes)),
    Column("MEMLIMIT", |job| or_dash(job.memory_limit_bytes.map(|bytes| format!("{} M", bytes / Size::MB)))),
    Column("COMBINED_RESREQ cresreq", |job| job.effective_requirement.clone().unwrap_or(job.requirement.clone())),
    Column("EFFECTIVE_RESREQ eresreq", |job| job.effective_requirement.clone().unwrap_or(job.requirement.clone())),
    Column("EXIT_CODE", |job| or_dash(job.exit_code.filter(|_| job.state == "EXIT"))),
    Column("EXIT_REASON", exit_reason),
    Column("PEND_REASON", |job| reason_if(job, &["PEND", "PSUSP"])),
    // In LSF these two are the comments of bkill -C and bstop -C.
    Column("KILL_REASON", |_| String::new()),
    Column("SUSPEND_REASON", |_| String::new()),
    Column("SUB_CWD", |job| job.cwd().into()),
    Column("EXEC_CWD", |job| job.cwd().into()),
    Column("INPUT_FILE", |job| path(job, &job.input_pattern)),
    Column("OUTPUT_FILE", |job| path(job, &job.output_pattern)),
    Column("ERROR_FILE", |job| path(job, &job.error_pattern)),
];
