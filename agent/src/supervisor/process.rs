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
    libc::SIGKILL,
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        socket::{MsgFlags, recv},
    },
    unistd::{Pid, getpid, getppid, setsid},
};
use prost::Message;

use super::{container::descendants, program::Program, sys};

/// What a shepherd gets when the supervisor dies.
const ORPHANED: Signal = Signal::SIGPWR;
/// The status of a command that could not be run, as in a shell.
const NOT_RUN: i32 = 127;

/// Something about a child.
pub(super) enum News {
    /// Its pre-execution command has succeeded.
    SetUp,
    /// It never came to run its command.
    Failed(EndCause),
    /// Its command has ended. This may be heard twice, and then the first is true.
    Exited(Exit),
    /// It is gone, and with the descendants that it waited for it consumed this.
    Reaped(ResourceUse),
}

pub(super) struct Spawner {
    child_signals: SignalFd,
    inbox: UnixDatagram,
    outbox: UnixDatagram,
    /// The limit on open files as it was, for jobs.
    open_files: (u64, u64),
}

impl Spawner {
    /// Makes this process a fit parent: in a session of its own, deaf to every signal that it can
    /// be, and the heir of its descendants' orphans. It must come before any file is opened.
    pub(super) fn new() -> io::Result<Self> {
        sys::close_others(&[]);
        setsid()?;
        prctl::set_name(c"capstan-jobs")?;
        prctl::set_child_subreaper(true)?;
        SigSet::all().thread_block()?;
        sys::default_signal_actions();
        let open_files = getrlimit(Resource::RLIMIT_NOFILE)?;
        _ = setrlimit(Resource::RLIMIT_NOFILE, open_files.1, open_files.1);
        let child_signals = SignalFd::with_flags(
            &SigSet::from(Signal::SIGCHLD),
            SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
        )?;
        let (inbox, outbox) = UnixDatagram::pair()?;
        inbox.set_nonblocking(true)?;
        Ok(Self { child_signals, inbox, outbox, open_files })
    }

    /// These become readable when there is news.
    pub(super) fn fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.child_signals.as_fd(), self.inbox.as_fd()]
    }

    pub(super) fn news(&self) -> Vec<(Pid, News)> {
        while let Ok(Some(_)) = self.child_signals.read_signal() {}
        let reaped: Vec<_> = std::iter::from_fn(|| sys::reap().ok()?).collect();
        let mut news = Vec::new();
        let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC;
        while let Ok(length) = recv(self.inbox.as_raw_fd(), &mut [], flags) {
            let mut buffer = vec![0; length];
            _ = self.inbox.recv(&mut buffer);
            let (sender, Outcome { exit, cause, .. }) =
                v1::Ended::decode(&*buffer).unwrap_or_default().read();
            let told = cause.map(News::Failed).or(exit.map(News::Exited)).unwrap_or(News::SetUp);
            news.push((Pid::from_raw(sender.number as i32), told));
        }
        news.extend(
            reaped.into_iter().flat_map(|(pid, exit, used)| {
                [(pid, News::Exited(exit)), (pid, News::Reaped(used))]
            }),
        );
        news
    }

    /// Speaks for the supervisor's child `pid`. The message is an outcome, with that for its attempt's number.
    /// One with neither an exit nor a cause says that the job is set up.
    fn tell(&self, pid: Pid, exit: Option<Exit>, cause: Option<EndCause>) {
        let sender = Attempt { job: JobRef::plain(0), number: pid.as_raw() as u32 };
        let outcome = Outcome { exit, cause, ..Outcome::of(EndCause::Finished) };
        _ = self.outbox.send(&v1::Ended::of(sender, outcome).encode_to_vec());
    }

    /// Starts a program. With no cgroup to hold its descendants, it gets a shepherd for a parent.
    pub(super) fn spawn(&self, program: &Program, needs_shepherd: bool) -> io::Result<Pid> {
        let supervisor = getpid();
        sys::fork(|| {
            let child = getpid();
            sys::close_others(&program.fds().chain([self.outbox.as_raw_fd()]).collect::<Vec<_>>());
            let run = || {
                _ = setrlimit(Resource::RLIMIT_NOFILE, self.open_files.0, self.open_files.1);
                let Err(cause) = program.exec(|| self.tell(child, None, None));
                let code = if let EndCause::PreExecFailed(code) = cause { code } else { NOT_RUN };
                self.tell(child, None, Some(cause));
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
                self.tell(
                    getpid(),
                    None,
                    Some(EndCause::HostFailed(format!("cannot fork: {error}"))),
                );
                return NOT_RUN;
            }
        };
        sys::close_others(&[self.outbox.as_raw_fd()]);
        let mut is_running = true;
        loop {
            if getppid() != supervisor {
                descendants(&[getpid()]).into_iter().for_each(|pid| sys::kill(pid, SIGKILL));
            }
            match sys::reap() {
                Ok(Some((pid, exit, _))) if pid == command => {
                    is_running = false;
                    self.tell(getpid(), Some(exit), None);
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

/// Signals a process and its group, or the process alone if it has not made its group yet.
pub(super) fn signal_group(leader: Pid, signal: i32) {
    let has_group = nix::unistd::getpgid(Some(leader)) == Ok(leader);
    sys::kill(if has_group { Pid::from_raw(-leader.as_raw()) } else { leader }, signal);
}
