//! Forks the processes of jobs, and learns what becomes of them.
//!
//! The supervisor does not wait for a child to reach `exec`, because opening a job's output may
//! block for ever. A child that fails on the way says why in a datagram, and the supervisor passes
//! that event on before the child's exit.
//!
//! Where there are no cgroups, the child is a *shepherd*: it forks the command, and stays to adopt
//! the command's orphans, so that all of a job's processes remain its descendants.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixDatagram,
    },
};

use capstan_api::v1;
use capstan_model::{Attempt, EndCause, Exit, JobRef, Outcome, ResourceUse};
use nix::{
    libc::{SIGKILL, SIGTERM},
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        socket::{MsgFlags, recv},
    },
    unistd::{Pid, getpid, getppid, setsid},
};
use procfs::{FromRead, process::Stat};
use prost::Message;

use super::{
    container::descendants,
    launchers::{Launcher, Launchers},
    oom_score::OomScore,
    program::Program,
    shutdown,
    sys::{self, NOT_RUN},
};

/// The signal that a shepherd gets when the supervisor dies.
const ORPHANED: Signal = Signal::SIGPWR;

/// Something that has happened to a child of the supervisor.
pub(super) enum ChildEvent {
    /// The job's pre-execution command has succeeded.
    SetUp,
    /// The child failed before it could run its command.
    Failed(EndCause),
    /// The command has exited. With a shepherd this event comes twice, and only the first has the
    /// command's status.
    Exited {
        exit: Exit,
        /// Whether the command would have outlived a TERM, and so may have exited in answer to one.
        handles_term: bool,
    },
    /// The child is gone. The usage includes the descendants that it waited for.
    Reaped(ResourceUse),
}

/// The datagram in which a child sends its [`ChildEvent`]. A datagram with neither an exit nor a
/// cause means `SetUp`.
#[derive(Message)]
struct EventDatagram {
    #[prost(int32, tag = 1)]
    pid: i32,
    #[prost(message, required, tag = 2)]
    ended: v1::Ended,
    #[prost(bool, tag = 3)]
    handles_term: bool,
}

/// Forks the supervisor's children, and receives their events and the supervisor's signals.
pub(super) struct Spawner {
    child_signals: SignalFd,
    shutdown_signals: SignalFd,
    oom_score: OomScore,
    /// The supervisor's end of the socket pair that carries each [`EventDatagram`].
    inbox: UnixDatagram,
    /// The children's end of that pair.
    outbox: UnixDatagram,
    /// The soft and hard limits on open files that the supervisor inherited. Jobs get them back.
    open_files: (u64, u64),
    pub(super) launchers: Launchers,
}

