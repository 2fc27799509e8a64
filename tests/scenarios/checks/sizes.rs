//! Checks the size at which a job with a range of sizes starts, and that it waits at its smallest.

use std::sync::Arc;

use capstan_engine::audit::Decision;
use capstan_model::{Job, PolicyKind};

use super::{
    Coverage,
    model::{Cluster, Needs, UsageKind},
    placement,
};

fn at_size(job: &Job, nth: u32) -> Job {
    Job { request: Arc::new(job.request.at_size(nth)), ..job.clone() }
}

pub(super) fn check_waiting(cluster: Cluster<'_>) {
    for job in cluster.state.jobs.iter().filter(|job| job.run().is_none()) {
        assert_eq!(*job.request, job.request.at_size(0), "job {} has grown", job.reference);
    }
}

/// Checks that a job which starts in free resources has a size within its range and its limits, has
/// grown into no reservation, and could not have had the next size.
pub(super) fn check_start(
    before: Cluster<'_>,
    after: Cluster<'_>,
    decision: &Decision,
    coverage: &mut Coverage,
) {
    let site = before.site;
    let job = decision.job;
    let waiting = before.job(job);
    if waiting.request.range.is_none() {
        return;
    }
    let largest = waiting.request.largest_size_within(u32::MAX, u32::MAX);
    let real = &after.job(job).request;
    let nth = (0..=largest).find(|nth| {
        let sized = waiting.request.at_size(*nth);
        (sized.slots, sized.requirement.span) == (real.slots, real.requirement.span)
    });
    let nth = nth.unwrap_or_else(|| panic!("job {job} starts at a size outside its range"));
    let started = Job { request: real.clone(), ..waiting.clone() };
    let exceeded = before.exceeded_limits(&started, &[]);
    assert!(exceeded.is_empty(), "job {job} grows over its limits: {exceeded:?}");

    let mut usages = before.usages();
    let of_others = decision.passed_over.iter().filter(|hold| hold.job.id != job.id);
    usages.extend(of_others.map(|hold| before.usage_of_hold(hold)));
    let run = (site.now, Needs::of(site, &started).end(site.now));
    let available = |location: &_| site.available(location, run, &usages, |_, _| true);
    let hosts = site.usable_hosts(&started);
    if nth > 0 {
        placement::check(site, &started, &after.allocation(job), &hosts, available);
        coverage.note("a job grows");
    }

    // The model does not know what reserved jobs need of the limits.
    if nth == largest || usages.iter().any(|usage| usage.kind == UsageKind::Backfill) {
        return;
    }
    let larger = at_size(&started, nth + 1);
    let needs = Needs::of(site, &larger);
    if !needs.is_fully_modelled() || !site.has_built_in_policy(&larger, PolicyKind::HostOrder) {
        return;
    }
    let fits = needs.fits(&hosts, available);
    let is_within_limits = before.exceeded_limits(&larger, &[]).is_empty();
    assert!(!(fits && is_within_limits), "job {job} starts smaller than it could");
    coverage.note(if fits { "a limit keeps a job small" } else { "a job takes all that is free" });
}
