//! Starts processes, and learns what becomes of them.
//!
//! The supervisor does not wait for a child to reach `exec`: opening a job's output may block for
//! ever. A child that fails on the way says why in a datagram, which is read before it is reaped.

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

use super::{container::descendants, oom_score::OomScore, program::Program, shutdown, sys};

/// What a shepherd gets when the supervisor dies.
const ORPHANED: Signal = Signal::SIGPWR;
/// The status of a command that could not be run, as in a shell.
const NOT_RUN: i32 = 127;

/// Something about a child.
pub(super) enum ChildEvent {
    /// Its pre-execution command has succeeded.
    SetUp,
    /// It never came to run its command.
    Failed(EndCause),
    /// Its command has ended. This may be heard twice, and then the first is true.
    Exited {
        exit: Exit,
        /// Whether the command would have outlived a TERM, and so may have exited in answer to one.
        handles_term: bool,
    },
    /// It is gone, and with the descendants that it waited for it consumed this.
    Reaped(ResourceUse),
}

/// The datagram in which a child sends its [`ChildEvent`]. With no exit and no cause, it is `SetUp`.
#[derive(Message)]
struct EventDatagram {
    #[prost(int32, tag = 1)]
    pid: i32,
    #[prost(message, required, tag = 2)]
    ended: v1::Ended,
    #[prost(bool, tag = 3)]
    handles_term: bool,
}

pub(super) struct Spawner {
    child_signals: SignalFd,
    shutdown_signals: SignalFd,
    oom_score: OomScore,
    inbox: UnixDatagram,
    outbox: UnixDatagram,
    /// The limit on open files as it was, for jobs.
    open_files: (u64, u64),
}

impl Spawner {
    /// Makes this process a fit parent: in a session of its own, safe from the OOM killer and from
    /// every signal that can be blocked, and the heir of its descendants' orphans. It must come before
    /// any file is opened.
    pub(super) fn new() -> io::Result<Self> {
        sys::close_others(&[]);
        setsid()?;
        prctl::set_name(c"capstan-jobs")?;
        prctl::set_child_subreaper(true)?;
        SigSet::all().thread_block()?;
        sys::default_signal_actions();
        let open_files = getrlimit(Resource::RLIMIT_NOFILE)?;
        _ = setrlimit(Resource::RLIMIT_NOFILE, open_files.1, open_files.1);
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let child_signals = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
        let shutdown_signals = SignalFd::with_flags(&(Signal::SIGTERM | shutdown::SIGNAL), flags)?;
        let oom_score = OomScore::protect_supervisor();
        let (inbox, outbox) = UnixDatagram::pair()?;
        inbox.set_nonblocking(true)?;
        Ok(Self { child_signals, shutdown_signals, oom_score, inbox, outbox, open_files })
    }

    /// These become readable when there is news.
    pub(super) fn fds(&self) -> [BorrowedFd<'_>; 3] {
        [self.child_signals.as_fd(), self.shutdown_signals.as_fd(), self.inbox.as_fd()]
    }

    /// Which of TERM and [`shutdown::SIGNAL`] have come since the last call.
    pub(super) fn shutdown_signals(&self) -> Vec<Signal> {
        let mut signals = Vec::new();
        while let Ok(Some(info)) = self.shutdown_signals.read_signal() {
            signals.extend(Signal::try_from(info.ssi_signo as i32));
        }
        signals
    }

    pub(super) fn events(&self) -> Vec<(Pid, ChildEvent)> {
        while let Ok(Some(_)) = self.child_signals.read_signal() {}
        let mut reaped = Vec::new();
        while let Ok(Some((pid, exited, used))) = reap() {
            reaped.extend([(pid, exited), (pid, ChildEvent::Reaped(used))]);
        }
        let mut news = Vec::new();
        let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC;
        while let Ok(length) = recv(self.inbox.as_raw_fd(), &mut [], flags) {
            let mut buffer = vec![0; length];
            _ = self.inbox.recv(&mut buffer);
            let EventDatagram { pid, ended, handles_term } =
                EventDatagram::decode(&*buffer).unwrap_or_default();
            let told = match ended.read().1 {
                Outcome { cause: Some(cause), .. } => ChildEvent::Failed(cause),
                Outcome { exit: Some(exit), .. } => ChildEvent::Exited { exit, handles_term },
                _ => ChildEvent::SetUp,
            };
            news.push((Pid::from_raw(pid), told));
        }
        news.extend(reaped);
        news
    }

