//! Whether a preemptor would fit if some victims left, and a choice of victims from which none can
//! be spared. The choice follows the policy's order, so it need not be the smallest possible.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    reservations::{ReservationGuard, available_then},
    rules::{may_preempt, preemptable_queues},
    victims::{Part, Victim, holdings},
};
use crate::{
    cluster::{Cluster, Location, Placement, Queue, ResolvedRequest, Resources},
    ids::HostId,
    placement::{place_counted, usable_hosts},
    scheduler::{backfill::FutureUse, candidate::Candidate, handover::departing_jobs},
};

/// What is taken at each location.
#[derive(Clone)]
struct Taken(BTreeMap<Location, Resources>);

impl Taken {
    /// Gives back resources. A location that the preemptor cannot use is ignored.
    fn release(&mut self, location: Location, resources: &Resources) {
        if let Some(taken) = self.0.get_mut(&location) {
            taken.subtract(resources);
        }
    }
}

/// A scratch copy of the hosts that a preemptor may use, as they will be once the jobs that are
/// already leaving have left.
pub(super) struct PreemptionTrial<'a> {
    cluster: &'a Cluster,
    request: &'a ResolvedRequest,
    /// The hosts, in the order in which they are offered to the preemptor.
    hosts: Vec<HostId>,
    /// What is taken on those hosts and in the pool.
    taken: Taken,
    /// What will be taken there when each reservation begins that the preemptor would overlap.
    /// Locations with no such reservation are left out, because every trial searches this map once
    /// for each host.
    future_uses: BTreeMap<Location, Vec<FutureUse>>,
}

impl<'a> PreemptionTrial<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        candidate: &'a Candidate,
        guard: &ReservationGuard<'_>,
    ) -> Self {
        let hosts = hosts_without_rivals(cluster, candidate);
        cluster.hosts().count_evaluations(hosts.len());
        let locations = || hosts.iter().copied().map(Location::Host).chain([Location::Pool]);
        let mut future_uses = BTreeMap::new();
        for location in locations() {
            let uses = guard.future_uses_during_run(location);
            if !uses.is_empty() {
                future_uses.insert(location, uses);
            }
        }
        let all_taken = |location| cluster.hosts().resources_at(location).all_taken();
        let mut taken = Taken(locations().map(|at| (at, all_taken(at))).collect());

        for (job, run) in departing_jobs(cluster).filter_map(|job| cluster.jobs().running(job)) {
            for (location, held) in holdings(cluster, job, run, Part::All) {
                taken.release(location, &held);
            }
        }
        for queue in preemptable_queues(cluster, candidate) {
            release_reserved_slots(cluster, candidate, queue, &mut taken);
        }
        Self { cluster, request: &candidate.request, hosts, taken, future_uses }
    }

    pub(super) fn hosts(&self) -> &[HostId] {
        &self.hosts
    }

    /// Narrows the hosts to these, in this order.
    pub(super) fn set_hosts(&mut self, hosts: Vec<HostId>) {
        self.hosts = hosts;
    }

    /// The preemptor's placement if these victims were preempted, or `None` if it would not fit.
    pub(super) fn place_without(&self, victims: &[&Victim<'_>]) -> Option<Placement> {
        let Self { cluster, request, .. } = *self;
        // The copy reads every usable host, however few of them the placement then needs.
        cluster.hosts().count_evaluations(self.taken.0.len());
        let mut taken = self.taken.clone();
        for (location, freed) in victims.iter().flat_map(|victim| &victim.frees) {
            taken.release(*location, freed);
        }
        let available = |location: Location| {
            let total = cluster.hosts().resources_at(location).total();
            let mut available = total.available_after(&taken.0[&location]);
            for future in self.future_uses.get(&location).into_iter().flatten() {
                available =
                    available.intersect(&available_then(cluster, location, future, victims));
            }
            available
        };
        if !available(Location::Pool).has_named(&request.pooled) {
            return None;
        }
        let hosts = self.hosts.iter().map(|id| (*id, available(Location::Host(*id))));
        place_counted(cluster, request, hosts)
    }

    /// Chooses victims from the policy's list, and returns them with the placement that they allow.
    pub(super) fn select_victims<'v, 'c>(
        &self,
        ordered: &[&'v Victim<'c>],
    ) -> Option<(Vec<&'v Victim<'c>>, Placement)> {
        // Take the shortest prefix of the list that lets the preemptor fit.
        let lengths: Vec<_> = (0..=ordered.len()).collect();
        let length = lengths.partition_point(|n| self.place_without(&ordered[..*n]).is_none());
        let mut victims = ordered.get(..length)?.to_vec();

        // A victim on none of the chosen hosts is of no use, unless it frees a licence.
        let placement = self.place_without(&victims)?;
        if self.request.pooled.is_empty() {
            let chosen: BTreeSet<_> = placement.iter().map(|(id, _)| Location::Host(*id)).collect();
            victims.retain(|victim| victim.frees.iter().any(|(at, _)| chosen.contains(at)));
        }

        // Spare each victim that the preemptor fits without, starting with the policy's last choice.
        for nth in (0..victims.len()).rev() {
            let spared = victims.remove(nth);
            if self.place_without(&victims).is_none() {
                victims.insert(nth, spared);
            }
        }
        let placement = self.place_without(&victims)?;
        Some((victims, placement))
    }
}

/// The hosts that a preemptor may use, less those where a queue of its own priority could preempt
/// it in turn. Otherwise two jobs that each span both queues' hosts would preempt each other for ever.
fn hosts_without_rivals(cluster: &Cluster, candidate: &Candidate) -> Vec<HostId> {
    let own = &cluster.queue(candidate.queue).config;
    let is_rival = |queue: &&Queue| {
        queue.config.priority == own.priority && queue.config.preempts.contains(&own.name)
    };
    let rivals: Vec<_> = cluster.queues().values().filter(is_rival).collect();
    let has_no_rival = |id: &HostId| !rivals.iter().any(|rival| rival.owned_hosts.contains(*id));
    usable_hosts(cluster, &candidate.request).filter(has_no_rival).collect()
}

/// Releases the idle slots that are only kept for preemptable jobs of a queue: those that are owed to
/// its suspended jobs, and its slot reservation. A preemptor takes these without harming any job.
fn release_reserved_slots(
    cluster: &Cluster,
    candidate: &Candidate,
    queue: &Queue,
    taken: &mut Taken,
) {
    let owned_hosts = &cluster.queue(candidate.queue).owned_hosts;
    for &suspended in cluster.preemption().suspended().intersection(&queue.running) {
        if !may_preempt(cluster, candidate, suspended) {
            continue;
        }
        let Some((job, run)) = cluster.jobs().running(suspended) else { continue };
        for (location, slots) in holdings(cluster, job, run, Part::Slots) {
            if matches!(location, Location::Host(id) if owned_hosts.contains(id)) {
                taken.release(location, &slots);
            }
        }
    }
    if let Some(reservation) = &queue.slot_reservation
        && may_preempt(cluster, candidate, reservation.job)
    {
        for (id, held) in &reservation.held {
            if owned_hosts.contains(*id) {
                taken.release(Location::Host(*id), held);
            }
        }
    }
}
