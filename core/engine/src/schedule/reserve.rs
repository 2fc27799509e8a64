//! `slotreservetime`: keeping freed slots for a wide or exclusive job.
//!
//! A queue reserves for one class at a time, the first in its order that does not fit. What is kept
//! is chosen afresh in every pass, before the rest of the tier has its turn, so it grows as jobs end.

use std::cmp::Reverse;

use capstan_model::{Alarm, requirement::Span};

use super::{Candidate, Pass, most_slots, place, seat};
use crate::{
    Engine,
    state::{Amounts, ClassId, Holding, HostId, QueueId, Status},
};

pub(crate) struct Reservation {
    pub(crate) class: ClassId,
    pub(crate) ends: Alarm,
    pub(crate) held: Vec<(HostId, Amounts)>,
}

impl Engine {
    /// Keeps room for a class that did not fit, if it is of the kind and its queue has no other.
    pub(super) fn reserve(&mut self, candidate: &Candidate, pass: &Pass) {
        let (queue, request) = (&self.queues[candidate.queue], &candidate.demand.request);
        let Some(time) = queue.config.reserve_for else { return };
        if queue.reservation.is_some() || (request.slots == 1 && !request.exclusive) {
            return;
        }
        let Some(held) =
            self.room_to_keep(candidate, pass).filter(|_| !pass.resting.contains(&candidate.queue))
        else {
            return self.waiting.retry_at_next_tick(candidate.demand.class);
        };
        held.iter().for_each(|(id, amounts)| self.hosts.book(*id, Holding::Kept, amounts, true));
        let ends = Alarm::after(pass.now, time);
        self.queues[candidate.queue].reservation =
            Some(Reservation { class: candidate.demand.class, ends, held });
    }

    /// `None` if the job would not fit even when the hosts that are up had emptied.
    fn room_to_keep(
        &self,
        Candidate { demand, .. }: &Candidate,
        pass: &Pass,
    ) -> Option<Vec<(HostId, Amounts)>> {
        let (books, exclusive) = (|id: HostId| &self.hosts[id].books, demand.request.exclusive);
        let vetoed = &self.waiting.class(demand.class)?.vetoed;
        let is_usable = |id: &HostId| self.obstacle(demand, *id).is_none() && !vetoed.contains(id);
        let mut hosts: Vec<_> = demand.hosts.ids().filter(is_usable).collect();
        hosts.sort_by_key(|id| {
            let free = books(*id).free();
            (
                if exclusive { free.jobs } else { 0 },
                Reverse(free.slots),
                !pass.kept_before.contains(id),
            )
        });
        let mut seats = place(demand, hosts.iter().map(|id| (*id, &books(*id).total)))?;
        if demand.span() == Span::Free && !exclusive {
            // Any free slot is of use to it, wherever that is.
            let mut left = demand.request.slots;
            let free_seat = |id: HostId| {
                let slots = most_slots(
                    demand,
                    &books(id).total,
                    books(id).free().slots.min(left.into()) as u32,
                );
                left -= slots;
                Some((id, seat(demand, &books(id).total, slots).ok().filter(|_| slots > 0)?))
            };
            seats = hosts.into_iter().filter_map(free_seat).collect();
        }
        let kept = |(id, seat): (HostId, capstan_model::Seat)| {
            let free = books(id).free();
            let slots = if exclusive { free.slots } else { free.slots.min(seat.slots.into()) };
            (id, Amounts { memory: seat.memory.0.min(free.memory), ..Amounts::slots(slots, false) })
        };
        Some(seats.into_iter().map(kept).collect())
    }

    fn release_reservation(&mut self, queue: QueueId) -> Option<Reservation> {
        let reservation = self.queues[queue].reservation.take()?;
        reservation
            .held
            .iter()
            .for_each(|(id, amounts)| self.hosts.book(*id, Holding::Kept, amounts, false));
        Some(reservation)
    }

    /// Ends the reservations whose time is up, or whose jobs have gone.
    pub(super) fn expire_reservations(&mut self, pass: &mut Pass) {
        for queue in 0..self.queues.len() {
            let Some(Reservation { class, ends, .. }) = self.queues[queue].reservation else {
                continue;
            };
            let has_run_out = ends.has_rung(pass.now);
            if has_run_out || self.candidate(class).is_none() {
                let held = self.release_reservation(queue).into_iter().flat_map(|ended| ended.held);
                held.for_each(|(id, _)| self.hosts.mark_freed(id));
                self.waiting.retry_at_next_tick(class);
                pass.resting.extend(has_run_out.then_some(queue));
            }
        }
    }

    /// Tries the class that a queue has reserved for, and reserves again if it still does not fit.
    pub(super) fn renew_reservation(&mut self, queue: QueueId, pass: &mut Pass) {
        let Some(old) = self.release_reservation(queue) else { return };
        pass.kept_before.extend(old.held.iter().map(|(id, _)| *id));
        self.waiting.set_status(old.class, Status::Untried);
        self.try_class(old.class, pass);
        let renewed = self.queues[queue].reservation.as_mut();
        let held = renewed.map_or(&[][..], |renewed| {
            renewed.ends = old.ends;
            &renewed.held
        });
        let let_go = old.held.iter().filter(|kept| !held.contains(kept));
        pass.freed.extend(let_go.map(|(id, _)| *id));
    }
}
