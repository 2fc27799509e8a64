//! A pass: which jobs start, and where.
//!
//! Promised room is handed over first. Then each tier of queues has its turn, the highest first: its
//! classes are tried in order, and one that does not fit may preempt, share slots, or have room
//! booked or kept for it. A class that did not fit before is looked at again only while a host that
//! has gained room may suit it, and one that was at a limit only while that has enough left.

mod backfill;
mod feasible;
mod fit;
mod gang;
mod host_order;
mod limits;
mod openings;
mod outlook;
mod police;
mod preempt;
mod refresh;
mod reserve;
mod scores;
mod shares;
mod start;
mod timeline;
mod turns;
mod vacancies;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use capstan_model::{JobRef, Timestamp};

pub(crate) use backfill::BackfillSchedule;
pub(crate) use fit::{HostFilterReason, Placement, Shortage, most_slots, place, seat};
pub(crate) use limits::{LimitViolation, SlotLimit, describe};
pub(crate) use refresh::Refresher;
pub use refresh::{Refresh, Refreshed};
pub(crate) use reserve::Reservation;
pub(crate) use scores::Generation;
pub(crate) use timeline::POOL;
pub(crate) use vacancies::PreemptionState;

use crate::{
    Engine,
    audit::DecisionKind,
    state::{ClassId, HostId, QueueId, ResolvedRequest, RetryScope, Status},
};
pub(crate) use host_order::Rankings;
use openings::Freed;
use turns::QueueIterator;

/// What a pass remembers while it lasts.
#[derive(Default)]
pub(crate) struct Pass {
    now: Timestamp,
    freed: Freed,
    /// The reservations that stood when the pass began, less those that had run out.
    released: BTreeMap<QueueId, Reservation>,
}

/// A class whose turn it is.
#[derive(Clone)]
struct Candidate {
    job: JobRef,
    queue: QueueId,
    demand: Arc<ResolvedRequest>,
    /// Whether it did not fit at its last try.
    had_no_room: bool,
}

impl Engine {
    pub(crate) fn pass(&mut self, now: Timestamp) {
        let mut pass = Pass { now, ..Pass::default() };
        self.hosts.forget_old_changes();
        self.hand_over_vacancies(now);
        pass.freed.ids = self.hosts.take_freed().into_iter().collect();
        if !pass.freed.ids.is_empty() {
            self.waiting.retry_far_sighted();
        } else if !self.waiting.has_news() && !self.must_redo_reservations(&pass) {
            return;
        }
        self.release_reservations(&mut pass);
        let old_plan = self.drop_plan(&mut pass);
        // Within a tier, a queue that has begun to keep or book slots does not lose them to another's turn.
        let keeping_until = |id: &QueueId| {
            let kept = pass
                .released
                .get(id)
                .filter(|kept| kept.held.iter().any(|(_, amounts)| amounts.slots > 0));
            kept.map_or(Timestamp(u64::MAX), |kept| kept.ends.due())
        };
        let mut queues: Vec<QueueId> = (0..self.queues.len()).collect();
        queues.sort_by_key(|id| {
            (
                Reverse(self.queues[*id].config.priority),
                keeping_until(id),
                !old_plan.has(*id),
                self.queues[*id].last_turn,
            )
        });
        let tiers: Vec<_> = queues
            .chunk_by(|a, b| self.queues[*a].config.priority == self.queues[*b].config.priority)
            .collect();
        for tier in tiers {
            self.admit_limited();
            let mut groups = QueueIterator::of_tier(self, tier, &mut pass);
            while !groups.is_empty() {
                groups.retain_mut(|group| group.start_one(self, &mut pass));
            }
        }
        self.waiting.is_reordered = false;
        self.rankings.keep_lasting(&self.hosts);
    }

    /// Whether a reservation has run out, can no longer be used, or may now belong to another job.
    fn must_redo_reservations(&self, pass: &Pass) -> bool {
        let has_any = !self.plan.starts.is_empty()
            || self.queues.iter().any(|queue| queue.reservation.is_some());
        has_any
            && (self.waiting.is_reordered
                || self.has_lapsed_reservation(pass)
                || self.is_plan_stale())
    }

