//! Manages a daemon's limit on open files. A daemon holds a descriptor for every waiting command, and
//! the usual limit is only about a thousand.

use std::{io, os::unix::process::CommandExt, process::Command, sync::OnceLock, time::Duration};

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use tokio_stream::{Stream, StreamExt};

const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(500);

static ORIGINAL: OnceLock<(u64, u64)> = OnceLock::new();

/// Raises this process's soft limit to its hard limit.
pub fn raise_limit() {
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        ORIGINAL.get_or_init(|| (soft, hard));
        _ = setrlimit(RLIMIT_NOFILE, hard, hard);
    }
}

/// Gives a child the original limit, since programs that use `select` depend on a low limit.
#[allow(unsafe_code, reason = "a limit can be set only between fork and exec")]
pub fn restore_for(command: &mut Command) {
    if let Some(&(soft, hard)) = ORIGINAL.get() {
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(RLIMIT_NOFILE, soft, hard)?)) };
    }
}

/// The accepted connections, with a pause after each failure to accept. Running out of descriptors would
/// otherwise make the listener spin.
pub fn pause_after_errors<T>(
    incoming: impl Stream<Item = io::Result<T>>,
) -> impl Stream<Item = io::Result<T>> {
    let pause = |accepted: io::Result<T>| async {
        if let Err(error) = &accepted {
            tracing::warn!("cannot accept a connection: {error}");
            tokio::time::sleep(AFTER_FAILED_ACCEPT).await;
        }
        accepted
    };
    incoming.then(pause).filter(Result::is_ok)
}