impl Spawner {
    /// Prepares this process to be the parent of jobs. The process gets its own session, is
    /// protected from the OOM killer and from every signal that can be blocked, and adopts its
    /// descendants' orphans. Call this before opening any file, because it closes every other
    /// descriptor.
    pub(super) fn new() -> io::Result<Self> {
        sys::close_others(&[]);
        setsid()?;
        prctl::set_name(c"capstan-jobs")?;
        prctl::set_child_subreaper(true)?;
        SigSet::all().thread_block()?;
        sys::default_signal_actions();
        let open_files = getrlimit(Resource::RLIMIT_NOFILE)?;
        let (_, hard_limit) = open_files;
        _ = setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit);
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let child_signals = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
        let shutdown_signals = SignalFd::with_flags(&(Signal::SIGTERM | shutdown::SIGNAL), flags)?;
        let oom_score = OomScore::protect_supervisor();
        let (inbox, outbox) = UnixDatagram::pair()?;
        inbox.set_nonblocking(true)?;
        let launchers = Launchers::default();
        Ok(Self {
            child_signals,
            shutdown_signals,
            oom_score,
            inbox,
            outbox,
            open_files,
            launchers,
        })
    }

    /// Returns the descriptors that become readable when there is an event or a shutdown signal.
    pub(super) fn fds(&self) -> [BorrowedFd<'_>; 3] {
        [self.child_signals.as_fd(), self.shutdown_signals.as_fd(), self.inbox.as_fd()]
    }

    /// Returns which of TERM and [`shutdown::SIGNAL`] have come since the last call.
    pub(super) fn shutdown_signals(&self) -> Vec<Signal> {
        let mut signals = Vec::new();
        while let Ok(Some(info)) = self.shutdown_signals.read_signal() {
            if let Ok(signal) = Signal::try_from(info.ssi_signo as i32) {
                signals.push(signal);
            }
        }
        signals
    }

    /// Reaps the children that have exited, and returns all events since the last call.
    pub(super) fn events(&self) -> Vec<(Pid, ChildEvent)> {
        while let Ok(Some(_)) = self.child_signals.read_signal() {}
        // Children are reaped first, so that every datagram of a reaped child is in the inbox by
        // the time that it is read. The datagrams are still returned first.
        let mut reaped = Vec::new();
        while let Ok(Some((pid, exited, used))) = reap() {
            reaped.extend([(pid, exited), (pid, ChildEvent::Reaped(used))]);
        }
        let mut events = Vec::new();
        let peek_length = MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC;
        while let Ok(length) = recv(self.inbox.as_raw_fd(), &mut [], peek_length) {
            let mut buffer = vec![0; length];
            _ = self.inbox.recv(&mut buffer);
            let EventDatagram { pid, ended, handles_term } =
                EventDatagram::decode(&*buffer).unwrap_or_default();
            let (_, outcome) = ended.read();
            let event = match outcome {
                Outcome { cause: Some(cause), .. } => ChildEvent::Failed(cause),
                Outcome { exit: Some(exit), .. } => ChildEvent::Exited { exit, handles_term },
                _ => ChildEvent::SetUp,
            };
            events.push((Pid::from_raw(pid), event));
        }
        events.extend(reaped);
        events
    }

    /// Sends the supervisor an event of its child `pid`. The caller is that child or its
    /// descendant.
    fn send_event(&self, pid: Pid, event: ChildEvent) {
        let (exit, cause, handles_term) = match event {
            ChildEvent::Failed(cause) => (None, Some(cause), false),
            ChildEvent::Exited { exit, handles_term } => (Some(exit), None, handles_term),
            ChildEvent::SetUp | ChildEvent::Reaped(_) => (None, None, false),
        };
        // The attempt is a placeholder, since the supervisor finds the real attempt by the pid.
        let placeholder = Attempt { job: JobRef::plain(0), number: 0 };
        let outcome = Outcome { exit, cause, ..Outcome::of(EndCause::Finished) };
        let ended = v1::Ended::of(placeholder, outcome);
        let datagram = EventDatagram { pid: pid.as_raw(), ended, handles_term };
        _ = self.outbox.send(&datagram.encode_to_vec());
    }

    /// Starts a child to run a program. A job with no cgroup to hold its processes `needs_shepherd`.
    pub(super) fn spawn(&mut self, program: &Program, needs_shepherd: bool) -> io::Result<Pid> {
        if needs_shepherd || !Launchers::can_run(program) {
            return self.fork(program, needs_shepherd);
        }
        if let Some(child) = self.launchers.start(program) {
            return Ok(child);
        }
        let child = self.fork(program, false)?;
        if self.launchers.note_miss() {
            let run = |program: &Program| self.run_program(program, getpid());
            if let Ok(launcher) = Launcher::fork(self.outbox.as_raw_fd(), run) {
                self.launchers.add(launcher);
            }
        }
        Ok(child)
    }

    fn fork(&self, program: &Program, needs_shepherd: bool) -> io::Result<Pid> {
        let supervisor = getpid();
        sys::fork(|| {
            let child = getpid();
            let kept: Vec<_> = program.fds().chain([self.outbox.as_raw_fd()]).collect();
            sys::close_others(&kept);
            let run = || self.run_program(program, child);
            if needs_shepherd { self.shepherd(supervisor, run) } else { run() }
        })
    }

    /// Replaces the forked process with the program. If that fails, reports the failure as an event
    /// of `child`, and returns the status to exit with.
    fn run_program(&self, program: &Program, child: Pid) -> i32 {
        let (soft_limit, hard_limit) = self.open_files;
        _ = setrlimit(Resource::RLIMIT_NOFILE, soft_limit, hard_limit);
        // The OOM protection is dropped before the process joins the job's cgroup, whose memory
        // limit could not kill a protected process.
        let cause = match self.oom_score.unprotect_job() {
            Ok(()) => {
                let Err(cause) = program.exec(|| self.send_event(child, ChildEvent::SetUp));
                cause
            }
            Err(error) => EndCause::HostFailed(format!("cannot reset oom_score_adj: {error}")),
        };
        let code = if let EndCause::PreExecFailed(code) = cause { code } else { NOT_RUN };
        self.send_event(child, ChildEvent::Failed(cause));
        code
    }

    /// Acts as a shepherd: forks the command, adopts its orphans, and returns when the last of them
    /// has exited. The shepherd passes signals on to the command's process group, and kills the job
    /// if the supervisor dies.
    fn shepherd(&self, supervisor: Pid, run: impl FnOnce() -> i32) -> i32 {
        let fork_command = || -> io::Result<Pid> {
            prctl::set_child_subreaper(true)?;
            prctl::set_pdeathsig(ORPHANED)?;
            sys::fork(run)
        };
        let command = match fork_command() {
            Ok(command) => command,
            Err(error) => {
                let cause = EndCause::HostFailed(format!("cannot fork: {error}"));
                self.send_event(getpid(), ChildEvent::Failed(cause));
                return NOT_RUN;
            }
        };
        sys::close_others(&[self.outbox.as_raw_fd()]);
        let mut is_running = true;
        loop {
            if getppid() != supervisor {
                for pid in descendants(&[getpid()]) {
                    sys::kill(pid, SIGKILL);
                }
            }
            match reap() {
                Ok(Some((pid, exited, _))) if pid == command => {
                    is_running = false;
                    self.send_event(getpid(), exited);
                }
                Ok(Some(_)) => {}
                // No child has exited, so the shepherd sleeps until a signal comes.
                Ok(None) => {
                    if let Ok(signal) = SigSet::all().wait()
                        && is_running
                        && ![Signal::SIGCHLD, Signal::SIGPIPE, ORPHANED].contains(&signal)
                    {
                        signal_group(command, signal as i32);
                    }
                }
                // No child is left.
                Err(_) => return 0,
            }
        }
    }
}

