//! Keeps every index in step with the job records.
//!
//! A job changes by being taken out of every index with [`take`], altered, and put back with
//! [`put`]. So each index needs only an "add" and a "remove", and none has to know the transitions.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::{HostAllocation, Job, JobRef, Phase, Request, Run, StopCause, Timestamp};

use super::Change;
use crate::cluster::{
    ActiveJob, Cluster, Commitment, Delta, Hold, HostResources, JobChange, Placement,
    ResolvedRequest, Resources,
    class_table::{Row, waiting},
    jobs::Entry,
};

/// Takes a job out of the cluster, giving up all that it holds or has been promised. The caller
/// must put it back, even if it has ended.
pub(super) fn take(change: &mut Change<'_>, job: JobRef) -> Option<Job> {
    remove_nomination(change, job);
    let cluster = &mut *change.cluster;
    let active = cluster.jobs.get(job)?;
    if active.is_eligible {
        note_ineligible(active, &mut change.delta);
    }
    let request = active.request.clone();
    cluster.limit_counters.count_in_other_queues(
        &request,
        active.other_queues,
        waiting(active.job),
        u64::saturating_sub,
    );
    let job = cluster.jobs.remove(job)?.job;
    if let Some(run) = job.run() {
        cluster.usage.accrue(&request, change.now, change.outbox);
        remove_run(cluster, job.reference, run, &request);
        change.delta.jobs.push(JobChange::LeftLimits(request.clone()));
        change.delta.jobs.push(JobChange::RunRemoved(job.reference));
    }
    cluster.usage.remove_job(&job, &request);
    cluster.limit_counters.remove_submitted(&job, &request);
    cluster.eligibility.remove(&job);
    cluster.classes.set_latest(&request);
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
    let Some(entry) = cluster.jobs.get_mut(reference) else { return };
    entry.is_eligible = false;
    let ActiveJob { job, request, .. } = cluster.jobs.at(reference);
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
    let Some(entry) = change.cluster.jobs.get_mut(job) else { return };
    if entry.is_eligible == is_eligible {
        return;
    }
    entry.is_eligible = is_eligible;
    if is_eligible {
        change.delta.jobs.push(JobChange::BecameEligible(job));
    } else {
        note_ineligible(change.cluster.jobs.at(job), &mut change.delta);
    }
}

fn note_ineligible(active: ActiveJob<'_>, delta: &mut Delta) {
    for request in active.requests() {
        delta
            .jobs
            .push(JobChange::BecameIneligible { job: active.job.reference, class: request.class });
    }
}

/// Whether a job that is not nominated should be eligible.
pub(super) fn should_be_eligible(cluster: &Cluster, active: ActiveJob<'_>, now: Timestamp) -> bool {
    let is_in_line = match &active.job.phase {
        Phase::Pending => cluster.eligibility.reason(active.job, now).is_none(),
        Phase::Running(run) if run.trial_until.is_some() => {
            let is_heard_of = |own: &HostAllocation| {
                cluster.hosts.named(&own.host).is_some_and(|host| !host.is_silent())
            };
            let goes_back_in_line = matches!(run.stopping, Some(StopCause::TrialOver(_)));
            (!run.is_terminating() || goes_back_in_line) && run.allocations.iter().all(is_heard_of)
        }
        _ => false,
    };
    is_in_line && active.requests().any(|request| request.is_schedulable())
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
    let class = class_row(cluster, &request);
    cluster.usage.add_job(&job, &request);
    cluster.limit_counters.add_submitted(&job, &request);
    let mut released_hosts = 0;
    if let Some(run) = job.run() {
        add_run(cluster, job.reference, run, &request);
        released_hosts =
            run.allocations.iter().filter(|allocation| allocation.vacated).count() as u32;
    }
    let other_queues = &cluster.jobs.classes.get(class).other_queues;
    cluster.limit_counters.count_in_other_queues(
        &request,
        other_queues,
        waiting(&job),
        u64::saturating_add,
    );
    let active = ActiveJob {
        job: &job,
        request: &request,
        other_queues,
        is_eligible: false,
        released_hosts,
    };
    let is_eligible = should_be_eligible(cluster, active, now);
    cluster.jobs.insert(Entry { job, class, is_eligible, released_hosts });
    is_eligible
}

/// The row of a request's class, which is added if the class has no jobs.
fn class_row(cluster: &mut Cluster, request: &Arc<ResolvedRequest>) -> Row {
    if let Some(row) = cluster.jobs.classes.row_of(request.class) {
        return row;
    }
    cluster.classes.add_member(request);
    let mut other_queues = Vec::new();
    for queue in request.asked.queues.iter().filter(|queue| **queue != request.asked.queue) {
        let other = cluster
            .resolve(&Arc::new(Request { queue: queue.clone(), ..(*request.asked).clone() }));
        cluster.classes.add_member(&other);
        other_queues.push(other);
    }
    cluster.jobs.classes.add_class(request.clone(), other_queues)
}

fn add_run(cluster: &mut Cluster, job: JobRef, run: &Run, request: &ResolvedRequest) {
    let hold = Hold::of_run(job, run);
    for (nth, allocation) in run.allocations.iter().enumerate() {
        let id = cluster.hosts.id_or_retired(&allocation.host);
        cluster.hosts.edit(id, |host| {
            let resources = &mut host.resources;
            let held = commit(resources, HostResources::take, run, allocation, request);
            if let Some(hold) = hold {
                resources.add_hold(hold, held);
            }
            host.jobs.insert(job, nth);
        });
    }
    if !run.pooled.is_empty() {
        let held = Resources::pooled(&run.pooled);
        let pool = cluster.hosts.pool_mut();
        pool.take(commitment_of(run), &held);
        if let Some(hold) = hold {
            pool.add_hold(hold, held);
        }
    }
    if run.trial_until.is_some() {
        return cluster.trials.add(job, run, request);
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
            if let Some(hold) = hold {
                host.resources.remove_hold(hold);
            }
            host.jobs.remove(&job);
        });
        cluster.hosts.mark_freed(id);
    }
    if !run.pooled.is_empty() {
        let pool = cluster.hosts.pool_mut();
        pool.give_back(commitment_of(run), &Resources::pooled(&run.pooled));
        if let Some(hold) = hold {
            pool.remove_hold(hold);
        }
    }
    if run.trial_until.is_some() {
        return cluster.trials.remove(job, run);
    }
    cluster.limit_counters.remove_started(request);
    cluster.preemption.remove_run(job, run);
    if let Some(queue) = request.queue {
        cluster.queues[queue].running.remove(&job);
    }
}

fn commitment_of(run: &Run) -> Commitment {
    if run.trial_until.is_some() { Commitment::Trial } else { Commitment::Allocated }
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
        operation(host, commitment_of(run), &all);
    }
    all
}
