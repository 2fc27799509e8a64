//! The ways in which a job whose turn it is may start, in the order in which they are tried.

use std::borrow::Cow;

use capstan_model::Timestamp;

use super::{
    Decision, availability::Availability, backfill::Precedence, candidate::Candidate,
    host_order::HostRanking, pass::Parts, sizes, time_slice, trial_runs,
};
use crate::{
    cluster::{Cluster, Location, Placement},
    policy::Policies,
};

/// Looks for a way to start a job: in free resources, then by preemption, then by time slicing.
/// Unless the job `may_fit`, it is known that free resources will not do.
///
/// A job in a trial run stays where it is if it can. If it can start only elsewhere, its trial run has
/// to end first.
pub(super) fn find(
    parts: &mut Parts<'_>,
    cluster: &Cluster,
    policies: &mut Policies,
    candidate: &Candidate,
    may_fit: bool,
    now: Timestamp,
) -> Option<Decision> {
    let job = candidate.job;
    if !cluster.trials().contains(job) {
        return find_ready_place(parts, cluster, policies, candidate, may_fit, now);
    }
    let run = cluster.jobs().run(job)?;
    if run.is_terminating() {
        parts.pending.retry_at_next_release(candidate.request.class);
        return None;
    }
    let precedence = Precedence::of_start(candidate.standing);
    let availability =
        Availability { cluster, schedule: parts.backfill.schedule(), precedence, now };
    if trial_runs::can_stay(availability, candidate, run) {
        return Some(Decision::KeepTrial { job, request: candidate.request.clone() });
    }
    find_ready_place(parts, cluster, policies, candidate, may_fit, now)?;
    Some(Decision::EndTrial(job))
}

/// As [`find_place`], but with no place that a trial run cannot leave. The job would be nominated
/// for it, give up at once, and find it again.
fn find_ready_place(
    parts: &mut Parts<'_>,
    cluster: &Cluster,
    policies: &mut Policies,
    candidate: &Candidate,
    may_fit: bool,
    now: Timestamp,
) -> Option<Decision> {
    let decision = find_place(parts, cluster, policies, candidate, may_fit, now);
    let class = candidate.request.class;
    if let Some(
        Decision::Start { request, placement, .. } | Decision::Preempt { request, placement, .. },
    ) = &decision
        && trial_runs::would_wait_in_vain(cluster, request, placement)
    {
        parts.pending.retry_at_next_tick(class);
        return None;
    }
    decision
}

fn find_place(
    parts: &mut Parts<'_>,
    cluster: &Cluster,
    policies: &mut Policies,
    candidate: &Candidate,
    may_fit: bool,
    now: Timestamp,
) -> Option<Decision> {
    let Parts { pending, host_rankings, host_changes, backfill, preemption, queues, .. } = parts;
    let job = candidate.job;
    let request = candidate.request.clone();
    let precedence = Precedence::of_start(candidate.standing);
    let availability = Availability { cluster, schedule: backfill.schedule(), precedence, now };
    if may_fit && !cluster.hosts().open().is_empty() && availability.pool_allows(&request) {
        let ranking = host_rankings.for_candidate(cluster, policies, host_changes, candidate, now);
        if let Some(placement) = find_free(availability, ranking, candidate) {
            let larger = sizes::largest(availability, ranking, candidate);
            let (request, placement) = larger.unwrap_or((request, placement));
            return Some(Decision::Start { job, request, placement });
        }
        pending.set_vetoed(request.class, ranking.vetoed().clone());
    }
    if let Some(decision) =
        preemption.plan(availability, policies, pending, host_changes, candidate)
    {
        return Some(decision);
    }
    if !may_fit {
        return None;
    }
    let placement = time_slice::plan(availability, policies, pending, queues, candidate)?;
    Some(Decision::Share { job, request, placement })
}

/// Places a job in resources that nobody holds, and that no job ahead of it has reserved.
fn find_free(
    availability: Availability<'_>,
    ranking: &HostRanking,
    candidate: &Candidate,
) -> Option<Placement> {
    let Candidate { job, request, summary, standing, queue, .. } = candidate;
    let Availability { cluster, schedule, .. } = availability;
    let run = request.longest_run();
    let place_in = |availability: Availability<'_>| {
        ranking.find_free(cluster, request, summary, |id| {
            availability.for_run(Location::Host(id), run)
        })
    };
    let mut placement = place_in(availability)?;

    // A trial run gives way at once, but need not if the job fits as well elsewhere.
    if trial_runs::are_in_the_way(cluster, request, &placement) {
        let beside_trials = |id| {
            let idle = cluster.hosts()[id].resources.available_for_trial();
            idle.intersect(&availability.for_run(Location::Host(id), run))
        };
        let beside_stuck_trials = |id| {
            if trial_runs::has_stuck_trial(cluster, Location::Host(id)) {
                return Cow::Owned(beside_trials(id));
            }
            availability.for_run(Location::Host(id), run)
        };
        placement = ranking
            .find_free(cluster, request, summary, beside_trials)
            .or_else(|| ranking.find_free(cluster, request, summary, beside_stuck_trials))
            .unwrap_or(placement);
    }

    // The jobs behind a reserved job were planned around it. Where it can, it keeps their promises.
    if schedule.get(*job).is_some() && cluster.queue(*queue).config.backfill > 1 {
        let sparing =
            Availability { precedence: Precedence::sparing_all(*standing), ..availability };
        if placement
            .iter()
            .any(|(id, _)| sparing.first_overlapped(Location::Host(*id), run).is_some())
        {
            return place_in(sparing).or(Some(placement));
        }
    }
    Some(placement)
}
