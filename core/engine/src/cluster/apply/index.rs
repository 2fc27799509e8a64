//! Keeps every index in step with the job records.
//!
//! A job changes by being taken out of every index with [`take`], altered, and put back with
//! [`put`]. So each index needs only an "add" and a "remove", and none has to know the transitions.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::{HostAllocation, Job, JobRef, Phase, Run, Timestamp};

use super::Change;
use crate::cluster::{
    ActiveJob, Cluster, Commitment, Hold, HostResources, JobChange, Placement, ResolvedRequest,
    Resources,
};

/// Takes a job out of the cluster, giving up all that it holds or has been promised. The caller
/// must put it back, even if it has ended.
pub(super) fn take(change: &mut Change<'_>, job: JobRef) -> Option<Job> {
    remove_nomination(change, job);
    let cluster = &mut *change.cluster;
    let ActiveJob { job, request, is_eligible, .. } = cluster.jobs.remove(job)?;
    if is_eligible && let Some(queue) = request.queue {
        let class = request.class;
        change.delta.jobs.push(JobChange::BecameIneligible { job: job.reference, queue, class });
    }
    if let Some(run) = job.run() {
        cluster.usage.accrue(&request, change.now, change.outbox);
        remove_run(cluster, job.reference, run, &request);
        change.delta.jobs.push(JobChange::LeftLimits(request.clone()));
        change.delta.jobs.push(JobChange::RunRemoved(job.reference));
    }
    cluster.usage.remove_job(&job, &request);
    cluster.limit_counters.remove_submitted(&job, &request);
    cluster.eligibility.remove(&job);
    cluster.classes.remove_member(&request);
    Some(job)
}

/// Stores a job that is new or was taken out, and adds it to the indexes that its state calls for.
pub(super) fn put(change: &mut Change<'_>, job: Job) {
    let reference = job.reference;
    if job.run().is_some() {
        change.delta.jobs.push(JobChange::RunAdded(reference));
    }
    if store_and_add(change, job) {
        change.delta.jobs.push(JobChange::BecameEligible(reference));
    }
}

/// Puts back a pending job as a preemptor that has been promised a placement. The job is not
/// eligible, since it has nothing more to be scheduled for, but it counts against limits.
pub(super) fn put_nominated(change: &mut Change<'_>, job: Job, placement: Placement) {
    let reference = job.reference;
    store_and_add(change, job);
    let cluster = &mut *change.cluster;
    let Some(ActiveJob { job, request, is_eligible, .. }) = cluster.jobs.get_mut(reference) else {
        return;
    };
    *is_eligible = false;
    let hold = Hold::of_nomination(reference);
    for (id, allocation) in &placement {
        let promised = Resources::of_allocation(allocation, request.is_exclusive());
        cluster.hosts.edit(*id, |host| {
            host.resources.take(Commitment::Nominated, &promised);
            host.resources.add_hold(hold, promised);
        });
    }
    if !request.pooled.is_empty() {
        let promised = Resources::pooled(&request.pooled);
        cluster.hosts.pool_mut().take(Commitment::Nominated, &promised);
        cluster.hosts.pool_mut().add_hold(hold, promised);
    }
    cluster.usage.add_nomination(request);
    cluster.limit_counters.add_started(request);
    cluster.eligibility.add_started(job);
    cluster.preemption.add_nomination(reference, placement);
}

/// Takes back what was promised to a job, if anything was.
pub(super) fn remove_nomination(change: &mut Change<'_>, job: JobRef) {
    let cluster = &mut *change.cluster;
    let Some(placement) = cluster.preemption.remove_nomination(job) else { return };
    let hold = Hold::of_nomination(job);
    let Some(ActiveJob { job, request, .. }) = cluster.jobs.get(job) else { return };
    for (id, allocation) in &placement {
        let promised = Resources::of_allocation(allocation, request.is_exclusive());
        cluster.hosts.edit(*id, |host| {
            host.resources.give_back(Commitment::Nominated, &promised);
            host.resources.remove_hold(hold);
        });
        cluster.hosts.mark_freed(*id);
    }
    cluster.hosts.pool_mut().give_back(Commitment::Nominated, &Resources::pooled(&request.pooled));
    cluster.hosts.pool_mut().remove_hold(hold);
    cluster.usage.remove_nomination(request);
    cluster.limit_counters.remove_started(request);
    cluster.eligibility.remove_started(job);
    change.delta.jobs.push(JobChange::LeftLimits(request.clone()));
}

/// Changes only whether a pending job is eligible. No other index depends on that.
pub(super) fn set_eligible(change: &mut Change<'_>, job: JobRef, is_eligible: bool) {
    let Some(active) = change.cluster.jobs.get_mut(job) else { return };
    let Some(queue) = active.request.queue else { return };
    if active.is_eligible == is_eligible {
        return;
    }
    active.is_eligible = is_eligible;
    change.delta.jobs.push(if is_eligible {
        JobChange::BecameEligible(job)
    } else {
        JobChange::BecameIneligible { job, queue, class: active.request.class }
    });
}

