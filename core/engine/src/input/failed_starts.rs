//! A job that its host could not start.
//!
//! A broken host must not swallow the queue, so it is closed. A job that no host can start must not
//! close them all, so one submission closes only a few, and the job is then held. An outage that will
//! pass holds nothing: the job tries again later.

use std::{sync::Arc, time::Duration};

use capstan_model::{
    EndCause, Hold, Job, JobEvent, JobId, JobRef, Name, Phase, Run, Switch, Timestamp,
};

use crate::Engine;

/// The most starts that a job fails in a row, and the most hosts that one submission keeps closed.
const MAX_FAILED_STARTS: u8 = 3;
/// How long a postponed job waits, for each attempt that it has had.
const POSTPONEMENT: Duration = Duration::from_secs(20);
const MAX_POSTPONEMENT: Duration = Duration::from_secs(600);

/// The submission that a closed host's comment blames, if the comment is from [`Engine::close_failed_host`].
fn blamed(comment: &str) -> Option<JobId> {
    let (job, _) = comment.strip_prefix("job ")?.split_once(" could not start: ")?;
    Some(job.parse::<JobRef>().ok()?.id)
}

/// The reason that a host gave, if the cause is that it could not start the job.
pub(super) fn failure(cause: &EndCause) -> Option<&str> {
    match cause {
        EndCause::HostFailed(why) | EndCause::Declined(why) | EndCause::Postponed(why) => Some(why),
        _ => None,
    }
}

/// Forgets a job's failed starts, once it has run or is held.
pub(super) fn forget(job: &mut Job) {
    if job.spec.failed_starts > 0 {
        Arc::make_mut(&mut job.spec).failed_starts = 0;
        Arc::make_mut(&mut job.request).avoided_hosts.clear();
    }
}

impl Engine {
    /// Closes a host that has failed, unless the job's submission has closed its share. Says whether it is closed.
    pub(super) fn close_failed_host(&mut self, host: &Name, job: JobRef, why: &str) -> bool {
        if self.switches.contains_key(&(Switch::HostClosed, host.clone())) {
            return true;
        }
        let closed = self.switches.values().filter(|comment| blamed(comment) == Some(job.id));
        if closed.count() >= MAX_FAILED_STARTS.into() {
            return false;
        }
        self.turn(Switch::HostClosed, host, Some(format!("job {job} could not start: {why}")));
        true
    }

    /// Readies a job for another host if its start has failed. One that has had its tries is held or postponed.
    pub(super) fn retry_elsewhere(
        &mut self,
        job: &mut Job,
        run: &Run,
        cause: &EndCause,
        now: Timestamp,
    ) {
        let Some(why) = failure(cause) else { return };
        Arc::make_mut(&mut job.spec).failed_starts += 1;
        Arc::make_mut(&mut job.request).avoided_hosts.extend(run.declined_by.iter().cloned());
        let demand = self.demand(&job.request);
        let has_no_other_host = !run.declined_by.is_empty() && self.shortfall(&demand).is_some();
        if job.spec.failed_starts < MAX_FAILED_STARTS && !has_no_other_host {
            return;
        }
        forget(job);
        if matches!(cause, EndCause::Postponed(_)) {
            let delay = POSTPONEMENT.saturating_mul(job.attempts).min(MAX_POSTPONEMENT);
            Arc::make_mut(&mut job.spec).begin = Some(now + delay);
            return;
        }
        job.phase = Phase::Held;
        Arc::make_mut(&mut job.spec).hold.get_or_insert(Box::new(Hold::FailedStarts(why.into())));
        self.outbox.event(job.reference, now, JobEvent::HeldAfterFailedStarts);
    }
}
