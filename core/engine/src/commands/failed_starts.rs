//! What happens when a host cannot start a job.
//!
//! A broken host must not swallow the queue, so it is closed. A job that no host can start must not
//! close them all, so one submission closes only a few, and the job is then held. An outage that will
//! pass holds nothing: the job tries again later.

use std::{sync::Arc, time::Duration};

use capstan_model::{
    EndCause, Hold, Job, JobEvent, JobId, JobRef, Name, Phase, Run, Switch, Timestamp,
};

use crate::{
    cluster::{Cluster, Transition},
    outbox::Outbox,
    placement::why_infeasible,
};

/// The most starts that a job fails in a row, and the most hosts that one submission keeps closed.
const MAX_FAILED_STARTS: u8 = 3;
/// How long a postponed job waits, for each attempt that it has had.
const POSTPONEMENT: Duration = Duration::from_secs(20);
const MAX_POSTPONEMENT: Duration = Duration::from_secs(600);

/// What to do with a host that has failed to start a job.
pub(super) enum HostVerdict {
    Close(Box<Transition>),
    AlreadyClosed,
    /// The job's submission has closed its share of hosts, so the fault is likely the job's.
    StaysOpen,
}

pub(super) fn judge_host(cluster: &Cluster, host: &Name, job: JobRef, why: &str) -> HostVerdict {
    let switch = Switch::HostClosed;
    if cluster.switches().contains_key(&(switch, host.clone())) {
        return HostVerdict::AlreadyClosed;
    }
    let comments = cluster.switches().values();
    let closed_by_job = comments.filter(|comment| blamed_submission(comment) == Some(job.id));
    if closed_by_job.count() >= MAX_FAILED_STARTS.into() {
        return HostVerdict::StaysOpen;
    }
    let comment = Some(format!("job {job} could not start: {why}"));
    HostVerdict::Close(Box::new(Transition::SetSwitch { switch, name: host.clone(), comment }))
}

/// The submission that a closed host's comment names, if [`judge_host`] wrote that comment. The
/// comment is the only stored trace of who closed the host.
fn blamed_submission(comment: &str) -> Option<JobId> {
    let (job, _) = comment.strip_prefix("job ")?.split_once(" could not start: ")?;
    Some(job.parse::<JobRef>().ok()?.id)
}

/// The host's reason, if the cause of an end is that the host could not start the job.
pub(super) fn reason(cause: &EndCause) -> Option<&str> {
    match cause {
        EndCause::HostFailed(why) | EndCause::Declined(why) | EndCause::Postponed(why) => Some(why),
        _ => None,
    }
}

/// Forgets a job's failed starts, once it has run, or is held or postponed.
pub(super) fn reset(job: &mut Job) {
    if job.spec.failed_starts > 0 {
        Arc::make_mut(&mut job.spec).failed_starts = 0;
        Arc::make_mut(&mut job.request).avoided_hosts.clear();
    }
}

/// Readies a job for another host, if its start has failed. A job that has had its tries is held, or
/// postponed if the cause is likely to pass.
pub(super) fn prepare_retry(
    cluster: &Cluster,
    outbox: &mut Outbox,
    job: &mut Job,
    run: &Run,
    cause: &EndCause,
    now: Timestamp,
) {
    let Some(why) = reason(cause) else { return };
    Arc::make_mut(&mut job.spec).failed_starts += 1;
    Arc::make_mut(&mut job.request).avoided_hosts.extend(run.declined_by.iter().cloned());
    let has_other_hosts = run.declined_by.is_empty()
        || why_infeasible(cluster, &cluster.resolve(&job.request)).is_none();
    if job.spec.failed_starts < MAX_FAILED_STARTS && has_other_hosts {
        return;
    }
    reset(job);
    if matches!(cause, EndCause::Postponed(_)) {
        let delay = POSTPONEMENT.saturating_mul(job.attempts).min(MAX_POSTPONEMENT);
        Arc::make_mut(&mut job.spec).begin = Some(now + delay);
        return;
    }
    job.phase = Phase::Held;
    Arc::make_mut(&mut job.spec).hold.get_or_insert(Box::new(Hold::FailedStarts(why.into())));
    outbox.log(job.reference, now, JobEvent::HeldAfterFailedStarts);
}
