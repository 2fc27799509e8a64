//! Checks trial runs.
//!
//! A trial run must take nothing from regular scheduling. So every other checker is given a state in
//! which the job is still pending, and would catch a start that a trial run had put off.

use capstan_engine::audit::Snapshot;
use capstan_model::{Job, JobRef, Phase, StopCause};

use super::{
    Coverage,
    model::{Cluster, Needs, UsageKind},
    placement,
};

/// Returns the state as regular scheduling sees it. A job that has left the line counts as held.
pub(super) fn without_trials(state: &Snapshot) -> Snapshot {
    let mut regular = state.clone();
    for job in regular.jobs.iter_mut().filter(|job| job.is_on_trial()) {
        let is_in_line = state.position(job).is_some();
        job.phase = if is_in_line { Phase::Pending } else { Phase::Held };
    }
    regular
}

/// Whether a job may have to wait for the end of a trial run of its own, or of a job like it.
pub(super) fn waits_for_a_trial(state: &Snapshot, job: &Job) -> bool {
    state.jobs.iter().any(|other| {
        other.is_on_trial()
            && other.run().is_some_and(|run| run.is_terminating())
            && other.request.owner == job.request.owner
            && other.request.slots == job.request.slots
    })
}

/// Checks the start of a trial run. Both states have the trial runs in them.
pub(super) fn check_start(
    before: Cluster<'_>,
    after: Cluster<'_>,
    job: JobRef,
    coverage: &mut Coverage,
) {
    let site = before.site;
    let record = before.job(job);
    let queue = site.queue_of(record).unwrap();
    assert!(before.is_eligible(record), "job {job} has a trial run though it is not eligible");
    assert_eq!(record.attempts, 0, "job {job} has a trial run though it has run before");
    let run = after.job(job).run().unwrap();
    assert!(run.limits.lease.is_some(), "job {job} has a trial run though it is not rerunnable");
    assert_eq!(run.trial_until, queue.trial_run.map(|length| site.now + length));

    // Trial runs that have been told to stop hold their resources, and count against no limit.
    let mut counted = before.state.clone();
    counted.jobs.retain(|other| !other.is_on_trial() || !other.run().unwrap().is_terminating());
    let exceeded = Cluster { site, state: &counted }.exceeded_limits(record, &[]);
    assert!(exceeded.is_empty(), "job {job} has a trial run over its limits: {exceeded:?}");

    let usages = before.usages();
    placement::check(
        site,
        record,
        &after.allocation(job),
        &site.usable_hosts(record),
        |location| {
            site.available(location, (site.now, site.now), &usages, |usage, _| {
                usage.kind != UsageKind::Backfill
            })
        },
    );
    coverage.note("a job has a trial run");
}

/// Checks that a trial run which becomes a regular one delays no reservation for the rest of its run.
/// `before` is without trial runs.
pub(super) fn check_kept(
    before: Cluster<'_>,
    after: Cluster<'_>,
    job: JobRef,
    coverage: &mut Coverage,
) {
    let site = before.site;
    let record = before.job(job);
    let end = Needs::of(site, record).end(after.job(job).run().unwrap().started);
    let usages = before.usages();
    placement::check(
        site,
        record,
        &after.allocation(job),
        &site.usable_hosts(record),
        |location| site.available(location, (site.now, end), &usages, |_, _| true),
    );
    coverage.note("a trial run becomes a regular run");
}

/// Checks that no trial run outlasts its time.
pub(super) fn check_at_rest(cluster: Cluster<'_>, coverage: &mut Coverage) {
    for job in cluster.state.jobs.iter().filter(|job| job.is_on_trial()) {
        let run = job.run().unwrap();
        assert!(
            run.is_terminating() || run.trial_until > Some(cluster.site.now),
            "job {}",
            job.reference
        );
        if let Some(StopCause::TrialOver(Some(_))) = run.stopping {
            coverage.note("a trial run gives way");
        }
    }
}
