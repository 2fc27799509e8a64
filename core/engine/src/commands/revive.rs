//! Puts a job that has ended back in its queue, from its record in the store.

use std::sync::Arc;

use capstan_model::{EndCause, Job, JobEvent, Phase, Record, Request, Timestamp, UserAction};

use super::{
    Approved, Caller, RequestError,
    accounts::resolve_account,
    control::check_requeue,
    holds,
    validate::{check_queue_access, check_request, in_queues},
};
use crate::{
    cluster::{Cluster, History, Transition},
    outbox::Outbox,
};

/// A request to run an ended job again.
pub(crate) struct Revival {
    pub(crate) ended: Job,
    /// Whether the job goes back held.
    pub(crate) held: bool,
    /// Whether to refuse a job that may not be requeued when it is preempted.
    pub(crate) only_requeueable: bool,
    /// The ended part of each job that this one depends on.
    pub(crate) history: History,
}

/// Checks the job as a new submission is checked. A job that ended under an administrator's hold
/// goes back held, unless the caller may lift that hold.
pub(crate) fn revive(
    cluster: &Cluster,
    caller: &Caller,
    revival: Revival,
    now: Timestamp,
) -> Result<Approved, RequestError> {
    let Revival { mut ended, held, only_requeueable, history } = revival;
    let config = cluster.config();
    let job = ended.reference;
    caller.must_control(config, &ended.request.owner).map_err(|error| error.about(job))?;
    let invalid = |why: String| RequestError::Invalid(why).about(job);
    if ended.end().is_some_and(|end| matches!(end.cause, EndCause::Damaged(_))) {
        return Err(invalid("its record is damaged; submit it anew".into()));
    }
    check_requeue(cluster, &ended, only_requeueable).map_err(invalid)?;

    let last_attempt = Job { place: None, ..ended.clone() };
    let may_lift_hold = holds::may_lift(caller, &ended, config);
    if may_lift_hold {
        holds::lift(&mut ended);
    }
    let is_held = held || !may_lift_hold;
    if is_held {
        holds::record(caller, &mut ended, config);
    }
    ended.shrink();
    resolve_account(cluster, Arc::make_mut(&mut ended.request))?;
    let Request { queue, queues, .. } = &*ended.request;
    let queues = if queues.is_empty() { std::slice::from_ref(queue) } else { queues };
    ended.request = in_queues(&ended.request, queues, |request| {
        check_queue_access(cluster, request)?;
        check_request(cluster, request, ended.count(), None)
    })?;

    let mut outbox = Outbox::default();
    // The job's record is about to lose its last start and its end, so its history keeps them.
    if let Phase::Ended(end) = &ended.phase {
        if let Some(run) = &end.run {
            outbox.log(job, run.started, JobEvent::start_of(run));
            outbox.store(Record::Attempt(last_attempt));
        }
        outbox.log(job, end.at, JobEvent::Ended(end.clone()));
    }
    outbox.log(job, now, JobEvent::ActedOn(caller.user.name.clone(), UserAction::Requeued));
    Ok(Approved { outbox, transition: Some(Transition::Revive { ended, is_held, history }) })
}