/// Whether a job that is not nominated should be eligible.
pub(super) fn should_be_eligible(
    cluster: &Cluster,
    job: &Job,
    request: &ResolvedRequest,
    now: Timestamp,
) -> bool {
    job.phase == Phase::Pending
        && request.problem.is_none()
        && cluster.eligibility.reason(job, now).is_none()
}

/// Adds stored jobs. Jobs that share one copy of their request have it resolved once, by its
/// address, which is much quicker than comparing requests.
pub(super) fn load_jobs(change: &mut Change<'_>, jobs: Vec<Job>) {
    let mut by_address = BTreeMap::new();
    for job in jobs {
        // The map keeps each copy alive, so that its address cannot be used again for another.
        let (_, request) = by_address
            .entry(Arc::as_ptr(&job.request))
            .or_insert_with(|| (job.request.clone(), change.cluster.resolve(&job.request)));
        add(change.cluster, job, request.clone(), change.now);
    }
}

/// Returns whether the job is eligible.
fn store_and_add(change: &mut Change<'_>, job: Job) -> bool {
    let request = change.cluster.resolve(&job.request);
    if job.run().is_some() {
        change.cluster.usage.accrue(&request, change.now, change.outbox);
    }
    change.outbox.store_job(&job);
    add(change.cluster, job, request, change.now)
}

/// Adds a job to the indexes, and returns whether it is eligible. An ended job only counts towards
/// the dependencies on it, and then leaves the cluster.
fn add(cluster: &mut Cluster, mut job: Job, request: Arc<ResolvedRequest>, now: Timestamp) -> bool {
    cluster.eligibility.add(&job);
    if job.end().is_some() {
        return false;
    }
    // All jobs of a class share one copy of their request.
    job.request = request.asked.clone();
    cluster.classes.add_member(&request);
    cluster.usage.add_job(&job, &request);
    cluster.limit_counters.add_submitted(&job, &request);
    let mut released_hosts = 0;
    if let Some(run) = job.run() {
        add_run(cluster, job.reference, run, &request);
        released_hosts =
            run.allocations.iter().filter(|allocation| allocation.vacated).count() as u32;
    }
    let is_eligible = should_be_eligible(cluster, &job, &request, now);
    cluster.jobs.insert(ActiveJob { job, request, is_eligible, released_hosts });
    is_eligible
}

fn add_run(cluster: &mut Cluster, job: JobRef, run: &Run, request: &ResolvedRequest) {
    let hold = Hold::of_run(job, run);
    for (nth, allocation) in run.allocations.iter().enumerate() {
        let id = cluster.hosts.id_or_retired(&allocation.host);
        cluster.hosts.edit(id, |host| {
            let resources = &mut host.resources;
            let held = commit(resources, HostResources::take, run, allocation, request);
            resources.add_hold(hold, held);
            host.jobs.insert(job, nth);
        });
    }
    if !run.pooled.is_empty() {
        let held = Resources::pooled(&run.pooled);
        let pool = cluster.hosts.pool_mut();
        pool.take(Commitment::Allocated, &held);
        pool.add_hold(hold, held);
    }
    cluster.limit_counters.add_started(request);
    cluster.preemption.add_run(job, run);
    if let Some(queue) = request.queue {
        cluster.queues[queue].running.insert(job);
    }
}

fn remove_run(cluster: &mut Cluster, job: JobRef, run: &Run, request: &ResolvedRequest) {
    let hold = Hold::of_run(job, run);
    for allocation in &run.allocations {
        let id = cluster.hosts.id_or_retired(&allocation.host);
        cluster.hosts.edit(id, |host| {
            commit(&mut host.resources, HostResources::give_back, run, allocation, request);
            host.resources.remove_hold(hold);
            host.jobs.remove(&job);
        });
        cluster.hosts.mark_freed(id);
    }
    if !run.pooled.is_empty() {
        let pool = cluster.hosts.pool_mut();
        pool.give_back(Commitment::Allocated, &Resources::pooled(&run.pooled));
        pool.remove_hold(hold);
    }
    cluster.limit_counters.remove_started(request);
    cluster.preemption.remove_run(job, run);
    if let Some(queue) = request.queue {
        cluster.queues[queue].running.remove(&job);
    }
}

/// Takes or gives back one allocation's resources on its host, and returns all that it holds.
///
/// A suspended job that has given up its slots still uses its memory and GPUs. Its slots are only
/// reserved, so that a preemptor may use them and no other new job may.
fn commit(
    host: &mut HostResources,
    operation: fn(&mut HostResources, Commitment, &Resources),
    run: &Run,
    allocation: &HostAllocation,
    request: &ResolvedRequest,
) -> Resources {
    let all = Resources::of_allocation(allocation, request.is_exclusive());
    if run.suspension.gives_up_slots() {
        let slots = Resources::slots_only(allocation.slots.into(), request.is_exclusive());
        operation(host, Commitment::Reserved, &slots);
        operation(host, Commitment::Allocated, &Resources::without_slots(allocation));
    } else {
        operation(host, Commitment::Allocated, &all);
    }
    all
}
