//! `backfill: N`: a queue's first N blocked jobs are each booked the earliest room that run limits
//! promise, and a later job may start only where it will be gone by then.
//!
//! The plan is made afresh in every pass, in the order in which jobs have their turns. A job that
//! overruns its limit is taken to end at any moment, and keeps what it has until it does.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_model::{Job, JobRef, Run, Timestamp};

use super::{Candidate, Pass, Placement, place};
use crate::{
    Engine,
    state::{Amounts, Books, ClassId, Demand, Holding, HostId, Live, QueueId, Rank},
};

/// How long a job with no run limit is taken to run.
const UNLIMITED: Duration = Duration::from_secs(366 * 86_400);
/// Stands for the cluster-wide resources among the hosts.
pub(super) const POOL: HostId = HostId::MAX;

pub(super) struct Booking {
    pub(super) job: JobRef,
    from: Timestamp,
    until: Timestamp,
    amounts: Amounts,
}

/// Whether a start rests on run limits, and not on a job that has none.
fn is_promised(start: Timestamp, now: Timestamp) -> bool {
    start < now + UNLIMITED / 2
}

#[derive(Default)]
pub(crate) struct Plan {
    bookings: BTreeMap<HostId, Vec<Booking>>,
    /// The queue and start of each job that is booked.
    starts: BTreeMap<JobRef, (QueueId, Timestamp)>,
    counts: BTreeMap<QueueId, u32>,
    /// The class of each booking.
    demands: Vec<Arc<Demand>>,
    /// Whether the order that it was made in has changed.
    pub(super) is_outdated: bool,
    /// Jobs behind the first of a blocked class. They have no turn of their own, but are booked when it would come.
    followers: BTreeSet<(Rank, ClassId)>,
}

impl Plan {
    pub(super) fn has(&self, queue: QueueId) -> bool {
        self.counts.contains_key(&queue)
    }

    pub(crate) fn promised_start(&self, job: JobRef, now: Timestamp) -> Option<Timestamp> {
        self.starts.get(&job).map(|(_, start)| *start).filter(|start| is_promised(*start, now))
    }

    /// The bookings on a host that a job of this class would run into, if it started now.
    pub(super) fn in_the_way(
        &self,
        id: HostId,
        demand: &Demand,
        now: Timestamp,
    ) -> impl Iterator<Item = &Booking> {
        let until = end_of(demand, now);
        self.bookings.get(&id).into_iter().flatten().filter(move |booking| booking.from < until)
    }
}

pub(super) fn end_of(demand: &Demand, start: Timestamp) -> Timestamp {
    start + demand.run_limit.unwrap_or(UNLIMITED)
}

/// One host, or the pool, over time.
struct Future<'a> {
    books: &'a Books,
    /// What is held now, and when each part comes back.
    releases: Vec<(Timestamp, Amounts)>,
    bookings: &'a [Booking],
}

impl Future<'_> {
    fn room_at(&self, time: Timestamp, minds_bookings: bool) -> Amounts {
        self.books.total.left_by(&self.held_at(time, |_| minds_bookings))
    }

    fn held_at(&self, time: Timestamp, minds: impl Fn(&Booking) -> bool) -> Amounts {
        let mut held = self.books.held_up_to(Holding::Kept);
        self.releases
            .iter()
            .filter(|(at, _)| *at <= time)
            .for_each(|(_, amounts)| held.subtract(amounts));
        self.bookings
            .iter()
            .filter(|it| minds(it) && (it.from..it.until).contains(&time))
            .for_each(|it| held.add(&it.amounts));
        held
    }

    /// Room only shrinks when a booking begins, so those are the moments to look at.
    fn room_during(&self, from: Timestamp, until: Timestamp) -> Amounts {
        let dips = self
            .bookings
            .iter()
            .map(|booking| booking.from)
            .filter(|at| (from..until).contains(at));
        dips.fold(self.room_at(from, true), |least, at| least.least(&self.room_at(at, true)))
    }
}

impl Engine {
    /// When a running job will have left, at the latest. A victim has yet to wait for those in its slots.
    pub(super) fn expected_end(&self, job: &Job, now: Timestamp) -> Timestamp {
        let left = |job: &Job| {
            job.run().map_or(Duration::ZERO, |run| {
                run.limits.run.unwrap_or(UNLIMITED).saturating_sub(run.run_time(now))
            })
        };
        let Some(run) = job.run().filter(|run| !run.is_draining()) else {
            return now + Duration::from_millis(1);
        };
        let hosts = run
            .seats
            .iter()
            .filter(|_| run.suspension.gives_up_slots())
            .filter_map(|seat| self.hosts.named(&seat.host));
        let others = hosts
            .flat_map(|host| &host.jobs)
            .filter(|other| **other != job.reference)
            .filter_map(|other| self.job(*other));
        now + (left(job) + others.map(left).max().unwrap_or_default()).max(Duration::from_millis(1))
    }

