//! Finds the earliest time at which a blocked job fits, for its whole run limit.
//!
//! A job can come to fit only at a moment when something is released. So the search lists those
//! moments for the job's hosts, and tries to place the job at each in turn.

use capstan_model::Timestamp;

use super::{BackfillSchedule, end_if_started, timeline::HostTimeline};
use crate::{
    cluster::{Cluster, Location, Placement, ResolvedRequest, Resources},
    placement::{place_counted, usable_hosts},
    scheduler::pending::PendingJobs,
};

/// The earliest start and placement that run limits and the reservations so far leave for a job.
/// Returns `None` if the job would not fit even when all the hosts that are up had emptied.
pub(crate) fn earliest_start(
    cluster: &Cluster,
    pending: &PendingJobs,
    schedule: &BackfillSchedule,
    request: &ResolvedRequest,
    now: Timestamp,
) -> Option<(Timestamp, Placement)> {
    let mut hosts = Vec::new();
    for id in usable_hosts(cluster, request) {
        if !pending.is_vetoed(request.class, id) {
            hosts.push((id, schedule.timeline(cluster, Location::Host(id), now)));
        }
    }
    let needs_pool = !request.pooled.is_empty();
    let pool = needs_pool.then(|| schedule.timeline(cluster, Location::Pool, now));

    let mut moments = vec![now];
    for timeline in hosts.iter().map(|(_, timeline)| timeline).chain(&pool) {
        moments.extend(timeline.release_times());
    }
    moments.sort();
    moments.dedup();

    let place_in = |available: &dyn Fn(&HostTimeline<'_>) -> Resources| {
        if let Some(pool) = &pool
            && !available(pool).has_named(&request.pooled)
        {
            return None;
        }
        let hosts = hosts.iter().map(|(id, timeline)| (*id, available(timeline)));
        place_counted(cluster, request, hosts)
    };
    // Without reservations, what is available only grows with time. That allows a quick search for
    // the first moment that is worth trying with the reservations counted.
    let too_soon = count_leading(&moments, |at| {
        place_in(&|timeline| timeline.available_ignoring_reservations(*at)).is_none()
    });
    for &start in &moments[too_soon..] {
        let end = end_if_started(request, start);
        if let Some(placement) = place_in(&|timeline| timeline.available_during(start, end)) {
            return Some((start, placement));
        }
    }
    None
}

/// How many items at the front pass a test, given that all passing items come first. The search
/// doubles its range before it halves it, because the answer is usually near the front.
fn count_leading<T>(items: &[T], passes: impl Fn(&T) -> bool) -> usize {
    let mut upper = 1;
    while items.get(upper).is_some_and(&passes) {
        upper *= 2;
    }
    let lower = upper / 2;
    lower + items[lower..upper.min(items.len())].partition_point(passes)
}
