//! Takes each of a host's attempts from its launch to the report of its end.
//!
//! [`Attempts`] decides what should happen to an attempt, and a [`Job`] does it to the processes.
//! This module joins the two, and tells both what the controller orders and what the children do.

use std::{collections::BTreeMap, time::Duration};

use capstan_api::{
    millis,
    v1::{self, report::Report},
};
use capstan_model::{Attempt, DesiredState, EndCause, Exit, Recipients};
use nix::{poll::PollFd, sys::signal::Signal};

use super::{
    agent_socket::AgentSocket,
    attempts::{Attempts, Effect, LEFTOVER_GRACE, LaunchSettings},
    children::{Child, Children, DueEvent},
    host::{Host, clock},
    job::Job,
    process::ChildEvent,
    shutdown,
    task::COMMAND_TASK,
};

pub(super) struct Jobs {
    attempts: Attempts,
    /// A job for each attempt that has not ended yet.
    jobs: BTreeMap<Attempt, Box<Job>>,
    children: Children,
    host: Host,
}

impl Jobs {
    pub(super) fn new(host: Host, attempts: Attempts) -> Self {
        Self { attempts, jobs: BTreeMap::new(), children: Children::default(), host }
    }

    pub(super) fn host(&self) -> &Host {
        &self.host
    }

    pub(super) fn host_mut(&mut self) -> &mut Host {
        &mut self.host
    }

    pub(super) fn attempts(&self) -> &Attempts {
        &self.attempts
    }

    pub(super) fn running(&self) -> impl Iterator<Item = Attempt> {
        self.jobs.keys().copied()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Returns when the next timer or held exit is due.
    pub(super) fn next_deadline(&self) -> Option<Duration> {
        [self.attempts.next_deadline(), self.children.next_deadline()].into_iter().flatten().min()
    }

    /// Sets up a new attempt and starts its command. A repeated launch only updates the desired
    /// state.
    pub(super) fn launch(&mut self, launch: v1::Launch, now: Duration) {
        let attempt = v1::Attempt::read(launch.attempt);
        let desired = DesiredState::from(launch.steering.unwrap_or_default());
        let terms = LaunchSettings {
            is_first_host: launch.payload.is_some(),
            terminate_interval: Duration::from_millis(launch.terminate_interval_ms),
            run_limit_grace: Duration::from_millis(launch.run_limit_grace_ms),
            signals_as_slurm: launch.signals_as_slurm,
            warning: launch.warning.map(Into::into),
        };
        let is_new = self.attempts.launch(attempt, terms, desired, now);
        if !is_new {
            return;
        }
        let mut job = Job::new(attempt, launch);
        let prepared = job.prepare(&mut self.host);
        // A job that is launched paused, to wait for its time slice, starts when it is first
        // thawed.
        let starts_now = job.has_command_to_start() && !desired.paused;
        self.jobs.insert(attempt, Box::new(job));
        match prepared {
            Ok(()) if starts_now => self.start(attempt, COMMAND_TASK, None, now),
            // A paused job must be frozen before the next order is read, or no thaw would start it.
            Ok(()) => self.run_timers(now),
            Err(error) => self.attempts.failed(attempt, error.into(), now),
        }
    }

    pub(super) fn set_desired_state(
        &mut self,
        attempt: Attempt,
        desired: DesiredState,
        agent: &mut AgentSocket,
        now: Duration,
    ) {
        if desired.stop {
            // A command that has ended already keeps its result, so its held exit is handled first.
            self.children.release(|held| held == attempt);
            self.handle_due_events(agent, now);
        }
        self.attempts.set_desired_state(attempt, desired, now);
        if let Some(job) = self.jobs.get_mut(&attempt) {
            job.limit_memory(desired.limits, &mut self.host);
        }
    }

    pub(super) fn signal(&self, attempt: Attempt, signal: i32, recipients: Recipients) {
        if let Some(job) = self.jobs.get(&attempt) {
            job.signal(signal, recipients);
        }
    }

    pub(super) fn forget(&mut self, attempt: Attempt, now: Duration) {
        self.attempts.forget(attempt, now);
    }

    pub(super) fn renew_leases(&mut self, reported: Duration) {
        self.attempts.renew_leases(reported);
    }

    /// Passes a client's frame to its task, and starts the task if the frame asks for that.
    pub(super) fn receive_frame(
        &mut self,
        attempt: Attempt,
        task: u64,
        frame: v1::Frame,
        now: Duration,
    ) {
        if let Some(job) = self.jobs.get_mut(&attempt)
            && let Some(start) = job.receive(task, frame, now)
        {
            self.start(attempt, task, Some(start), now);
        }
    }

    /// Starts the job's command, or another task.
    fn start(&mut self, attempt: Attempt, task: u64, start: Option<v1::Start>, now: Duration) {
        let Some(job) = self.jobs.get_mut(&attempt) else { return };
        if !self.attempts.is_open(attempt) {
            job.tasks_mut().refuse(task, "the job is ending");
            return;
        }
        match job.start(task, start, &mut self.host) {
            Ok(pid) => self.children.add(pid, attempt, task, now),
            Err(error) if task == COMMAND_TASK => self.attempts.failed(attempt, error.into(), now),
            Err(error) => job.tasks_mut().refuse(task, &error.to_string()),
        }
    }

    /// Returns the task streams to wait on.
    pub(super) fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.jobs.values().flat_map(|job| job.tasks().poll_fds())
    }