    /// Sends the supervisor news of its child `pid`, from that child or from a descendant of it.
    fn send_event(&self, pid: Pid, news: ChildEvent) {
        let (exit, cause, handles_term) = match news {
            ChildEvent::Failed(cause) => (None, Some(cause), false),
            ChildEvent::Exited { exit, handles_term } => (Some(exit), None, handles_term),
            ChildEvent::SetUp | ChildEvent::Reaped(_) => (None, None, false),
        };
        // The supervisor knows the attempt by the pid.
        let unnamed = Attempt { job: JobRef::plain(0), number: 0 };
        let ended =
            v1::Ended::of(unnamed, Outcome { exit, cause, ..Outcome::of(EndCause::Finished) });
        _ = self
            .outbox
            .send(&EventDatagram { pid: pid.as_raw(), ended, handles_term }.encode_to_vec());
    }

    /// Starts a program. With no cgroup to hold its descendants, it gets a shepherd for a parent.
    pub(super) fn spawn(&self, program: &Program, needs_shepherd: bool) -> io::Result<Pid> {
        let supervisor = getpid();
        sys::fork(|| {
            let child = getpid();
            sys::close_others(&program.fds().chain([self.outbox.as_raw_fd()]).collect::<Vec<_>>());
            let run = || {
                _ = setrlimit(Resource::RLIMIT_NOFILE, self.open_files.0, self.open_files.1);
                // This comes before the job's cgroup, whose limit could not kill a protected process.
                let Err(cause) = match self.oom_score.unprotect_job() {
                    Ok(()) => program.exec(|| self.send_event(child, ChildEvent::SetUp)),
                    Err(error) => {
                        Err(EndCause::HostFailed(format!("cannot reset oom_score_adj: {error}")))
                    }
                };
                let code = if let EndCause::PreExecFailed(code) = cause { code } else { NOT_RUN };
                self.send_event(child, ChildEvent::Failed(cause));
                code
            };
            if needs_shepherd { self.shepherd(supervisor, run) } else { run() }
        })
    }

    /// Runs a command as its child, inherits its orphans, and exits when the last of them has. It
    /// passes signals on to the command's process group, and kills everything if it is orphaned.
    fn shepherd(&self, supervisor: Pid, run: impl FnOnce() -> i32) -> i32 {
        let started =
            prctl::set_child_subreaper(true).and_then(|()| prctl::set_pdeathsig(ORPHANED));
        let command = match started.map_err(io::Error::from).and_then(|()| sys::fork(run)) {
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
                descendants(&[getpid()]).into_iter().for_each(|pid| sys::kill(pid, SIGKILL));
            }
            match reap() {
                Ok(Some((pid, exited, _))) if pid == command => {
                    is_running = false;
                    self.send_event(getpid(), exited);
                }
                Ok(Some(_)) => {}
                Ok(None) => match SigSet::all().wait() {
                    Ok(signal)
                        if is_running
                            && ![Signal::SIGCHLD, Signal::SIGPIPE, ORPHANED].contains(&signal) =>
                    {
                        signal_group(command, signal as i32)
                    }
                    _ => {}
                },
                Err(_) => return 0,
            }
        }
    }
}

/// Reaps one child that has ended, if one has. Fails if there are no children at all.
fn reap() -> nix::Result<Option<(Pid, ChildEvent, ResourceUse)>> {
    let Some(pid) = sys::next_zombie()? else { return Ok(None) };
    let handles_term = handles_term(pid);
    let (exit, used) = sys::reap(pid)?;
    Ok(Some((pid, ChildEvent::Exited { exit, handles_term }, used)))
}

/// Whether a process catches or ignores TERM. A zombie still shows what it did, and also counts if
/// it blocked the signal, which a live process may be doing only for a moment.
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