    /// One that had no room is worth a look if it may have some now, or its queue can book or keep some.
    fn look(&self, queue: QueueId, pass: &mut Pass) -> RetryScope {
        if !self.waiting.lacks_room(queue) {
            return RetryScope::None;
        }
        match pass.freed.offer(&self.hosts) {
            _ if self.may_book(queue) => RetryScope::All,
            Some(offer) if self.may_reserve(queue) => {
                RetryScope::Suited(offer.or_reservation(), u64::MAX)
            }
            Some(offer) => RetryScope::Suited(offer, self.hosts.open_slots()),
            None => RetryScope::None,
        }
    }

    fn candidate(&self, class: ClassId) -> Option<Candidate> {
        let class = self.waiting.class(class)?;
        let (job, queue) = (class.first()?.job, class.demand.queue?);
        Some(Candidate {
            job,
            queue,
            demand: class.demand.clone(),
            had_no_room: class.status == Status::NoRoom,
        })
    }

    /// Tries the first job of a class. Says whether it started, or was promised room.
    fn try_class(&mut self, class: ClassId, pass: &mut Pass) -> bool {
        let Some(candidate) = self.candidate(class) else { return false };
        let Candidate { queue, ref demand, had_no_room, .. } = candidate;
        self.tries += 1;
        if let Some(limited) = self.barred(demand, queue) {
            self.waiting.set_status(class, limited);
            return false;
        }
        let gains = |id: HostId| {
            self.hosts.count_evaluations(1);
            seat(demand, self.hosts[id].books.free(), demand.least_slots()).is_ok()
                && self.obstacle(demand, id).is_none()
        };
        let may_fit = !had_no_room || pass.freed.suiting(&demand.want, &self.hosts).any(gains);
        if may_fit
            && (self.start_in_free_room(&candidate, pass.now)
                || self.preempt(&candidate, pass.now)
                || self.share_slots(&candidate, pass.now))
        {
            if had_no_room {
                self.waiting.set_status(class, Status::Untried);
            }
            self.queues[queue].last_turn =
                self.queues.iter().map(|queue| queue.last_turn).max().unwrap_or(0) + 1;
            self.renew_dips(&[], pass.now);
            self.settle_gates(pass.now);
            self.score_arrivals(pass.now);
            return true;
        }
        self.note_no_room(&candidate);
        self.book_blocked(&candidate, pass.now);
        self.reserve(&candidate, pass);
        self.renew_dips(&[], pass.now);
        false
    }

    /// Starts a job in resources that nobody holds. Says whether it did.
    fn start_in_free_room(&mut self, candidate: &Candidate, now: Timestamp) -> bool {
        let Some(seats) = self.find_room(candidate, now) else { return false };
        let job = candidate.job;
        self.carry_out(DecisionKind::Start, job, |engine| engine.start(job, seats, now));
        true
    }

    /// Files a class that did not fit, and arranges for whatever else could change that.
    fn note_no_room(&mut self, Candidate { queue, demand, .. }: &Candidate) {
        let (config, class) = (&self.queues[*queue].config, demand.class);
        let preempts = self.preempts(demand) || config.oversubscribe > 1;
        let was_vetoed = self.waiting.class(class).is_some_and(|class| !class.vetoed.is_empty());
        let minds_load = !config.thresholds.is_empty() || demand.selects_by_state(&self.config);
        self.waiting.set_status(class, Status::NoRoom);
        if preempts || was_vetoed || minds_load {
            self.waiting.retry_at_next_tick(class);
        }
        if preempts || !demand.pooled.is_empty() {
            self.waiting.retry_at_next_release(class);
        }
    }

    /// Asks each policy of a queue with waiting jobs one real question, and acts on no answer.
    pub(crate) fn dry_run_policies(&mut self, now: Timestamp) {
        for queue in 0..self.queues.len() {
            let first = self
                .waiting
                .lines(queue)
                .next()
                .and_then(|(demand, _)| self.candidate(demand.class));
            let Some(candidate) = first else { continue };
            self.factors(queue, now);
            let hosts: Vec<_> =
                candidate.demand.hosts.ids().filter(|id| self.hosts[*id].takes_jobs()).collect();
            self.rank_hosts(&candidate, &hosts, now);
            if self.preempts(&candidate.demand) {
                let victims = self.possible_victims(&candidate, &hosts, now);
                self.order_victims(&candidate, &victims, now);
            }
        }
    }
}