    /// Moves every task's input and output, and returns the frames to send.
    pub(super) fn pump(&mut self) -> Vec<v1::TaskFrame> {
        let mut frames = Vec::new();
        for (&attempt, job) in &mut self.jobs {
            job.tasks_mut().pump(attempt, &mut frames);
        }
        frames
    }

    /// Sends the signals, and does the freezing and thawing, that are due.
    pub(super) fn run_timers(&mut self, now: Duration) {
        for (attempt, effect) in self.attempts.advance(now) {
            let Some(job) = self.jobs.get_mut(&attempt) else { continue };
            match effect {
                Effect::Signal(signal) => job.signal(signal, Recipients::All),
                Effect::Warn(signal, recipients) => job.signal(signal, recipients),
                Effect::Freeze(is_frozen) => job.freeze(is_frozen, &mut self.host),
            }
            if effect == Effect::Freeze(false) && job.has_command_to_start() {
                self.start(attempt, COMMAND_TASK, None, clock());
            }
        }
    }

    /// Handles children's events and the signals of a shutdown. Returns whether such a signal came.
    pub(super) fn follow_children(&mut self, agent: &mut AgentSocket, now: Duration) -> bool {
        // The signals are read second, so that a signal that came before a child's exit is not
        // missed.
        let events = self.host.spawner.events();
        let signals = self.host.spawner.shutdown_signals();
        // TERM alone ends no job, since it may be a stray signal that was meant for the daemons.
        if signals.contains(&Signal::SIGTERM) {
            self.children.note_term(now);
            self.note_term_handlers(true);
            // A child that waits for a program may have got TERM too, and would pass it to a new job.
            self.host.spawner.launchers.dismiss_all();
        }
        for (pid, event) in events {
            let Some(attempt) = self.children.attempt_of(pid) else { continue };
            // An exit is not held past the run limit. Nor is it held at all once the attempt is
            // ending, because the supervisor's own signals then explain it.
            let latest = if self.attempts.is_open(attempt) {
                self.attempts.run_limit_due(attempt).unwrap_or(Duration::MAX)
            } else {
                now
            };
            self.children.receive(pid, event, agent.is_connected(), latest, now);
        }
        self.handle_due_events(agent, now);
        if signals.contains(&shutdown::SIGNAL) {
            // This signal comes before any job is signalled, so the held exits are true results.
            self.children.release(|_| true);
            self.handle_due_events(agent, now);
            for (&attempt, job) in &mut self.jobs {
                if self.attempts.is_open(attempt) {
                    job.mark_lost();
                }
                self.attempts.mark_lost(attempt, self.host.name.clone(), shutdown::GRACE, now);
            }
        }
        !signals.is_empty()
    }

