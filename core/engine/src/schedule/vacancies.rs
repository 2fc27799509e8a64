//! Room that is changing hands: promised to a preemptor, being left, or owed to a suspended victim.
//!
//! None of this is stored. Draining and suspended jobs are known by their records, and after a
//! restart a preemptor finds the room that its victims are leaving, and claims it again.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{HostAllocation, Job, JobRef, Name, Run, Timestamp};

use super::Placement;
use crate::{
    Engine,
    audit::IndexDump,
    state::{ActiveJob, Holding, Resources},
};

#[derive(Default)]
pub(crate) struct PreemptionState {
    /// The seats promised to each preemptor.
    claims: BTreeMap<JobRef, Placement>,
    /// Running jobs that are on their way out.
    draining: BTreeSet<JobRef>,
    /// Suspended jobs that have given up their slots: victims, and those whose turn it is not.
    pub(super) parked: BTreeSet<JobRef>,
}

impl PreemptionState {
    pub(crate) fn claim(&self, job: JobRef) -> Option<&Placement> {
        self.claims.get(&job)
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = (&JobRef, &Placement)> {
        self.claims.iter()
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        dump.add("terminating jobs".into(), &self.draining);
        dump.add("jobs that have given up their slots".into(), &self.parked);
    }

    pub(crate) fn count(&mut self, job: JobRef, run: &Run, is_in: bool) {
        let jobs = match (run.is_draining(), run.suspension.gives_up_slots()) {
            (true, _) => &mut self.draining,
            (false, true) => &mut self.parked,
            (false, false) => return,
        };
        if is_in {
            jobs.insert(job)
        } else {
            jobs.remove(&job)
        };
    }
}

impl Engine {
    /// Promises seats to a waiting job, and starts it if they are free already.
    pub(super) fn claim(&mut self, job: JobRef, seats: Placement, now: Timestamp) {
        let Some((first, rest)) = self.take_first(job, now) else { return };
        self.put(first, now);
        self.dequeue(job);
        self.add_claim(job, seats);
        rest.into_iter().for_each(|rest| self.put(rest, now));
        self.honour_claim(job, now);
    }

    /// Holds seats for a preemptor that has left its queue's order.
    pub(crate) fn add_claim(&mut self, job: JobRef, seats: Placement) {
        self.book_claim(job, &seats, true);
        self.vacancies.claims.insert(job, seats);
    }

    pub(crate) fn drop_claim(&mut self, job: JobRef) {
        if let Some(seats) = self.vacancies.claims.remove(&job) {
            self.book_claim(job, &seats, false);
            seats.iter().for_each(|(id, _)| self.hosts.mark_freed(*id));
        }
    }

    fn book_claim(&mut self, job: JobRef, seats: &Placement, is_in: bool) {
        let Some(ActiveJob { demand, .. }) = self.jobs.get(&job) else { return };
        for (id, seat) in seats {
            self.hosts.book(
                *id,
                Holding::Claimed,
                &Resources::seat(seat, demand.request.exclusive),
                is_in,
            );
        }
        self.hosts.pool.book(Holding::Claimed, &Resources::pooled(&demand.pooled), is_in);
        self.ledger.count_claim(demand, is_in);
        self.meters.count_started(demand, is_in);
        self.gates.count_running(job, is_in);
        if !is_in {
            self.waiting.release(demand);
        }
    }

    /// Starts a preemptor whose seats are free, or lets it try afresh if they never will be.
    fn honour_claim(&mut self, job: JobRef, now: Timestamp) {
        let (Some(seats), Some(ActiveJob { demand, .. })) =
            (self.vacancies.claim(job), self.jobs.get(&job))
        else {
            return;
        };
        self.hosts.count_evaluations(seats.len());
        let is_active = demand.queue.is_some_and(|queue| self.queues[queue].inactive.is_none());
        let can_start = is_active && seats.iter().all(|(id, _)| self.hosts[*id].takes_jobs());
        let is_free = self.hosts.pool.left(Holding::Used).has_resources(&demand.pooled)
            && seats.iter().all(|(id, seat)| {
                self.hosts[*id]
                    .books
                    .left(Holding::Used)
                    .holds(&Resources::seat(seat, demand.request.exclusive))
            });
        if can_start && is_free {
            self.start(job, seats.clone(), now);
        } else if !can_start || self.leavers(job).next().is_none() {
            self.drop_claim(job);
            self.enqueue(job);
        }
    }

