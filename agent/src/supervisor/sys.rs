//! The system calls that have no safe wrapper. The supervisor has one thread, which they rely on.
#![allow(unsafe_code, reason = "this module is where it is kept")]

use std::{
    ffi::OsStr,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    time::Duration,
};

use capstan_model::{Exit, ResourceUse, Size};
use nix::{errno::Errno, libc, pty::Winsize, unistd::Pid};

/// Runs `child` in a new process, which then exits with the code that it gives.
pub(super) fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: there is no other thread, so the child may do all that the parent could.
    match unsafe { nix::unistd::fork() }? {
        nix::unistd::ForkResult::Parent { child } => Ok(child),
        nix::unistd::ForkResult::Child => {
            // Unwinding would carry on with the supervisor's work in a second process.
            let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(127);
            // SAFETY: it ends the process, and runs nothing of the parent's on the way.
            unsafe { libc::_exit(code) }
        }
    }
}

/// Closes every descriptor above the standard three, but for `kept`. Their owners must never be
/// used or dropped again, so this is for the start of a process or for a child that never returns.
pub(super) fn close_others(kept: &[RawFd]) {
    let mut kept: Vec<_> =
        kept.iter().map(|fd| *fd as u32).filter(|fd| *fd > 2).chain([2, u32::MAX]).collect();
    kept.sort_unstable();
    for (first, last) in
        kept.windows(2).filter(|pair| pair[1] - pair[0] > 1).map(|pair| (pair[0] + 1, pair[1] - 1))
    {
        // SAFETY: it takes only numbers, and the caller vouches for the descriptors.
        if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            // Before Linux 5.9 they have to be listed.
            let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
            let open: Vec<u32> =
                open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            open.into_iter()
                .filter(|fd| (first..=last).contains(fd))
                .for_each(|fd| _ = nix::unistd::close(fd as RawFd));
        }
    }
}

/// Gives every signal its default action. A program inherits those that were ignored.
pub(super) fn default_signal_actions() {
    // The C library would refuse to set the two that it keeps for itself, which `posix_spawn` leaves ignored.
    let (default, mask_bytes) = ([0u64; 8], size_of::<u64>());
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: all zeros is the default action with no flags, and is only read. KILL and STOP just fail.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0usize, mask_bytes)
        };
    }
}

/// Sends any signal, real-time ones included. A process that has gone is no error.
pub(super) fn kill(pid: Pid, signal: i32) {
    // SAFETY: it takes only numbers.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// A child that has ended, if one has. It is left a zombie. Fails if there are no children at all.
pub(super) fn next_zombie() -> nix::Result<Option<Pid>> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros is a valid `siginfo_t`.
    let mut info = unsafe { std::mem::zeroed::<libc::siginfo_t>() };
    // SAFETY: the pointer is to a local of the right type.
    Errno::result(unsafe { libc::waitid(libc::P_ALL, 0, &raw mut info, flags) })?;
    // SAFETY: `waitid` has filled in the fields of SIGCHLD, or left them zero.
    let pid = unsafe { info.si_pid() };
    Ok((pid != 0).then_some(Pid::from_raw(pid)))
}

/// Reaps a zombie.
pub(super) fn reap(zombie: Pid) -> nix::Result<(Exit, ResourceUse)> {
    // SAFETY: all zeros is a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to locals of the right types.
    Errno::result(unsafe { libc::wait4(zombie.as_raw(), &raw mut status, 0, &raw mut usage) })?;
    let exit = if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status))
    } else {
        Exit::Code(libc::WEXITSTATUS(status))
    };
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let used = ResourceUse {
        cpu: span(usage.ru_utime) + span(usage.ru_stime),
        peak_memory: Size(usage.ru_maxrss as u64 * 1024),
    };
    Ok((exit, used))
}

/// Sets the path that `execvpe` searches.
pub(super) fn set_search_path(path: &OsStr) {
    // SAFETY: there is no other thread to read the environment.
    unsafe { std::env::set_var("PATH", path) };
}

/// Makes the terminal on standard input this session's.
pub(super) fn take_terminal() -> nix::Result<()> {
    // SAFETY: this request takes a number.
    Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) }).map(drop)
}

pub(super) fn resize_terminal(terminal: BorrowedFd<'_>, size: &Winsize) {
    // SAFETY: this request reads one `winsize`.
    unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, size) };
}

/// Loads an eBPF program that judges access to devices, and attaches it to a v2 cgroup.
pub(super) fn attach_device_program(
    cgroup: BorrowedFd<'_>,
    instructions: &[[u8; 8]],
) -> io::Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const TYPE_CGROUP_DEVICE: u32 = 15;
    const ATTACH_CGROUP_DEVICE: u32 = 6;
    const ALLOW_MULTI: u32 = 2;

    /// The start of `bpf_attr`, as each command reads it. The kernel takes the rest for zero.
    #[repr(C)]
    struct Load(u32, u32, u64, u64);
    #[repr(C)]
    struct Attach(RawFd, RawFd, u32, u32);

    let load = Load(
        TYPE_CGROUP_DEVICE,
        instructions.len() as u32,
        instructions.as_ptr() as u64,
        c"".as_ptr() as u64,
    );
    // SAFETY: `load` and what it points to outlive the call, which only reads them.
    let program = Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_LOAD, &raw const load, size_of::<Load>())
    })?;
    // SAFETY: the call has just made this descriptor, and nothing else has it.
    let program = unsafe { OwnedFd::from_raw_fd(program as RawFd) };
    let attach = Attach(cgroup.as_raw_fd(), program.as_raw_fd(), ATTACH_CGROUP_DEVICE, ALLOW_MULTI);
    // SAFETY: `attach` outlives the call, which only reads it.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_ATTACH, &raw const attach, size_of::<Attach>())
    })?;
    Ok(())
}
