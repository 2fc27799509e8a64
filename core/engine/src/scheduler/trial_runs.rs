//! `trial_run`: a job that backfill has turned down may use idle slots once, for a short time.
//!
//! Backfill goes by run limits, and most jobs end long before theirs. A trial run lets a short job, or
//! one that crashes at its start, end without waiting out the queue. It costs the other jobs nothing:
//! they are scheduled as if it were not there, and it is killed as soon as one needs its place.
//!
//! Trial runs are given out when a pass has no regular start left to make.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
};

use capstan_model::{JobRef, Name, Run, Timestamp};

use super::{
    Decision,
    availability::Availability,
    candidate::Candidate,
    handover::is_departing,
    pass::Parts,
    pending::{PendingJobs, Rank},
    summary::{CapacitySummary, RequestSummary},
};
use crate::{
    cluster::{
        ActiveJob, Cluster, Commitment, Location, Placement, ResolvedRequest, Resources, limits,
    },
    ids::{ClassId, QueueId},
    placement::is_usable,
    policy::Policies,
};

/// An upper bound on what the hosts have for trial runs.
#[derive(Clone, Copy, Default)]
struct Idle {
    capacity: CapacitySummary,
    slots: u64,
}

impl Idle {
    fn of(cluster: &Cluster) -> Self {
        let mut idle = Self::default();
        for &id in cluster.hosts().open() {
            cluster.hosts().count_evaluations(1);
            let available = cluster.hosts()[id].resources.available_for_trial();
            idle.capacity.add(&CapacitySummary::of(&available));
            idle.slots += available.slots;
        }
        idle
    }

    fn may_suit(&self, request: &RequestSummary) -> bool {
        request.has_triable
            && u64::from(request.slots) <= self.slots
            && self.capacity.may_meet(request)
    }
}

/// Goes through the jobs that may have a trial run, in the order of their turns.
#[derive(Default)]
pub(super) struct TrialRuns {
    /// The sub-queues that are left, in order. The first is being gone through.
    sub_queues: VecDeque<(QueueId, Name)>,
    /// The first rank of the last class that has been listed from that sub-queue.
    listed_up_to: Option<Rank>,
    /// The next job of each listed class that may have a trial run.
    listed: BTreeMap<Rank, ClassId>,
    /// The class that has just started a trial run, and whose next job has yet to be listed.
    started: Option<ClassId>,
    idle: Idle,
}

impl TrialRuns {
    pub(super) fn new(cluster: &Cluster, pending: &PendingJobs) -> Self {
        let has_trials = |id: &QueueId| {
            cluster.queue(*id).config.trial_run.is_some() && pending.has_blocked_on_resources(*id)
        };
        let mut queues: Vec<_> = cluster.queues().ids().filter(has_trials).collect();
        if queues.is_empty() {
            return Self::default();
        }
        let mut trials = Self { idle: Idle::of(cluster), ..Self::default() };
        queues.sort_by_key(|id| Reverse(cluster.queue(*id).config.priority));
        for queue in queues {
            let mut last = None;
            while trials.idle.slots > 0
                && let Some(key @ (_, name)) = pending.sub_queue_after(queue, last)
            {
                trials.sub_queues.push_back((queue, name.clone()));
                last = Some(key);
            }
        }
        trials
    }

    /// The next trial run to start.
    pub(super) fn decide(
        &mut self,
        parts: &mut Parts<'_>,
        cluster: &Cluster,
        policies: &mut Policies,
        now: Timestamp,
    ) -> Option<Decision> {
        if let Some(class) = self.started.take() {
            self.listed.extend(parts.pending.first_triable(class).map(|rank| (rank, class)));
        }
        loop {
            let candidate = self.next_candidate(parts.pending)?;
            let Candidate { job, queue, request, summary, .. } = &candidate;
            let length = cluster.queue(*queue).config.trial_run?;
            let is_allowed = limits::blocking_limit(cluster, request, *queue).is_none()
                && limits::is_within_limits_beside(cluster, request, |holder| {
                    requests_of(cluster, cluster.trials().of_holder(holder))
                })
                && cluster.hosts().pool().available_for_trial().has_named(&request.pooled);
            if !is_allowed || !self.idle.may_suit(summary) {
                continue;
            }
            let ranking = parts.host_rankings.for_candidate(
                cluster,
                policies,
                parts.host_changes,
                &candidate,
                now,
            );
            let idle_on = |id| cluster.hosts()[id].resources.available_for_trial();
            let Some(placement) = ranking.find_free(cluster, request, summary, idle_on) else {
                self.idle = Idle::of(cluster);
                continue;
            };
            self.idle.slots -= u64::from(request.slots());
            self.started = Some(request.class);
            return Some(Decision::StartTrial {
                job: *job,
                request: request.clone(),
                placement,
                length,
            });
        }
    }

    fn next_candidate(&mut self, pending: &PendingJobs) -> Option<Candidate> {
        while self.idle.slots > 0 {
            let (queue, name) = self.sub_queues.front()?;
            // A class's first job ranks no later than the first that may have a trial run.
            let next_class = pending.blocked_after(*queue, name, self.listed_up_to, |summary| {
                self.idle.may_suit(summary)
            });
            match (next_class, self.listed.first_key_value()) {
                (Some((first, class)), listed) if listed.is_none_or(|(rank, _)| first < *rank) => {
                    self.listed_up_to = Some(first);
                    self.listed.extend(pending.first_triable(class).map(|rank| (rank, class)));
                }
                (_, Some(_)) => {
                    let (rank, class) = self.listed.pop_first()?;
                    // A job that waits in several queues may have had its trial run in another.
                    if pending.first_triable(class) == Some(rank) {
                        return pending.candidate_at(class, rank);
                    }
                }
                (_, None) => {
                    self.sub_queues.pop_front();
                    self.listed_up_to = None;
                }
            }
        }
        None
    }
}