    /// The draining jobs, less those that wait on a host that is down and so may never leave.
    pub(super) fn leaving(&self) -> impl Iterator<Item = JobRef> {
        let is_heard = |seat: &HostAllocation| {
            seat.vacated || self.hosts.named(&seat.host).is_some_and(|host| host.is_up())
        };
        let can_leave = move |job: &JobRef| {
            self.job(*job).and_then(Job::run).is_some_and(|run| run.seats.iter().all(is_heard))
        };
        self.vacancies.draining.iter().copied().filter(can_leave)
    }

    /// The jobs on their way out that hold something that was promised to `job`.
    pub(crate) fn leavers(&self, job: JobRef) -> impl Iterator<Item = JobRef> {
        let seats = self.vacancies.claim(job).into_iter().flatten();
        let pooled = |job: &JobRef| {
            self.jobs.get(job).into_iter().flat_map(|live| live.demand.pooled.keys())
        };
        let is_in_the_way = move |leaver: &JobRef| {
            seats.clone().any(|(id, _)| self.hosts[*id].jobs.contains_key(leaver))
                || pooled(&job).any(|wanted| pooled(leaver).any(|held| held == wanted))
        };
        self.leaving().filter(is_in_the_way)
    }

    /// Gives freed room to those it is owed to, before any new work can have it.
    pub(super) fn hand_over_vacancies(&mut self, now: Timestamp) {
        for job in self.vacancies.claims.keys().copied().collect::<Vec<_>>() {
            self.honour_claim(job, now);
        }
        let mut parked: Vec<_> = self.vacancies.parked.iter().copied().collect();
        parked.sort_by_key(|job| {
            self.job(*job).and_then(Job::run).map(|run| (run.suspension.by_slice, run.paused_since))
        });
        for job in parked {
            if self.has_its_slots(job, &[]) {
                self.unpark(job, now);
            }
        }
        self.settle_gates(now);
        self.score_arrivals(now);
    }

    /// Whether a suspended job could have its slots back, if these others gave up theirs.
    pub(super) fn has_its_slots(&self, job: JobRef, yielding: &[JobRef]) -> bool {
        let slots_on = |job: &JobRef, host: &Name| {
            let job = self.job(*job)?;
            Some(Resources::slots(
                job.run()?.seats.iter().find(|seat| seat.host == *host)?.slots.into(),
                job.request.exclusive,
            ))
        };
        self.job(job).and_then(Job::run).into_iter().flat_map(|run| &run.seats).all(|seat| {
            let Some((host, wanted)) = self.hosts.named(&seat.host).zip(slots_on(&job, &seat.host))
            else {
                return false;
            };
            self.hosts.count_evaluations(1);
            let mut held = host.books.held_up_to(Holding::Claimed);
            yielding
                .iter()
                .filter_map(|other| slots_on(other, &seat.host))
                .for_each(|slots| held.subtract(&slots));
            // A host that has shrunk or been retired still owes its victims their turn.
            held.jobs == 0 || host.books.total.left_by(&held).holds(&wanted)
        })
    }

    pub(super) fn unpark(&mut self, job: JobRef, now: Timestamp) {
        if self.job(job).and_then(Job::run).is_some_and(|run| run.suspension.by_job.is_some()) {
            self.outbox.event(job, now, capstan_model::JobEvent::SlotsReturned);
        }
        self.steer(job, now, |run| {
            run.suspend(now, |why| (why.by_job, why.by_slice) = (None, false))
        });
    }
}
