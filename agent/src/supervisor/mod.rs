//! The parent of a host's jobs.
//!
//! It has one thread, so that it can fork safely, and never waits on anything that a job or a user
//! controls. It outlives its agent for as long as any job runs.

pub mod attempts;
mod connection;
mod container;
mod job;
mod process;
mod program;
mod spool;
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
use capstan_model::{Attempt, EndCause, Recipients, Steering};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    time::ClockId,
    unistd::Pid,
};

use attempts::{Attempts, Effect, Terms};
use connection::Connection;
use container::Containers;
pub use container::foresee;
use job::{Host, Job};
use process::{News, Spawner};
use spool::Spool;

/// The hidden subcommand of the executable that calls [`run`] with its one argument.
pub const COMMAND: &str = "supervisor";
pub(crate) const SOCKET: &str = "supervisor.sock";

/// How long a new supervisor waits for the agent that started it.
const FIRST_AGENT_TIME: Duration = Duration::from_secs(30);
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
    /// The attempt and task of each child.
    children: BTreeMap<Pid, (Attempt, u64)>,
    host: Host,
    spool: Spool,
    warned: BTreeSet<String>,
    /// That of the latest controller that it has obeyed.
    epoch: u64,
}

/// Supervises the jobs of the agent whose directory this is, until there are neither.
pub fn run(dir: &Path) -> io::Result<()> {
    let spawner = Spawner::new()?;
    let lock = File::create(dir.join("supervisor.lock"))?;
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
        children: BTreeMap::new(),
        host,
        warned: BTreeSet::new(),
        epoch: 0,
    };
    let mut expects_agent_until = clock() + FIRST_AGENT_TIME;
    loop {
        if supervisor.wait()? {
            supervisor.agent = Connection::accept(&supervisor.listener).or(supervisor.agent);
        }
        supervisor.work(clock());
        if supervisor.agent.is_some() {
            expects_agent_until = Duration::ZERO;
        }
        // A connection that the agent has shut is kept until here, since it may be waiting for the exit.
        let _parting = supervisor.agent.take_if(|agent| agent.is_closed());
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
        fds.extend(self.agent.iter().map(Connection::interest));
        if self.takes_frames() {
            fds.extend(self.jobs.values().flat_map(|job| job.interests()));
        }
        let has_chores =
            self.attempts.closing().next().is_some() || self.host.containers.has_spares();
        let routine = if has_chores { CLOSING_POLL } else { IDLE_POLL };
        let timeout = self
            .attempts
            .next_deadline()
            .map_or(routine, |due| due.saturating_sub(clock()).min(routine));
        let timeout =
            PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        match poll(&mut fds, timeout) {
            Ok(_) | Err(nix::Error::EINTR) => Ok(fds[0].any() == Some(true)),
            Err(errno) => Err(errno.into()),
        }
    }

    fn work(&mut self, now: Duration) {
        self.host.spawner.news().into_iter().for_each(|(pid, news)| self.hear(pid, news, now));
        self.close_emptied(now);
        for order in self.agent.as_mut().map(Connection::receive).unwrap_or_default() {
            self.obey(order, clock());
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
        if let Err(error) = self.spool.keep(&self.attempts, now) {
            self.host.warnings.push(format!("exit statuses cannot be kept on disk: {error}"));
        }
        self.host.containers.remove_old_spares();
        self.tell_warnings();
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
    fn tell_warnings(&mut self) {
        let Some(agent) = &mut self.agent else { return };
        let fresh =
            self.host.warnings.drain(..).filter(|warning| self.warned.insert(warning.clone()));
        fresh.for_each(|warning| agent.send(Report::Warning(warning)));
    }

    fn obey(&mut self, order: Order, now: Duration) {
        let read = v1::Attempt::read;
        match order {
            Order::Launch(launch) => self.launch(launch, now),
            Order::Steer(steer) => {
                let (attempt, steering) =
                    (read(steer.attempt), Steering::from(steer.steering.unwrap_or_default()));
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
            Err(cause) => self.attempts.failed(attempt, cause, now),
        }
    }

    /// Starts the job's command, which is task 0, or another task.
    fn start(&mut self, attempt: Attempt, task: u64, start: Option<v1::Start>, now: Duration) {
        let Some(job) = self.jobs.get_mut(&attempt) else { return };
        if !self.attempts.is_open(attempt) {
            return job.refuse(task, "the job is ending");
        }
        match job.start(task, start, &self.host) {
            Ok(pid) => _ = self.children.insert(pid, (attempt, task)),
            Err(error) if task == 0 => {
                self.attempts.failed(attempt, EndCause::HostFailed(error.to_string()), now)
            }
            Err(error) => job.refuse(task, &error.to_string()),
        }
    }

    fn hear(&mut self, pid: Pid, news: News, now: Duration) {
        let Some(&(attempt, task)) = self.children.get(&pid) else { return };
        let Some(job) = self.jobs.get_mut(&attempt) else { return };
        match news {
            News::Failed(cause) if task == 0 => self.attempts.failed(attempt, cause, now),
            News::SetUp if task == 0 => {
                // The job's other hosts need to know, for their own run limits.
                self.attempts.set_up(attempt, now);
                self.obey(Order::Poll(false), now);
            }
            News::Failed(_) | News::SetUp => {}
            News::Exited(exit) => {
                if job.note_exit(task, exit) && task == 0 {
                    self.attempts.exited(attempt, exit, now);
                }
                self.police(attempt, false, now);
            }
            News::Reaped(used) => {
                job.note_reaped(pid, used);
                self.children.remove(&pid);
            }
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

    /// Ends an attempt that the kernel has held to its memory limit, or that a sample shows over it.
    fn police(
        &mut self,
        attempt: Attempt,
        takes_sample: bool,
        now: Duration,
    ) -> Option<v1::Sample> {
        let job = self.jobs.get_mut(&attempt)?;
        let Steering { limits, setup, .. } = self.attempts.steering(attempt);
        let sample = takes_sample.then(|| v1::Sample { setup_ms: millis(setup), ..job.sample() });
        let is_over =
            limits.memory.zip(sample).is_some_and(|(limit, sample)| sample.memory_bytes > limit.0);
        let broken = if is_over { limits.memory } else { job.limit_hit() };
        broken
            .into_iter()
            .for_each(|limit| self.attempts.failed(attempt, EndCause::MemoryLimit(limit), now));
        sample
    }

    fn status(&mut self, now: Duration) -> v1::Status {
        let attempts: Vec<_> = self.jobs.keys().copied().collect();
        let samples =
            attempts.into_iter().filter_map(|attempt| self.police(attempt, true, now)).collect();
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
