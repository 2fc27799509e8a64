//! What a pass has to offer the classes that were blocked on resources, in a form that rules out most
//! of them in bulk.
//!
//! Free slots that are reserved from an hour on are of use only to jobs of an hour or less. So an
//! offer says how much there is for each length of run. It is an upper bound: starts and new
//! reservations only lower the true amounts, so it need be worked out again only when it misleads.

use std::{cmp::Reverse, collections::BTreeMap};

use capstan_model::Timestamp;

use super::{
    availability::Availability,
    backfill::{BackfillSchedule, Precedence},
    host_changes::{HostChanges, LogPosition},
    host_order::FreedHosts,
    pending::PendingJobs,
    preempt::Preemptable,
    slot_reservation,
    summary::{CapacitySummary, RequestSummary, SIZES, length},
};
use crate::{
    cluster::{Cluster, Location},
    ids::{HostId, QueueId},
};

/// An offer tells apart no more lengths of run than this.
const MAX_STEPS: usize = 8;
/// The work of a failed try beside its host evaluations, in the same unit.
const COST_OF_A_TRY: u64 = 4;

/// An offer to one queue.
pub(super) struct Offer {
    /// The most that one freed host has, for runs up to each length. The shortest is first.
    by_length: Vec<(f32, CapacitySummary)>,
    free_slots: u64,
    /// The longest run for which the cluster has 1, 2, 4 and so on slots.
    longest_runs: [f32; SIZES],
    /// The most that one freed host could have for a preemptor.
    for_preemptors: Option<CapacitySummary>,
    /// Whether the queue could keep freed slots for a job that does not fit.
    has_slots_to_keep: bool,
    /// The state of the hosts from which `by_length` was worked out.
    as_of: LogPosition,
    /// The work of the failed tries since `by_length`, and since `longest_runs`, was worked out.
    wasted: [u64; 2],
}

impl Offer {
    /// Whether one of the classes of a summary may be worth a try.
    #[inline]
    pub(super) fn may_suit(&self, request: &RequestSummary) -> bool {
        if self.has_slots_to_keep && request.is_reservable {
            return true;
        }
        if request.may_preempt
            && self.for_preemptors.is_some_and(|capacity| capacity.may_meet(request))
        {
            return true;
        }
        // The loop has no early exit, so that the sizes are compared together.
        let mut is_short_enough = false;
        for (needed, longest) in request.shortest_runs.iter().zip(self.longest_runs) {
            is_short_enough |= *needed <= longest;
        }
        if !is_short_enough || u64::from(request.slots) > self.free_slots {
            return false;
        }
        let step = self.by_length.iter().find(|(longest, _)| request.shortest_run <= *longest);
        step.is_some_and(|(_, capacity)| capacity.may_meet(request))
    }
}

/// What [`Offers`] reads.
#[derive(Clone, Copy)]
pub(super) struct Sources<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) schedule: &'a BackfillSchedule,
    pub(super) preemptable: &'a Preemptable,
    pub(super) host_changes: &'a HostChanges,
    pub(super) now: Timestamp,
}

/// The offers of one pass.
pub(super) struct Offers {
    /// The hosts that have gained resources, or lost a reservation, since the last pass.
    freed: FreedHosts,
    by_queue: BTreeMap<QueueId, Offer>,
}

impl Offers {
    pub(super) fn new(freed: Vec<HostId>) -> Self {
        Self { freed: FreedHosts::new(freed), by_queue: BTreeMap::new() }
    }

    pub(super) fn freed(&mut self) -> &mut FreedHosts {
        &mut self.freed
    }

    /// Adds hosts on which a reservation has been given up.
    pub(super) fn add_freed(&mut self, hosts: &[HostId]) {
        self.freed.add(hosts);
        self.by_queue.clear();
    }

    /// Notes a try in which a blocked class did not fit after all.
    pub(super) fn note_failure(&mut self, queue: QueueId, evaluations: u64) {
        for wasted in self.by_queue.get_mut(&queue).into_iter().flat_map(|offer| &mut offer.wasted)
        {
            *wasted += COST_OF_A_TRY + evaluations;
        }
    }

