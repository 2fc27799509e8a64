//! Drives the engine through virtual time, in place of the users and the hosts' agents.
//!
//! The loop makes no scheduling decisions. At each instant it ends the jobs that are due, submits
//! the jobs that arrive, and lets the engine make a single pass. Starting a job takes no time, a
//! victim ends when its grace time runs out, and no host fails or has any load.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capstan_engine::{Caller, Engine, Order, Submission};
use capstan_model::{Attempt, DesiredState, EndCause, Exit, Job, JobId, Name, Outcome, Timestamp};

use crate::{Arrival, JobOutcome, SimulationResult};

/// A job's attempt on its simulated hosts.
struct RunningJob {
    attempt: Attempt,
    hosts: Vec<Name>,
    /// How long the job must run in order to finish.
    length: Duration,
    /// How long the job had run when its desired state last changed.
    run_time_before: Duration,
    /// When the desired state last changed, or `None` while the job is paused.
    running_since: Option<Timestamp>,
    /// The job's next end, or `None` while the job is paused and has not been told to stop.
    end: Option<End>,
    is_stopping: bool,
    /// Whether the job is suspended to make room for another job.
    is_preempted: bool,
}

/// The time at which a running job will end, unless its desired state changes again.
#[derive(Clone, Copy)]
struct End {
    at: Timestamp,
    /// True if the job finishes its work, and false if it is stopped first.
    is_finished: bool,
}

impl RunningJob {
    fn run_time(&self, now: Timestamp) -> Duration {
        self.run_time_before + self.running_since.map_or(Duration::ZERO, |since| now.since(since))
    }

    /// Pauses, resumes or begins to stop the job, and works out when it will now end.
    fn apply(&mut self, desired: &DesiredState, now: Timestamp) {
        self.run_time_before = self.run_time(now);
        self.is_stopping = desired.stop;
        if desired.paused {
            self.running_since = None;
            self.end = None;
        } else {
            self.running_since = Some(now);
            let time_left = self.length.saturating_sub(self.run_time_before);
            self.end = Some(End { at: now + time_left, is_finished: true });
        }
        if desired.stop {
            // A job that finishes within its grace time is not cut short.
            let stop_at = now + desired.grace;
            if self.end.is_none_or(|end| stop_at < end.at) {
                self.end = Some(End { at: stop_at, is_finished: false });
            }
        }
    }
}

/// The state of a simulation in progress.
pub(crate) struct EventLoop<'a> {
    engine: Engine,
    now: Timestamp,
    arrivals: &'a [Arrival],
    /// The index of the first arrival that has not been submitted.
    next_arrival: usize,
    /// The index of the arrival of each accepted job, in the order of job ids, which count from 1.
    accepted: Vec<usize>,
    running: BTreeMap<JobId, RunningJob>,
    /// The running jobs that have an end, ordered by its time.
    ends: BTreeSet<(Timestamp, JobId)>,
    result: SimulationResult,
    settled_jobs: u64,
}

impl<'a> EventLoop<'a> {
    pub(crate) fn new(engine: Engine, arrivals: &'a [Arrival], start: Timestamp) -> Self {
        Self {
            engine,
            now: start,
            arrivals,
            next_arrival: 0,
            accepted: Vec::new(),
            running: BTreeMap::new(),
            ends: BTreeSet::new(),
            // A job counts as stuck until it is known to have ended in some other way.
            result: SimulationResult {
                fates: vec![JobOutcome::Stuck; arrivals.len()],
                ..SimulationResult::default()
            },
            settled_jobs: 0,
        }
    }

    /// How many jobs have been refused, have been cancelled or have finished.
    pub(crate) fn settled_jobs(&self) -> u64 {
        self.settled_jobs
    }

    /// Returns the engine, which still has the stuck jobs, and the result for jobs and preemptions.
    pub(crate) fn finish(self) -> (Engine, SimulationResult) {
        (self.engine, self.result)
    }

    /// Moves to the next instant at which something happens, and handles everything at that instant.
    /// Returns false if nothing is left to happen.
    pub(crate) fn step(&mut self) -> bool {
        let Some(next) = self.next_event_time() else { return false };
        self.now = self.now.max(next);
        while let Some(&(at, id)) = self.ends.first()
            && at <= self.now
        {
            self.ends.pop_first();
            self.end_job(id);
        }
        while self.arrivals.get(self.next_arrival).is_some_and(|arrival| arrival.at <= self.now) {
            self.submit(self.next_arrival);
            self.next_arrival += 1;
        }
        self.pass();
        true
    }

    fn next_event_time(&self) -> Option<Timestamp> {
        let arrival = self.arrivals.get(self.next_arrival).map(|arrival| arrival.at);
        let end = self.ends.first().map(|(at, _)| *at);
        let alarm = self.engine.next_alarm();
        if arrival.is_none() && end.is_none() {
            // With no job running or still to arrive, a future alarm could not start anything.
            return alarm.filter(|at| *at <= self.now);
        }
        [arrival, end, alarm].into_iter().flatten().min()
    }

