//! Runs the supervisor, the process that is the parent of a host's jobs.
//!
//! The supervisor has one thread, so that it can fork safely, and never waits on anything that a
//! job or a user controls. It outlives its agent for as long as any job runs.
//!
//! This file has the event loop. The parts that it drives are:
//!
//! | Module | Job |
//! |---|---|
//! | `agent_socket` | exchanges orders and reports with the agent |
//! | `jobs` | carries out the orders, and follows each attempt to its end |
//! | [`attempts`] | decides when to signal or freeze an attempt, and how it ended |
//! | `job` | holds one attempt's cgroup, processes, files and streams |
//! | `process`, `program` | fork a process, and take it to the job's command |
//! | `launchers`, `program_message` | start the jobs of a burst more cheaply than by forks |
//! | `container` | tracks and limits processes, with cgroups where possible |
//! | `spool` | keeps unacknowledged outcomes on disk |

mod agent_socket;
pub mod attempts;
mod children;
mod connection;
mod container;
mod environment;
mod host;
mod job;
mod jobs;
mod launchers;
mod login;
mod oom_score;
mod process;
mod program;
mod program_message;
mod shutdown;
mod spool;
mod start_error;
mod sys;
mod task;

use std::{fs::File, io, path::Path, time::Duration};

use capstan_api::v1::{self, order::Order, report::Report};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use agent_socket::AgentSocket;
use attempts::Attempts;
use container::Containers;
pub use container::predict_agent_info;
use host::{Host, clock};
use jobs::Jobs;
use process::Spawner;
pub use shutdown::shut_down;
use spool::Spool;

/// The hidden subcommand of the executable that calls [`run`] with its one argument.
pub const COMMAND: &str = "supervisor";
/// The socket, in the agent's directory, on which the supervisor listens.
pub(crate) const SOCKET: &str = "supervisor.sock";
/// The file that a supervisor keeps locked for as long as it lives.
const LOCK: &str = "supervisor.lock";

/// How long a new supervisor waits for the agent that started it.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest sleep while an attempt is ending, or a spare cgroup or launcher is kept. An attempt's last
/// process may be no descendant of the supervisor, and then no signal announces its exit.
const CLOSING_POLL: Duration = Duration::from_millis(100);
/// The longest sleep at any other time.
const IDLE_POLL: Duration = Duration::from_secs(1);

struct Supervisor {
    agent: AgentSocket,
    jobs: Jobs,
    spool: Spool,
    /// The highest epoch of any controller whose renewal has arrived.
    epoch: u64,
}

/// Supervises the jobs of the agent whose directory is `dir`. Returns when no agent is connected
/// and no job is left.
pub fn run(dir: &Path) -> io::Result<()> {
    let spawner = Spawner::new()?;
    let lock = File::create(dir.join(LOCK))?;
    lock.lock()?;
    // This kills the jobs that an earlier supervisor left, before the controller hears they are
    // lost.
    let (containers, warning) = Containers::open(dir);
    let host = Host::new(dir, containers, spawner, warning)?;
    let mut attempts = Attempts::default();
    let spool = Spool::open(dir, &mut attempts, clock())?;
    let agent = AgentSocket::listen(&dir.join(SOCKET))?;
    let mut supervisor = Supervisor { agent, jobs: Jobs::new(host, attempts), spool, epoch: 0 };
    let mut expects_agent_until = clock() + FIRST_AGENT_TIMEOUT;
    loop {
        let is_agent_connecting = supervisor.wait()?;
        if is_agent_connecting {
            supervisor.agent.accept();
        }
        supervisor.work(clock());
        if supervisor.agent.is_connected() {
            expects_agent_until = Duration::ZERO;
        }
        // A closed connection is dropped only at the end of this iteration, after any cleanup
        // below, because the agent may be waiting on it for the supervisor to exit.
        let closed_connection = supervisor.agent.take_closed();
        if closed_connection.is_some() {
            // A shutdown stops the agent first, so TERM may be about to reach the jobs.
            supervisor.jobs.note_term_handlers(false);
        }
        let is_idle = !supervisor.agent.is_connected() && supervisor.jobs.is_empty();
        if is_idle && clock() > expects_agent_until {
            _ = std::fs::remove_file(dir.join(SOCKET));
            supervisor.jobs.host().containers.close();
            return supervisor.spool.close(supervisor.jobs.attempts(), clock());
        }
    }
}

