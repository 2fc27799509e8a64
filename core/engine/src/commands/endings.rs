//! What becomes of a job when an attempt is over: it ends, or it goes back to its queue.

use std::{sync::Arc, time::Duration};

use capstan_model::{
    Attempt, End, EndCause, Job, JobEvent, Outcome, Phase, Record, Run, StopCause, Timestamp,
};

use super::failed_starts::{self, HostVerdict};
use crate::{
    cluster::{Cluster, HostRelease, Transition},
    ids::HostId,
    outbox::{Order, Outbox},
};

/// A job whose pre-execution command fails is tried again until it has had this many starts.
const MAX_PRE_EXEC_STARTS: u32 = 5;

/// Takes in that an attempt's last process on one host is gone. A report about an attempt that
/// should not be there changes nothing.
pub(crate) fn leave_host(
    cluster: &Cluster,
    outbox: &mut Outbox,
    host: HostId,
    attempt: Attempt,
    outcome: Outcome,
    now: Timestamp,
) -> Vec<Transition> {
    let name = cluster.hosts()[host].name();
    outbox.send(name, Order::Forget(attempt));
    let mut transitions = Vec::new();
    let Some(allocation) = cluster.allocation_on(attempt, host) else { return transitions };

    let mut is_declined =
        matches!(outcome.cause, Some(EndCause::Declined(_) | EndCause::Postponed(_)));
    if let Some(EndCause::HostFailed(why)) = &outcome.cause {
        match failed_starts::judge_host(cluster, name, attempt.job, why) {
            HostVerdict::Close(transition) => transitions.push(*transition),
            HostVerdict::AlreadyClosed => {}
            HostVerdict::StaysOpen => is_declined = true,
        }
    }
    let release = HostRelease { allocation, outcome, is_declined };

    let active = cluster.jobs().at(attempt.job);
    let hosts = active.job.run().map_or(0, |run| run.allocations.len());
    if active.released_hosts as usize + 1 < hosts {
        transitions.push(Transition::HostReleased { job: attempt.job, release });
        return transitions;
    }
    let mut job = active.job.clone();
    let Phase::Running(run) = &mut job.phase else { return transitions };
    release.record_in(run);
    // The job may have ended while the controller was down.
    let ago = release.outcome.ago.min(now.since(run.started));
    let ended_at = Timestamp(now.0 - ago.as_millis() as u64);
    transitions.extend(end_attempt(cluster, outbox, job, ended_at, now));
    transitions
}

/// Ends or requeues a running job that left its last host at `ended_at`.
pub(super) fn end_attempt(
    cluster: &Cluster,
    outbox: &mut Outbox,
    mut job: Job,
    ended_at: Timestamp,
    now: Timestamp,
) -> Option<Transition> {
    let Phase::Running(run) = std::mem::replace(&mut job.phase, Phase::Pending) else {
        return None;
    };
    let never_ran = run.cause.as_ref().and_then(failed_starts::reason).is_some();
    if !never_ran {
        failed_starts::reset(&mut job);
    }
    // Usage has accrued up to now, though the job stopped running earlier, or never began to. A
    // suspended job has not been charged for that time.
    let mut refund = None;
    if run.paused_since.is_none() {
        let idle = now.since(if never_ran { run.started } else { ended_at });
        refund = Some(idle.min(run.run_time(now) + run.setup));
    }

    let cause = final_cause(&run);
    let is_requeued = runs_again(&job, &run, &cause) && !job.spec.interactive;
    let run_time = (!is_requeued).then(|| run.run_time(ended_at));
    let end = End { at: ended_at, exit: run.exit, used: run.used, cause, run: Some(*run) };
    if is_requeued {
        requeue(cluster, outbox, &mut job, end, now);
    } else {
        if job.spec.had_trial && job.attempts == 1 {
            Arc::make_mut(&mut job.spec).had_trial = false;
        }
        job.phase = Phase::Ended(Box::new(end));
    }
    Some(Transition::EndAttempt { job, refund, run_time })
}

/// Chooses between the cause that the hosts gave and the controller's own reason to stop the job.
fn final_cause(run: &Run) -> EndCause {
    let Some(stop) = &run.stopping else {
        return run.cause.clone().unwrap_or(EndCause::Finished);
    };
    match (&run.cause, stop) {
        // Whoever asked for a requeue wants another run, even if this one came to its own end.
        (None, _) | (_, StopCause::Requeued(..)) => EndCause::Stopped(stop.clone()),
        // These causes could run the job again, which must not undo a kill.
        (
            Some(
                EndCause::Lost(_)
                | EndCause::HostFailed(_)
                | EndCause::Declined(_)
                | EndCause::Postponed(_)
                | EndCause::PreExecFailed(_),
            ),
            _,
        ) => EndCause::Stopped(stop.clone()),
        (Some(cause), _) => cause.clone(),
    }
}

fn runs_again(job: &Job, run: &Run, cause: &EndCause) -> bool {
    match cause {
        EndCause::Stopped(stop) => stop.requeues(),
        // Only a rerunnable job has a lease.
        EndCause::Lost(_) => run.limits.lease.is_some(),
        EndCause::HostFailed(_) | EndCause::Declined(_) | EndCause::Postponed(_) => true,
        EndCause::PreExecFailed(_) => job.attempts < MAX_PRE_EXEC_STARTS,
        _ => false,
    }
}

/// Readies a job's record for another attempt. A job that was preempted, or failed by its host,
/// keeps its age, and so its place in the order.
fn requeue(cluster: &Cluster, outbox: &mut Outbox, job: &mut Job, end: End, now: Timestamp) {
    let Some(run) = &end.run else { return };
    // The record is about to lose this attempt, so the job's history keeps it.
    outbox.log(job.reference, run.started, JobEvent::start_of(run));
    outbox.log(job.reference, end.at, JobEvent::ReturnedToQueue(Box::new(end.clone())));
    let mut recorded = end.clone();
    // This cause is what tells a bill that the attempt was free.
    if run.trial_until.is_some() && !matches!(end.cause, EndCause::Stopped(StopCause::TrialOver(_)))
    {
        recorded.cause = EndCause::Stopped(StopCause::TrialOver(None));
    }
    let phase = Phase::Ended(Box::new(recorded));
    outbox.store(Record::Attempt(Job { phase, place: None, ..job.clone() }));
    match end.cause {
        EndCause::Stopped(StopCause::Requeued(_, is_held)) => {
            job.phase = if is_held { Phase::Held } else { Phase::Pending };
            job.eligible_since = now;
        }
        EndCause::PreExecFailed(_) => {
            let delay = Duration::from_secs(4u64.pow(job.attempts - 1));
            Arc::make_mut(&mut job.spec).begin = Some(now + delay);
        }
        _ => {}
    }
    // A job that an administrator had suspended must not run again by losing its host or its slots.
    // Nor must one that its owner stopped during a trial run.
    if job.spec.hold.is_some() || (run.trial_until.is_some() && run.suspension.by_user) {
        job.phase = Phase::Held;
    }
    job.shrink();
    failed_starts::prepare_retry(cluster, outbox, job, run, &end.cause, now);
    if job.spec.begin.is_some() {
        // The clock may have been set back while the job ran.
        Arc::make_mut(&mut job.spec).requeued = Some(now.max(run.started));
    }
}
