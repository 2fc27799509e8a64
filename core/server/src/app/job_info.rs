//! Converts a job to the `JobInfo` that listings show.

use std::time::Duration;

use capstan_api::v1;
use capstan_config::Config;
use capstan_engine::{Engine, JobView, Why};
use capstan_model::{
    EndCause, Exit, Hold, HostAllocation, Job, JobEvent, Placeholders, PolicyKind, StopCause,
    Timestamp,
};
use capstan_store::Outline;

fn seconds(span: Duration) -> f64 {
    span.as_secs_f64()
}

/// The view of a job that has ended, or of any other job that is known only from the store.
pub(super) fn ended_view(job: Job) -> JobView {
    let run_limit = job.latest_run().map_or(job.request.run_limit, |run| run.limits.run);
    JobView {
        state: job.state(),
        reason: None,
        requirement: None,
        run_limit,
        sampled: None,
        is_eligible: false,
        is_first: false,
        expected_start: None,
        expected_hosts: Vec::new(),
        job,
    }
}

/// The word that classifies a job's reason, for programs: why the job is pending, or how it ended.
fn cause(JobView { job, reason, is_first, .. }: &JobView) -> Option<&'static str> {
    if let Some(run) = job.run() {
        if !run.is_terminating() {
            return run.trial_until.and(Some("trial"));
        }
        let requeues = run.stopping.as_ref().is_some_and(StopCause::requeues);
        return Some(if requeues { "requeueing" } else { "ending" });
    }
    Some(match job.end().map(|end| &end.cause) {
        None => match reason.as_ref()?.code()? {
            "room" if !is_first => "turn",
            code => code,
        },
        Some(EndCause::Finished) => "finished",
        Some(EndCause::RunLimit(_)) => "run-limit",
        Some(EndCause::MemoryLimit(_) | EndCause::Stopped(StopCause::MemoryLimit(_))) => {
            "memory-limit"
        }
        Some(EndCause::OutOfMemory(_)) => "out-of-memory",
        Some(EndCause::Stopped(StopCause::Displaced(_) | StopCause::Preempted(_))) => "preempted",
        Some(EndCause::Stopped(StopCause::DependencyLost)) => "dependency-lost",
        Some(EndCause::Stopped(StopCause::Requeued(..))) => "requeued",
        Some(EndCause::Stopped(StopCause::TrialOver(_))) => "trial",
        Some(EndCause::Stopped(_)) => "killed",
        Some(
            EndCause::NotStarted(_)
            | EndCause::PreExecFailed(_)
            | EndCause::Declined(_)
            | EndCause::Postponed(_),
        ) => "not-started",
        Some(EndCause::HostFailed(_) | EndCause::Lost(_) | EndCause::Damaged(_)) => "lost",
    })
}

fn allocation_info(allocation: &HostAllocation, usable_slots: u32) -> v1::SeatInfo {
    let gpus = allocation.gpus.iter().map(|(device, part)| (*device, part.as_f64())).collect();
    v1::SeatInfo {
        host: allocation.host.to_string(),
        slots: allocation.slots,
        memory_bytes: allocation.memory.0,
        gpus,
        usable_slots,
    }
}

/// What anyone who sees a job may know of it, but for `array` and `dependency`, which can be long.
pub(super) fn public_info(engine: &Engine, view: &JobView, now: Timestamp) -> v1::JobInfo {
    let JobView {
        job,
        state,
        reason,
        requirement,
        run_limit,
        sampled,
        is_eligible,
        expected_start,
        ..
    } = view;
    let Job { request, spec, .. } = job;
    let run = job.latest_run();
    let end = job.end();
    let allocations = run.map_or(&[][..], |run| &run.allocations);
    let until = end.map_or(now, |end| end.at);
    let hold = if end.is_none() { spec.hold.as_deref() } else { None };
    let exit = end.and_then(|end| end.exit);
    let used = if run.is_some() { end.map(|end| end.used) } else { None };
    v1::JobInfo {
        id: job.reference.id.0,
        index: job.reference.index,
        more_indices: job.rest.to_string(),
        name: spec.name.clone(),
        user: request.owner.name.to_string(),
        queue: request.queue.to_string(),
        project: request.project.to_string(),
        state: state.name().into(),
        hosts: allocations.iter().map(|allocation| allocation.host.to_string()).collect(),
        slots: request.slots,
        size_range: request.range.map(|range| v1::SizeRange {
            min_slots: range.slots.0,
            max_slots: range.slots.1,
            min_hosts: range.hosts.map(|(fewest, _)| fewest),
            max_hosts: range.hosts.map(|(_, most)| most),
        }),
        attempts: job.attempts,
        exit_code: exit.map(Exit::code),
        signal: match exit {
            Some(Exit::Signal(signal)) => Some(signal),
            _ => None,
        },
        reason: end.map(ToString::to_string).or_else(|| reason.as_ref().map(ToString::to_string)),
        allocation: allocations
            .iter()
            .map(|allocation| allocation_info(allocation, engine.usable_slots(job, allocation)))
            .collect(),
        from_host: spec.from_host.to_string(),
        submit_time: spec.submitted.as_secs_f64(),
        start_time: run.map(|run| run.started.as_secs_f64()),
        end_time: end.map(|end| end.at.as_secs_f64()),
        begin_time: spec.begin.map(Timestamp::as_secs_f64),
        run_time_s: run.map(|run| seconds(run.run_time(until))),
        suspended_time_s: run.map(|run| {
            seconds(until.since(run.started).saturating_sub(run.run_time(until) + run.setup))
        }),
        cpu_time_s: used.map(|used| used.cpu).or(sampled.map(|(_, cpu)| cpu)).map(seconds),
        memory_bytes: sampled.map(|(memory, _)| memory.0),
        peak_memory_bytes: used.map(|used| used.peak_memory.0),
        run_limit_s: run_limit.map(seconds),
        memory_limit_bytes: run
            .map_or(spec.memory_limit, |run| run.limits.memory)
            .map(|size| size.0),
        total_memory_limit_bytes: run.and_then(|run| run.limits.total_memory).map(|size| size.0),
        requirement: request.requirement.to_string(),
        effective_requirement: requirement.as_deref().map(String::from),
        requested_hosts: request.hosts.iter().map(ToString::to_string).collect(),
        kill_invalid_depend: spec.kill_invalid_depend,
        array_limit: spec.array_limit,
        exclusive: request.exclusive,
        interactive: spec.interactive,
        rerunnable: run.map(|run| run.limits.lease.is_some()).or(spec.rerunnable),
        account: (!request.account.is_empty()).then(|| request.account.to_string()),
        qos: (!request.qos.is_empty()).then(|| request.qos.to_string()),
        nice: spec.nice,
        requeue: spec.requeue,
        site_factor: spec.site_factor,
        eligible: *is_eligible,
        eligible_time: job.eligible_since.as_secs_f64(),
        expected_start_time: expected_start.map(Timestamp::as_secs_f64),
        expected_hosts: view.expected_hosts.iter().map(ToString::to_string).collect(),
        queues: job.queues().iter().map(ToString::to_string).collect(),
        trial_end_time: job.run().and_then(|run| run.trial_until).map(Timestamp::as_secs_f64),
        cause: cause(view).map(String::from),
        killed_by: end.and_then(|end| match &end.cause {
            EndCause::Stopped(StopCause::Killed(user) | StopCause::Dismissed(user)) => {
                Some(user.to_string())
            }
            _ => None,
        }),
        held_by: match hold {
            Some(Hold::Administrator { name, .. }) => Some(name.to_string()),
            _ => None,
        },
        held_for_failed_starts: matches!(hold, Some(Hold::FailedStarts(_))),
        uid: request.owner.uid,
        gid: request.owner.gid,
        dialect: ["native", "lsf", "slurm"][spec.dialect as usize].into(),
        number: job.numbering().of(job.reference.index),
        tasks: Some(v1::Tasks {
            counted: spec.tasks.are_counted,
            slots_each: spec.tasks.slots_each,
        }),
        ..v1::JobInfo::default()
    }
}