impl Supervisor {
    /// Sleeps until there is something to do. Returns whether an agent is waiting to be accepted.
    fn wait(&self) -> io::Result<bool> {
        let mut fds = vec![self.agent.listener_poll_fd()];
        for fd in self.jobs.host().spawner.fds() {
            fds.push(PollFd::new(fd, PollFlags::POLLIN));
        }
        fds.extend(self.agent.connection_poll_fd());
        if !self.agent.is_backed_up() {
            fds.extend(self.jobs.poll_fds());
        }
        match poll(&mut fds, self.poll_timeout()) {
            Ok(_) | Err(nix::Error::EINTR) => Ok(fds[0].any() == Some(true)),
            Err(errno) => Err(errno.into()),
        }
    }

    fn poll_timeout(&self) -> PollTimeout {
        let is_closing = self.jobs.attempts().closing().next().is_some();
        let host = self.jobs.host();
        let has_spares = host.containers.has_spares() || !host.spawner.launchers.is_empty();
        let mut timeout = if is_closing || has_spares { CLOSING_POLL } else { IDLE_POLL };
        if let Some(due) = self.jobs.next_deadline() {
            timeout = timeout.min(due.saturating_sub(clock()));
        }
        PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
    }

    /// Does everything that can be done without blocking.
    fn work(&mut self, now: Duration) {
        let is_shutting_down = self.jobs.follow_children(&mut self.agent, now);
        self.jobs.close_emptied(&mut self.agent, now);
        for order in self.agent.receive_orders() {
            self.handle_order(order, clock());
        }
        self.agent.flush();
        if !self.agent.is_backed_up() {
            for frame in self.jobs.pump() {
                self.agent.send(Report::Frame(frame));
            }
        }
        self.jobs.close_emptied(&mut self.agent, now);
        self.jobs.run_timers(clock());
        let spooled = if is_shutting_down {
            self.spool.flush(self.jobs.attempts(), now)
        } else {
            self.spool.write_overdue(self.jobs.attempts(), now)
        };
        let host = self.jobs.host_mut();
        if let Err(error) = spooled {
            host.warnings.push(format!("exit statuses cannot be kept on disk: {error}"));
        }
        host.containers.remove_old_spares();
        host.spawner.launchers.dismiss_unused();
        self.agent.send_warnings(&mut host.warnings);
        self.agent.flush();
    }

    fn handle_order(&mut self, order: Order, now: Duration) {
        match order {
            Order::Launch(launch) => self.jobs.launch(launch, now),
            Order::Steer(steer) => {
                let attempt = v1::Attempt::read(steer.attempt);
                let desired = steer.steering.unwrap_or_default().into();
                self.jobs.set_desired_state(attempt, desired, &mut self.agent, now);
            }
            Order::Signal(signal) => {
                let attempt = v1::Attempt::read(signal.attempt);
                self.jobs.signal(attempt, signal.number, signal.recipients().into());
            }
            Order::Forget(attempt) => self.jobs.forget(v1::Attempt::read(Some(attempt)), now),
            Order::Renewal(renewal) => {
                self.epoch = self.epoch.max(renewal.epoch);
                self.jobs.renew_leases(Duration::from_millis(renewal.clock_ms).min(now));
            }
            Order::Frame(v1::TaskFrame { attempt, task, frame }) => {
                let attempt = v1::Attempt::read(attempt);
                self.jobs.receive_frame(attempt, task, frame.unwrap_or_default(), now);
            }
            Order::Poll(false) => self.agent.send(Report::Status(self.jobs.status(now))),
            Order::Poll(true) => self.send_hello(now),
        }
    }

    /// Lists every attempt that the supervisor knows, and then repeats each unacknowledged end.
    fn send_hello(&mut self, now: Duration) {
        let ended: Vec<_> = self.jobs.attempts().ended().collect();
        let attempts = self.jobs.running().chain(ended.iter().copied()).map(Into::into).collect();
        let status = self.jobs.status(now);
        self.agent.send(Report::Hello(v1::Hello {
            supervisor: self.spool.supervisor(),
            attempts,
            status: Some(status),
            epoch: self.epoch,
            agent: Some(v1::AgentInfo {
                supervisor_version: env!("CARGO_PKG_VERSION").into(),
                ..self.jobs.host().containers.describe()
            }),
            ..v1::Hello::default()
        }));
        for attempt in ended {
            self.jobs.report_end(attempt, &mut self.agent, now);
        }
    }
}
