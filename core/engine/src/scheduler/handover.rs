//! Gives freed resources to the jobs that they are owed to, before any new job can have them.
//!
//! A nominated preemptor starts when its victims have left. A suspended job gets its slots back when
//! the jobs in them have ended. Before every pass, the engine checks those whose hosts have changed.

use std::collections::BTreeSet;

use capstan_model::{HostAllocation, JobRef};

use super::{
    host_changes::{HostChanges, LogPosition},
    trial_runs,
};
use crate::cluster::{Cluster, Commitment, HoldKind, Location, Queue, Resources, Transition};

/// How far the checks have followed the changes to hosts. With `None`, every job is checked.
#[derive(Default)]
pub(super) struct Handover {
    nominated_as_of: Option<LogPosition>,
    suspended_as_of: Option<LogPosition>,
}

impl Handover {
    /// The nominated jobs that may now start, or may have to give up.
    pub(super) fn take_nominated(
        &mut self,
        cluster: &Cluster,
        changes: &HostChanges,
    ) -> BTreeSet<JobRef> {
        let as_of = self.nominated_as_of.replace(changes.end());
        let all = || cluster.preemption().nominations().map(|(job, _)| job);
        if all().next().is_none() {
            return BTreeSet::new();
        }
        match as_of.and_then(|position| changes.since(position)) {
            // A host that is down keeps its victims from leaving their other hosts too.
            Some(changed) if changed.iter().all(|id| cluster.hosts()[*id].is_up()) => {
                let locations = changed.iter().copied().map(Location::Host).chain([Location::Pool]);
                holders(cluster, locations, HoldKind::Nominated)
            }
            _ => all().collect(),
        }
    }

    /// The jobs that have given up their slots and may now have them back, in the order in which they
    /// get them: victims before jobs that wait for a time slice, and then the longest suspended first.
    pub(super) fn take_suspended(
        &mut self,
        cluster: &Cluster,
        changes: &HostChanges,
    ) -> Vec<JobRef> {
        let as_of = self.suspended_as_of.replace(changes.end());
        let suspended = cluster.preemption().suspended();
        let mut jobs: Vec<_> = match as_of.and_then(|position| changes.since(position)) {
            Some(changed) if !suspended.is_empty() => {
                let holders = holders(
                    cluster,
                    changed.iter().copied().map(Location::Host),
                    HoldKind::Suspended,
                );
                holders.into_iter().filter(|job| suspended.contains(job)).collect()
            }
            _ => suspended.iter().copied().collect(),
        };
        jobs.sort_by_key(|job| {
            cluster.jobs().run(*job).map(|run| (run.suspension.by_slice, run.paused_since))
        });
        jobs
    }
}

/// The jobs with a hold of this kind, whose end must be one that moves, at any of these locations.
fn holders(
    cluster: &Cluster,
    locations: impl Iterator<Item = Location>,
    kind: HoldKind,
) -> BTreeSet<JobRef> {
    let holds =
        locations.flat_map(|location| cluster.hosts().resources_at(location).timeline().moving());
    holds.filter(|(hold, _)| hold.kind == kind).map(|(hold, _)| hold.job).collect()
}

/// What to do now for a nominated job: start it if its resources are free, or cancel the nomination
/// if they never will be. `None` means that the job goes on waiting for its victims.
pub(crate) fn check_nomination(cluster: &Cluster, job: JobRef) -> Option<Transition> {
    let placement = cluster.preemption().nomination(job)?;
    let request = cluster.jobs().get(job)?.request;
    let hosts = cluster.hosts();
    hosts.count_evaluations(placement.len());
    let may_start = cluster.queue_of(request).is_some_and(Queue::is_active)
        && placement.iter().all(|(id, _)| hosts[*id].takes_jobs());
    if !may_start {
        return Some(Transition::CancelNomination(job));
    }
    let is_free = hosts.pool().idle().has_named(&request.pooled)
        && placement.iter().all(|(id, allocation)| {
            let wanted = Resources::of_allocation(allocation, request.is_exclusive());
            hosts[*id].resources.idle().can_hold(&wanted)
        });
    if is_free {
        Some(Transition::Start {
            job,
            request: request.clone(),
            placement: placement.clone(),
            shares_slots: false,
        })
    } else if awaited_victims(cluster, job).is_empty() {
        Some(Transition::CancelNomination(job))
    } else {
        None
    }
}

/// Whether a terminating job can be counted on to leave. One that has processes on a host that is down
/// may never leave.
pub(super) fn is_departing(cluster: &Cluster, job: JobRef) -> bool {
    let can_leave =
        |allocation: &HostAllocation| allocation.vacated || cluster.hosts().is_up(&allocation.host);
    cluster.jobs().run(job).is_some_and(|run| run.allocations.iter().all(can_leave))
}

/// The departing jobs that hold something that is promised to a nominated job.
pub(crate) fn awaited_victims(cluster: &Cluster, job: JobRef) -> BTreeSet<JobRef> {
    let placement = cluster.preemption().nomination(job).map_or(&[][..], Vec::as_slice);
    let licences = &cluster.jobs().at(job).request.pooled;
    let mut victims = BTreeSet::new();
    for location in placement.iter().map(|(id, _)| Location::Host(*id)).chain([Location::Pool]) {
        let is_in_the_way = |held: &Resources| {
            location != Location::Pool || licences.keys().any(|name| held.amount_of(name) > 0)
        };
        for (hold, held) in cluster.hosts().resources_at(location).timeline().terminating() {
            if is_in_the_way(held) {
                victims.insert(hold.job);
            }
        }
        for (trial, run, held) in trial_runs::trials_at(cluster, location) {
            if run.is_terminating() && is_in_the_way(&held) {
                victims.insert(trial);
            }
        }
    }
    victims.retain(|victim| is_departing(cluster, *victim));
    victims
}

/// Whether a suspended job could have its slots back, if the `yielding` jobs gave up theirs.
pub(crate) fn can_have_slots_back(cluster: &Cluster, job: JobRef, yielding: &[JobRef]) -> bool {
    let Some(run) = cluster.jobs().run(job) else { return false };
    for allocation in &run.allocations {
        let Some(host) = cluster.hosts().named(&allocation.host) else { return false };
        cluster.hosts().count_evaluations(1);
        let slots_here = |job: JobRef| {
            let (job, run) = cluster.jobs().running(job)?;
            let slots = run.allocations[*host.jobs.get(&job.reference)?].slots;
            Some(Resources::slots_only(slots.into(), job.request.exclusive))
        };
        let Some(wanted) = slots_here(job) else { return false };
        let mut taken = host.resources.taken_up_to(Commitment::Nominated);
        taken.add(host.resources.taken(Commitment::Trial));
        for slots in yielding.iter().filter_map(|other| slots_here(*other)) {
            taken.subtract(&slots);
        }
        // A host that has shrunk or been retired still owes its suspended jobs their turn, so an
        // empty host always takes the job back.
        if taken.jobs > 0 && !host.resources.total().available_after(&taken).can_hold(&wanted) {
            return false;
        }
    }
    true
}