    /// Notes which jobs' commands handle TERM. A job can have many other tasks, so they are checked
    /// only if `of_all_tasks` is set.
    pub(super) fn note_term_handlers(&mut self, of_all_tasks: bool) {
        self.children.note_term_handlers(|child| {
            (of_all_tasks || child.task == COMMAND_TASK)
                && self.jobs.get(&child.attempt).is_some_and(|job| job.handles_term(child.task))
        });
    }

    fn handle_due_events(&mut self, agent: &mut AgentSocket, now: Duration) {
        for due in self.children.take_due(now) {
            self.handle_child_event(due, agent, now);
        }
    }

    fn handle_child_event(&mut self, due: DueEvent, agent: &mut AgentSocket, now: Duration) {
        let DueEvent { pid, child: Child { attempt, task, .. }, event, is_lost } = due;
        let Some(job) = self.jobs.get_mut(&attempt) else { return };
        let is_command = task == COMMAND_TASK;
        match event {
            ChildEvent::Failed(cause) if is_command => self.attempts.failed(attempt, cause, now),
            ChildEvent::SetUp if is_command => {
                self.attempts.set_up(attempt, now);
                // The job's other hosts need the setup time at once, for their own run limits.
                agent.send(Report::Status(self.status(now)));
            }
            ChildEvent::Failed(_) | ChildEvent::SetUp => {}
            ChildEvent::Exited { exit, .. } => {
                if is_lost && job.is_running(task) && self.attempts.is_open(attempt) {
                    job.mark_lost();
                    self.attempts.mark_lost(attempt, self.host.name.clone(), LEFTOVER_GRACE, now);
                }
                let was_running = job.note_exit(task, exit);
                let has_command_ended = was_running && is_command;
                if has_command_ended {
                    self.attempts.exited(attempt, exit, now);
                }
                let has_failed = has_command_ended && exit != Exit::Code(0);
                if let Some(cause) = job.oom_cause(has_failed, &self.host) {
                    self.attempts.failed(attempt, cause, now);
                }
            }
            ChildEvent::Reaped(used) => job.note_reaped(pid, used),
        }
    }

    /// Samples every attempt, and ends any that is over its memory limit or has had an OOM kill.
    pub(super) fn status(&mut self, now: Duration) -> v1::Status {
        self.note_term_handlers(false);
        let mut samples = Vec::new();
        for (&attempt, job) in &mut self.jobs {
            let DesiredState { limits, setup, .. } = self.attempts.desired_state(attempt);
            let sample = v1::Sample { setup_ms: millis(setup), ..job.sample() };
            let cause = match limits.memory {
                Some(limit) if sample.memory_bytes > limit.0 => Some(EndCause::MemoryLimit(limit)),
                _ => job.oom_cause(false, &self.host),
            };
            if let Some(cause) = cause {
                self.attempts.failed(attempt, cause, now);
            }
            samples.push(sample);
        }
        v1::Status { clock_ms: millis(now), samples, ..v1::Status::default() }
    }

    /// Cleans up and reports each ending attempt whose last process is gone. An interactive job
    /// first delivers its remaining output, unless it was told to stop.
    pub(super) fn close_emptied(&mut self, agent: &mut AgentSocket, now: Duration) {
        let closing: Vec<_> = self.attempts.closing().collect();
        let mut finished = Vec::new();
        for (attempt, was_stopped) in closing {
            if let Some(job) = self.jobs.get(&attempt)
                && (!job.is_empty() || (!was_stopped && job.tasks().command_owes_output(now)))
            {
                continue;
            }
            let job = self.jobs.remove(&attempt);
            let used = job.as_ref().map(|job| job.finish()).unwrap_or_default();
            self.attempts.emptied(attempt, used, now);
            self.report_end(attempt, agent, now);
            finished.extend(job);
        }
        // The containers are put away last, while the controller commits the ends.
        for job in finished {
            job.release(&mut self.host);
        }
    }

    pub(super) fn report_end(&self, attempt: Attempt, agent: &mut AgentSocket, now: Duration) {
        if let Some(outcome) = self.attempts.outcome(attempt, now) {
            agent.send(Report::Ended(v1::Ended::of(attempt, outcome)));
        }
    }
}
