//! Lets a command put off starting its async runtime, which a plain submission never needs.
//!
//! `csub`, `bsub` and `sbatch` begin without a runtime, and get one when they first wait. On their
//! paths, code that uses tokio's timers, sockets, signals or tasks must first call [`await_runtime`].
//! Every gRPC call of a command does so.

/// Whether the caller runs on a runtime.
pub fn has_runtime() -> bool {
    tokio::runtime::Handle::try_current().is_ok()
}

/// Returns once the caller runs on a runtime.
pub async fn await_runtime() {
    if !has_runtime() {
        tokio::task::yield_now().await;
    }
}
