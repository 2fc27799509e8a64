//! What run limits and bookings say of the future. A job that overruns its limit is taken to end at any
//! moment, and keeps what it has until it does.

use std::{collections::BTreeSet, time::Duration};

use capstan_model::{Job, JobRef, Run, Timestamp};

use super::{Placement, backfill::BackfillReservation};
use crate::{
    Engine,
    state::{Holding, HostId, HostResources, ResolvedRequest, Resources, UNLIMITED},
};

/// Stands for the cluster-wide resources among the hosts.
pub(crate) const POOL: HostId = HostId::MAX;
const MOMENT: Duration = Duration::from_millis(1);

/// Whether a start rests on run limits, and not on a job that has none.
pub(super) fn is_promised(start: Timestamp, now: Timestamp) -> bool {
    start < now + UNLIMITED / 2
}

pub(super) fn end_of(demand: &ResolvedRequest, start: Timestamp) -> Timestamp {
    start + demand.run_limit.unwrap_or(UNLIMITED)
}

/// One host, or the pool, over time.
pub(super) struct HostTimeline<'a> {
    now: Timestamp,
    books: &'a HostResources,
    /// What is held now beside the seats of jobs whose clocks run, and when each part comes back.
    others: Vec<(Timestamp, Resources)>,
    bookings: &'a [BackfillReservation],
}

impl HostTimeline<'_> {
    fn held_at(&self, time: Timestamp, minds: impl Fn(&BackfillReservation) -> bool) -> Resources {
        let mut held = self.books.held_up_to(Holding::Kept);
        let ended = self.books.ends().take_while(|(at, _)| *at <= time && time > self.now);
        let others =
            self.others.iter().filter(|(at, _)| *at <= time).map(|(at, amounts)| (*at, amounts));
        ended.chain(others).for_each(|(_, amounts)| held.subtract(amounts));
        let booked =
            self.bookings.iter().filter(|it| minds(it) && (it.from..it.until).contains(&time));
        booked.for_each(|it| held.add(&it.amounts));
        held
    }

    fn room_at(&self, time: Timestamp, minds_bookings: bool) -> Resources {
        self.books.total.left_by(&self.held_at(time, |_| minds_bookings))
    }

    /// Room only shrinks when a booking begins, so those are the moments to look at.
    pub(super) fn dips(&self) -> impl Iterator<Item = (Timestamp, Resources)> {
        self.bookings.iter().map(|booking| (booking.from, self.room_at(booking.from, true)))
    }

    fn room_during(&self, from: Timestamp, until: Timestamp) -> Resources {
        let dips = self
            .bookings
            .iter()
            .map(|booking| booking.from)
            .filter(|at| (from..until).contains(at));
        dips.fold(self.room_at(from, true), |least, at| least.least(&self.room_at(at, true)))
    }

    /// The moments at which it gains room.
    fn rises(&self) -> impl Iterator<Item = Timestamp> {
        let ends = self.books.ends().map(|(at, _)| at.max(self.now + MOMENT));
        ends.chain(self.others.iter().map(|(at, _)| *at))
            .chain(self.bookings.iter().map(|it| it.until))
    }
}

impl Engine {
    pub(super) fn books(&self, id: HostId) -> &HostResources {
        if id == POOL { &self.hosts.pool } else { &self.hosts[id].books }
    }

    /// When a running job will have left, at the latest. A victim has yet to wait for those in its slots.
    pub(super) fn expected_end(&self, job: &Job, now: Timestamp) -> Timestamp {
        let left = |job: &Job| {
            job.run().map_or(Duration::ZERO, |run| {
                run.limits.run.unwrap_or(UNLIMITED).saturating_sub(run.run_time(now))
            })
        };
        let Some(run) = job.run().filter(|run| !run.is_draining()) else {
            return now + MOMENT;
        };
        let hosts = run
            .seats
            .iter()
            .filter(|_| run.suspension.gives_up_slots())
            .filter_map(|seat| self.hosts.named(&seat.host));
        let others = hosts
            .flat_map(|host| host.jobs.keys())
            .filter(|other| **other != job.reference)
            .filter_map(|other| self.job(*other));
        now + (left(job) + others.map(left).max().unwrap_or_default()).max(MOMENT)
    }

