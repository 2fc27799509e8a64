//! `slotreservetime`: keeping freed slots for a wide or exclusive job.
//!
//! Every pass begins by letting go of what was kept. The first wide or exclusive job of a queue that
//! then does not fit, when its turn comes, keeps what is free. So a reservation grows as jobs end, and
//! holds back only the jobs that come after it.

use std::cmp::Reverse;

use capstan_model::{Alarm, HostAllocation, JobRef, requirement::Span};

use super::{Candidate, Pass, most_slots, seat};
use crate::{
    Engine,
    state::{ClassId, Holding, HostId, QueueId, Resources, Status},
};

pub(crate) struct Reservation {
    pub(crate) class: ClassId,
    pub(crate) job: JobRef,
    pub(crate) ends: Alarm,
    pub(crate) held: Vec<(HostId, Resources)>,
}

/// What is free of all that a seat would take, and every slot if the host has to empty.
fn free_part(seat: &HostAllocation, free: &Resources, is_exclusive: bool) -> Resources {
    let mut devices: Vec<_> = (0..free.gpus.len()).collect();
    devices.sort_by_key(|device| Reverse(free.gpus[*device]));
    let mut gpus = vec![0; free.gpus.len()];
    devices
        .into_iter()
        .zip(&seat.gpus)
        .for_each(|(device, (_, part))| gpus[device] = free.gpus[device].min(part.0));
    Resources {
        memory: seat.memory.0.min(free.memory),
        gpus,
        resources: seat
            .resources
            .iter()
            .map(|(name, amount)| (name.clone(), free.resource(name).min(*amount)))
            .collect(),
        ..Resources::slots(
            if is_exclusive { free.slots } else { free.slots.min(seat.slots.into()) },
            false,
        )
    }
}

impl Engine {
    pub(super) fn may_reserve(&self, queue: QueueId) -> bool {
        self.queues[queue].config.reserve_for.is_some() && self.queues[queue].reservation.is_none()
    }

    /// Keeps room for a class that did not fit, if it is of the kind and its queue has no other.
    pub(super) fn reserve(&mut self, candidate: &Candidate, pass: &Pass) {
        let Candidate { job, queue, ref demand, .. } = *candidate;
        let Some(time) = self.queues[queue].config.reserve_for else { return };
        if self.queues[queue].reservation.is_some()
            || (demand.request.slots == 1 && !demand.request.exclusive)
        {
            return;
        }
        let earlier = pass.released.get(&queue).filter(|earlier| earlier.job == job);
        let Some(held) =
            self.room_to_keep(candidate, earlier).filter(|_| !self.queues[queue].is_resting)
        else {
            return self.waiting.retry_at_next_tick(demand.class);
        };
        held.iter().for_each(|(id, amounts)| self.hosts.book(*id, Holding::Kept, amounts, true));
        let ends = earlier.map_or(Alarm::after(pass.now, time), |earlier| earlier.ends);
        self.queues[queue].reservation = Some(Reservation { class: demand.class, job, ends, held });
    }

    /// `None` if emptying the hosts that are up would not let the job start.
    fn room_to_keep(
        &self,
        Candidate { demand, .. }: &Candidate,
        earlier: Option<&Reservation>,
    ) -> Option<Vec<(HostId, Resources)>> {
        self.hosts.pool.free().has_resources(&demand.pooled).then_some(())?;
        let (books, is_exclusive) = (|id: HostId| &self.hosts[id].books, demand.request.exclusive);
        let vetoed = &self.waiting.class(demand.class)?.vetoed;
        let mut hosts: Vec<_> =
            self.usable_hosts(demand).filter(|id| !vetoed.contains(id)).collect();
        // The hosts that it had are left only for better ones.
        let had: std::collections::BTreeSet<_> =
            earlier.iter().flat_map(|earlier| &earlier.held).map(|(id, _)| *id).collect();
        self.hosts.count_evaluations(hosts.len());
        hosts.sort_by_key(|id| {
            let free = books(*id).free();
            (if is_exclusive { free.jobs } else { 0 }, Reverse(free.slots), !had.contains(id))
        });
        let mut seats =
            self.place_counted(demand, hosts.iter().map(|id| (*id, &books(*id).total)))?;
        if demand.span() == Span::Free && !is_exclusive {
            // Any free slot is of use to it, wherever that is.
            let mut left = demand.request.slots;
            let free_seat = |id: HostId| {
                self.hosts.count_evaluations(1);
                let slots = most_slots(
                    demand,
                    &books(id).total,
                    books(id).free().slots.min(left.into()) as u32,
                );
                let slots = if slots < left { slots - slots % demand.block() } else { slots };
                left -= slots;
                Some((id, seat(demand, &books(id).total, slots).ok().filter(|_| slots > 0)?))
            };
            seats = hosts.into_iter().filter_map(free_seat).collect();
        }
        Some(
            seats
                .into_iter()
                .map(|(id, seat)| (id, free_part(&seat, books(id).free(), is_exclusive)))
                .collect(),
        )
    }

    /// Whether a reservation's time is up, or its job has gone.
    pub(super) fn has_lapsed_reservation(&self, pass: &Pass) -> bool {
        let has_lapsed = |kept: &Reservation| {
            kept.ends.has_rung(pass.now) || self.candidate(kept.class).is_none()
        };
        self.queues.iter().flat_map(|queue| &queue.reservation).any(has_lapsed)
    }

    /// Gives the pass all that was kept, and has the jobs that kept it tried again in their turn.
    pub(super) fn release_reservations(&mut self, pass: &mut Pass) {
        for queue in 0..self.queues.len() {
            let Some(kept) = self.queues[queue].reservation.take() else { continue };
            for (id, amounts) in &kept.held {
                self.hosts.book(*id, Holding::Kept, amounts, false);
                pass.freed.ids.push(*id);
            }
            self.waiting.set_status(kept.class, Status::Untried);
            if kept.ends.has_rung(pass.now) {
                self.queues[queue].is_resting = true;
            } else {
                pass.released.insert(queue, kept);
            }
        }
    }
}
