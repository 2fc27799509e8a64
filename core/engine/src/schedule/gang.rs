//! `oversubscribe: N`: up to N of a queue's jobs share a slot, and take turns in it.
//!
//! A job that shares starts suspended, with its memory and GPUs its own from the start. It has its
//! slots as soon as they are free, or else in its turn, every `time_slice`.

use capstan_model::{Alarm, Job, JobRef, Timestamp};

use super::{Candidate, place};
use crate::{
    Engine,
    audit::DecisionKind,
    state::{Holding, HostId, QueueId, Resources},
};

impl Engine {
    /// A host's room for a queue whose jobs share their slots.
    fn shared_room(&self, queue: QueueId, id: HostId) -> Resources {
        self.hosts.count_evaluations(1);
        let (host, queue) = (&self.hosts[id], &self.queues[queue]);
        let runs = host
            .jobs
            .keys()
            .filter(|job| queue.running.contains(job))
            .filter_map(|job| self.job(*job)?.run());
        let seats = runs
            .filter(|run| run.suspension.by_job.is_none())
            .flat_map(|run| &run.seats)
            .filter(|seat| seat.host == *host.name());
        let own: u64 = seats.map(|seat| u64::from(seat.slots)).sum();
        let mut others = host.books.held_up_to(Holding::Kept);
        others.slots -= own;
        let mut room = host.books.total.left_by(&others);
        room.slots = room
            .slots
            .min((room.slots * u64::from(queue.config.oversubscribe)).saturating_sub(own));
        room
    }

    /// Whether a reservation waits for this host, or for anything else that the queue's jobs on it
    /// hold. One more job that takes turns there would put off the end of them all.
    fn sharing_delays_a_booking(&self, queue: QueueId, id: HostId) -> bool {
        if self.plan.bookings.is_empty() {
            return false;
        }
        if self.plan.bookings.contains_key(&id) {
            return true;
        }
        let jobs =
            self.hosts[id].jobs.keys().filter(|job| self.queues[queue].running.contains(job));
        for (_, run) in jobs.filter_map(|job| self.running(*job)) {
            self.hosts.count_evaluations(run.seats.len());
            let mut hosts = run.seats.iter().filter_map(|seat| self.hosts.id(&seat.host));
            if hosts.any(|host| self.plan.bookings.contains_key(&host))
                || self.plan.books_any_of(&run.pooled)
            {
                return true;
            }
        }
        false
    }

    /// Starts a job, suspended, in slots that others of its queue have. Says whether it did.
    pub(super) fn share_slots(&mut self, candidate: &Candidate, now: Timestamp) -> bool {
        let Candidate { job, queue, ref demand, .. } = *candidate;
        if self.queues[queue].config.oversubscribe < 2
            || demand.request.exclusive
            || !self.pool_allows(demand, now)
            || self.plan.books_any_of(&demand.pooled)
        {
            return false;
        }
        // Sharing puts off the end of every job on the host, so it keeps away from booked ones, and
        // from those of a higher queue that waits for room.
        let is_ahead = |other: &QueueId| {
            self.queues[*other].config.priority > self.queues[queue].config.priority
                && self.waiting.lacks_room(*other)
        };
        let ahead: Vec<_> = (0..self.queues.len()).filter(is_ahead).collect();
        let is_usable = |id: &HostId| {
            ahead.iter().all(|other| self.queues[*other].hosts.level(*id).is_none())
                && !self.sharing_delays_a_booking(queue, *id)
        };
        let hosts: Vec<_> = self.usable_hosts(demand).filter(is_usable).collect();
        let mut rooms: Vec<_> = self
            .rank_hosts(candidate, &hosts, now)
            .into_iter()
            .map(|id| (id, self.shared_room(queue, id)))
            .collect();
        rooms.sort_by_key(|(id, _)| self.hosts[*id].books.held(Holding::Kept).slots);
        let Some(seats) = place(demand, rooms) else { return false };
        self.carry_out(DecisionKind::Share, job, |engine| {
            engine.start_sharing(job, seats, true, now);
        });
        self.queues[queue]
            .next_slice
            .get_or_insert(Alarm::after(now, self.config.general.time_slice));
        true
    }

    /// Gives the jobs that have waited longest the slots of those that are running.
    pub(crate) fn rotate_slices(&mut self, now: Timestamp) {
        for id in (0..self.queues.len())
            .filter(|id| self.queues[*id].config.oversubscribe > 1)
            .collect::<Vec<_>>()
        {
            let (mut waiting, slice) = (self.awaiting_slice(id), self.config.general.time_slice);
            let alarm = self.queues[id].next_slice.filter(|_| !waiting.is_empty());
            let is_due = alarm.is_some_and(|alarm| alarm.has_rung(now));
            self.queues[id].next_slice = alarm
                .filter(|_| !is_due)
                .or((!waiting.is_empty()).then(|| Alarm::after(now, slice)));
            waiting
                .sort_by_key(|job| self.job(*job).and_then(Job::run).map(|run| run.paused_since));
            let mut given_turn = Vec::new();
            for job in waiting.into_iter().filter(|_| is_due) {
                let mut yielding = self.sharers(id, job);
                yielding.retain(|other| !given_turn.contains(other));
                let Some(count) =
                    (0..=yielding.len()).find(|count| self.has_its_slots(job, &yielding[..*count]))
                else {
                    continue;
                };
                yielding[..count].iter().for_each(|other| {
                    self.steer(*other, now, |run| run.suspend(now, |why| why.by_slice = true))
                });
                self.unpark(job, now);
                given_turn.push(job);
            }
        }
    }

    /// A victim takes turns again only once its preemptor has ended.
    fn awaiting_slice(&self, queue: QueueId) -> Vec<JobRef> {
        let is_ready = |job: &&JobRef| {
            let why =
                self.job(**job).and_then(Job::run).map(|run| run.suspension).unwrap_or_default();
            !why.by_user
                && !why.by_load
                && why.by_job.is_none_or(|preemptor| self.job(preemptor).is_none())
        };
        self.vacancies
            .parked
            .intersection(&self.queues[queue].running)
            .filter(is_ready)
            .copied()
            .collect()
    }

    /// The queue's jobs that hold slots on this one's hosts, those that have run longest first.
    fn sharers(&self, queue: QueueId, job: JobRef) -> Vec<JobRef> {
        let seats = self.job(job).and_then(Job::run).into_iter().flat_map(|run| &run.seats);
        let beside = seats
            .filter_map(|seat| self.hosts.named(&seat.host))
            .flat_map(|host| host.jobs.keys())
            .filter(|other| self.queues[queue].running.contains(other));
        let holders = beside
            .filter_map(|other| Some((self.job(*other)?.run()?, *other)))
            .filter(|(run, _)| !run.is_draining() && !run.suspension.gives_up_slots());
        let mut holders: Vec<_> =
            holders.map(|(run, other)| (run.started + run.paused_for, other)).collect();
        holders.sort_unstable();
        holders.dedup();
        holders.into_iter().map(|(_, other)| other).collect()
    }
}
