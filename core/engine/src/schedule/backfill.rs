//! `backfill: N`: a queue's first N blocked jobs are each booked the earliest room that run limits
//! promise, and a later job may start only where it will be gone by then.
//!
//! The plan is made afresh in every pass, in the order in which jobs have their turns.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_model::{JobRef, Name, Run, Timestamp};

use super::{
    Candidate, Pass, Placement,
    timeline::{POOL, end_of, is_promised},
};
use crate::{
    Engine,
    audit::DecisionKind,
    state::{ActiveJob, ClassId, HostId, QueueId, Rank, ResolvedRequest, Resources, UNLIMITED},
};

pub(crate) struct BackfillReservation {
    pub(crate) job: JobRef,
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
    pub(crate) amounts: Resources,
}

#[derive(Default)]
pub(crate) struct BackfillSchedule {
    pub(crate) bookings: BTreeMap<HostId, Vec<BackfillReservation>>,
    /// For each of those hosts, the room that is left at the start of each booking.
    dips: BTreeMap<HostId, Vec<(Timestamp, Resources)>>,
    /// How many changes to hosts those have caught up with.
    changes_seen: u64,
    /// The queue and start of each job that is booked.
    pub(super) starts: BTreeMap<JobRef, (QueueId, Timestamp)>,
    counts: BTreeMap<QueueId, u32>,
    /// The class of each booking.
    demands: Vec<Arc<ResolvedRequest>>,
    /// Jobs behind the first of a blocked class. They have no turn of their own, but are booked when it would come.
    followers: BTreeSet<(Rank, ClassId)>,
}

impl BackfillSchedule {
    pub(super) fn has(&self, queue: QueueId) -> bool {
        self.counts.contains_key(&queue)
    }

    pub(crate) fn has_booked(&self, job: JobRef) -> bool {
        self.starts.contains_key(&job)
    }

    /// Whether any reservation includes one of these cluster-wide resources.
    pub(super) fn books_any_of(&self, resources: &BTreeMap<Name, u64>) -> bool {
        let mut bookings = self.bookings.get(&POOL).into_iter().flatten();
        bookings.any(|booking| resources.keys().any(|name| booking.amounts.resource(name) > 0))
    }

    pub(crate) fn promised_start(&self, job: JobRef, now: Timestamp) -> Option<Timestamp> {
        self.starts.get(&job).map(|(_, start)| *start).filter(|start| is_promised(*start, now))
    }

    /// The bookings on a host that a job of this class would run into, if it started now.
    pub(super) fn in_the_way(
        &self,
        id: HostId,
        demand: &ResolvedRequest,
        now: Timestamp,
    ) -> impl Iterator<Item = &BackfillReservation> {
        let until = end_of(demand, now);
        self.bookings.get(&id).into_iter().flatten().filter(move |booking| booking.from < until)
    }
}

