//! This module builds the async runtimes on which commands run.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use anyhow::Result;

const MAX_WORKERS: usize = 8;

/// Builds a runtime with no worker threads, which is all that an agent or a client command needs.
pub(crate) fn one_thread() -> tokio::runtime::Builder {
    tokio::runtime::Builder::new_current_thread()
}

/// Builds the controller's runtime. The engine has a thread of its own, so there is one worker
/// fewer than there are cores: more workers would only wake each other.
pub(crate) fn workers() -> tokio::runtime::Builder {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    runtime.worker_threads((cores - 1).clamp(1, MAX_WORKERS));
    runtime
}

/// Runs a command to its end, and starts a runtime only if the command has to wait for something.
/// The command must keep to the rule in [`capstan_api::runtime`].
pub(crate) fn block_on_lazily(work: impl Future<Output = Result<u8>>) -> Result<u8> {
    let mut work = pin!(work);
    match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => block_on(one_thread(), work),
    }
}

/// Runs a command to its end on a new runtime.
pub(crate) fn block_on(
    mut runtime: tokio::runtime::Builder,
    work: impl Future<Output = Result<u8>>,
) -> Result<u8> {
    let runtime = runtime.enable_all().build()?;
    // Pinning here keeps tokio from copying a large future down the stack, at a fault for each page.
    let result = runtime.block_on(pin!(work));
    // A thread that is waiting on standard input or on a directory server is not worth waiting for.
    runtime.shutdown_background();
    result
}