    /// The offer to a queue's blocked classes, or `None` if none of them is worth a try.
    pub(super) fn for_queue(
        &mut self,
        sources: Sources<'_>,
        pending: &PendingJobs,
        queue: QueueId,
    ) -> Option<&Offer> {
        if !pending.has_blocked_on_resources(queue) || self.freed.ids().is_empty() {
            return None;
        }
        let Sources { cluster, schedule, preemptable, host_changes, now } = sources;
        let precedence = Precedence::of_any_job_in(pending.queue_standing(queue));
        let availability = Availability { cluster, schedule, precedence, now };
        let freed = &mut self.freed;
        let capacity = freed.capacity(cluster.hosts(), host_changes);
        let offer = self.by_queue.entry(queue).or_insert_with(|| Offer {
            by_length: by_length(availability, freed.ids(), capacity),
            free_slots: 0,
            longest_runs: [f32::MAX; SIZES],
            for_preemptors: preemptable.capacity_of(cluster, freed.ids()),
            has_slots_to_keep: false,
            as_of: host_changes.end(),
            wasted: [0; 2],
        });

        // Each part is worked out again once it has caused as much work as that takes.
        let hosts = freed.ids().len();
        let is_cheap = hosts <= FreedHosts::MAX_FOR_EXACT_CAPACITY
            || schedule.is_empty()
            || capacity.is_none();
        if (is_cheap && offer.as_of != host_changes.end()) || offer.wasted[0] >= hosts as u64 {
            offer.by_length = by_length(availability, freed.ids(), capacity);
            offer.as_of = host_changes.end();
            offer.wasted[0] = 0;
        }
        if !schedule.is_empty() && offer.wasted[1] > cluster.hosts().open().len() as u64 {
            offer.longest_runs = longest_runs(availability);
            offer.wasted[1] = 0;
        }
        offer.free_slots = cluster.hosts().open_slots();
        offer.has_slots_to_keep =
            capacity.is_some() && slot_reservation::may_reserve(cluster, queue);
        (capacity.is_some() || offer.for_preemptors.is_some()).then_some(offer)
    }
}

/// What the freed hosts have for each length of run. `capacity` is what they have at this moment.
fn by_length(
    availability: Availability<'_>,
    freed: &[HostId],
    capacity: Option<CapacitySummary>,
) -> Vec<(f32, CapacitySummary)> {
    let Availability { cluster, schedule, now, .. } = availability;
    let Some(capacity) = capacity else { return Vec::new() };
    if schedule.is_empty() {
        return vec![(f32::MAX, capacity)];
    }
    let mut by_end = Vec::new();
    for &id in freed.iter().filter(|id| cluster.hosts()[**id].is_open()) {
        cluster.hosts().count_evaluations(1);
        let lasting =
            availability.follow_run(Location::Host(id), Timestamp(u64::MAX), |end, available| {
                by_end.push((end, CapacitySummary::of(available)));
            });
        by_end.push((Timestamp(u64::MAX), CapacitySummary::of(&lasting)));
    }
    // What will do for a long run will do for a short one. Neighbouring steps are merged into the
    // longer length with the larger capacity, which keeps the offer an upper bound.
    by_end.sort_unstable_by_key(|(end, _)| Reverse(*end));
    let lasting = by_end.partition_point(|(end, _)| *end == Timestamp(u64::MAX));
    let (lasting, ending) = by_end.split_at(lasting);
    let mut steps = Vec::new();
    let mut so_far = CapacitySummary::default();
    for merged in
        [lasting].into_iter().chain(ending.chunks(ending.len().div_ceil(MAX_STEPS).max(1)))
    {
        let Some((longest, _)) = merged.first() else { continue };
        for (_, capacity) in merged {
            so_far.add(capacity);
        }
        steps.push((length(longest.since(now)), so_far));
    }
    steps.reverse();
    steps
}

/// The longest run for which all open hosts together have 1, 2, 4 and so on slots.
fn longest_runs(availability: Availability<'_>) -> [f32; SIZES] {
    let Availability { cluster, now, .. } = availability;
    // Each entry is some slots, and the time until which they are free.
    let mut slots_until = Vec::new();
    for &id in cluster.hosts().open() {
        cluster.hosts().count_evaluations(1);
        let mut last = None;
        let mut fall_to = |slots: u64, next: Option<(Timestamp, u64)>| {
            if let Some((end, before)) = std::mem::replace(&mut last, next) {
                slots_until.push((end, before - slots));
            }
        };
        let lasting =
            availability.follow_run(Location::Host(id), Timestamp(u64::MAX), |end, available| {
                fall_to(available.slots, Some((end, available.slots)));
            });
        fall_to(lasting.slots, None);
        slots_until.push((Timestamp(u64::MAX), lasting.slots));
    }
    slots_until.sort_unstable_by_key(|(end, _)| Reverse(*end));
    let mut longest = [-1.0; SIZES];
    let mut slots_so_far = 0;
    let mut size = 0;
    for (end, slots) in slots_until {
        slots_so_far += slots;
        while size < SIZES && slots_so_far >= 1 << size {
            longest[size] = length(end.since(now));
            size += 1;
        }
    }
    longest
}
