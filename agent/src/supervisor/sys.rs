//! Wraps the system calls that have no safe wrapper. The wrappers rely on the supervisor having
//! only one thread.
#![allow(unsafe_code, reason = "the agent's unsafe code is all in this module")]

use std::{
    convert::Infallible,
    ffi::{CStr, OsStr, c_char, c_void},
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use capstan_model::{Exit, ResourceUse, Size};
use nix::{errno::Errno, libc, pty::Winsize, unistd::Pid};

/// The status of a command that could not be run, as in a shell.
pub(super) const NOT_RUN: i32 = 127;

/// Whether the child of [`vfork_sibling`] is in [`exec`], where it changes no memory of its parent's.
static IS_IN_EXEC: AtomicBool = AtomicBool::new(false);

/// Runs a child's work, and exits with the code that it returns.
fn run_and_exit(child: impl FnOnce() -> i32) -> ! {
    // Unwinding would carry on with the supervisor's work in a second process.
    let code = catch_unwind(AssertUnwindSafe(child)).unwrap_or(NOT_RUN);
    // SAFETY: `_exit` ends the process, and runs nothing of the parent's on the way.
    unsafe { libc::_exit(code) }
}

/// Runs `child` in a new process, which then exits with the code that `child` returns.
pub(super) fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: there is no other thread, so the child may do all that the parent could.
    match unsafe { nix::unistd::fork() }? {
        nix::unistd::ForkResult::Parent { child } => Ok(child),
        nix::unistd::ForkResult::Child => run_and_exit(child),
    }
}

/// Runs `child` on `stack` in a new process, which shares this process's memory and has the same
/// parent. Returns when the child has called [`exec`]; whatever it had allocated is then leaked.
///
/// In any other case this process exits, because a child that was killed may have left the heap
/// half changed.
pub(super) fn vfork_sibling(stack: &mut [u8], mut child: &mut dyn FnMut() -> i32) {
    extern "C" fn begin(child: *mut c_void) -> i32 {
        // SAFETY: the pointer is to the argument `child`, whose owner is suspended.
        run_and_exit(unsafe { &mut *child.cast::<&mut dyn FnMut() -> i32>() })
    }

    let top = stack.as_mut_ptr_range().end.map_addr(|address| address & !15);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT | libc::SIGCHLD;
    // SAFETY: the only thread of this process is suspended while the child uses its memory, so the
    // child may do all that the thread could. There are no signal handlers to run in either.
    unsafe { libc::clone(begin, top.cast(), flags, (&raw mut child).cast()) };
    if !IS_IN_EXEC.swap(false, Ordering::SeqCst) {
        // SAFETY: `_exit` ends the process, and does not touch the heap.
        unsafe { libc::_exit(0) }
    }
}

/// Replaces this process with `program`, which is searched for in this process's PATH.
pub(super) fn exec(
    program: &CStr,
    words: &[impl AsRef<CStr>],
    variables: &[&CStr],
) -> io::Result<Infallible> {
    fn pointers(texts: &[impl AsRef<CStr>]) -> Vec<*const c_char> {
        texts.iter().map(|text| text.as_ref().as_ptr()).chain([std::ptr::null()]).collect()
    }

    let (words, variables) = (pointers(words), pointers(variables));
    IS_IN_EXEC.store(true, Ordering::SeqCst);
    // SAFETY: both arrays end with a null pointer, and their strings outlive the call.
    unsafe { libc::execvpe(program.as_ptr(), words.as_ptr(), variables.as_ptr()) };
    IS_IN_EXEC.store(false, Ordering::SeqCst);
    Err(io::Error::last_os_error())
}

/// Closes every descriptor above the standard three, except `kept`. The values that own the closed
/// descriptors must never be used or dropped again, so call this only at the start of a process, or
/// in a child that never returns.
pub(super) fn close_others(kept: &[RawFd]) {
    // The descriptors to close are the gaps between these bounds.
    let mut bounds = vec![2, u32::MAX];
    bounds.extend(kept.iter().map(|fd| *fd as u32).filter(|fd| *fd > 2));
    bounds.sort_unstable();
    for pair in bounds.windows(2) {
        if pair[1] - pair[0] > 1 {
            close_range(pair[0] + 1, pair[1] - 1);
        }
    }
}