impl Engine {
    /// What a job of this class may take of a host now, without delaying a booked job.
    pub(crate) fn room_now(
        &self,
        demand: &ResolvedRequest,
        id: HostId,
        now: Timestamp,
    ) -> Cow<'_, Resources> {
        let (until, dips) = (end_of(demand, now), self.plan.dips.get(&id).into_iter().flatten());
        let rooms = dips.filter(|(at, _)| *at < until).map(|(_, room)| room);
        rooms.fold(Cow::Borrowed(self.books(id).free()), |least, room| {
            Cow::Owned(least.into_owned().least(room))
        })
    }

    /// Brings the plan's dips up to date with what the pass has done to hosts, and with these.
    pub(super) fn renew_dips(&mut self, more: &[HostId], now: Timestamp) {
        let seen = std::mem::replace(&mut self.plan.changes_seen, self.hosts.change_count());
        if self.plan.bookings.is_empty() {
            return;
        }
        let changed = self.hosts.changes_since(seen).unwrap_or_default();
        let changed = changed.iter().chain(changed.first().map(|_| &POOL)).chain(more);
        for id in changed
            .copied()
            .filter(|id| self.plan.bookings.contains_key(id))
            .collect::<BTreeSet<_>>()
        {
            self.plan.dips.insert(id, self.future(id, now).dips().collect());
        }
    }

    /// Whether it may have the cluster-wide resources that it needs.
    pub(crate) fn pool_allows(&self, demand: &ResolvedRequest, now: Timestamp) -> bool {
        demand.pooled.is_empty() || self.room_now(demand, POOL, now).has_resources(&demand.pooled)
    }

    /// The first booked job that one of this class would run into on a host, or in the pool.
    pub(crate) fn booked_on(
        &self,
        demand: &ResolvedRequest,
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

    pub(super) fn may_book(&self, queue: QueueId) -> bool {
        self.plan.counts.get(&queue).copied().unwrap_or(0) < self.queues[queue].config.backfill
    }

    /// HostResources a class's first job, which did not fit, and lines up the next.
    pub(super) fn book_blocked(&mut self, candidate: &Candidate, now: Timestamp) {
        let first = self.waiting.class(candidate.demand.class).and_then(|class| class.first());
        self.plan.followers.extend(
            first
                .filter(|_| self.may_book(candidate.queue))
                .map(|rank| (rank, candidate.demand.class)),
        );
        self.book_followers(first, now);
    }

    /// HostResources the jobs of blocked classes up to this place in the order, or all.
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

    /// A job that a limit would stop once the other booked jobs had started gets no booking.
    fn book_job(
        &mut self,
        job: JobRef,
        queue: QueueId,
        demand: &Arc<ResolvedRequest>,
        now: Timestamp,
    ) -> Option<()> {
        self.is_within_limits_beside(demand, &self.plan.demands).then_some(())?;
        let (from, seats) = self.earliest_room(demand, now)?;
        self.carry_out(DecisionKind::Reserve, job, |engine| {
            engine.add_booking(job, queue, demand, from, &seats, now);
        });
        Some(())
    }

    /// Adds a reservation of `seats`, beginning at `from`, to the plan.
    fn add_booking(
        &mut self,
        job: JobRef,
        queue: QueueId,
        demand: &Arc<ResolvedRequest>,
        from: Timestamp,
        seats: &Placement,
        now: Timestamp,
    ) {
        let places: Vec<_> = seats.iter().map(|(id, _)| *id).chain([POOL]).collect();
        let seats =
            seats.iter().map(|(id, seat)| (*id, Resources::seat(seat, demand.request.exclusive)));
        for (id, amounts) in seats
            .chain((!demand.pooled.is_empty()).then(|| (POOL, Resources::pooled(&demand.pooled))))
        {
            self.plan.bookings.entry(id).or_default().push(BackfillReservation {
                job,
                from,
                until: end_of(demand, from),
                amounts,
            });
        }
        self.plan.starts.entry(job).or_insert((queue, from));
        self.renew_dips(&places, now);
        self.plan.demands.push(demand.clone());
        *self.plan.counts.entry(queue).or_default() += 1;
    }

    /// Whether a booked job has stopped waiting, or could no longer start where it is booked.
    pub(super) fn is_plan_stale(&self) -> bool {
        let stands = |id: HostId, booking: &BackfillReservation| {
            self.hosts.count_evaluations(1);
            self.jobs.get(&booking.job).is_some_and(|ActiveJob { demand, is_queued, .. }| {
                *is_queued
                    && demand.queue.is_some_and(|queue| self.queues[queue].inactive.is_none())
                    && (id == POOL || self.obstacle(demand, id).is_none())
            })
        };
        !self.plan.bookings.iter().all(|(id, all)| all.iter().all(|it| stands(*id, it)))
    }

    /// Drops the last pass's plan, and has the jobs that it may have held back looked at again.
    pub(super) fn drop_plan(&mut self, pass: &mut Pass) -> BackfillSchedule {
        let old = std::mem::take(&mut self.plan);
        self.plan.changes_seen = self.hosts.change_count();
        pass.freed.ids.extend(old.bookings.keys().filter(|id| **id != POOL));
        if !old.starts.is_empty() {
            self.waiting.retry_far_sighted();
        }
        old
    }
}
