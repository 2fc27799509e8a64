//! Checks that reservations go to the right jobs, for the right resources, at the earliest time.
//!
//! The other checkers take reservations as given. Without this checker, an engine could reserve too
//! much and leave jobs pending, or reserve too little and starve wide jobs.

use std::{collections::BTreeSet, sync::Arc};

use capstan_engine::audit::{Decision, DecisionKind, HoldKind, Snapshot};
use capstan_model::{Job, JobRef, Name, PolicyKind, Timestamp};

use super::{
    Coverage,
    model::{Cluster, Needs, Usage},
    placement,
};

/// Checks one new backfill reservation.
pub(super) fn check_new(
    before: Cluster<'_>,
    after: Cluster<'_>,
    job: JobRef,
    coverage: &mut Coverage,
) {
    let site = before.site;
    let record = before.job(job);
    assert!(before.is_eligible(record), "job {job} has a reservation though it is not eligible");
    assert!(is_within_limits(before, record), "job {job} has a reservation over its limits");

    let usages = before.usages();
    let reserved = new_holds(before, after, job);
    let needs = Needs::of(site, record);
    let hosts = site.usable_hosts(record);
    let start = reserved[0].from;
    assert!(start >= site.now, "the reservation of job {job} is in the past");
    for usage in &reserved {
        assert_eq!((usage.job, usage.from, usage.until), (job, start, needs.end(start)));
    }
    placement::check(site, record, &reserved, &hosts, |location| {
        site.available(location, (start, needs.end(start)), &usages, |_, _| true)
    });

    if is_predictable(before, record) {
        // Resources are freed only when a usage ends, so no other time can be the earliest.
        let times: BTreeSet<Timestamp> =
            usages.iter().map(|usage| usage.until).chain([site.now]).collect();
        for time in times.range(site.now..start) {
            let fits = needs.fits(&hosts, |location| {
                site.available(location, (*time, needs.end(*time)), &usages, |_, _| true)
            });
            assert!(!fits, "job {job} is reserved for {start:?}, and would fit at {time:?}");
        }
    }
    if reserved.iter().any(|usage| usage.location.is_none()) {
        coverage.note("backfill reserves a licence");
    }
    if !reserved_jobs(before).is_empty() {
        coverage.note("backfill makes a second reservation");
    }
}

/// Checks that a decision disregards only the job's own reservations and those of jobs behind it.
///
/// The other checkers show that a decision delays none of the remaining reservations. Together, that
/// keeps every promise from all jobs but those of higher priority.
pub(super) fn check_passed_over(before: Cluster<'_>, decision: &Decision, coverage: &mut Coverage) {
    let site = before.site;
    let job = before.job(decision.job);
    let queue = site.queue_of(job).unwrap();
    for hold in decision.passed_over.iter().filter(|hold| hold.job.id != decision.job.id) {
        let mut reserved = before.job(hold.job).clone();
        Arc::make_mut(&mut reserved.request).queue = hold.queue.clone().unwrap();
        let other = site.queue_of(&reserved).unwrap();
        let is_same_queue = queue.name == other.name;
        // A round that has passed a job without renewing its reservation drops that reservation.
        let is_left_over = is_same_queue && decision.kind == DecisionKind::Reserve;
        let is_behind = other.priority < queue.priority
            || (is_same_queue && !queue.shares.is_empty())
            || (other.priority == queue.priority
                && before.state.position(job) < before.state.position(&reserved));
        assert!(is_behind || is_left_over, "job {} disregards {hold:?}", decision.job);
        if is_behind && decision.kind != DecisionKind::Reserve {
            coverage.note("a job starts ahead of a standing reservation");
        }
    }
}

/// Returns the holds that a decision has added, and asserts that it changed no other hold.
fn new_holds(before: Cluster<'_>, after: Cluster<'_>, job: JobRef) -> Vec<Usage> {
    let mut holds = after.state.holds.clone();
    for old in &before.state.holds {
        match holds.iter().position(|hold| hold == old) {
            Some(position) => _ = holds.remove(position),
            // Another of the job's queues has found it an earlier start.
            None if old.job == job
                && old.queue.as_ref() != Some(&before.job(job).request.queue) => {}
            None => panic!("a new reservation has changed {old:?}"),
        }
    }
    holds.iter().map(|hold| after.usage_of_hold(hold)).collect()
}

