//! One job that wants to preempt: which hosts and victims are open to it, and what each location
//! would have for it.
//!
//! Preemption can delay a backfill reservation in two ways. The preemptor itself may still be running
//! when the reservation begins. And a suspended victim ends later than planned, by the preemptor's run.
//! A preemptor has to respect only the reservations of jobs that it could not preempt, and only those
//! that are *promised*: a reservation that waits for a job with no run limit is ignored.

use std::{cell::Cell, collections::BTreeSet};

use capstan_model::{JobRef, Name, Timestamp};

use super::{
    preemptable::{Preemptable, Victim},
    rules::{labels_preempted_by, may_preempt},
};
use crate::{
    cluster::{Cluster, HoldKind, Location, Placement, PreemptAction, Queue, Resources},
    ids::HostId,
    placement::is_usable,
    scheduler::{
        availability::{Availability, FutureUse, expected_end},
        backfill::BackfillHold,
        candidate::Candidate,
        handover::is_departing,
    },
};

/// What is taken at one location, as a preemptor sees it.
pub(super) struct Occupancy {
    location: Location,
    taken: Resources,
    /// What will be taken when each reservation begins that the preemptor would overlap.
    future_uses: Vec<FutureUse>,
}

pub(super) struct Preemptor<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) candidate: &'a Candidate,
    pub(super) now: Timestamp,
    availability: Availability<'a>,
    preemptable: &'a Preemptable,
    labels: Vec<&'a Name>,
    /// The queues of the preemptor's own priority that could preempt it in turn. It keeps off their
    /// hosts, or two jobs that each span both queues' hosts would preempt each other for ever.
    rivals: Vec<&'a Queue>,
    has_met_reservation: Cell<bool>,
}

impl<'a> Preemptor<'a> {
    pub(super) fn new(
        availability: Availability<'a>,
        preemptable: &'a Preemptable,
        candidate: &'a Candidate,
    ) -> Self {
        let Availability { cluster, now, .. } = availability;
        let own = &cluster.queue(candidate.queue).config;
        let is_rival = |queue: &&Queue| {
            queue.config.priority == own.priority && queue.config.preempts.contains(&own.name)
        };
        Self {
            cluster,
            candidate,
            now,
            availability,
            preemptable,
            labels: labels_preempted_by(cluster, &candidate.request),
            rivals: cluster.queues().values().filter(is_rival).collect(),
            has_met_reservation: Cell::new(false),
        }
    }

    /// Whether a reservation has been in the way. The order may change, and then it no longer is.
    pub(super) fn has_met_reservation(&self) -> bool {
        self.has_met_reservation.get()
    }

    pub(super) fn may_use(&self, id: HostId) -> bool {
        is_usable(self.cluster, &self.candidate.request, id)
            && !self.rivals.iter().any(|rival| rival.owned_hosts.contains(id))
    }

    pub(super) fn owns(&self, id: HostId) -> bool {
        self.cluster.queue(self.candidate.queue).owned_hosts.contains(id)
    }

    /// The running jobs that the rules let the preemptor preempt, wherever they run.
    pub(super) fn victims(&self) -> impl Iterator<Item = &Victim> {
        self.preemptable.with_labels(&self.labels)
    }

