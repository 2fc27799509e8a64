//! Provides small helpers for sharing state and work between threads.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

use crate::error::{OperationError, Result};

/// Locks a mutex, even if a thread panicked while it held the lock.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Drops a large value on another thread, or on this thread if no other can be started.
pub(crate) fn drop_in_background(large: impl Send + 'static) {
    _ = thread::Builder::new().spawn(|| drop(large));
}

/// Runs slow work on a thread where it holds up no async task.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(OperationError::internal)
}

/// Runs an operation on a task of its own, so that it finishes even if its caller hangs up.
pub(crate) async fn run_to_completion<T: Send + 'static>(
    operation: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(operation).await.map_err(OperationError::internal)?
}