/// Checks that every blocked job that comes before `job` has its reservation by the time that `job`
/// has its turn, as far as its queue's `backfill: N` reaches. `at_start` is the state in which the
/// pass began: a job that became eligible since then may have missed its turn.
pub(super) fn check_earlier_jobs(at_start: &Snapshot, before: Cluster<'_>, job: JobRef) {
    let site = before.site;
    let reserved = reserved_jobs(before);
    let at_start = Cluster { site, state: at_start };
    for earlier in before.state.jobs.iter().filter(|other| before.is_before(other, before.job(job)))
    {
        let queue = site.queue_of(earlier).unwrap();
        let is_pending = |cluster: Cluster<'_>| {
            cluster.find(earlier.reference).is_some_and(|record| {
                cluster.is_eligible(record) && cluster.exceeded_limits(record, &[]).is_empty()
            })
        };
        // Whether a later job begins within the window is left to the scenarios.
        let owed = if queue.backfill_window.is_some() { 1 } else { queue.backfill };
        let served = reserved.iter().filter(|other| other.is_in_queue(&queue.name)).count();
        if served >= owed as usize
            || reserved.iter().any(|other| other.reference == earlier.reference)
            || !is_predictable(before, earlier)
            || !is_pending(before)
            || !is_pending(at_start)
            || !is_within_limits(before, earlier)
        {
            continue;
        }
        let could_ever_start = Needs::of(site, earlier)
            .fits(&site.usable_hosts(earlier), |location| site.capacity(location));
        assert!(
            !could_ever_start,
            "job {job} has its turn, and the earlier job {} has no reservation",
            earlier.reference
        );
    }
}

/// Checks the reservations that stand when the engine has nothing left to do.
pub(super) fn check_standing(cluster: Cluster<'_>) {
    let site = cluster.site;
    for hold in cluster.state.holds.iter().filter(|hold| hold.kind != HoldKind::Nomination) {
        let job = cluster.find(hold.job).filter(|job| cluster.is_eligible(job));
        let job = job.unwrap_or_else(|| panic!("{hold:?} is for a job that is not waiting"));
        let request = &job.request;
        if let HoldKind::Backfill { from, until } = hold.kind {
            assert_eq!(until, Needs::of(site, job).end(from), "the length of {hold:?}");
        } else {
            let may_reserve = site.queue_of(job).unwrap().reserve_for.is_some();
            assert!(may_reserve && (request.slots > 1 || request.exclusive), "{hold:?} is not due");
            let is_needed = request.exclusive
                || slots_held(cluster, job, |kind| kind == hold.kind) <= request.slots.into();
            assert!(is_needed, "job {} keeps more slots than it needs", hold.job);
        }
    }
    for queue in &site.config.queues {
        let count = count_in_queue(cluster, &queue.name);
        assert!(count <= queue.backfill, "queue {} has {count} reservations", queue.name);
    }
}

/// Returns the job of each backfill reservation. An array is listed once for each reserved element.
fn reserved_jobs<'a>(cluster: Cluster<'a>) -> Vec<&'a Job> {
    let mut jobs = Vec::new();
    for job in &cluster.state.jobs {
        let slots = slots_held(cluster, job, |kind| matches!(kind, HoldKind::Backfill { .. }));
        let elements = slots / u64::from(job.request.slots);
        assert!(
            elements <= job.count() && slots.is_multiple_of(job.request.slots.into()),
            "job {} has {slots} slots reserved, which is not what it asks for",
            job.reference
        );
        jobs.extend(std::iter::repeat_n(job, elements as usize));
    }
    jobs
}

fn slots_held(cluster: Cluster<'_>, job: &Job, is_counted: impl Fn(HoldKind) -> bool) -> u64 {
    let holds = cluster.holds_of(job.reference).filter(|hold| is_counted(hold.kind));
    holds.map(|hold| hold.resources.slots).sum()
}

/// How many backfill reservations a queue has made.
fn count_in_queue(cluster: Cluster<'_>, queue: &Name) -> u32 {
    let mut count = 0;
    for job in &cluster.state.jobs {
        let holds =
            cluster.holds_of(job.reference).filter(|hold| hold.queue.as_ref() == Some(queue));
        count += holds.map(|hold| hold.resources.slots).sum::<u64>() / u64::from(job.request.slots);
    }
    count as u32
}

/// Whether the job would be within its limits if every reserved job had started. An array's limit
/// is left out, since its running elements end before the reserved elements take their places.
fn is_within_limits(cluster: Cluster<'_>, job: &Job) -> bool {
    cluster.exceeded_limits(job, &reserved_jobs(cluster)).iter().all(|limit| limit.is_on_array())
}

/// Whether the checker knows all that decides where the job may run.
fn is_predictable(cluster: Cluster<'_>, job: &Job) -> bool {
    Needs::of(cluster.site, job).is_fully_modelled()
        && cluster.site.has_built_in_policy(job, PolicyKind::HostOrder)
}
