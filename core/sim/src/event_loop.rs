//! The loop. It stands in for the agents, and decides nothing.
//!
//! All that happens at one instant, ends first, is followed by one pass. Starting a job takes no time,
//! a victim leaves as its grace runs out, and no host fails or has any load.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capstan_engine::{Caller, Engine, Order, Submission};
use capstan_model::{Attempt, DesiredState, EndCause, Exit, Job, JobId, Name, Outcome, Timestamp};

use crate::{Arrival, Fate, Played};

/// A job's attempt on its make-believe hosts.
pub(crate) struct Running {
    attempt: Attempt,
    hosts: Vec<Name>,
    length: Duration,
    /// What it had run when it was last frozen or thawed, and since when it is thawed.
    progress: (Duration, Option<Timestamp>),
    /// When it ends, and whether that is its own end.
    due: Option<(Timestamp, bool)>,
    is_stopping: bool,
    is_victim: bool,
}

impl Running {
    fn ran(&self, now: Timestamp) -> Duration {
        self.progress.0 + self.progress.1.map_or(Duration::ZERO, |since| now.since(since))
    }
}

pub(crate) struct Simulation<'a> {
    pub(crate) engine: Engine,
    pub(crate) arrivals: &'a [Arrival],
    /// The arrival of each job; ids count from 1.
    pub(crate) accepted: Vec<usize>,
    pub(crate) running: BTreeMap<JobId, Running>,
    pub(crate) ends: BTreeSet<(Timestamp, JobId)>,
    pub(crate) played: Played,
    pub(crate) settled: u64,
}

impl Simulation<'_> {
    fn arrival(&self, id: JobId) -> usize {
        self.accepted[id.0 as usize - 1]
    }

    fn settle(&mut self, arrival: usize, fate: Fate) {
        self.played.fates[arrival] = fate;
        self.settled += 1;
    }

    fn submit(&mut self, nth: usize) {
        let Arrival { at, request, spec, .. } = self.arrivals[nth].clone();
        let caller =
            Caller { user: request.owner.clone(), is_operator: true, started_cluster: true };
        let queues =
            Some(request.queue.clone()).filter(|queue| !queue.is_empty()).into_iter().collect();
        let submission = Submission {
            queues,
            request,
            spec,
            indices: Default::default(),
            is_held: false,
            history: Default::default(),
        };
        match self.engine.submit(&caller, submission, at) {
            Ok(_) => self.accepted.push(nth),
            Err(refusal) => {
                self.played.first_trouble.get_or_insert(refusal.to_string());
                self.settle(nth, Fate::Refused);
            }
        }
    }

    fn launch(&mut self, job: &Job, now: Timestamp) {
        let (id, Some(run)) = (job.reference.id, job.run()) else { return };
        if !self.running.contains_key(&id) {
            let wanted = self.arrivals[self.arrival(id)].runs_for;
            let running = Running {
                attempt: job.attempt(),
                hosts: run.seats.iter().map(|seat| seat.host.clone()).collect(),
                length: wanted.min(run.limits.run.unwrap_or(wanted)),
                progress: (Duration::ZERO, None),
                due: None,
                is_stopping: false,
                is_victim: false,
            };
            self.running.insert(id, running);
            self.steer(job.attempt(), run.steering(), now);
        }
    }

    fn steer(&mut self, attempt: Attempt, steering: DesiredState, now: Timestamp) {
        let id = attempt.job.id;
        let Some(own) =
            self.running.get_mut(&id).filter(|own| own.attempt == attempt && !own.is_stopping)
        else {
            return;
        };
        let is_suspended = self
            .engine
            .job(attempt.job)
            .and_then(Job::run)
            .is_some_and(|run| run.suspension.by_job.is_some());
        self.played.preemptions += u64::from(steering.stop || (is_suspended && !own.is_victim));
        (own.is_stopping, own.is_victim) = (steering.stop, is_suspended);
        own.progress = (own.ran(now), (!steering.paused).then_some(now));
        let own_end =
            own.progress.1.map(|_| (now + own.length.saturating_sub(own.progress.0), true));
        let due = own_end
            .into_iter()
            .chain(steering.stop.then_some((now + steering.grace, false)))
            .min_by_key(|(at, _)| *at);
        std::mem::replace(&mut own.due, due)
            .into_iter()
            .for_each(|(at, _)| _ = self.ends.remove(&(at, id)));
        self.ends.extend(due.map(|(at, _)| (at, id)));
    }

    fn end(&mut self, id: JobId, now: Timestamp) {
        let Some(own) = self.running.remove(&id) else { return };
        let (arrival, has_finished) = (self.arrival(id), own.due.is_some_and(|(_, is_own)| is_own));
        let finished = Outcome { exit: Some(Exit::Code(0)), ..Outcome::of(EndCause::Finished) };
        let outcome =
            if has_finished { finished } else { Outcome { exit: None, cause: None, ..finished } };
        own.hosts
            .iter()
            .for_each(|host| self.engine.attempt_ended(host, own.attempt, outcome.clone(), now));
        if has_finished {
            return self.settle(arrival, Fate::Done(now, own.length));
        }
        self.played.lost_slot_s +=
            own.ran(now).as_secs_f64() * f64::from(self.arrivals[arrival].request.slots);
        if self.engine.job(own.attempt.job).is_none() {
            self.settle(arrival, Fate::Cancelled);
        }
    }

    fn pass(&mut self, now: Timestamp) {
        if let Some(refresh) = self.engine.begin_refresh(now) {
            self.engine.install(refresh.finish(), now);
        }
        self.engine.advance(now);
        for (_, order) in self.engine.take_output().orders {
            match order {
                Order::Launch(job, _) => self.launch(&job, now),
                Order::Steer(attempt, steering) => self.steer(attempt, steering, now),
                Order::Signal(..) | Order::Forget(_) => {}
            }
        }
    }

    /// `goes_on` is told how many jobs have met their fates.
    pub(crate) fn run(&mut self, mut now: Timestamp, mut goes_on: impl FnMut(u64) -> bool) {
        let mut coming = (0..self.arrivals.len()).peekable();
        loop {
            let events = [
                coming.peek().map(|nth| self.arrivals[*nth].at),
                self.ends.first().map(|(at, _)| *at),
            ];
            // With nothing running or to come, no later alarm could start anything.
            let alarm = self.engine.next_alarm().filter(|at| *at <= now || events != [None, None]);
            let Some(next) = events.into_iter().chain([alarm]).flatten().min() else { return };
            now = now.max(next);
            while let Some((_, id)) = self.ends.first().copied().filter(|(at, _)| *at <= now) {
                self.ends.pop_first();
                self.end(id, now);
            }
            while let Some(nth) = coming.next_if(|nth| self.arrivals[*nth].at <= now) {
                self.submit(nth);
            }
            self.pass(now);
            if !goes_on(self.settled) {
                return;
            }
        }
    }
}
