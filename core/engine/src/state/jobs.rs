//! The one way in which a job changes: it is taken out of every index, altered, and put back.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::{Job, JobRef, Phase, Request, Run, StateCounts, Timestamp};

use super::{Entry, Holding, Host, ResolvedRequest, Resources, amounts::ExpectedEnd};
use crate::{Engine, policy::JobRow};

/// A job that has not ended.
pub(crate) struct ActiveJob {
    pub(crate) job: Job,
    pub(crate) demand: Arc<ResolvedRequest>,
    /// Whether it is waiting with every gate open and no claim, and so is in its queue's order.
    pub(crate) is_queued: bool,
    /// How many of its hosts it has left.
    pub(crate) vacated: u32,
}

impl Engine {
    /// The live job that is `target`, or stands for it.
    pub(crate) fn covering(&self, target: JobRef) -> Option<&ActiveJob> {
        let mut of_submission = self.jobs.range(target.id.all()).map(|(_, live)| live);
        self.jobs.get(&target).or_else(|| of_submission.find(|live| live.job.covers(target)))
    }

    pub(crate) fn demand(&mut self, request: &Arc<Request>) -> Arc<ResolvedRequest> {
        let resolve = |class| {
            ResolvedRequest::new(
                class,
                request.clone(),
                &self.config,
                self.accounting.as_deref(),
                &self.queues,
                &self.hosts,
                &mut self.meters,
            )
        };
        self.waiting.demand(request, resolve)
    }

    /// Follows jobs for the sake of dependencies, given the part of each that has already ended.
    pub(crate) fn watch(&mut self, history: BTreeMap<JobRef, StateCounts>) {
        for (target, mut tally) in history {
            self.gates.watch(target, || {
                self.jobs.range(target.id.all()).for_each(|(_, live)| tally.add(&live.job, target));
                tally
            });
        }
    }

    /// Takes a job out, giving up all that it holds or has been promised. It must be put back.
    pub(crate) fn take(&mut self, job: JobRef, now: Timestamp) -> Option<Job> {
        self.drop_claim(job);
        let ActiveJob { job, demand, is_queued, .. } = self.jobs.remove(&job)?;
        if let Some(queue) = demand.queue.filter(|_| is_queued) {
            self.waiting.leave(queue, demand.class, job.reference);
            // The job may come back with another request or place, which its reservation must follow.
            self.waiting.is_reordered |= self.plan.has_booked(job.reference);
        }
        if let Some(run) = job.run() {
            self.ledger.settle(&demand, now);
            self.book(&job, run, &demand, false);
            self.waiting.release(&demand);
        }
        self.ledger.count(&job, &demand, false);
        self.meters.count_submitted(&job, &demand, false);
        self.gates.count(&job, false, now);
        self.waiting.count_member(&demand, false);
        Some(job)
    }

    /// Takes out one element alone, leaving those that were folded into it.
    pub(crate) fn take_first(&mut self, job: JobRef, now: Timestamp) -> Option<(Job, Option<Job>)> {
        let mut job = self.take(job, now)?;
        let rest = std::mem::take(&mut job.rest);
        let rest = job.with_indices(rest);
        Some((job, rest))
    }

    /// Stores a job that is new or was taken out, and lets it have what its state calls for.
    pub(crate) fn put(&mut self, job: Job, now: Timestamp) {
        let demand = self.demand(&job.request);
        if job.run().is_some() {
            self.ledger.settle(&demand, now);
        }
        self.outbox.store(&job);
        self.index(job, demand, now);
    }

    /// Changes a running job, and tells its hosts.
    pub(crate) fn steer(&mut self, job: JobRef, now: Timestamp, change: impl FnOnce(&mut Run)) {
        let Some(mut job) = self.take(job, now) else { return };
        if let Phase::Running(run) = &mut job.phase {
            change(run);
        }
        self.outbox.steer(job.reference);
        self.put(job, now);
    }

    /// Takes in stored jobs. Those that share one copy of their request have it looked up once.
    pub(crate) fn load(&mut self, jobs: Vec<Job>, now: Timestamp) {
        let mut known = BTreeMap::new();
        for job in jobs {
            let entry = known.entry(Arc::as_ptr(&job.request));
            let (_, demand) =
                entry.or_insert_with(|| (job.request.clone(), self.demand(&job.request)));
            self.index(job, demand.clone(), now);
        }
    }

