//! Checks that no job is left pending that could start, either in unreserved resources or by
//! preempting.
//!
//! The engine retries a blocked job only when it believes that something has changed for it. This
//! checker tries every job on every host, every time.

use std::sync::Arc;

use capstan_engine::audit::Snapshot;
use capstan_model::{Job, JobRef, Name, PolicyKind, Request, accounting::PreemptMode};

use super::{
    Coverage,
    model::{Cluster, Needs, Usage, UsageKind},
    trials,
};

/// Checks every eligible job, in each of its queues. `settling_hosts` are left out: their load has just changed, and a
/// queue's thresholds notice a change only at the next tick.
pub(super) fn check(
    cluster: Cluster<'_>,
    with_trials: &Snapshot,
    settling_hosts: &[Name],
    coverage: &mut Coverage,
) {
    let site = cluster.site;
    // The model does not know what a trial run keeps while it cannot be stopped.
    let trials = with_trials.jobs.iter().filter(|job| job.is_on_trial()).filter_map(Job::run);
    if trials.flat_map(|run| &run.allocations).any(|own| !site.is_up(&own.host)) {
        return;
    }
    let usages = cluster.usages();
    let mut in_each_queue = Vec::new();
    for job in cluster.state.jobs.iter().filter(|job| !trials::waits_for_a_trial(with_trials, job))
    {
        for queue in job.queues() {
            let request = Arc::new(Request { queue: queue.clone(), ..(*job.request).clone() });
            in_each_queue.push(Job { request, ..job.clone() });
        }
    }
    for job in in_each_queue.iter().filter(|job| cluster.is_eligible(job)) {
        let needs = Needs::of(site, job);
        if !needs.is_fully_modelled() || !site.has_built_in_policy(job, PolicyKind::HostOrder) {
            continue;
        }
        let mut hosts = site.usable_hosts(job);
        hosts.retain(|host| !settling_hosts.contains(host));
        let run = (site.now, needs.end(site.now));
        let fits_beside = |is_in_the_way: &dyn Fn(&Usage) -> bool| {
            needs.fits(&hosts, |location| {
                site.available(location, run, &usages, |usage, _| is_in_the_way(usage))
            })
        };
        let fits = fits_beside(&|usage| has_precedence(cluster, usage, job));

        let limits = cluster.exceeded_limits(job, &[]);
        if let [only] = &limits[..]
            && fits
        {
            coverage.note(&format!("a job waits for {}", only.name));
        }
        if !limits.is_empty() {
            continue;
        }
        assert!(!fits, "job {} waits, and fits in unreserved resources", job.reference);
        if settling_hosts.is_empty() {
            check_cannot_preempt(cluster, job, &usages);
        }
        for kind in [UsageKind::Backfill, UsageKind::SlotReservation] {
            if fits_beside(&|usage| usage.kind != kind) {
                coverage.note(&format!("a job waits for {kind:?}"));
            }
        }
    }
}

/// Returns whether `job` must leave `usage` alone. A reservation holds back only the jobs that come
/// after the reserved job.
fn has_precedence(cluster: Cluster<'_>, usage: &Usage, job: &Job) -> bool {
    match usage.kind {
        UsageKind::Backfill | UsageKind::SlotReservation => {
            // Slots that are kept for a job in one queue are not its own in another.
            let is_own = usage.job == job.reference
                && (usage.kind == UsageKind::Backfill || job.request.queues.is_empty());
            !is_own && !cluster.is_before(job, cluster.job(usage.job))
        }
        UsageKind::Slots | UsageKind::OtherResources | UsageKind::Nomination => true,
    }
}

fn check_cannot_preempt(cluster: Cluster<'_>, job: &Job, usages: &[Usage]) {
    let site = cluster.site;
    if !site.has_built_in_policy(job, PolicyKind::Preemption) {
        return;
    }
    let is_any_reserved = usages.iter().any(|usage| {
        usage.kind == UsageKind::Backfill
            && has_precedence(cluster, usage, job)
            && cluster.binds_preemptor(job, usage)
    });
    let mut victims: Vec<JobRef> = Vec::new();
    for victim in cluster.state.jobs.iter().filter(|victim| cluster.is_preemptable(job, victim)) {
        let (mode, _) = site.preempt_action(job, victim).unwrap();
        // Suspending a job delays its end, so a reservation may rightly forbid the preemption.
        if mode == PreemptMode::Suspend && is_any_reserved {
            return;
        }
        victims.push(victim.reference);
    }
    assert!(
        victims.is_empty() || !cluster.fits_by_preempting(job, &victims),
        "job {} waits, and would fit by displacing {victims:?}",
        job.reference
    );
}
