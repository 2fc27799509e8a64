//! Starts the jobs of a burst without forking the supervisor for each.
//!
//! A fork copies page tables, and then both processes fault on every page that they write. That
//! costs as much as a short command does. `vfork` copies nothing, but suspends the parent until the
//! child calls `exec`, which the job's owner can put off for ever.
//!
//! So a *launcher*, which is a fork of the supervisor, is suspended in its place. The launcher makes
//! a child with `vfork`, as a child of the supervisor. That child sends its pid, and waits for a
//! program. From then on it is like a forked child, and when it calls `exec` the launcher makes the
//! next. The supervisor never waits for a launcher: if no child is ready, it forks.

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::{
        prctl,
        socket::{AddressFamily, MsgFlags, SockFlag, SockType, recv, send, socketpair},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::{Pid, getpid},
};

use super::{program::Program, program_message, sys};

/// Starts that are closer together than this are a burst. A launcher is kept idle for as long.
const BURST_GAP: Duration = Duration::from_millis(200);
const MAX_LAUNCHERS: usize = 4;
/// A larger program is forked.
const MAX_PROGRAM_BYTES: usize = 64 << 10;
/// A launcher exits when it has run programs of this total size, because what a child holds at its
/// `exec` stays allocated in the launcher.
const MAX_TOTAL_BYTES: usize = 256 << 10;
/// `execvpe` may put a pointer on the stack for each argument.
const STACK_BYTES: usize = 1 << 20;

/// The supervisor's end of a launcher. Dropping it makes the launcher and its waiting child exit.
pub(super) struct Launcher {
    socket: OwnedFd,
    used_at: Instant,
}

impl Launcher {
    /// Forks a launcher whose children pass their programs to `run`. They keep the descriptor `kept`.
    pub(super) fn fork(kept: RawFd, run: impl Fn(&Program) -> i32) -> io::Result<Self> {
        let (socket, childs_socket) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let childs_socket = childs_socket.as_raw_fd();
        sys::fork(|| {
            sys::close_others(&[kept, childs_socket]);
            _ = prctl::set_name(c"capstan-launch");
            make_children(childs_socket, run);
            0
        })?;
        Ok(Self { socket, used_at: Instant::now() })
    }

    /// Returns the child that waits for a program. The error is `EAGAIN` if there is none yet.
    fn take_ready_child(&self) -> nix::Result<Pid> {
        let mut pid = [0; size_of::<i32>()];
        if recv(self.socket.as_raw_fd(), &mut pid, MsgFlags::MSG_DONTWAIT)? != pid.len() {
            return Err(Errno::EPIPE);
        }
        let pid = Pid::from_raw(i32::from_ne_bytes(pid));
        // A child that was killed as it waited may have been reaped, and its job would never end.
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        match waitid(Id::Pid(pid), flags)? {
            WaitStatus::StillAlive => Ok(pid),
            _ => Err(Errno::ESRCH),
        }
    }

    fn send(&self, program: &[u8]) -> nix::Result<usize> {
        send(self.socket.as_raw_fd(), program, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)
    }
}

/// Runs in a launcher, and makes one child after another.
fn make_children(socket: RawFd, run: impl Fn(&Program) -> i32) {
    let mut stack = vec![0; STACK_BYTES];
    let mut message = vec![0; MAX_PROGRAM_BYTES];
    let mut total_bytes = 0;
    while total_bytes < MAX_TOTAL_BYTES {
        sys::vfork_sibling(&mut stack, &mut || {
            _ = send(socket, &getpid().as_raw().to_ne_bytes(), MsgFlags::MSG_NOSIGNAL);
            // The socket closes when the supervisor has no more use for this launcher.
            let Ok(length @ 1..) = recv(socket, &mut message, MsgFlags::empty()) else { return 0 };
            total_bytes += length;
            program_message::decode(&message[..length])
                .map_or(sys::NOT_RUN, |program| run(&program))
        });
    }
}

/// Whether the kernel keeps users from tracing a process that was root. A child becomes its job's
/// owner while it still shares the memory of its launcher, which stays root.
fn is_memory_protected() -> bool {
    let setting = fs::read_to_string("/proc/sys/fs/suid_dumpable");
    setting.is_ok_and(|setting| matches!(setting.trim(), "0" | "2"))
}

/// The launchers of a host. There are none except during a burst.
#[derive(Default)]
pub(super) struct Launchers {
    all: Vec<Launcher>,
    /// When a program last found no ready child.
    missed_at: Option<Instant>,
}

impl Launchers {
    /// Whether a launcher's child may run a program. Only a fork inherits streams. An input file could
    /// be `/proc/self/maps`, which would go on showing the launcher's memory after the `exec`.
    pub(super) fn can_run(program: &Program) -> bool {
        program.streams.is_none() && program.payload.stdin.is_none()
    }

    /// Gives a program to a ready child, and returns that child. Without one the caller must fork.
    pub(super) fn start(&mut self, program: &Program) -> Option<Pid> {
        if self.all.is_empty() {
            return None;
        }
        let message = program_message::encode(program);
        if message.len() > MAX_PROGRAM_BYTES {
            return None;
        }
        let mut nth = 0;
        while let Some(launcher) = self.all.get_mut(nth) {
            match launcher.take_ready_child() {
                Ok(child) if launcher.send(&message).is_ok() => {
                    launcher.used_at = Instant::now();
                    return Some(child);
                }
                Err(Errno::EAGAIN) => nth += 1,
                _ => _ = self.all.remove(nth),
            }
        }
        None
    }

    /// Records that a program found no ready child. Returns whether to add a launcher.
    pub(super) fn note_miss(&mut self) -> bool {
        let previous = self.missed_at.replace(Instant::now());
        let is_burst = previous.is_some_and(|at| at.elapsed() < BURST_GAP);
        is_burst && self.all.len() < MAX_LAUNCHERS && is_memory_protected()
    }

    pub(super) fn add(&mut self, launcher: Launcher) {
        self.all.push(launcher);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Dismisses the launchers that are idle, or whose child is slow to reach its `exec`.
    pub(super) fn dismiss_unused(&mut self) {
        self.all.retain(|launcher| launcher.used_at.elapsed() < BURST_GAP);
    }

    pub(super) fn dismiss_all(&mut self) {
        self.all.clear();
    }
}
