//! `oversubscribe: N`: up to N of a queue's jobs share a slot, and take turns in it. Slurm calls this
//! gang scheduling.
//!
//! A job that shares starts suspended, with its memory and GPUs its own from the start. It gets its
//! slots as soon as they are free, or else in its turn, every `time_slice`.

use std::collections::{BTreeMap, VecDeque};

use capstan_model::{Alarm, JobRef, Name, Timestamp};

use super::{
    availability::Availability, backfill::includes_any_of, candidate::Candidate,
    handover::can_have_slots_back, host_order::rank_hosts, pending::PendingJobs,
    queue_states::QueueStates,
};
use crate::{
    cluster::{Cluster, Commitment, Location, Placement, Queue, Resources, Transition},
    ids::{HostId, QueueId},
    placement::{place, usable_hosts},
    policy::Policies,
};

/// Places a job in slots that other jobs of its queue hold, if the queue allows that.
pub(super) fn plan(
    availability: Availability<'_>,
    policies: &mut Policies,
    pending: &PendingJobs,
    states: &mut QueueStates,
    candidate: &Candidate,
) -> Option<Placement> {
    let Availability { cluster, now, .. } = availability;
    let request = &*candidate.request;
    let queue = cluster.queue(candidate.queue);
    if queue.config.oversubscribe < 2
        || request.is_exclusive()
        || !availability.pool_allows(request)
        || is_any_reserved(availability, &request.pooled)
        || !cluster.hosts().pool().available_for_trial().has_named(&request.pooled)
    {
        return None;
    }
    // Sharing puts off the end of every job on a host. So it keeps off the hosts that a reservation
    // is waiting for, and off those of a higher queue that has blocked jobs.
    let mut queues_ahead = Vec::new();
    for (id, other) in cluster.queues().iter() {
        if other.config.priority > queue.config.priority && pending.has_blocked_on_resources(id) {
            queues_ahead.push(other);
        }
    }
    let may_share = |id: &HostId| {
        !queues_ahead.iter().any(|other| other.hosts.contains(*id))
            && cluster.hosts()[*id].resources.taken(Commitment::Trial).jobs == 0
            && !would_delay_reservation(availability, queue, *id)
    };
    let hosts: Vec<_> = usable_hosts(cluster, request).filter(may_share).collect();
    let ranked = rank_hosts(cluster, policies, candidate, &hosts, now).into_iter();
    let mut available: Vec<_> = ranked.map(|id| (id, shareable(cluster, queue, id))).collect();
    // Hosts with the fewest slots waiting for a turn go first, which spreads the sharing evenly.
    available
        .sort_by_key(|(id, _)| cluster.hosts()[*id].resources.taken(Commitment::Reserved).slots);
    let placement = place(request, available)?;

    let first_rotation = Alarm::after(now, cluster.config().general.time_slice);
    states.start_slice(candidate.queue, first_rotation);
    Some(placement)
}

/// A queue's started jobs on one host.
fn queue_jobs_on(cluster: &Cluster, queue: &Queue, id: HostId) -> impl Iterator<Item = JobRef> {
    cluster.hosts()[id].jobs.keys().copied().filter(|job| queue.running.contains(job))
}

/// What a host has available for a queue whose jobs share their slots.
fn shareable(cluster: &Cluster, queue: &Queue, id: HostId) -> Resources {
    cluster.hosts().count_evaluations(1);
    let host = &cluster.hosts()[id];
    let mut queue_slots = 0;
    for job in queue_jobs_on(cluster, queue, id) {
        if let Some(run) = cluster.jobs().run(job)
            && run.suspension.by_job.is_none()
        {
            queue_slots += u64::from(run.allocations[host.jobs[&job]].slots);
        }
    }
    let mut taken = host.resources.all_taken();
    taken.slots -= queue_slots;
    let mut available = host.resources.total().available_after(&taken);
    // The queue may fill each slot N times over, but one job may hold each slot only once.
    let oversubscribed = available.slots * u64::from(queue.config.oversubscribe);
    available.slots = available.slots.min(oversubscribed.saturating_sub(queue_slots));
    available
}

