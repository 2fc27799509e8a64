//! The parent of a host's jobs.
//!
//! It has one thread, so that it can fork safely, and never waits on anything that a job or a user
//! controls. It outlives its agent for as long as any job runs.

pub mod attempts;
mod children;
mod connection;
mod container;
mod environment;
mod host;
mod job;
mod login;
mod oom_score;
mod process;
mod program;
mod shutdown;
mod spool;
mod start_error;
mod sys;
mod task;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    os::{fd::AsFd, unix::net::UnixListener},
    path::Path,
    time::Duration,
};

use capstan_api::{
    millis, socket,
    v1::{self, order::Order, report::Report},
};
use capstan_model::{Attempt, DesiredState, EndCause, Exit, Recipients};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::Signal,
    time::ClockId,
};

use attempts::{Attempts, Effect, LEFTOVER_GRACE, Terms};
use children::{Child, Children, DueEvent};
use connection::Connection;
use container::Containers;
pub use container::foresee;
use host::Host;
use job::Job;
use process::{ChildEvent, Spawner};
pub use shutdown::shut_down;
use spool::Spool;

/// The hidden subcommand of the executable that calls [`run`] with its one argument.
pub const COMMAND: &str = "supervisor";
pub(crate) const SOCKET: &str = "supervisor.sock";
/// Held for as long as a supervisor lives.
const LOCK: &str = "supervisor.lock";

/// How long a new supervisor waits for the agent that started it.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often an ending attempt is looked at, in case its last process was no descendant of ours.
const CLOSING_POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(1);

/// It counts a machine's sleep too, so a lease cannot be slept through.
fn clock() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
}

struct Supervisor {
    listener: UnixListener,
    agent: Option<Connection>,
    attempts: Attempts,
    jobs: BTreeMap<Attempt, Box<Job>>,
    children: Children,
    host: Host,
    spool: Spool,
    warned: BTreeSet<String>,
    /// That of the latest controller that it has obeyed.
    epoch: u64,
}

/// Supervises the jobs of the agent whose directory this is, until there are neither.
pub fn run(dir: &Path) -> io::Result<()> {
    let spawner = Spawner::new()?;
    let lock = File::create(dir.join(LOCK))?;
    lock.lock()?;
    // What an earlier supervisor left running is killed here, before the controller hears that it is lost.
    let host = Host::new(dir, Containers::open(dir), spawner)?;
    let mut attempts = Attempts::default();
    let mut supervisor = Supervisor {
        spool: Spool::open(dir, &mut attempts, clock())?,
        listener: socket::listen(&dir.join(SOCKET), 0o600)?,
        agent: None,
        attempts,
        jobs: BTreeMap::new(),
        children: Children::default(),
        host,
        warned: BTreeSet::new(),
        epoch: 0,
    };
    let mut expects_agent_until = clock() + FIRST_AGENT_TIMEOUT;
    loop {
        if supervisor.wait()? {
            supervisor.agent = Connection::accept(&supervisor.listener).or(supervisor.agent);
        }
        supervisor.work(clock());
        if supervisor.agent.is_some() {
            expects_agent_until = Duration::ZERO;
        }
        // A connection that the agent has shut is kept until here, since it may be waiting for the exit.
        let parting = supervisor.agent.take_if(|agent| agent.is_closed());
        if parting.is_some() {
            // An agent is the first thing that a shutdown stops.
            supervisor.note_term_handlers(false);
        }
        if supervisor.agent.is_none() && supervisor.jobs.is_empty() && clock() > expects_agent_until
        {
            _ = std::fs::remove_file(dir.join(SOCKET));
            supervisor.host.containers.close();
            return supervisor.spool.close(&supervisor.attempts, clock());
        }
    }
}

impl Supervisor {
    /// Says whether an agent is calling.
    fn wait(&self) -> io::Result<bool> {
        let readable = [self.listener.as_fd()].into_iter().chain(self.host.spawner.fds());
        let mut fds: Vec<_> = readable.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        fds.extend(self.agent.iter().map(Connection::poll_fd));
        if self.takes_frames() {
            fds.extend(self.jobs.values().flat_map(|job| job.poll_fds()));
        }
        let has_chores =
            self.attempts.closing().next().is_some() || self.host.containers.has_spares();
        let routine = if has_chores { CLOSING_POLL } else { IDLE_POLL };
        let deadlines = [self.attempts.next_deadline(), self.children.next_deadline()];
        let timeout = deadlines
            .into_iter()
            .flatten()
            .min()
            .map_or(routine, |due| due.saturating_sub(clock()).min(routine));
        let timeout =
            PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        match poll(&mut fds, timeout) {
            Ok(_) | Err(nix::Error::EINTR) => Ok(fds[0].any() == Some(true)),
            Err(errno) => Err(errno.into()),
        }
    }