    pub(super) fn victim(&self, job: JobRef) -> Option<&'a Victim> {
        self.preemptable.get(&self.labels, job)
    }

    fn may_take_from(&self, job: JobRef) -> bool {
        self.cluster
            .jobs()
            .get(job)
            .is_some_and(|other| may_preempt(self.cluster, &self.labels, job, other.request))
    }

    /// Whether anything could be had that a start in free resources could not: from a victim, from a
    /// job that is leaving, or of the slots that are kept for a job.
    pub(super) fn has_something_to_take(&self) -> bool {
        let state = self.cluster.preemption();
        self.victims().next().is_some()
            || self
                .cluster
                .slot_reservations()
                .any(|reservation| self.may_take_from(reservation.job))
            || state
                .terminating()
                .iter()
                .chain(state.suspended())
                .any(|job| self.may_take_from(*job))
    }

    /// The hosts that may have something for the preemptor with no job preempted.
    pub(super) fn hosts_with_spare(&self) -> BTreeSet<HostId> {
        let cluster = self.cluster;
        let mut hosts = cluster.hosts().open().clone();
        let state = cluster.preemption();
        for run in state
            .terminating()
            .iter()
            .chain(state.suspended())
            .filter_map(|job| cluster.jobs().run(*job))
        {
            hosts.extend(
                run.allocations
                    .iter()
                    .filter_map(|allocation| cluster.hosts().id(&allocation.host)),
            );
        }
        hosts.extend(
            cluster
                .slot_reservations()
                .flat_map(|reservation| &reservation.held)
                .map(|(id, _)| *id),
        );
        hosts
    }

    /// A location as it will be once the jobs that are leaving have left. Idle slots that are only kept
    /// for a preemptable job count as free, since taking them harms no job.
    pub(super) fn occupancy(&self, location: Location) -> Occupancy {
        let resources = self.cluster.hosts().resources_at(location);
        self.cluster.hosts().count_evaluations(1);
        let is_owned = location.host().is_some_and(|id| self.owns(id));
        let mut taken = resources.all_taken();
        for (hold, held) in resources.timeline().holds() {
            match hold.kind {
                HoldKind::Terminating if is_departing(self.cluster, hold.job) => {
                    taken.subtract(held)
                }
                HoldKind::SlotReservation if is_owned && self.may_take_from(hold.job) => {
                    taken.subtract(held)
                }
                HoldKind::Suspended
                    if is_owned
                        && self.cluster.preemption().suspended().contains(&hold.job)
                        && self.may_take_from(hold.job) =>
                {
                    taken.subtract(&held.slots_part());
                }
                _ => {}
            }
        }
        let mut future_uses = self.future_uses(location);
        future_uses.retain(|future| future.at < self.now + self.candidate.request.longest_run());
        Occupancy { location, taken, future_uses }
    }

    /// What a location would have if every job there were preempted that may be.
    pub(super) fn available_at_best(&self, location: Location) -> Resources {
        let mut occupancy = self.occupancy(location);
        for (hold, held) in self.cluster.hosts().resources_at(location).timeline().holds() {
            if let Some(victim) = self.victim(hold.job)
                && (location.host().is_some_and(|id| self.owns(id))
                    || victim.hosts().any(|id| self.owns(id)))
            {
                self.vacate(&mut occupancy, victim, held, Resources::subtract);
            }
        }
        self.available(&occupancy)
    }

    /// Takes out of a location what preempting a victim would free, or with `add` puts that back.
    pub(super) fn vacate(
        &self,
        occupancy: &mut Occupancy,
        victim: &Victim,
        held: &Resources,
        operation: fn(&mut Resources, &Resources),
    ) {
        operation(&mut occupancy.taken, &victim.freed_part(held));
        if victim.action == PreemptAction::Suspend || occupancy.future_uses.is_empty() {
            return;
        }
        // A victim that was to end by a reservation's start anyway is not in what is taken then.
        let end = self.expected_end(victim);
        for future in occupancy.future_uses.iter_mut().filter(|future| future.at < end) {
            operation(&mut future.taken, held);
        }
    }

    /// What a location has for the preemptor's whole run.
    pub(super) fn available(
        &self,
        Occupancy { location, taken, future_uses }: &Occupancy,
    ) -> Resources {
        let total = self.cluster.hosts().resources_at(*location).total();
        let mut available = total.available_after(taken);
        for future in future_uses {
            available = available.intersect(&total.available_after(&future.taken));
        }
        available
    }

    fn expected_end(&self, victim: &Victim) -> Timestamp {
        expected_end(self.cluster, self.cluster.jobs().at(victim.job()).job, self.now)
    }

    /// What will be taken at a location when each reservation begins that the preemptor must respect.
    fn future_uses(&self, location: Location) -> Vec<FutureUse> {
        let must_respect = |hold: &BackfillHold| {
            let reservation = self.availability.schedule.get(hold.job);
            !reservation.is_some_and(|reserved| {
                may_preempt(self.cluster, &self.labels, hold.job, &reserved.request)
            })
        };
        let uses = self.availability.future_uses(location, must_respect);
        if !uses.is_empty() {
            self.has_met_reservation.set(true);
        }
        uses
    }

    /// Whether every reservation keeps its resources although suspended victims end later. The
    /// preemptor's own placement is counted too, unless that is still empty.
    pub(super) fn delays_no_reservation(&self, victims: &[&Victim], placement: &Placement) -> bool {
        if self.availability.schedule.is_empty() {
            return true;
        }
        let request = &*self.candidate.request;
        let run = request.longest_run();
        let suspended = victims.iter().filter(|victim| victim.action == PreemptAction::Suspend);
        let locations: BTreeSet<_> =
            suspended.flat_map(|victim| &victim.holds).map(|(location, _)| *location).collect();
        let own =
            if placement.is_empty() { Vec::new() } else { Location::holdings(request, placement) };
        for location in locations {
            for FutureUse { at, mut taken } in self.future_uses(location) {
                let mut added = Resources::default();
                for victim in victims {
                    let Some((_, held)) = victim.holds.iter().find(|(there, _)| *there == location)
                    else {
                        continue;
                    };
                    let end = self.expected_end(victim);
                    if victim.action != PreemptAction::Suspend && end > at {
                        taken.subtract(held);
                    } else if victim.action == PreemptAction::Suspend
                        && (end..end + run).contains(&at)
                    {
                        added.add(held);
                    }
                }
                for (_, held) in
                    own.iter().filter(|(there, _)| *there == location && at < self.now + run)
                {
                    added.add(held);
                }
                if !self
                    .cluster
                    .hosts()
                    .resources_at(location)
                    .total()
                    .available_after(&taken)
                    .can_hold(&added)
                {
                    return false;
                }
            }
        }
        true
    }
}
