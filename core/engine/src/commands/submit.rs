//! Submits a new job or array.

use std::sync::Arc;

use capstan_model::{Indices, Job, JobId, JobRef, JobSpec, Name, Phase, Request, Timestamp};

use super::{
    Caller, RequestError,
    accounts::resolve_account,
    validate::{check_pairing, check_queue_access, check_request, in_queues, known_queue},
};
use crate::cluster::{Cluster, History, Transition};

/// Queues that would not take a job, each with its reason.
type Refusals = Vec<(Name, String)>;

/// A job or an array, as its user asked for it.
#[derive(Debug, Clone, Default)]
pub struct Submission {
    /// The queues to wait in. With none, the job goes to the first default queue that takes it.
    pub queues: Vec<Name>,
    /// What the job needs. The engine fills in the queue and the owner.
    pub request: Request,
    /// The job's other settings.
    pub spec: JobSpec,
    /// The indices of an array. A plain job has none.
    pub indices: Indices,
    /// Whether the job starts out held.
    pub is_held: bool,
    /// The ended part of each job that this one depends on.
    pub history: History,
}

/// The answer to a submission.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Accepted {
    /// The new job's id.
    pub id: JobId,
    /// The first of the queues that took the job.
    pub queue: Name,
    /// The queues that the job named and that did not take it.
    pub refused_by: Refusals,
}

pub(crate) fn submit(
    cluster: &Cluster,
    caller: &Caller,
    submission: Submission,
    now: Timestamp,
) -> Result<(Accepted, Transition), RequestError> {
    let Submission { queues, mut request, spec, indices, is_held, history } = submission;
    let config = cluster.config();
    caller.check_priority_change(config, &JobSpec::default(), &spec)?;
    if caller.user.uid == 0 && !config.general.root_can_run && !caller.started_cluster {
        return Err(RequestError::Denied(
            "root may not submit jobs; `rootcanrun: yes` under `general:` allows it".into(),
        ));
    }
    for name in &queues {
        known_queue(cluster, name)?;
    }
    request.owner = caller.user.clone();
    resolve_account(cluster, &mut request)?;
    let (request, refused_by) = choose_queues(cluster, &queues, &request, indices.len().max(1))?;

    let id = JobId(cluster.jobs().last_id().0 + 1);
    let accepted = Accepted { id, queue: request.queue.clone(), refused_by };
    let job = Job {
        reference: JobRef { id, index: None },
        rest: Indices::default(),
        request,
        spec: Arc::new(JobSpec { submitted: now, array: indices.clone(), ..spec }),
        attempts: 0,
        eligible_since: now,
        place: None,
        phase: if is_held { Phase::Held } else { Phase::Pending },
    };
    let job = job.with_indices(indices).unwrap_or(job);
    check_pairing(&job).map_err(RequestError::Invalid)?;
    Ok((accepted, Transition::Submit { job, history }))
}

/// The request with its queues filled in, and the refusals of the others that it names. If no queue
/// takes it, the error is the first queue's.
fn choose_queues(
    cluster: &Cluster,
    named: &[Name],
    request: &Request,
    jobs: u64,
) -> Result<(Arc<Request>, Refusals), RequestError> {
    let check = |request: &Arc<Request>| {
        check_queue_access(cluster, request)?;
        check_request(cluster, request, jobs, None)
    };
    if !named.is_empty() {
        let mut refusals = Vec::new();
        let request = in_queues(request, named, |request| {
            check(request)
                .inspect_err(|why| refusals.push((request.queue.clone(), why.to_string())))
        })?;
        return Ok((request, refusals));
    }
    let config = cluster.config();
    let mut first_error = None;
    for queue in &config.general.default_queues {
        if config.queue(queue).is_some_and(|queue| config.admits(queue, &request.owner)) {
            match in_queues(request, std::slice::from_ref(queue), check) {
                Ok(request) => return Ok((request, Vec::new())),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
    }
    Err(first_error.unwrap_or_else(|| {
        let user = &request.owner.name;
        RequestError::Denied(format!("{user} may use none of the default queues; name one with -q"))
    }))
}
