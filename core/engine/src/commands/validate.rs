//! The checks that a request must pass to enter a queue: at submission, after a change, and when an
//! ended job is requeued.

use std::sync::Arc;

use capstan_model::{Job, Name, Request, format_duration, names};

use super::RequestError;
use crate::{
    cluster::{Cluster, ResolvedRequest, limits},
    ids::QueueId,
    placement::why_infeasible,
};

/// The most arrays that an array's dependency may name with `[*]`. Each of the array's records keeps
/// a state for each of them.
const MAX_PAIRED_ARRAYS: usize = 100;

pub(super) fn check_pairing(job: &Job) -> Result<(), String> {
    let Some(dependency) = &job.spec.dependency else { return Ok(()) };
    if job.reference.index.is_some() && dependency.paired_arrays().len() > MAX_PAIRED_ARRAYS {
        return Err(format!("an array is paired with at most {MAX_PAIRED_ARRAYS} others by [*]"));
    }
    Ok(())
}

pub(super) fn known_queue(cluster: &Cluster, name: &str) -> Result<QueueId, RequestError> {
    cluster.queue_id(name).ok_or_else(|| {
        let known = cluster.queues().values().map(|queue| &queue.config.name);
        let hint = names::did_you_mean(name, known);
        RequestError::NotFound(format!("no queue is called `{name}`{hint}"))
    })
}

/// A request as it waits in those of these queues that pass a check. If none does, the error is the
/// first queue's.
pub(super) fn in_queues(
    request: &Request,
    queues: &[Name],
    mut check: impl FnMut(&Arc<Request>) -> Result<(), RequestError>,
) -> Result<Arc<Request>, RequestError> {
    let mut accepted: Vec<Arc<Request>> = Vec::new();
    let mut first_error = None;
    for queue in queues {
        let in_queue =
            Arc::new(Request { queue: queue.clone(), queues: Vec::new(), ..request.clone() });
        match check(&in_queue) {
            Ok(()) if accepted.contains(&in_queue) => {}
            Ok(()) => accepted.push(in_queue),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match &accepted[..] {
        [] => Err(first_error.unwrap_or_else(|| RequestError::Invalid("name a queue".into()))),
        [only] => Ok(only.clone()),
        [first, ..] => {
            let queues = accepted.iter().map(|request| request.queue.clone()).collect();
            Ok(Arc::new(Request { queues, ..(**first).clone() }))
        }
    }
}

/// Checks that a request's queue takes new jobs from the request's owner.
pub(super) fn check_queue_access(cluster: &Cluster, request: &Request) -> Result<(), RequestError> {
    let name = &request.queue;
    let queue = cluster.queue(known_queue(cluster, name)?);
    if !cluster.config().admits(&queue.config, &request.owner) {
        let user = &request.owner.name;
        return Err(RequestError::Denied(format!("{user} may not use queue `{name}`")));
    }
    match queue.closed.as_deref() {
        None => Ok(()),
        Some("") => Err(RequestError::Invalid(format!("queue `{name}` is closed"))),
        Some(comment) => Err(RequestError::Invalid(format!("queue `{name}` is closed: {comment}"))),
    }
}

/// Checks that `jobs` jobs with a request are within their queue's rules and their limits, and could
/// start some day. If the jobs exist already, `previous` is the class that they are in now.
pub(super) fn check_request(
    cluster: &Cluster,
    request: &Arc<Request>,
    jobs: u64,
    previous: Option<&ResolvedRequest>,
) -> Result<(), RequestError> {
    let queue = known_queue(cluster, &request.queue)?;
    let request = cluster.resolve(request);
    check_queue_rules(cluster, &request, queue).map_err(RequestError::Invalid)?;
    let violations = limits::submit_violations(cluster, &request, jobs, previous);
    if let Some(message) = limits::describe(violations) {
        return Err(RequestError::Invalid(message));
    }
    check_feasible(cluster, &request).map_err(RequestError::Invalid)
}

fn check_queue_rules(
    cluster: &Cluster,
    request: &ResolvedRequest,
    queue: QueueId,
) -> Result<(), String> {
    let queue = &cluster.queue(queue).config;
    let name = &queue.name;
    let slots = request.slots();
    if slots == 0 {
        return Err("a job takes at least 1 slot".into());
    }
    if let Some(problem) = &request.problem {
        return Err(problem.clone());
    }
    if request.is_exclusive() && !queue.allows_exclusive {
        return Err(format!(
            "queue `{name}` takes no exclusive jobs; `exclusive: yes` in cb.yaml allows them"
        ));
    }
    if cluster.config().general.refuses_over_queue_limits
        && let Some(max) = request.queue_max_run_limit
        && request.asked.run_limit > Some(max)
    {
        let max = format_duration(max);
        return Err(format!("the run limit is over the {max} that queue `{name}` allows"));
    }
    for limit in limits::user_slot_limits(cluster, &request.asked) {
        if slots > limit.max {
            let (kind, source) = limit.source();
            let max = limit.max;
            return Err(format!(
                "it asks for {slots} slots, and {kind} `{source}` allows a user {max}"
            ));
        }
    }
    Ok(())
}

fn check_feasible(cluster: &Cluster, request: &ResolvedRequest) -> Result<(), String> {
    if cluster.is_known_feasible(request.class) {
        return Ok(());
    }
    let Some(why) = why_infeasible(cluster, request) else {
        cluster.remember_feasible(request.class);
        return Ok(());
    };
    // Where jobs over a queue's limits wait instead of being refused, so does a job that is too
    // large only for its queue's hosts.
    let may_wait =
        !cluster.config().general.refuses_over_queue_limits && request.asked.hosts.is_empty();
    if may_wait
        && why_infeasible(cluster, &request.with_hosts(cluster.hosts().list(None))).is_none()
    {
        return Ok(());
    }
    Err(why)
}
