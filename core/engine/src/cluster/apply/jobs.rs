//! The transitions that start, suspend, resume and end jobs.

use std::{sync::Arc, time::Duration};

use capstan_model::{HostAllocation, Job, JobEvent, JobRef, Phase, Run, StopCause, Timestamp};

use super::{Change, index};
use crate::cluster::{
    HostRelease, Placement, PreemptAction, ResolvedRequest, queues::RecentStart, run_limits,
};

/// Changes a running job, and tells its hosts.
pub(super) fn update_running(change: &mut Change<'_>, job: JobRef, update: impl FnOnce(&mut Run)) {
    let Some(mut job) = index::take(change, job) else { return };
    if let Phase::Running(run) = &mut job.phase {
        update(run);
    }
    change.outbox.send_desired_state(job.reference);
    index::put(change, job);
}

/// Takes out a pending record, and splits its first element from the rest of its array, if any.
fn take_first_element(change: &mut Change<'_>, job: JobRef) -> Option<(Job, Option<Job>)> {
    let mut first = index::take(change, job)?;
    let other_indices = std::mem::take(&mut first.rest);
    let rest = first.with_indices(other_indices);
    Some((first, rest))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StartKind {
    Regular,
    /// The job shares its slots, and waits for its time slice.
    Shared,
    /// A trial run of this length.
    Trial(Duration),
}

pub(super) fn start(
    change: &mut Change<'_>,
    job: JobRef,
    request: &ResolvedRequest,
    placement: Placement,
    kind: StartKind,
) {
    let Some((mut job, rest)) = take_first_element(change, job) else { return };
    let Change { cluster, outbox, now, .. } = change;
    job.request = request.asked.clone();
    let mut allocations = Vec::with_capacity(placement.len());
    for (id, allocation) in placement {
        let host = &cluster.hosts[id];
        let supervisor = host.agent.supervisor.unwrap_or(0);
        allocations.push(HostAllocation { host: host.name().clone(), supervisor, ..allocation });
    }
    job.attempts += 1;
    outbox.launch(job.attempt(), 0..allocations.len());

    let mut run = Run {
        started: *now,
        limits: run_limits(cluster, &job, request, &allocations),
        allocations,
        pooled: request.pooled.clone(),
        ..Run::default()
    };
    run.suspend(*now, |why| why.by_slice = kind == StartKind::Shared);
    if let StartKind::Trial(length) = kind {
        run.trial_until = Some(*now + length);
        Arc::make_mut(&mut job.spec).had_trial = true;
    } else {
        note_wait(change, &job, request, run.started);
    }
    job.phase = Phase::Running(Box::new(run));
    index::put(change, job);
    if let Some(rest) = rest {
        index::put(change, rest);
    }
}

/// Adds the wait of a job that has started for good to its queue's statistics.
pub(super) fn note_wait(
    change: &mut Change<'_>,
    job: &Job,
    request: &ResolvedRequest,
    started: Timestamp,
) {
    let wait = started.since(job.eligible_since);
    change.outbox.note_wait(&job.request.queue, wait);
    if let Some(queue) = request.queue {
        change.cluster.queues[queue]
            .note_start(RecentStart { wait, run_limit: request.run_limit }, change.now);
    }
}

pub(super) fn nominate(
    change: &mut Change<'_>,
    job: JobRef,
    request: &ResolvedRequest,
    placement: Placement,
) {
    let Some((mut first, rest)) = take_first_element(change, job) else { return };
    first.request = request.asked.clone();
    index::put_nominated(change, first, placement);
    if let Some(rest) = rest {
        index::put(change, rest);
    }
}

pub(super) fn preempt(
    change: &mut Change<'_>,
    victim: JobRef,
    preemptor: JobRef,
    action: PreemptAction,
    grace: Duration,
) {
    let now = change.now;
    let cause = match action {
        PreemptAction::Requeue => StopCause::Preempted(preemptor),
        PreemptAction::Cancel => StopCause::Displaced(preemptor),
        PreemptAction::Suspend => {
            change.outbox.log(victim, now, JobEvent::SuspendedForJob(preemptor));
            update_running(change, victim, |run| {
                run.suspend(now, |why| why.by_job = Some(preemptor));
            });
            return;
        }
    };
    update_running(change, victim, |run| {
        run.stopping = Some(cause);
        run.grace = grace;
    });
}

pub(super) fn return_slots(change: &mut Change<'_>, job: JobRef) {
    let now = change.now;
    let was_victim =
        change.cluster.jobs.run(job).is_some_and(|run| run.suspension.by_job.is_some());
    if was_victim {
        change.outbox.log(job, now, JobEvent::SlotsReturned);
    }
    update_running(change, job, |run| {
        run.suspend(now, |why| {
            why.by_job = None;
            why.by_slice = false;
        });
    });
}

/// Notes that a job has left one of its hosts. Its resources are freed only when it has left all.
pub(super) fn release_host(change: &mut Change<'_>, job: JobRef, release: &HostRelease) {
    let Some(active) = change.cluster.jobs.get_mut(job) else { return };
    if active.released_hosts == 0 {
        // The first release makes the job a terminating one, which the indexes must follow.
        return update_running(change, job, |run| release.record_in(run));
    }
    // Later releases change nothing that is indexed. Indexing the job again for each of them would
    // make the end of a wide job quadratic in its hosts.
    let Phase::Running(run) = &mut active.job.phase else { return };
    if run.cause.is_none() && release.outcome.cause.is_some() {
        change.outbox.send_desired_state(job);
    }
    release.record_in(run);
    active.released_hosts += 1;
    change.outbox.store_job(&active.job);
}

pub(super) fn end_attempt(
    change: &mut Change<'_>,
    job: Job,
    refund: Option<Duration>,
    run_time: Option<Duration>,
) {
    let Some(old) = index::take(change, job.reference) else { return };
    let request = change.cluster.resolve(&old.request);
    let trial = old.run().filter(|run| run.trial_until.is_some());
    if let Some(run) = trial
        && run_time.is_some()
    {
        note_wait(change, &old, &request, run.started);
    }
    let usage = &mut change.cluster.usage;
    if trial.is_some() {
        // Nothing has been charged so far. A trial run that is thrown away costs nothing.
        usage.charge(&request, run_time.unwrap_or_default(), change.now, change.outbox);
    } else if let Some(span) = refund {
        usage.refund(&request, span, change.now, change.outbox);
    }
    if let Some(run_time) = run_time {
        usage.note_run(&request, run_time, change.now, change.outbox);
    }
    index::put(change, job);
}