/// Adds the job's command and paths, which only those who may control the job may see.
pub(super) fn add_outline(info: &mut v1::JobInfo, Outline(payload): &Outline) {
    let absolute = |path: &Vec<u8>| {
        if path.starts_with(b"/") {
            path.clone()
        } else {
            [&Placeholders::literal(&payload.cwd)[..], b"/", path].concat()
        }
    };
    info.input_pattern = payload.stdin.as_ref().map(absolute);
    info.command = Some(payload.command.summary());
    info.cwd = Some(String::from_utf8_lossy(&payload.cwd).into());
    if !info.interactive {
        info.output_pattern = Some(absolute(&payload.stdout.path));
        info.error_pattern = payload.stderr.as_ref().map(|file| absolute(&file.path));
    }
}

/// Adds a job's events. `stored` has those of the store. The start and the end of the latest attempt
/// are in the job's own record instead.
pub(super) fn add_events(info: &mut v1::JobInfo, job: &Job, stored: Vec<(Timestamp, String)>) {
    let mut own = Vec::new();
    if let Some(run) = job.latest_run() {
        own.push((run.started, JobEvent::start_of(run).to_string()));
    }
    if let Some(end) = job.end() {
        own.push((end.at, end.to_string()));
    }
    // A requeue begins by storing the record's own events. If the store has them, the job was requeued
    // after `job` was read, and the stored events from there on are newer than `job`.
    let mut events: Vec<_> = stored.into_iter().take_while(|event| !own.contains(event)).collect();
    events.append(&mut own);
    events.sort_by_key(|(at, _)| *at);
    info.events =
        events.into_iter().map(|(at, text)| v1::Event { time: at.as_secs_f64(), text }).collect();
}

/// Adds the engine's explanation of why a job is pending.
pub(super) fn add_why(info: &mut v1::JobInfo, job: &Job, why: Why, config: &Config) {
    let queue = config.queue(&job.request.queue);
    let room_time = why.expected_start.map(Timestamp::as_secs_f64);
    let is_next = why.place.is_some_and(|(place, _)| place == 1) && why.in_higher_queues == 0;
    if is_next && info.expected_start_time.is_none() {
        info.expected_start_time = room_time;
        info.expected_hosts = why.expected_hosts.iter().map(ToString::to_string).collect();
    }
    info.why = Some(v1::WhyInfo {
        place: why.place.map(|(place, _)| place),
        waiting: why.place.map_or(0, |(_, all)| all),
        behind: why.behind.map(|job| job.to_string()),
        in_higher_queues: why.in_higher_queues,
        policy: queue
            .map(|queue| queue.policy(PolicyKind::Priority).module.to_string())
            .unwrap_or_default(),
        fairshare_factor: why.factor,
        limits: why.limits,
        ruled_out: why.hosts.into_iter().map(ruled_out).collect(),
        in_the_way: why.blocking_jobs.iter().map(ToString::to_string).collect(),
        room_time,
    });
}

/// The engine gives each host that a reason rules out as its name, a space, and any detail.
fn ruled_out((reason, hosts): (String, Vec<String>)) -> v1::RuledOut {
    let host = |host: &String| {
        let (name, detail) = host.split_once(' ').unwrap_or((host, ""));
        v1::ruled_out::Host { name: name.into(), detail: detail.into() }
    };
    v1::RuledOut { reason, hosts: hosts.iter().map(host).collect() }
}
