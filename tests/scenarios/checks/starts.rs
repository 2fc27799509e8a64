//! Checks that a job that starts takes only unreserved resources, and delays no reservation.

use capstan_model::{JobRef, Timestamp};

use super::{
    Coverage,
    model::{Cluster, Location, Moment, Needs, Site, Usage, UsageKind, covers},
    placement,
};

/// Checks a start in free resources.
pub(super) fn check_start(
    before: Cluster<'_>,
    after: Cluster<'_>,
    job: JobRef,
    coverage: &mut Coverage,
) {
    let site = before.site;
    let record = before.job(job);
    assert!(before.is_eligible(record), "job {job} starts though it is not eligible");
    // A job with a range of sizes has its real size only once it has started.
    let record = after.job(job);
    let usages = before.usages();
    let allocation = after.allocation(job);
    let needs = Needs::of(site, record);
    // A job that has to wait for trial runs to leave is nominated.
    if let Some(run) = after.job(job).run() {
        assert_eq!(run.limits.run, needs.run_limit(), "job {job}'s run limit");
    }
    let run = (site.now, needs.end(site.now));
    placement::check(site, record, &allocation, &site.usable_hosts(record), |location| {
        site.available(location, run, &usages, |_, _| true)
    });
    let is_reserved = |location: &Location| {
        usages.iter().any(|usage| usage.kind == UsageKind::Backfill && usage.location == *location)
    };
    if allocation.iter().any(|usage| is_reserved(&usage.location)) {
        coverage.note("a job is backfilled beside a reservation");
    }
}

/// Checks a start in shared slots. Jobs that take turns can end at any time after their run limits.
/// So neither this job nor the jobs that it shares with may be in a reservation's way at all.
pub(super) fn check_share(
    before: Cluster<'_>,
    after: Cluster<'_>,
    job: JobRef,
    coverage: &mut Coverage,
) {
    let site = before.site;
    let record = before.job(job);
    assert!(before.is_eligible(record), "job {job} starts though it is not eligible");
    let usages = before.usages();
    let allocation = after.allocation(job);
    let is_shared = |usage: &Usage| {
        usage.kind == UsageKind::Slots
            && before.job(usage.job).request.queue == record.request.queue
    };
    placement::check(site, record, &allocation, &site.usable_hosts(record), |location| {
        let is_in_the_way = |usage: &Usage, _: Moment| !is_shared(usage);
        site.available(location, (site.now, site.now), &usages, is_in_the_way)
    });

    let mut sharers = vec![job];
    for usage in usages.iter().filter(|usage| is_shared(usage)) {
        if allocation.iter().any(|own| own.location == usage.location) {
            sharers.push(usage.job);
        }
    }
    let mut delayed = [usages.clone(), allocation].concat();
    for usage in &mut delayed {
        if usage.is_of_run() && sharers.contains(&usage.job) {
            usage.until = Timestamp(u64::MAX);
        }
    }
    check_no_delay(site, job, &usages, &delayed);
    coverage.note("a job shares slots");
}

/// Checks that each backfill reservation that could begin on time in `before` still can in `after`.
/// `after` must begin with the usages of `before`, in the same order.
pub(super) fn check_no_delay(site: &Site, job: JobRef, before: &[Usage], after: &[Usage]) {
    let can_begin = |usages: &[Usage], nth: usize| {
        let Usage { location, from, amounts, .. } = &usages[nth];
        let others = usages[..nth].iter().chain(&usages[nth + 1..]);
        covers(&site.left_at(location, *from, others), amounts)
    };
    for (nth, usage) in before.iter().enumerate() {
        if usage.kind == UsageKind::Backfill && can_begin(before, nth) {
            assert!(can_begin(after, nth), "job {job} delays the reservation {usage:?}");
        }
    }
}
