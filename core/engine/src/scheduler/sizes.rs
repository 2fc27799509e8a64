//! Chooses the size of a job that has a range of sizes.
//!
//! Such a job waits, is reserved for and preempts at its smallest size. Only a start in free
//! resources makes it larger.

use std::sync::Arc;

use super::{
    availability::Availability, backfill::Precedence, candidate::Candidate,
    host_order::HostRanking, summary::RequestSummary,
};
use crate::cluster::{Location, Placement, ResolvedRequest, limits};

/// The largest size, beyond its smallest, at which a job can start now, and its placement.
///
/// This is a binary search, so that a range of thousands costs few placements. It takes for granted
/// that a job which fits would fit with less. That can fail where the hosts share an amount that is
/// fixed for the whole job, and the search may then stop short of the largest size.
pub(super) fn largest(
    availability: Availability<'_>,
    ranking: &HostRanking,
    candidate: &Candidate,
) -> Option<(Arc<ResolvedRequest>, Placement)> {
    let hosts = availability.cluster.hosts();
    let open_slots = u32::try_from(hosts.open_slots()).unwrap_or(u32::MAX);
    let mut at_most =
        candidate.request.asked.largest_size_within(open_slots, hosts.open().len() as u32);
    // The job can do without what it adds, so for that it gives way even to the jobs behind it.
    let sparing =
        Availability { precedence: Precedence::sparing_all(candidate.standing), ..availability };
    let mut found = None;
    let mut fits = 0;
    // The first guess is the upper bound, because that often fits.
    let mut guess = at_most;
    while fits < at_most {
        if let Some(start) = start_at_size(sparing, ranking, candidate, guess) {
            found = Some(start);
            fits = guess;
        } else {
            at_most = guess - 1;
        }
        guess = fits + (at_most - fits).div_ceil(2);
    }
    found
}

fn start_at_size(
    availability: Availability<'_>,
    ranking: &HostRanking,
    candidate: &Candidate,
    nth: u32,
) -> Option<(Arc<ResolvedRequest>, Placement)> {
    let Availability { cluster, schedule, precedence, .. } = availability;
    let request = cluster.resolve(&Arc::new(candidate.request.asked.at_size(nth)));
    // A reserved job would be delayed as surely by a limit that this job used up as by its slots.
    let reserved = |holder| schedule.requests_of(holder, precedence);
    let is_allowed = request.problem.is_none()
        && limits::blocking_limit(cluster, &request, candidate.queue).is_none()
        && limits::is_within_limits_beside(cluster, &request, reserved)
        && availability.pool_allows(&request);
    if !is_allowed {
        return None;
    }
    let summary = RequestSummary::of(&request, false);
    let placement = ranking.find_free(cluster, &request, &summary, |id| {
        availability.for_run(Location::Host(id), request.longest_run())
    })?;
    Some((request, placement))
}