    fn work(&mut self, now: Duration) {
        let is_shutting_down = self.follow_children(now);
        self.close_emptied(now);
        for order in self.agent.as_mut().map(Connection::receive).unwrap_or_default() {
            self.handle_order(order, clock());
        }
        let mut frames = Vec::new();
        self.agent.iter_mut().for_each(Connection::flush);
        if self.takes_frames() {
            self.jobs.values_mut().for_each(|job| job.pump(&mut frames));
        }
        frames.into_iter().for_each(|frame| self.report(Report::Frame(frame)));
        self.close_emptied(now);
        for (attempt, effect) in self.attempts.advance(clock()) {
            self.apply(attempt, effect);
        }
        let spooled = if is_shutting_down {
            self.spool.flush(&self.attempts, now)
        } else {
            self.spool.write_overdue(&self.attempts, now)
        };
        if let Err(error) = spooled {
            self.host.warnings.push(format!("exit statuses cannot be kept on disk: {error}"));
        }
        self.host.containers.remove_old_spares();
        self.send_warnings();
        self.agent.iter_mut().for_each(Connection::flush);
    }

    fn takes_frames(&self) -> bool {
        !self.agent.as_ref().is_some_and(Connection::is_backed_up)
    }

    fn report(&mut self, report: Report) {
        if let Some(agent) = &mut self.agent {
            agent.send(report);
        }
    }

    /// Each is told once.
    fn send_warnings(&mut self) {
        let Some(agent) = &mut self.agent else { return };
        let fresh =
            self.host.warnings.drain(..).filter(|warning| self.warned.insert(warning.clone()));
        fresh.for_each(|warning| agent.send(Report::Warning(warning)));
    }

    fn handle_order(&mut self, order: Order, now: Duration) {
        let read = v1::Attempt::read;
        match order {
            Order::Launch(launch) => self.launch(launch, now),
            Order::Steer(steer) => {
                let (attempt, steering) =
                    (read(steer.attempt), DesiredState::from(steer.steering.unwrap_or_default()));
                if steering.stop {
                    // A command that has ended already keeps its result.
                    self.children.release(|held| held == attempt);
                    self.handle_due_events(now);
                }
                self.attempts.steer(attempt, steering, now);
                self.jobs
                    .get_mut(&attempt)
                    .into_iter()
                    .for_each(|job| job.limit_memory(steering.limits, &mut self.host));
            }
            Order::Signal(signal) => {
                let job = self.jobs.get(&read(signal.attempt));
                job.into_iter()
                    .for_each(|job| job.signal(signal.number, signal.recipients().into()));
            }
            Order::Forget(attempt) => self.attempts.forget(read(Some(attempt)), now),
            Order::Renewal(renewal) => {
                self.epoch = self.epoch.max(renewal.epoch);
                self.attempts.renew(Duration::from_millis(renewal.clock_ms).min(now))
            }
            Order::Frame(v1::TaskFrame { attempt, task, frame }) => {
                let (attempt, frame) = (read(attempt), frame.unwrap_or_default());
                let Some(job) = self.jobs.get_mut(&attempt) else { return };
                let Some(start) = job.receive(task, frame, now) else { return };
                self.start(attempt, task, Some(start), now);
            }
            Order::Poll(false) => {
                let status = self.status(now);
                self.report(Report::Status(status));
            }
            Order::Poll(true) => {
                let ended: Vec<_> = self.attempts.ended().collect();
                let attempts = self.jobs.keys().chain(&ended).copied().map(Into::into).collect();
                let (supervisor, status) = (self.spool.supervisor(), Some(self.status(now)));
                self.report(Report::Hello(v1::Hello {
                    supervisor,
                    attempts,
                    status,
                    epoch: self.epoch,
                    agent: Some(v1::AgentInfo {
                        supervisor_version: env!("CARGO_PKG_VERSION").into(),
                        ..self.host.containers.describe()
                    }),
                    ..v1::Hello::default()
                }));
                ended.into_iter().for_each(|attempt| self.report_end(attempt, now));
            }
        }
    }

    fn launch(&mut self, launch: v1::Launch, now: Duration) {
        let (attempt, ms) = (v1::Attempt::read(launch.attempt), Duration::from_millis);
        let terms = Terms {
            is_first_host: launch.payload.is_some(),
            terminate_interval: ms(launch.terminate_interval_ms),
            run_limit_grace: ms(launch.run_limit_grace_ms),
            signals_as_slurm: launch.signals_as_slurm,
            warning: launch.warning.map(Into::into),
        };
        if !self.attempts.launch(attempt, terms, launch.steering.unwrap_or_default().into(), now) {
            return;
        }
        // A job that begins by waiting for its turn starts when it is first thawed.
        let is_paused = launch.steering.is_some_and(|steering| steering.paused);
        let mut job = Job::new(attempt, launch);
        let prepared = job.prepare(&mut self.host);
        let starts_now = job.has_command_to_start() && !is_paused;
        self.jobs.insert(attempt, Box::new(job));
        match prepared {
            Ok(()) if starts_now => self.start(attempt, 0, None, now),
            // It is frozen before any later order is read, so that there is a thaw to start it.
            Ok(()) => self
                .attempts
                .advance(now)
                .into_iter()
                .for_each(|(attempt, effect)| self.apply(attempt, effect)),
            Err(error) => self.attempts.failed(attempt, error.into(), now),
        }
    }