    fn index(&mut self, mut job: Job, demand: Arc<ResolvedRequest>, now: Timestamp) {
        self.gates.count(&job, true, now);
        if matches!(job.phase, Phase::Ended(_)) {
            return;
        }
        job.request = demand.request.clone();
        self.waiting.count_member(&demand, true);
        self.ledger.count(&job, &demand, true);
        self.meters.count_submitted(&job, &demand, true);
        if let Some(run) = job.run() {
            self.book(&job, run, &demand, true);
        }
        let queue = demand.queue.filter(|_| self.is_free_to_start(&job, &demand, now));
        if let Some(queue) = queue {
            let entry = self.entry_of(&job, demand.clone());
            self.waiting.arrive(queue, demand.class, entry);
        }
        let seats = job.run().into_iter().flat_map(|run| &run.seats);
        let vacated = seats.filter(|seat| seat.vacated).count() as u32;
        self.jobs
            .insert(job.reference, ActiveJob { job, demand, is_queued: queue.is_some(), vacated });
    }

    fn book(&mut self, job: &Job, run: &Run, demand: &ResolvedRequest, is_in: bool) {
        let (tenancy, is_exclusive) = (ExpectedEnd::of(job.reference, run), job.request.exclusive);
        for (nth, seat) in run.seats.iter().enumerate() {
            let (id, amounts) =
                (self.hosts.id_or_retired(&seat.host), Resources::seat(seat, is_exclusive));
            self.hosts.edit(id, |Host { books, jobs, .. }| {
                if run.suspension.gives_up_slots() {
                    books.book(
                        Holding::Kept,
                        &Resources::slots(seat.slots.into(), is_exclusive),
                        is_in,
                    );
                    books.book(Holding::Used, &Resources::beside_slots(seat), is_in);
                } else {
                    books.book(Holding::Used, &amounts, is_in);
                }
                books.note_tenant(tenancy, is_in.then_some(amounts));
                _ = if is_in {
                    jobs.insert(job.reference, nth)
                } else {
                    jobs.remove(&job.reference)
                };
            });
            if !is_in {
                self.hosts.mark_freed(id);
            }
        }
        if !run.pooled.is_empty() {
            let amounts = Resources::pooled(&run.pooled);
            self.hosts.pool.book(Holding::Used, &amounts, is_in);
            self.hosts.pool.note_tenant(tenancy, is_in.then_some(amounts));
        }
        self.meters.count_started(demand, is_in);
        self.vacancies.count(job.reference, run, is_in);
        if let Some(queue) = demand.queue {
            let running = &mut self.queues[queue].running;
            if is_in {
                running.insert(job.reference)
            } else {
                running.remove(&job.reference)
            };
        }
    }

    fn is_free_to_start(&self, job: &Job, demand: &ResolvedRequest, now: Timestamp) -> bool {
        job.phase == Phase::Waiting
            && demand.problem.is_none()
            && self.gates.shut(job, now).is_none()
    }

    /// A job that has not started, ready to be scored.
    pub(crate) fn entry(&mut self, job: JobRef) -> Option<Entry> {
        let live = self.jobs.get(&job)?;
        Some(self.entry_of(&live.job.clone(), live.demand.clone()))
    }

    fn entry_of(&mut self, job: &Job, demand: Arc<ResolvedRequest>) -> Entry {
        let (row, offset) = match &job.place {
            Some(place) => {
                let beside = place.beside.to_job();
                (JobRow::new(&beside, self.demand(&beside.request)), place.offset)
            }
            None => (JobRow::new(job, demand), 0),
        };
        Entry { job: job.reference, row, offset, key: Entry::UNSCORED }
    }

    pub(crate) fn enqueue(&mut self, job: JobRef) {
        let Some(live) = self.jobs.get_mut(&job).filter(|live| !live.is_queued) else { return };
        let (Some(queue), class) = (live.demand.queue, live.demand.class) else { return };
        live.is_queued = true;
        self.entry(job).into_iter().for_each(|entry| self.waiting.arrive(queue, class, entry));
    }

    pub(crate) fn dequeue(&mut self, job: JobRef) {
        let Some(live) = self.jobs.get_mut(&job).filter(|live| live.is_queued) else { return };
        live.is_queued = false;
        live.demand
            .queue
            .into_iter()
            .for_each(|queue| self.waiting.leave(queue, live.demand.class, job));
    }

    /// Lets in the jobs whose gates have opened, and takes out those whose gates have shut.
    pub(crate) fn settle_gates(&mut self, now: Timestamp) {
        for job in self.gates.take_stirred(now) {
            let Some(live) = self.jobs.get(&job).filter(|_| self.vacancies.claim(job).is_none())
            else {
                continue;
            };
            match (live.is_queued, self.is_free_to_start(&live.job, &live.demand, now)) {
                (true, false) => self.dequeue(job),
                (false, true) => {
                    if let Some(live) = self.jobs.get_mut(&job) {
                        live.job.eligible_since = now;
                        self.outbox.store(&live.job);
                    }
                    self.enqueue(job);
                }
                _ => {}
            }
        }
    }
}
