//! Gives freed resources to the jobs that they are owed to, before any new job can have them.
//!
//! A nominated preemptor starts when its victims have left. A suspended job gets its slots back when
//! the jobs in them have ended. The engine checks both at the start of every pass.

use capstan_model::{HostAllocation, JobRef};

use crate::cluster::{Cluster, Commitment, Queue, Resources, Transition};

/// What to do now for a nominated job: start it if its resources are free, or cancel the nomination
/// if they never will be. `None` means that the job goes on waiting for its victims.
pub(crate) fn check_nomination(cluster: &Cluster, job: JobRef) -> Option<Transition> {
    let placement = cluster.preemption().nomination(job)?;
    let request = &cluster.jobs().get(job)?.request;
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
        Some(Transition::Start { job, placement: placement.clone(), shares_slots: false })
    } else if awaited_victims(cluster, job).next().is_none() {
        Some(Transition::CancelNomination(job))
    } else {
        None
    }
}

/// The terminating jobs that can be counted on to leave. A job that has processes on a host that is
/// down may never leave.
pub(super) fn departing_jobs(cluster: &Cluster) -> impl Iterator<Item = JobRef> {
    let can_leave =
        |allocation: &HostAllocation| allocation.vacated || cluster.hosts().is_up(&allocation.host);
    cluster.preemption().terminating().iter().copied().filter(move |job| {
        cluster.jobs().run(*job).is_some_and(|run| run.allocations.iter().all(can_leave))
    })
}

/// The departing jobs that hold something that is promised to a nominated job.
pub(crate) fn awaited_victims(cluster: &Cluster, job: JobRef) -> impl Iterator<Item = JobRef> {
    let placement = cluster.preemption().nomination(job).map_or(&[][..], Vec::as_slice);
    let pooled = |job: JobRef| &cluster.jobs()[job].request.pooled;
    departing_jobs(cluster).filter(move |other| {
        let shares_host =
            placement.iter().any(|(id, _)| cluster.hosts()[*id].jobs.contains_key(other));
        shares_host || pooled(job).keys().any(|name| pooled(*other).contains_key(name))
    })
}

/// The jobs that have given up their slots, in the order in which they get them back: victims before
/// jobs that wait for a time slice, and then the longest suspended first.
pub(crate) fn suspended_in_order(cluster: &Cluster) -> Vec<JobRef> {
    let mut jobs: Vec<_> = cluster.preemption().suspended().iter().copied().collect();
    jobs.sort_by_key(|job| {
        cluster.jobs().run(*job).map(|run| (run.suspension.by_slice, run.paused_since))
    });
    jobs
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
