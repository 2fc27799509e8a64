//! `slotreservetime`: keeps freed slots for a wide or exclusive job, so that small jobs cannot starve it.
//!
//! Every pass begins by releasing what was kept. The first wide or exclusive job of a queue that then
//! does not fit, when its turn comes, keeps what is free. So a reservation grows as jobs end, and
//! holds back only the jobs that come after it. Unlike backfill, it needs no run limits.

use std::{cmp::Reverse, collections::BTreeSet};

use capstan_model::{Alarm, HostAllocation, Timestamp, requirement::Span};

use super::{candidate::Candidate, pending::PendingJobs, queue_states::QueueStates};
use crate::{
    cluster::{Cluster, Placement, ResolvedRequest, Resources, SlotReservation},
    ids::{HostId, QueueId},
    placement::{allocate, place_counted, slots_that_fit, usable_hosts},
};

/// Whether a queue has `slotreservetime`, and has made no reservation yet in this pass.
pub(super) fn may_reserve(cluster: &Cluster, queue: QueueId) -> bool {
    let queue = cluster.queue(queue);
    queue.config.reserve_for.is_some() && queue.slot_reservation.is_none()
}

/// The reservation to make for a job that did not fit, if it is due one. `previous` is the
/// reservation that its queue had when the pass began.
pub(super) fn plan(
    cluster: &Cluster,
    pending: &mut PendingJobs,
    states: &QueueStates,
    candidate: &Candidate,
    previous: Option<&SlotReservation>,
    now: Timestamp,
) -> Option<SlotReservation> {
    let Candidate { job, queue, request, .. } = candidate;
    let duration = cluster.queue(*queue).config.reserve_for?;
    let is_wide = request.slots() > 1 || request.is_exclusive();
    if !is_wide || !may_reserve(cluster, *queue) {
        return None;
    }
    // A job that waits in several queues keeps slots in only the first.
    if cluster.slot_reservations().any(|other| other.job == *job) {
        return None;
    }
    let previous = previous.filter(|previous| previous.job == *job);
    let held = resources_to_keep(cluster, pending, request, previous);
    match held {
        Some(held) if !states.is_reservation_paused(*queue) => {
            let expiry = previous.map_or(Alarm::after(now, duration), |previous| previous.expiry);
            Some(SlotReservation { job: *job, class: request.class, expiry, held })
        }
        _ => {
            pending.retry_at_next_tick(request.class);
            None
        }
    }
}

/// What is free on the hosts where the job is likeliest to fit. Returns `None` if emptying the hosts
/// that are up would not let the job start.
fn resources_to_keep(
    cluster: &Cluster,
    pending: &PendingJobs,
    request: &ResolvedRequest,
    previous: Option<&SlotReservation>,
) -> Option<Vec<(HostId, Resources)>> {
    let hosts = cluster.hosts();
    if !hosts.pool().available().has_named(&request.pooled) {
        return None;
    }
    let usable = usable_hosts(cluster, request).filter(|id| !pending.is_vetoed(request.class, *id));
    let mut usable: Vec<_> = usable.collect();
    hosts.count_evaluations(usable.len());

    // The emptiest hosts go first. The job leaves the hosts that it had only for better ones.
    let previous_hosts: BTreeSet<_> =
        previous.iter().flat_map(|previous| &previous.held).map(|(id, _)| *id).collect();
    usable.sort_by_key(|id| {
        let available = hosts[*id].resources.available();
        let jobs_to_wait_for = if request.is_exclusive() { available.jobs } else { 0 };
        (
            jobs_to_wait_for,
            Reverse(available.slots),
            !previous_hosts.contains(id),
            hosts[*id].position,
        )
    });

    let emptied = usable.iter().map(|id| (*id, hosts[*id].resources.total()));
    let mut placement = place_counted(cluster, request, emptied)?;
    if request.span() == Span::Free && !request.is_exclusive() {
        placement = place_on_free_slots(cluster, request, &usable);
    }
    let mut held = Vec::new();
    for (id, allocation) in placement {
        let available = hosts[id].resources.available();
        held.push((id, free_part(&allocation, available, request.is_exclusive())));
    }
    Some(held)
}

/// As much of a job as the free slots can take. A job with no `span[]` can use a slot on any host.
fn place_on_free_slots(
    cluster: &Cluster,
    request: &ResolvedRequest,
    hosts: &[HostId],
) -> Placement {
    let mut placement = Placement::new();
    let mut slots_left = request.slots();
    for &id in hosts {
        cluster.hosts().count_evaluations(1);
        let resources = &cluster.hosts()[id].resources;
        let wanted = resources.available().slots.min(slots_left.into()) as u32;
        let mut slots = slots_that_fit(request, resources.total(), wanted);
        if slots < slots_left {
            slots -= slots % request.block();
        }
        slots_left -= slots;
        if slots > 0
            && let Ok(allocation) = allocate(request, resources.total(), slots)
        {
            placement.push((id, allocation));
        }
    }
    placement
}

/// The part of an allocation that is available now. An exclusive job keeps every free slot, since
/// its host has to empty.
fn free_part(allocation: &HostAllocation, available: &Resources, is_exclusive: bool) -> Resources {
    let slots =
        if is_exclusive { available.slots } else { available.slots.min(allocation.slots.into()) };
    let mut part = Resources::slots_only(slots, false);
    part.memory = available.memory.min(allocation.memory.0);
    for (name, amount) in &allocation.resources {
        part.named.insert(name.clone(), available.amount_of(name).min(*amount));
    }
    // Any device will do, so the freest devices are kept.
    let mut devices: Vec<_> = (0..available.gpus.len()).collect();
    devices.sort_by_key(|device| Reverse(available.gpus[*device]));
    part.gpus = vec![0; available.gpus.len()];
    for (device, (_, wanted)) in devices.into_iter().zip(&allocation.gpus) {
        part.gpus[device] = available.gpus[device].min(wanted.0);
    }
    part
}
