//! This module catches the signals that stop a daemon.

use std::io;

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

/// The signals that ask a daemon to stop. They are caught from the moment that this value is made.
pub(super) struct StopSignals([unix::Signal; 3]);

impl StopSignals {
    pub(super) fn catch() -> io::Result<Self> {
        // Under nohup, SIGHUP must stay ignored, so SIGTERM is caught a second time in its place.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let hangup = if ignored.is_some_and(|mask| mask & 1 == 1) {
            SignalKind::terminate()
        } else {
            SignalKind::hangup()
        };
        Ok(Self([
            unix::signal(SignalKind::terminate())?,
            unix::signal(SignalKind::interrupt())?,
            unix::signal(hangup)?,
        ]))
    }

    pub(super) async fn next(&mut self) -> Signal {
        let [terminate, interrupt, hangup] = &mut self.0;
        tokio::select! {
            biased;
            _ = terminate.recv() => Signal::SIGTERM,
            _ = interrupt.recv() => Signal::SIGINT,
            _ = hangup.recv() => Signal::SIGHUP,
        }
    }
}
