//! Checks a preemption: each victim was preemptable, the preemptor fits, no victim could have been
//! spared, and no reservation is delayed.

use capstan_engine::audit::Snapshot;
use capstan_model::{Job, JobRef, PolicyKind, StopCause, Timestamp, accounting::PreemptMode};

use super::{
    Coverage,
    model::{Cluster, Needs, UsageKind, YEAR},
    placement, starts,
};

pub(super) fn check(before: Cluster<'_>, after: Cluster<'_>, job: JobRef, coverage: &mut Coverage) {
    let site = before.site;
    let preemptor = before.job(job);
    assert!(before.is_eligible(preemptor), "job {job} preempts though it is not eligible");
    let victims = preempted_between(before.state, after.state);
    for victim in &victims {
        let is_preemptable = before.is_preemptable(preemptor, before.job(*victim));
        assert!(is_preemptable, "job {job} may not displace job {victim}");
        let mode = check_action(before, preemptor, after.job(*victim));
        coverage.note(&format!("a victim's mode is {}", mode.name()));
    }

    let usages = before.usages();
    let hosts = site.hosts_for_preemptor(preemptor);
    placement::check(site, preemptor, &after.allocation(job), &hosts, |location| {
        before.available_to_preemptor(preemptor, &victims, location, &usages)
    });
    check_none_could_be_spared(before, preemptor, &victims);
    check_no_delay(before, after, preemptor, &victims);

    if victims.len() > 1 {
        coverage.note("a preemptor needs several victims");
    }
    if usages.iter().any(|usage| usage.kind == UsageKind::Backfill) {
        coverage.note("a job preempts while a reservation stands");
    }
}

/// Returns the jobs that a preemptor has suspended or told to stop between two snapshots.
pub(super) fn preempted_between(before: &Snapshot, after: &Snapshot) -> Vec<JobRef> {
    let mut victims = Vec::new();
    for job in &after.jobs {
        let old = before.jobs.iter().find(|old| old.reference == job.reference).and_then(Job::run);
        let Some(run) = job.run() else { continue };
        let is_suspended = run.suspension.by_job.is_some()
            && run.suspension.by_job != old.and_then(|old| old.suspension.by_job);
        let is_stopped =
            matches!(run.stopping, Some(StopCause::Preempted(_) | StopCause::Displaced(_)))
                && run.stopping.as_ref() != old.and_then(|old| old.stopping.as_ref());
        if is_suspended || is_stopped {
            victims.push(job.reference);
        }
    }
    victims
}

/// Checks that a victim is preempted in the configured mode and grace time, and returns the mode.
fn check_action(before: Cluster<'_>, preemptor: &Job, victim: &Job) -> PreemptMode {
    let (mode, grace) = before.site.preempt_action(preemptor, victim).unwrap();
    let run = victim.run().unwrap();
    let by = preemptor.reference;
    let (suspended_by, stop_cause) = match mode {
        PreemptMode::Suspend => (Some(by), None),
        PreemptMode::Requeue => (None, Some(StopCause::Preempted(by))),
        PreemptMode::Cancel | PreemptMode::Off => (None, Some(StopCause::Displaced(by))),
    };
    let name = victim.reference;
    assert_eq!((run.suspension.by_job, &run.stopping), (suspended_by, &stop_cause), "job {name}");
    if stop_cause.is_some() {
        assert_eq!(run.grace, grace, "the grace time of job {name}");
    }
    mode
}

fn check_none_could_be_spared(before: Cluster<'_>, preemptor: &Job, victims: &[JobRef]) {
    if !Needs::of(before.site, preemptor).is_fully_modelled()
        || !before.site.has_built_in_policy(preemptor, PolicyKind::HostOrder)
    {
        return;
    }
    for spared in victims {
        let others: Vec<_> = victims.iter().copied().filter(|victim| victim != spared).collect();
        assert!(
            !before.fits_by_preempting(preemptor, &others),
            "job {} would fit without displacing job {spared}",
            preemptor.reference
        );
    }
}

/// Checks that the preemption delays no reservation. A suspended victim ends later by the length of
/// the preemptor's run, and any other victim ends now.
fn check_no_delay(before: Cluster<'_>, after: Cluster<'_>, preemptor: &Job, victims: &[JobRef]) {
    let run_limit = Needs::of(before.site, preemptor).run_limit().unwrap_or(YEAR);
    let mut usages = before.usages();
    usages.retain(|usage| {
        usage.kind != UsageKind::Backfill || before.binds_preemptor(preemptor, usage)
    });
    let mut changed = usages.clone();
    for usage in changed.iter_mut().filter(|usage| victims.contains(&usage.job)) {
        let is_suspended = after.job(usage.job).run().unwrap().stopping.is_none();
        usage.until = if is_suspended { usage.until + run_limit } else { Timestamp(0) };
    }
    changed.extend(after.allocation(preemptor.reference));
    starts::check_no_delay(before.site, preemptor.reference, &usages, &changed);
}
