//! This module describes one job at length, for `cjobs -l`, `chist -l` and `capstan top`.

use capstan_api::v1::{JobInfo, SeatInfo, SizeRange};
use capstan_cli_kit::output::{local_time, number, span};
use capstan_model::Size;

use super::cells::fields;

fn timestamp(time: f64) -> String {
    local_time(time, "%a %b %e %H:%M:%S")
}

/// Formats each field that has a value as `Name <value>`, with commas between the fields.
fn tagged<const N: usize>(all: [(&str, String); N]) -> String {
    all.iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name} <{value}>"))
        .collect::<Vec<_>>()
        .join(", ")
}

fn shown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}

fn size(bytes: Option<u64>) -> String {
    shown(bytes, |bytes| Size(bytes).to_string())
}

/// Describes what a job was allocated on one host.
fn size_range(range: SizeRange) -> String {
    let mut parts = Vec::new();
    if range.min_slots < range.max_slots {
        parts.push(format!("{}-{} slots", range.min_slots, range.max_slots));
    }
    if let Some((fewest, most)) = range.min_hosts.zip(range.max_hosts) {
        parts.push(format!("{fewest}-{most} hosts"));
    }
    parts.join(" on ")
}

fn host_allocation(host_allocation: &SeatInfo) -> String {
    let memory = match host_allocation.memory_bytes {
        0 => String::new(),
        bytes => format!(", mem {}", Size(bytes)),
    };
    let gpus: String = host_allocation
        .gpus
        .iter()
        .map(|(device, part)| format!(", {part} of GPU {device}"))
        .collect();
    format!("{}*{}{memory}{gpus}", host_allocation.slots, host_allocation.host)
}

pub(crate) fn details(job: &JobInfo) -> Vec<String> {
    let more =
        if job.more_indices.is_empty() { String::new() } else { format!(",{}", job.more_indices) };
    let path = |bytes: &Option<Vec<u8>>| {
        shown(bytes.as_deref(), |bytes| String::from_utf8_lossy(bytes).into())
    };
    let marks = [
        (job.exclusive, "exclusive"),
        (job.interactive, "interactive"),
        (job.rerunnable(), "rerunnable"),
    ];
    let modes: Vec<_> = marks.iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| *mark).collect();
    let labels: Vec<_> = job.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let heading = tagged([
        ("Job", job.index.map_or(job.id.to_string(), |index| format!("{}[{index}{more}]", job.id))),
        ("Job Name", job.name.clone()),
        ("User", job.user.clone()),
        ("Project", job.project.clone()),
        ("Account", job.account().into()),
        ("QOS", job.qos().into()),
        ("Status", job.state.clone()),
        ("Queue", super::job_columns::queue_names(job)),
        ("Command", job.command().into()),
    ]);
    let submission = tagged([
        ("Submitted from host", job.from_host.clone()),
        ("CWD", job.cwd().into()),
        ("Output File", path(&job.output_pattern)),
        ("Error File", path(&job.error_pattern)),
        ("Slots", job.slots.to_string()),
        ("Size Range", shown(job.size_range, size_range)),
        ("Requested Resources", job.requirement.clone()),
        ("Specified Hosts", job.requested_hosts.join(" ")),
        ("Dependency", job.dependency().into()),
        ("Begin Time", shown(job.begin_time, timestamp)),
        ("Array Limit", shown(job.array_limit, |limit| limit.to_string())),
        ("Labels", labels.join(" ")),
        ("Mode", modes.join(" ")),
    ]);
    let events =
        job.events.iter().map(|event| format!("{}: {};", timestamp(event.time), event.text));
    let reason = |states: &[&str]| {
        if states.contains(&&*job.state) { job.reason().to_owned() } else { String::new() }
    };
    let terms = job.score_terms.iter().map(|term| format!("{} {}", term.name, number(term.value)));
    let facts = fields([
        (" PENDING REASONS", reason(&["PEND", "PSUSP"])),
        (" STATUS", reason(&["RUN", "USUSP", "SSUSP", "UNKWN"])),
        (" PRIORITY", terms.collect::<Vec<_>>().join(", ")),
        (" EXPECTED START", shown(job.expected_start_time, timestamp)),
        (" EXPECTED HOSTS", job.expected_hosts.join(" ")),
        (" EFFECTIVE REQUIREMENT", job.effective_requirement().into()),
        (
            " RESOURCE ALLOCATION",
            job.allocation.iter().map(host_allocation).collect::<Vec<_>>().join("; "),
        ),
        (" RUN LIMIT", shown(job.run_limit_s, span)),
        (" MEMORY LIMIT", size(job.memory_limit_bytes)),
        (" QUEUE MEMORY LIMIT", size(job.total_memory_limit_bytes)),
        (" RUN TIME", shown(job.run_time_s, span)),
        (" CPU TIME", shown(job.cpu_time_s, span)),
        (" MEMORY", size(job.memory_bytes)),
        (" MAX MEMORY", size(job.peak_memory_bytes)),
        (" EXIT CODE", shown(job.exit_code, |code| code.to_string())),
    ]);
    [heading, format!("{}: {submission};", timestamp(job.submit_time))]
        .into_iter()
        .chain(events)
        .chain(facts)
        .collect()
}