fn close_range(first: u32, last: u32) {
    // SAFETY: the call takes only numbers, and the caller vouches for the descriptors.
    if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
        return;
    }
    // Before Linux 5.9 there is no such call. The open descriptors are all listed before any is
    // closed, because the listing has a descriptor of its own.
    let Ok(entries) = std::fs::read_dir("/proc/self/fd") else { return };
    let open: Vec<u32> =
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for fd in open {
        if (first..=last).contains(&fd) {
            _ = nix::unistd::close(fd as RawFd);
        }
    }
}

/// Gives every signal its default action. Otherwise jobs would inherit any ignored signals.
pub(super) fn default_signal_actions() {
    // The system call is made directly, because the C library refuses to set the two signals that
    // it reserves for itself, and `posix_spawn` leaves those two ignored.
    let default = [0u64; 8];
    let mask_bytes = size_of::<u64>();
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: all zeros is the default action with no flags, and the kernel only reads it. For
        // KILL and STOP the call just fails.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0usize, mask_bytes)
        };
    }
}

/// Sends any signal, including a real-time signal. A process that has gone is not an error.
pub(super) fn kill(pid: Pid, signal: i32) {
    // SAFETY: `kill` takes only numbers.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// Finds a child that has exited, and leaves it a zombie. Fails if there are no children at all.
pub(super) fn next_zombie() -> nix::Result<Option<Pid>> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros is a valid `siginfo_t`.
    let mut info = unsafe { std::mem::zeroed::<libc::siginfo_t>() };
    // SAFETY: the pointer is to a local of the right type.
    Errno::result(unsafe { libc::waitid(libc::P_ALL, 0, &raw mut info, flags) })?;
    // SAFETY: `waitid` has filled in the fields of SIGCHLD, or left them zero.
    let pid = unsafe { info.si_pid() };
    Ok(if pid == 0 { None } else { Some(Pid::from_raw(pid)) })
}

/// Reaps a zombie, and returns its exit status and what it consumed.
pub(super) fn reap(zombie: Pid) -> nix::Result<(Exit, ResourceUse)> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`.
    let mut usage = unsafe { std::mem::zeroed::<libc::rusage>() };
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

/// Makes the terminal on standard input the controlling terminal of this session.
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

    /// The first fields of `bpf_attr` for `PROG_LOAD`. The kernel takes the rest for zero.
    #[repr(C)]
    struct Load {
        prog_type: u32,
        insn_cnt: u32,
        insns: u64,
        license: u64,
    }
    /// The first fields of `bpf_attr` for `PROG_ATTACH`.
    #[repr(C)]
    struct Attach {
        target_fd: RawFd,
        attach_bpf_fd: RawFd,
        attach_type: u32,
        attach_flags: u32,
    }

    let load = Load {
        prog_type: TYPE_CGROUP_DEVICE,
        insn_cnt: instructions.len() as u32,
        insns: instructions.as_ptr() as u64,
        license: c"".as_ptr() as u64,
    };
    // SAFETY: `load` and what it points to outlive the call, which only reads them.
    let program = Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_LOAD, &raw const load, size_of::<Load>())
    })?;
    // SAFETY: the call has just made this descriptor, and nothing else owns it.
    let program = unsafe { OwnedFd::from_raw_fd(program as RawFd) };
    let attach = Attach {
        target_fd: cgroup.as_raw_fd(),
        attach_bpf_fd: program.as_raw_fd(),
        attach_type: ATTACH_CGROUP_DEVICE,
        attach_flags: ALLOW_MULTI,
    };
    // SAFETY: `attach` outlives the call, which only reads it.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_ATTACH, &raw const attach, size_of::<Attach>())
    })?;
    Ok(())
}
