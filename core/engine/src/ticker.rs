//! The engine's routine tick, which counts hosts' silence, rotates time slices and retries jobs
//! that depend on load or on the time.

use std::time::Duration;

use capstan_config::Config;
use capstan_model::{Alarm, Timestamp};

/// The longest time between two ticks.
const MAX_PERIOD: Duration = Duration::from_secs(1);

/// Says when the next tick is due, and how long the controller has listened since the last.
pub(crate) struct Ticker {
    last: Timestamp,
    period: Duration,
}

impl Ticker {
    pub(crate) fn new(config: &Config, now: Timestamp) -> Self {
        Self { last: now, period: MAX_PERIOD.min(config.general.report_interval()) }
    }

    pub(crate) fn reconfigure(&mut self, config: &Config) {
        *self = Self::new(config, self.last);
    }

    pub(crate) fn alarm(&self) -> Alarm {
        Alarm::after(self.last, self.period)
    }

    /// The time of the last tick, for a transition that comes with no time and needs none.
    pub(crate) fn last_tick(&self) -> Timestamp {
        self.last
    }

    pub(crate) fn clock_was_set_back(&self, now: Timestamp) -> bool {
        now < self.last
    }

    /// Takes the tick if it is due, and returns how much silence to add to every host.
    ///
    /// A long gap means that the clock was stepped, or that the controller was not listening.
    /// Neither is a host's silence, and counting too much silence could run a job in two places.
    pub(crate) fn take_due(&mut self, now: Timestamp) -> Option<Duration> {
        if !self.alarm().has_rung(now) {
            return None;
        }
        let gap = now.since(self.last);
        self.last = now;
        Some(if gap > 2 * MAX_PERIOD { Duration::ZERO } else { gap.min(self.period) })
    }
}