    /// Starts the job's command, which is task 0, or another task.
    fn start(&mut self, attempt: Attempt, task: u64, start: Option<v1::Start>, now: Duration) {
        let Some(job) = self.jobs.get_mut(&attempt) else { return };
        if !self.attempts.is_open(attempt) {
            return job.refuse(task, "the job is ending");
        }
        match job.start(task, start, &self.host) {
            Ok(pid) => self.children.add(pid, attempt, task, now),
            Err(error) if task == 0 => self.attempts.failed(attempt, error.into(), now),
            Err(error) => job.refuse(task, &error.to_string()),
        }
    }

    /// Takes the news of children and the signals of a shutdown. Says whether such a signal came.
    fn follow_children(&mut self, now: Duration) -> bool {
        // The signals are read second, so that none that came before a child's end is missed.
        let child_event = self.host.spawner.events();
        let signals = self.host.spawner.shutdown_signals();
        // TERM alone ends no job, since it may be a stray one that was meant for the daemons.
        if signals.contains(&Signal::SIGTERM) {
            self.children.note_term(now);
            self.note_term_handlers(true);
        }
        for (pid, child_event) in child_event {
            let Some(attempt) = self.children.attempt_of(pid) else { continue };
            // An end is not held while the supervisor's own signals explain it, or into the run limit.
            let latest = if self.attempts.is_open(attempt) {
                self.attempts.run_limit_due(attempt).unwrap_or(Duration::MAX)
            } else {
                now
            };
            self.children.receive(pid, child_event, self.agent.is_some(), latest, now);
        }
        self.handle_due_events(now);
        if signals.contains(&shutdown::SIGNAL) {
            // This signal comes before any to the jobs, so the ends that are being held are their own.
            self.children.release(|_| true);
            self.handle_due_events(now);
            for (attempt, job) in &mut self.jobs {
                if self.attempts.is_open(*attempt) {
                    job.mark_lost();
                }
                self.attempts.lose(*attempt, self.host.name.clone(), shutdown::GRACE, now);
            }
        }
        !signals.is_empty()
    }

    /// Notes which jobs' commands handle TERM. A job can have many other tasks, so they are optional.
    fn note_term_handlers(&mut self, of_all_tasks: bool) {
        self.children.note_term_handlers(|child| {
            (of_all_tasks || child.task == 0)
                && self.jobs.get(&child.attempt).is_some_and(|job| job.handles_term(child.task))
        });
    }

    fn handle_due_events(&mut self, now: Duration) {
        for event in self.children.take_due(now) {
            self.handle_child_event(event, now);
        }
    }

    fn handle_child_event(&mut self, event: DueEvent, now: Duration) {
        let DueEvent { pid, child: Child { attempt, task, .. }, child_event, is_lost } = event;
        let Some(job) = self.jobs.get_mut(&attempt) else { return };
        match child_event {
            ChildEvent::Failed(cause) if task == 0 => self.attempts.failed(attempt, cause, now),
            ChildEvent::SetUp if task == 0 => {
                // The job's other hosts need to know, for their own run limits.
                self.attempts.set_up(attempt, now);
                self.handle_order(Order::Poll(false), now);
            }
            ChildEvent::Failed(_) | ChildEvent::SetUp => {}
            ChildEvent::Exited { exit, .. } => {
                if is_lost && job.is_running(task) && self.attempts.is_open(attempt) {
                    job.mark_lost();
                    self.attempts.lose(attempt, self.host.name.clone(), LEFTOVER_GRACE, now);
                }
                let has_command_ended = job.note_exit(task, exit) && task == 0;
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

    fn apply(&mut self, attempt: Attempt, effect: Effect) {
        let Some(job) = self.jobs.get_mut(&attempt) else { return };
        match effect {
            Effect::Signal(signal) => job.signal(signal, Recipients::All),
            Effect::Warn(signal, recipients) => job.signal(signal, recipients),
            Effect::Freeze(is_frozen) => job.freeze(is_frozen, &mut self.host),
        }
        if effect == Effect::Freeze(false) && job.has_command_to_start() {
            self.start(attempt, 0, None, clock());
        }
    }

    /// Samples every attempt, and ends those that are over their memory limit or have run out.
    fn status(&mut self, now: Duration) -> v1::Status {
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

    fn close_emptied(&mut self, now: Duration) {
        for (attempt, was_stopped) in self.attempts.closing().collect::<Vec<_>>() {
            if self
                .jobs
                .get(&attempt)
                .is_some_and(|job| !job.is_empty() || (!was_stopped && job.owes_output(now)))
            {
                continue;
            }
            let used =
                self.jobs.remove(&attempt).map(|job| job.close(&mut self.host)).unwrap_or_default();
            self.attempts.emptied(attempt, used, now);
            self.report_end(attempt, now);
        }
    }

    fn report_end(&mut self, attempt: Attempt, now: Duration) {
        if let Some(outcome) = self.attempts.outcome(attempt, now) {
            self.report(Report::Ended(v1::Ended::of(attempt, outcome)));
        }
    }
}