    fn arrival_index(&self, id: JobId) -> usize {
        self.accepted[id.0 as usize - 1]
    }

    fn settle(&mut self, arrival_index: usize, fate: JobOutcome) {
        self.result.fates[arrival_index] = fate;
        self.settled_jobs += 1;
    }

    fn submit(&mut self, arrival_index: usize) {
        let Arrival { at, request, spec, .. } = self.arrivals[arrival_index].clone();
        let caller =
            Caller { user: request.owner.clone(), is_operator: true, started_cluster: true };
        let queues = if request.queue.is_empty() { vec![] } else { vec![request.queue.clone()] };
        let submission = Submission {
            queues,
            request,
            spec,
            indices: Default::default(),
            is_held: false,
            history: Default::default(),
        };
        match self.engine.submit(&caller, submission, at) {
            Ok(_) => self.accepted.push(arrival_index),
            Err(error) => {
                self.result.first_unrun_reason.get_or_insert(error.to_string());
                self.settle(arrival_index, JobOutcome::Refused);
            }
        }
    }

    /// Lets the engine renew its scores and schedule, and then carries out its orders.
    fn pass(&mut self) {
        if let Some(refresh) = self.engine.begin_refresh(self.now) {
            self.engine.install(refresh.finish(), self.now);
        }
        self.engine.advance(self.now);
        for (_, order) in self.engine.take_output().orders {
            match order {
                Order::Launch(job, _) => self.launch(&job),
                Order::SetState(attempt, desired) => self.set_desired_state(attempt, &desired),
                Order::Signal(..) | Order::Forget(_) => {}
            }
        }
    }

    fn launch(&mut self, job: &Job) {
        let id = job.reference.id;
        let Some(run) = job.run() else { return };
        // A job on several hosts is launched once for each host.
        if self.running.contains_key(&id) {
            return;
        }
        let runs_for = self.arrivals[self.arrival_index(id)].runs_for;
        let running = RunningJob {
            attempt: job.attempt(),
            hosts: run.allocations.iter().map(|allocation| allocation.host.clone()).collect(),
            length: run.limits.run.map_or(runs_for, |limit| limit.min(runs_for)),
            run_time_before: Duration::ZERO,
            running_since: None,
            end: None,
            is_stopping: false,
            is_preempted: false,
        };
        self.running.insert(id, running);
        self.set_desired_state(job.attempt(), &run.desired_state());
    }

    fn set_desired_state(&mut self, attempt: Attempt, desired: &DesiredState) {
        let id = attempt.job.id;
        let Some(job) = self.running.get_mut(&id) else { return };
        if job.attempt != attempt || job.is_stopping {
            return;
        }
        // Nobody kills a simulated job, so an order to stop is a preemption, or the end of a trial
        // run. A pause may be only the end of a time slice, and counts if it is for another job.
        let run = self.engine.job(attempt.job).and_then(Job::run);
        let is_preempted = run.is_some_and(|run| run.suspension.by_job.is_some());
        let is_trial = run.is_some_and(|run| run.trial_until.is_some());
        if (desired.stop && !is_trial) || (is_preempted && !job.is_preempted) {
            self.result.preemptions += 1;
        }
        job.is_preempted = is_preempted;

        if let Some(old_end) = job.end {
            self.ends.remove(&(old_end.at, id));
        }
        job.apply(desired, self.now);
        if let Some(new_end) = job.end {
            self.ends.insert((new_end.at, id));
        }
    }

    /// Reports the end of a job's attempt from each of its hosts.
    fn end_job(&mut self, id: JobId) {
        let Some(job) = self.running.remove(&id) else { return };
        let is_finished = job.end.is_some_and(|end| end.is_finished);
        let mut outcome = Outcome::of(EndCause::Finished);
        if is_finished {
            outcome.exit = Some(Exit::Code(0));
        } else {
            // The engine knows why it stopped the job.
            outcome.exit = None;
            outcome.cause = None;
        }
        for host in &job.hosts {
            self.engine.attempt_ended(host, job.attempt, outcome.clone(), self.now);
        }

        let arrival_index = self.arrival_index(id);
        if is_finished {
            self.settle(arrival_index, JobOutcome::Done(self.now, job.length));
            return;
        }
        let slots = f64::from(self.arrivals[arrival_index].request.slots);
        self.result.lost_slot_s += job.run_time(self.now).as_secs_f64() * slots;
        let is_requeued = self.engine.job(job.attempt.job).is_some();
        if !is_requeued {
            self.settle(arrival_index, JobOutcome::Cancelled);
        }
    }
}