fn requests_of(
    cluster: &Cluster,
    jobs: impl Iterator<Item = JobRef>,
) -> impl Iterator<Item = &ResolvedRequest> {
    jobs.map(|job| &**cluster.jobs().at(job).request)
}

/// What a run holds at each of its locations.
fn holdings(
    cluster: &Cluster,
    ActiveJob { job, request, .. }: ActiveJob<'_>,
) -> Vec<(Location, Resources)> {
    let allocations = job.run().into_iter().flat_map(|run| &run.allocations);
    let placement: Placement =
        allocations.filter_map(|own| Some((cluster.hosts().id(&own.host)?, own.clone()))).collect();
    Location::holdings(request, &placement)
}

/// Whether a trial run could go on as a regular run where it stands, for the rest of its run limit.
pub(super) fn can_stay(
    availability: Availability<'_>,
    Candidate { job, request, .. }: &Candidate,
    run: &Run,
) -> bool {
    let Availability { cluster, now, .. } = availability;
    let active = cluster.jobs().at(*job);
    let time_left = request.longest_run().saturating_sub(run.run_time(now));
    // The job may have its turn in another queue than the one whose trial run it has.
    request.needs_the_same_resources_as(active.request)
        && holdings(cluster, active).into_iter().all(|(location, held)| {
            cluster.hosts().count_evaluations(1);
            location.host().is_none_or(|id| is_usable(cluster, request, id))
                && availability.for_run(location, time_left).can_hold(&held)
        })
}

/// The trial runs at a location, with what each holds there. Those that have run longest are first.
pub(crate) fn trials_at(cluster: &Cluster, location: Location) -> Vec<(JobRef, &Run, Resources)> {
    let mut trials = Vec::new();
    if cluster.trials().is_empty() {
        return trials;
    }
    match location {
        Location::Host(id) => {
            for (&job, &nth) in
                cluster.hosts()[id].jobs.iter().filter(|(job, _)| cluster.trials().contains(**job))
            {
                let Some((record, run)) = cluster.jobs().running(job) else { continue };
                trials.push((
                    job,
                    run,
                    Resources::of_allocation(&run.allocations[nth], record.request.exclusive),
                ));
            }
        }
        Location::Pool => {
            let licences = &cluster.hosts().pool().taken(Commitment::Trial).named;
            if licences.values().all(|amount| *amount == 0) {
                return trials;
            }
            for (job, run) in
                cluster.trials().jobs().filter_map(|job| Some((job, cluster.jobs().run(job)?)))
            {
                if !run.pooled.is_empty() {
                    trials.push((job, run, Resources::pooled(&run.pooled)));
                }
            }
        }
    }
    trials.sort_by_key(|(_, run, _)| run.started);
    trials
}

/// Whether trial runs are using anything that a job needs for this placement.
pub(crate) fn are_in_the_way(
    cluster: &Cluster,
    request: &ResolvedRequest,
    placement: &Placement,
) -> bool {
    !cluster.trials().is_empty()
        && Location::holdings(request, placement)
            .iter()
            .any(|(location, wanted)| !is_idle(cluster, *location, wanted))
}

fn is_idle(cluster: &Cluster, location: Location, wanted: &Resources) -> bool {
    cluster.hosts().resources_at(location).idle().can_hold(wanted)
}

/// Whether a location has a trial run that cannot give way, because one of its hosts is down.
pub(super) fn has_stuck_trial(cluster: &Cluster, location: Location) -> bool {
    trials_at(cluster, location).iter().any(|(job, ..)| !is_departing(cluster, *job))
}

/// Whether a job with this placement would have to wait for a trial run that cannot give way.
pub(super) fn would_wait_in_vain(
    cluster: &Cluster,
    request: &ResolvedRequest,
    placement: &Placement,
) -> bool {
    !cluster.trials().is_empty()
        && Location::holdings(request, placement).iter().any(|(location, wanted)| {
            !is_idle(cluster, *location, wanted) && has_stuck_trial(cluster, *location)
        })
}

/// The trial runs that no longer fit beside the jobs that have started, or been nominated, at these
/// locations. Those that have run longest are spared. One that is taking its time to end is among them.
pub(crate) fn displaced(
    cluster: &Cluster,
    locations: impl Iterator<Item = Location>,
) -> BTreeSet<JobRef> {
    let mut displaced = BTreeSet::new();
    for location in locations {
        let resources = cluster.hosts().resources_at(location);
        let mut taken = resources.all_taken();
        for (job, run, held) in trials_at(cluster, location) {
            if (run.is_terminating() && run.hurried) || displaced.contains(&job) {
                continue;
            }
            if !run.is_terminating() && resources.total().available_after(&taken).can_hold(&held) {
                taken.add(&held);
            } else {
                displaced.insert(job);
            }
        }
    }
    displaced
}

/// A trial run that must end if a job with this request is to start within its limits.
pub(crate) fn over_limit(cluster: &Cluster, request: &ResolvedRequest) -> Option<JobRef> {
    let trials = cluster.trials();
    if trials.is_empty() {
        return None;
    }
    let holder = limits::exceeded_beside(cluster, request, |holder| {
        requests_of(cluster, trials.of_holder(holder))
    })?;
    trials.of_holder(holder).last()
}
