//! Finds the [`Reason`] of a job. An eligible job has the reason of its class, and any other job has
//! a reason of its own.

use std::time::Duration;

use capstan_model::{Hold, Job, Name, Phase, Timestamp, format_duration};

use super::{
    Reason,
    host_reasons::{availability_for, survey_hosts},
};
use crate::{
    cluster::{ActiveJob, Cluster, IneligibleReason, Location, ResolvedRequest, limits},
    placement::why_infeasible,
    scheduler::{Scheduler, handover::awaited_victims},
};

/// The reason of a job that is not eligible. A job that is simply running has none.
pub(super) fn own_reason(
    cluster: &Cluster,
    active: ActiveJob<'_>,
    now: Timestamp,
) -> Option<Reason> {
    let job = active.job;
    match job.phase {
        Phase::Held => return Some(Reason::Held(job.spec.hold.clone())),
        Phase::Running(_) | Phase::Ended(_) => {
            return interruption(cluster, job, now).map(Reason::Interrupted);
        }
        Phase::Pending => {}
    }
    if let Some(problem) = &active.request.problem
        && !active.requests().any(|request| request.is_schedulable())
    {
        return Some(Reason::Impossible(problem.clone()));
    }
    if cluster.preemption().is_nominated(job.reference) {
        return Some(Reason::AwaitingVictims(
            awaited_victims(cluster, job.reference).into_iter().collect(),
        ));
    }
    Some(match cluster.eligibility().reason(job, now)? {
        IneligibleReason::Dependency { is_lost } => {
            // A single element names its own counterparts.
            let dependency = job.spec.dependency.as_ref()?;
            let own = dependency.unpaired(|_| job.rest.is_empty(), job.reference.index);
            Reason::Dependency { condition: own.to_string(), is_lost }
        }
        IneligibleReason::Begin(begin) => {
            Reason::Begin(Duration::from_secs(begin.since(now).as_secs() + 1))
        }
        IneligibleReason::ArrayLimit(limit) => Reason::ArrayLimit(limit),
        IneligibleReason::EarlierElements => Reason::EarlierElements,
    })
}

/// A host that has gone silent, and that a started job has not left.
pub(super) fn silent_host<'j>(cluster: &Cluster, job: &'j Job) -> Option<&'j Name> {
    let allocations = job.run()?.allocations.iter().filter(|allocation| !allocation.vacated);
    let mut hosts = allocations.map(|allocation| &allocation.host);
    hosts.find(|name| cluster.hosts().named(name).is_some_and(|host| host.is_silent()))
}

/// Why a job that has started is not simply running.
fn interruption(cluster: &Cluster, job: &Job, now: Timestamp) -> Option<String> {
    let run = job.run()?;
    let why = run.suspension;
    if let Some(host) = silent_host(cluster, job) {
        Some(format!("Its host {host} has gone silent"))
    } else if let Some(cause) = &run.stopping {
        Some(format!("{cause}; waiting for its processes to end"))
    } else if why.by_user {
        Some(match job.spec.hold.as_deref() {
            Some(Hold::Administrator { name, .. }) => {
                format!("Suspended by {name}, until an administrator resumes it")
            }
            _ => "Suspended until cresume resumes it".into(),
        })
    } else if let Some(preemptor) = why.by_job {
        Some(format!("Suspended to make room for job {preemptor}"))
    } else if why.by_slice {
        Some("Waiting for its turn in slots that it shares".into())
    } else if why.by_load {
        Some("Suspended while its host's load is past a threshold".into())
    } else if let Some(until) = run.trial_until {
        let left = format_duration(Duration::from_secs(
            until.since(now).as_millis().div_ceil(1000) as u64,
        ));
        Some(format!(
            "A trial run in idle slots, for {left} more unless its turn comes; it keeps its place in line"
        ))
    } else {
        None
    }
}

/// The reason of a class's eligible jobs. With `names_hosts`, a lack of resources says what each
/// host lacks, which costs a look at every host.
pub(super) fn class_reason(
    cluster: &Cluster,
    scheduler: &Scheduler,
    request: &ResolvedRequest,
    names_hosts: bool,
    now: Timestamp,
) -> Option<Reason> {
    if let Some(problem) = &request.problem {
        return Some(Reason::Impossible(problem.clone()));
    }
    let queue = cluster.queue_of(request)?;
    if let Some(comment) = &queue.inactive {
        return Some(Reason::QueueInactive(queue.config.name.clone(), comment.clone()));
    }
    if let Some(reason) = slot_limit_reason(cluster, request) {
        return Some(reason);
    }
    if let Some(text) = limits::describe(limits::violations(cluster, request)) {
        return Some(Reason::Limit(text));
    }
    if let Some(why) = why_class_is_infeasible(cluster, request) {
        return Some(Reason::Impossible(why));
    }
    for (name, &needed) in &request.pooled {
        let free = cluster.hosts().pool().available().amount_of(name);
        if needed > free {
            return Some(Reason::Pool { name: name.clone(), needed, free });
        }
    }
    let availability = availability_for(cluster, scheduler, request, now);
    if !availability.pool_allows(request)
        && let Some(hold) = availability.first_overlapped(Location::Pool, request.longest_run())
    {
        return Some(Reason::PoolReserved(hold.job));
    }
    let needed = request.slots();
    if !names_hosts {
        return Some(Reason::ResourcesInBrief { needed, free: cluster.hosts().open_slots() });
    }
    let survey = survey_hosts(cluster, scheduler, request, now);
    Some(Reason::Resources {
        needed,
        usable: survey.usable_slots,
        reserved: survey.reserved_slots,
        hosts: survey.ruled_out,
    })
}

/// As [`why_infeasible`], without reading the hosts for a class that is known to be feasible.
pub(super) fn why_class_is_infeasible(
    cluster: &Cluster,
    request: &ResolvedRequest,
) -> Option<String> {
    if cluster.is_known_feasible(request.class) { None } else { why_infeasible(cluster, request) }
}

pub(super) fn slot_limit_reason(cluster: &Cluster, request: &ResolvedRequest) -> Option<Reason> {
    let limit = limits::exceeded_user_slot_limit(cluster, &request.asked)?;
    let (kind, name) = limit.source();
    let source = format!("{kind} {name}");
    Some(Reason::SlotLimit { source, max: limit.max, held: limit.held, needed: request.slots() })
}