/// Whether a reservation waits for this host, or for anything else that the queue's jobs on it hold.
/// One more job that takes turns there would put off the end of them all.
fn would_delay_reservation(availability: Availability<'_>, queue: &Queue, id: HostId) -> bool {
    let Availability { cluster, schedule, .. } = availability;
    if schedule.is_empty() {
        return false;
    }
    let is_reserved = |id| availability.reservations(Location::Host(id)).next().is_some();
    if is_reserved(id) {
        return true;
    }
    for run in queue_jobs_on(cluster, queue, id).filter_map(|job| cluster.jobs().run(job)) {
        cluster.hosts().count_evaluations(run.allocations.len());
        let mut hosts = run.allocations.iter().filter_map(|own| cluster.hosts().id(&own.host));
        if hosts.any(is_reserved) || is_any_reserved(availability, &run.pooled) {
            return true;
        }
    }
    false
}

/// Whether a reservation includes one of these cluster-wide resources.
fn is_any_reserved(availability: Availability<'_>, pooled: &BTreeMap<Name, u64>) -> bool {
    !pooled.is_empty()
        && availability.reservations(Location::Pool).any(|hold| includes_any_of(hold, pooled))
}

/// The end of a time slice: the jobs that have waited longest get the slots of those that are running.
pub(crate) struct Rotation {
    /// The jobs that wait for a turn, those of each queue longest first.
    waiting: VecDeque<(QueueId, JobRef)>,
    /// The jobs that have had their slots in this rotation, and must not lose them in it.
    resumed: Vec<JobRef>,
}

impl Rotation {
    /// Collects the waiting jobs of each queue whose slice is over, and sets the queues' next alarms.
    pub(super) fn due(cluster: &Cluster, states: &mut QueueStates, now: Timestamp) -> Self {
        let next_rotation = Alarm::after(now, cluster.config().general.time_slice);
        let mut waiting = VecDeque::new();
        for (id, queue) in cluster.queues().iter() {
            if queue.config.oversubscribe < 2 {
                continue;
            }
            let jobs = jobs_awaiting_turn(cluster, queue);
            if jobs.is_empty() {
                states.stop_slice(id);
                continue;
            }
            if states.is_slice_over(id, now) {
                states.stop_slice(id);
                waiting.extend(jobs.into_iter().map(|job| (id, job)));
            }
            states.start_slice(id, next_rotation);
        }
        Self { waiting, resumed: Vec::new() }
    }

    /// The transitions that give the next job its turn. They must be applied before the next call.
    pub(crate) fn next_turn(&mut self, cluster: &Cluster) -> Option<Vec<Transition>> {
        while let Some((queue, job)) = self.waiting.pop_front() {
            let mut holders = slot_holders(cluster, cluster.queue(queue), job);
            holders.retain(|holder| !self.resumed.contains(holder));
            let is_enough = |count: &usize| can_have_slots_back(cluster, job, &holders[..*count]);
            let Some(count) = (0..=holders.len()).find(is_enough) else { continue };
            let mut transitions: Vec<_> =
                holders[..count].iter().copied().map(Transition::EndSlice).collect();
            transitions.push(Transition::ReturnSlots(job));
            self.resumed.push(job);
            return Some(transitions);
        }
        None
    }
}

/// A queue's jobs that lack nothing but a turn in their slots, those that have waited longest first.
/// A victim takes turns again only once its preemptor has ended.
fn jobs_awaiting_turn(cluster: &Cluster, queue: &Queue) -> Vec<JobRef> {
    let mut waiting = Vec::new();
    for &job in cluster.preemption().suspended().intersection(&queue.running) {
        let Some(run) = cluster.jobs().run(job) else { continue };
        let why = run.suspension;
        let has_preemptor = why.by_job.is_some_and(|other| cluster.jobs().get(other).is_some());
        if !why.by_user && !why.by_load && !has_preemptor {
            waiting.push((run.paused_since, job));
        }
    }
    waiting.sort_unstable();
    waiting.into_iter().map(|(_, job)| job).collect()
}

/// The queue's jobs that hold slots on a job's hosts, those that have run longest first.
fn slot_holders(cluster: &Cluster, queue: &Queue, job: JobRef) -> Vec<JobRef> {
    let Some(own_run) = cluster.jobs().run(job) else { return Vec::new() };
    let mut holders = Vec::new();
    for id in own_run.allocations.iter().filter_map(|own| cluster.hosts().id(&own.host)) {
        for other in queue_jobs_on(cluster, queue, id) {
            if let Some(run) = cluster.jobs().run(other)
                && !run.is_terminating()
                && !run.suspension.gives_up_slots()
            {
                holders.push((run.started + run.paused_for, other));
            }
        }
    }
    holders.sort_unstable();
    holders.dedup();
    holders.into_iter().map(|(_, other)| other).collect()
}
