//! Keeps preemption from delaying a backfill reservation.
//!
//! Preemption can delay a reservation in two ways. The preemptor itself may still be running when
//! the reservation begins. And a suspended victim ends later than planned, by the preemptor's run.
//! A preemptor has to respect only the reservations of jobs that it could not preempt, and only
//! those that are *promised*: a reservation that waits for a job with no run limit is ignored.

use std::collections::BTreeSet;

use capstan_model::Timestamp;

use super::{rules::may_preempt, victims::Victim};
use crate::{
    cluster::{Cluster, Location, Placement, PreemptAction, Resources},
    scheduler::{
        backfill::{BackfillSchedule, FutureUse, end_if_started},
        candidate::Candidate,
    },
};

/// Checks one candidate's preemptions against the backfill schedule.
pub(super) struct ReservationGuard<'a> {
    cluster: &'a Cluster,
    backfill: &'a BackfillSchedule,
    candidate: &'a Candidate,
    now: Timestamp,
}

impl<'a> ReservationGuard<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        backfill: &'a BackfillSchedule,
        candidate: &'a Candidate,
        now: Timestamp,
    ) -> Self {
        Self { cluster, backfill, candidate, now }
    }

    /// What will be taken at a location when each reservation begins that the candidate must respect.
    fn future_uses(&self, location: Location) -> Vec<FutureUse> {
        let must_respect = |job| !may_preempt(self.cluster, self.candidate, job);
        self.backfill.future_uses(self.cluster, location, must_respect, self.now)
    }

    /// As [`Self::future_uses`], for only the reservations that begin while the candidate would run.
    pub(super) fn future_uses_during_run(&self, location: Location) -> Vec<FutureUse> {
        let mut uses = self.future_uses(location);
        uses.retain(|future| future.at < end_if_started(&self.candidate.request, self.now));
        uses
    }

    /// Whether every reservation keeps its resources although suspended victims end later. The
    /// candidate's own placement is counted too, unless that is still empty.
    pub(super) fn allows(&self, victims: &[&Victim<'_>], placement: &Placement) -> bool {
        let is_suspended = |victim: &&Victim<'_>| victim.action == PreemptAction::Suspend;
        let suspended: Vec<_> = victims.iter().copied().filter(is_suspended).collect();
        let holdings = suspended.iter().flat_map(|victim| &victim.holds);
        let locations: BTreeSet<_> = holdings.map(|(location, _)| *location).collect();
        for location in locations {
            for future in self.future_uses(location) {
                let added = self.added_use(location, future.at, &suspended, placement);
                if !available_then(self.cluster, location, &future, victims).can_hold(&added) {
                    return false;
                }
            }
        }
        true
    }

    /// What the preemption adds to a location's use at `time`: the suspended victims that would have
    /// ended by then and now will not have, and the candidate if it is still running.
    fn added_use(
        &self,
        location: Location,
        time: Timestamp,
        suspended: &[&Victim<'_>],
        placement: &Placement,
    ) -> Resources {
        let request = &*self.candidate.request;
        let mut added = Resources::default();
        for victim in suspended {
            let delayed_end = end_if_started(request, victim.expected_end);
            if (victim.expected_end..delayed_end).contains(&time) {
                for held in victim.held_at(location) {
                    added.add(held);
                }
            }
        }
        if placement.is_empty() || time >= end_if_started(request, self.now) {
            return added;
        }
        if location == Location::Pool {
            added.add(&Resources::pooled(&request.pooled));
        }
        for (id, allocation) in placement {
            if location == Location::Host(*id) {
                added.add(&Resources::of_allocation(allocation, request.is_exclusive()));
            }
        }
        added
    }
}

/// What will be available at a location when a reservation begins, given that the victims which are
/// requeued or cancelled will have gone by then.
pub(super) fn available_then(
    cluster: &Cluster,
    location: Location,
    future: &FutureUse,
    victims: &[&Victim<'_>],
) -> Resources {
    let mut taken = future.taken.clone();
    for victim in victims {
        // A victim that was to end by then anyway is not in `taken`.
        if victim.action != PreemptAction::Suspend && victim.expected_end > future.at {
            for held in victim.held_at(location) {
                taken.subtract(held);
            }
        }
    }
    cluster.hosts().resources_at(location).total().available_after(&taken)
}