    fn future(&self, id: HostId, now: Timestamp) -> Future<'_> {
        let held_by = |job: &Job| {
            let run = job.run()?;
            let seat = || run.seats.iter().find(|seat| seat.host == *self.hosts[id].name());
            let amounts = if id == POOL {
                Amounts::pooled(&run.pooled)
            } else {
                Amounts::seat(seat()?, job.request.exclusive)
            };
            Some((self.expected_end(job, now), amounts))
        };
        let claimed_by = |(job, seats): (&JobRef, &Placement)| {
            let demand = &self.jobs.get(job)?.demand;
            let seat = || seats.iter().find(|(host, _)| *host == id);
            let amounts = if id == POOL {
                Amounts::pooled(&demand.pooled)
            } else {
                Amounts::seat(&seat()?.1, demand.request.exclusive)
            };
            Some((end_of(demand, now), amounts))
        };
        let (books, jobs): (_, Vec<_>) = match id {
            POOL => {
                (&self.hosts.pool, self.queues.iter().flat_map(|queue| &queue.running).collect())
            }
            _ => (&self.hosts[id].books, self.hosts[id].jobs.iter().collect()),
        };
        let reservations = self.queues.iter().flat_map(|queue| &queue.reservation);
        let kept = reservations.flat_map(|it| {
            it.held
                .iter()
                .filter(|(host, _)| *host == id)
                .map(|(_, amounts)| (it.ends.due(), amounts.clone()))
        });
        let running = jobs.into_iter().filter_map(|job| held_by(self.job(*job)?));
        let releases =
            running.chain(self.vacancies.claims().filter_map(claimed_by)).chain(kept).collect();
        Future { books, releases, bookings: self.plan.bookings.get(&id).map_or(&[], Vec::as_slice) }
    }

    /// What a job of this class may take of a host now, without delaying a booked job.
    pub(crate) fn room_now(&self, demand: &Demand, id: HostId, now: Timestamp) -> Cow<'_, Amounts> {
        match self.plan.in_the_way(id, demand, now).next() {
            Some(_) => Cow::Owned(self.future(id, now).room_during(now, end_of(demand, now))),
            None if id == POOL => Cow::Borrowed(self.hosts.pool.free()),
            None => Cow::Borrowed(self.hosts[id].books.free()),
        }
    }

    /// When each promised booking of a host or the pool begins, with all that is held there then.
    /// Only the bookings of jobs that it `minds` count.
    pub(super) fn promises(
        &self,
        id: HostId,
        minds: impl Fn(JobRef) -> bool,
        now: Timestamp,
    ) -> Vec<(Timestamp, Amounts)> {
        let counts = |booking: &Booking| is_promised(booking.from, now) && minds(booking.job);
        let Some(bookings) = self.plan.bookings.get(&id) else { return Vec::new() };
        let future = self.future(id, now);
        bookings
            .iter()
            .filter(|it| counts(it))
            .map(|it| (it.from, future.held_at(it.from, counts)))
            .collect()
    }

    /// Whether it may have the cluster-wide resources that it needs.
    pub(crate) fn pool_allows(&self, demand: &Demand, now: Timestamp) -> bool {
        demand.pooled.is_empty() || self.room_now(demand, POOL, now).has_resources(&demand.pooled)
    }

    /// The first booked job that one of this class would run into on a host, or in the pool.
    pub(crate) fn booked_on(
        &self,
        demand: &Demand,
        id: Option<HostId>,
        now: Timestamp,
    ) -> Option<JobRef> {
        self.plan.in_the_way(id.unwrap_or(POOL), demand, now).next().map(|booking| booking.job)
    }

    /// A job that is booked where this one runs, for before it would end under a longer limit.
    pub(crate) fn delayed_by(
        &self,
        run: &Run,
        limit: Option<Duration>,
        now: Timestamp,
    ) -> Option<JobRef> {
        let limit = Some(limit.unwrap_or(UNLIMITED))
            .filter(|new| *new > run.limits.run.unwrap_or(UNLIMITED))?;
        let hosts = run.seats.iter().filter_map(|seat| self.hosts.id(&seat.host));
        let places = hosts.chain((!run.pooled.is_empty()).then_some(POOL));
        let mut bookings = places.filter_map(|id| self.plan.bookings.get(&id)).flatten();
        let end = now + limit.saturating_sub(run.run_time(now));
        bookings.find(|booking| booking.from < end).map(|booking| booking.job)
    }

    /// The jobs that must end before one that lacks room has it, and when they will have, if run limits say.
    pub(crate) fn awaited(
        &self,
        job: JobRef,
        demand: &Demand,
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

    pub(super) fn may_book(&self, queue: QueueId) -> bool {
        self.plan.counts.get(&queue).copied().unwrap_or(0) < self.queues[queue].config.backfill
    }

    /// Books a class's first job, which did not fit, and lines up the next.
    pub(super) fn book_blocked(&mut self, candidate: &Candidate, now: Timestamp) {
        let first = self.waiting.class(candidate.demand.class).and_then(|class| class.first());
        self.plan.followers.extend(
            first
                .filter(|_| self.may_book(candidate.queue))
                .map(|rank| (rank, candidate.demand.class)),
        );
        self.book_followers(first, now);
    }

    /// Books the jobs of blocked classes up to this place in the order, or all.
    pub(super) fn book_followers(&mut self, up_to: Option<Rank>, now: Timestamp) {
        while let Some((rank, id)) = self
            .plan
            .followers
            .first()
            .copied()
            .filter(|(rank, _)| up_to.is_none_or(|last| *rank <= last))
        {
            self.plan.followers.pop_first();
            let (Some(class), Some(job)) = (self.waiting.class(id), self.job(rank.job)) else {
                continue;
            };
            let (demand, next, elements) = (
                class.demand.clone(),
                class.after(rank),
                job.count().min(job.spec.array_limit.map_or(u64::MAX, u64::from)),
            );
            let Some(queue) = demand.queue.filter(|_| !self.plan.starts.contains_key(&rank.job))
            else {
                continue;
            };
            if (0..elements).all(|_| {
                self.may_book(queue) && self.book_job(rank.job, queue, &demand, now).is_some()
            }) {
                self.plan.followers.extend(next.map(|next| (next, id)));
            }
        }
    }

    /// The earliest seats that run limits and the bookings so far leave for a job of this class.
    /// `None` if it would not fit even when the hosts that are up had emptied.
    fn earliest_room(&self, demand: &Demand, now: Timestamp) -> Option<(Timestamp, Placement)> {
        let vetoed = &self.waiting.class(demand.class)?.vetoed;
        let hosts = demand
            .hosts
            .ids()
            .filter(|id| self.obstacle(demand, *id).is_none() && !vetoed.contains(id));
        let futures: Vec<_> = hosts.map(|id| (id, self.future(id, now))).collect();
        let pool = (!demand.pooled.is_empty()).then(|| self.future(POOL, now));
        let all = || futures.iter().map(|(_, future)| future).chain(&pool);
        let ends = all().flat_map(|future| {
            future
                .releases
                .iter()
                .map(|(at, _)| *at)
                .chain(future.bookings.iter().map(|it| it.until))
        });
        let moments: Vec<_> = ends.chain([now]).collect::<BTreeSet<_>>().into_iter().collect();
        let fit = |room: &dyn Fn(&Future<'_>) -> Amounts| {
            pool.as_ref()
                .is_none_or(|pool| room(pool).has_resources(&demand.pooled))
                .then_some(())?;
            place(demand, futures.iter().map(|(id, future)| (*id, room(future))))
        };
        // Apart from bookings room only grows, so most moments can be ruled out by halving.
        let earliest =
            moments.partition_point(|at| fit(&|future| future.room_at(*at, false)).is_none());
        moments[earliest..].iter().find_map(|at| {
            Some((*at, fit(&|future| future.room_during(*at, end_of(demand, *at)))?))
        })
    }

    /// A job that a limit would stop once the other booked jobs had started gets no booking.
    fn book_job(
        &mut self,
        job: JobRef,
        queue: QueueId,
        demand: &Arc<Demand>,
        now: Timestamp,
    ) -> Option<()> {
        self.is_within_limits_beside(demand, &self.plan.demands).then_some(())?;
        let (from, seats) = self.earliest_room(demand, now)?;
        let seats =
            seats.iter().map(|(id, seat)| (*id, Amounts::seat(seat, demand.request.exclusive)));
        for (id, amounts) in seats
            .chain((!demand.pooled.is_empty()).then(|| (POOL, Amounts::pooled(&demand.pooled))))
        {
            self.plan.bookings.entry(id).or_default().push(Booking {
                job,
                from,
                until: end_of(demand, from),
                amounts,
            });
        }
        self.plan.starts.entry(job).or_insert((queue, from));
        self.plan.demands.push(demand.clone());
        *self.plan.counts.entry(queue).or_default() += 1;
        Some(())
    }

    /// Whether a booked job has stopped waiting, or could no longer start where it is booked.
    pub(super) fn is_plan_stale(&self) -> bool {
        let stands = |id: HostId, booking: &Booking| {
            self.jobs.get(&booking.job).is_some_and(|Live { demand, is_queued, .. }| {
                *is_queued
                    && demand.queue.is_some_and(|queue| self.queues[queue].inactive.is_none())
                    && (id == POOL || self.obstacle(demand, id).is_none())
            })
        };
        let all_stand =
            self.plan.bookings.iter().all(|(id, all)| all.iter().all(|it| stands(*id, it)));
        !all_stand || (self.plan.is_outdated && !self.plan.starts.is_empty())
    }

    /// Drops the last pass's plan, and has the jobs that it may have held back looked at again.
    pub(super) fn drop_plan(&mut self, pass: &mut Pass) -> Plan {
        let old = std::mem::take(&mut self.plan);
        pass.freed.extend(old.bookings.keys().filter(|id| **id != POOL));
        if !old.starts.is_empty() {
            self.waiting.retry_far_sighted();
        }
        old
    }
}