/// Reaps one child that has exited, if there is such a child. Fails if there are no children at
/// all.
fn reap() -> nix::Result<Option<(Pid, ChildEvent, ResourceUse)>> {
    let Some(pid) = sys::next_zombie()? else { return Ok(None) };
    let handles_term = handles_term(pid);
    let (exit, used) = sys::reap(pid)?;
    Ok(Some((pid, ChildEvent::Exited { exit, handles_term }, used)))
}

/// Whether a process catches or ignores TERM. A zombie still shows how it handled signals. For a
/// zombie, blocking TERM counts too; a live process may be blocking it only for a moment.
pub(super) fn handles_term(pid: Pid) -> bool {
    let Ok(stat) = Stat::from_file(format!("/proc/{pid}/stat")) else { return false };
    let blocked = if stat.state == 'Z' { stat.blocked } else { 0 };
    (stat.sigcatch | stat.sigignore | blocked) & (1 << (SIGTERM - 1)) != 0
}

/// Signals a process and its group, or the process alone if it has not made its group yet.
pub(super) fn signal_group(leader: Pid, signal: i32) {
    let has_group = nix::unistd::getpgid(Some(leader)) == Ok(leader);
    sys::kill(if has_group { Pid::from_raw(-leader.as_raw()) } else { leader }, signal);
}