    pub(super) fn future(&self, id: HostId, now: Timestamp) -> HostTimeline<'_> {
        self.hosts.count_evaluations(1);
        let books = self.books(id);
        let halted = books.halted().filter_map(|(job, amounts)| {
            Some((self.expected_end(self.job(job)?, now), amounts.clone()))
        });
        let claimed = self.vacancies.claims().filter_map(|(job, seats)| {
            let demand = &self.jobs.get(job)?.demand;
            let amounts = match id {
                POOL => Resources::pooled(&demand.pooled),
                _ => Resources::seat(
                    &seats.iter().find(|(host, _)| *host == id)?.1,
                    demand.request.exclusive,
                ),
            };
            Some((end_of(demand, now), amounts))
        });
        let kept = self.queues.iter().flat_map(|queue| &queue.reservation).flat_map(|it| {
            it.held
                .iter()
                .filter(|(host, _)| *host == id)
                .map(|(_, amounts)| (it.ends.due(), amounts.clone()))
        });
        let bookings = self.plan.bookings.get(&id).map_or(&[][..], Vec::as_slice);
        HostTimeline { now, books, others: halted.chain(claimed).chain(kept).collect(), bookings }
    }

    /// When each promised booking of a host or the pool begins, with all that is held there then.
    /// Only the bookings of jobs that it `minds` count.
    pub(super) fn promises(
        &self,
        id: HostId,
        minds: impl Fn(JobRef) -> bool,
        now: Timestamp,
    ) -> Vec<(Timestamp, Resources)> {
        let counts =
            |booking: &BackfillReservation| is_promised(booking.from, now) && minds(booking.job);
        let Some(bookings) = self.plan.bookings.get(&id) else { return Vec::new() };
        let future = self.future(id, now);
        bookings
            .iter()
            .filter(|it| counts(it))
            .map(|it| (it.from, future.held_at(it.from, counts)))
            .collect()
    }

    /// The earliest seats that run limits and the bookings so far leave for a job of this class.
    /// `None` if it would not fit even when the hosts that are up had emptied.
    pub(super) fn earliest_room(
        &self,
        demand: &ResolvedRequest,
        now: Timestamp,
    ) -> Option<(Timestamp, Placement)> {
        let vetoed = &self.waiting.class(demand.class)?.vetoed;
        let hosts = self.usable_hosts(demand).filter(|id| !vetoed.contains(id));
        let futures: Vec<_> = hosts.map(|id| (id, self.future(id, now))).collect();
        let pool = (!demand.pooled.is_empty()).then(|| self.future(POOL, now));
        let all = futures.iter().map(|(_, future)| future).chain(&pool);
        let mut moments: Vec<_> =
            [now].into_iter().chain(all.flat_map(HostTimeline::rises)).collect();
        moments.sort();
        moments.dedup();
        let fit = |room: &dyn Fn(&HostTimeline<'_>) -> Resources| {
            pool.as_ref()
                .is_none_or(|pool| room(pool).has_resources(&demand.pooled))
                .then_some(())?;
            self.place_counted(demand, futures.iter().map(|(id, future)| (*id, room(future))))
        };
        // Apart from bookings room only grows, so most moments can be ruled out by doubling and halving.
        let is_too_soon = |at: &Timestamp| fit(&|future| future.room_at(*at, false)).is_none();
        let mut enough = 1;
        while moments.get(enough).is_some_and(is_too_soon) {
            enough *= 2;
        }
        let earliest = enough / 2
            + moments[enough / 2..enough.min(moments.len())].partition_point(is_too_soon);
        moments[earliest..].iter().find_map(|at| {
            Some((*at, fit(&|future| future.room_during(*at, end_of(demand, *at)))?))
        })
    }

    /// The jobs that must end before one that lacks room has it, and when they will have, if run limits say.
    pub(crate) fn awaited(
        &self,
        job: JobRef,
        demand: &ResolvedRequest,
        now: Timestamp,
    ) -> (BTreeSet<JobRef>, Option<Timestamp>) {
        let booked = self.plan.starts.get(&job).map(|(_, from)| {
            let places =
                self.plan.bookings.iter().filter(|(_, all)| all.iter().any(|it| it.job == job));
            (*from, places.map(|(id, _)| *id).collect::<Vec<_>>())
        });
        let earliest = || {
            let (from, seats) = self.earliest_room(demand, now)?;
            Some((
                from,
                seats
                    .into_iter()
                    .map(|(id, _)| id)
                    .chain((!demand.pooled.is_empty()).then_some(POOL))
                    .collect(),
            ))
        };
        let Some((from, places)) = booked.or_else(earliest).filter(|(from, _)| *from > now) else {
            return Default::default();
        };
        let is_there = |run: &Run| {
            run.seats
                .iter()
                .any(|seat| self.hosts.id(&seat.host).is_some_and(|id| places.contains(&id)))
                || run.pooled.keys().any(|name| demand.pooled.contains_key(name))
        };
        let running =
            self.queues.iter().flat_map(|queue| &queue.running).filter_map(|job| self.job(*job));
        let ending = running
            .filter(|job| job.run().is_some_and(is_there) && self.expected_end(job, now) <= from);
        let bookings = places.iter().filter_map(|id| self.plan.bookings.get(id)).flatten();
        let before = bookings.filter(|it| it.until <= from).map(|it| it.job);
        (
            ending.map(|job| job.reference).chain(before).collect(),
            is_promised(from, now).then_some(from),
        )
    }
}
