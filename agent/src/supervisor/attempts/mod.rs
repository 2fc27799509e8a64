//! Decides what happens to each attempt, and when. This is a state machine with no I/O and no
//! clock.
//!
//! The caller passes in the time, from a clock that never steps. It carries out the [`Effect`]s,
//! and reports what the processes do. The module is public so that the simulation of faults can
//! drive it.

mod running;

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{
    Attempt, DesiredState, EndCause, Exit, Name, Outcome, Recipients, ResourceUse, Warning,
};

use running::Running;

/// The time between TERM and KILL for the processes that a finished command left behind.
pub(super) const LEFTOVER_GRACE: Duration = Duration::from_secs(1);

/// Something to do to an attempt's processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Send this signal to every process.
    Signal(i32),
    /// Send the warning signal that the job asked for ahead of its run limit.
    Warn(i32, Recipients),
    /// Freeze the processes if true, and thaw them if false.
    Freeze(bool),
}

/// The settings that are fixed when an attempt is launched.
#[derive(Debug, Clone, Copy)]
pub struct LaunchSettings {
    /// Whether the job's command runs on this host. On the job's other hosts, the attempt lasts
    /// until it is told to stop.
    pub is_first_host: bool,
    /// The wait between INT and TERM, and between TERM and KILL.
    pub terminate_interval: Duration,
    /// The wait between USR2, at the run limit, and INT.
    pub run_limit_grace: Duration,
    /// Whether the job is ended as under Slurm: with TERM in place of INT, and no USR2 first.
    pub signals_as_slurm: bool,
    /// The signal that the job asked for ahead of its run limit.
    pub warning: Option<Warning>,
}

/// Every attempt that a supervisor knows. A call about any other attempt changes nothing.
#[derive(Default)]
pub struct Attempts {
    running: BTreeMap<Attempt, Running>,
    /// Each ended attempt's outcome and when it was recorded, kept until the controller has it.
    ended: BTreeMap<Attempt, (Outcome, Duration)>,
    /// The time of the latest report that the controller has answered. Leases run from this time.
    renewed: Duration,
}

impl Attempts {
    /// Adds an attempt, and returns whether it is new. The controller may repeat a launch.
    pub fn launch(
        &mut self,
        attempt: Attempt,
        terms: LaunchSettings,
        desired: DesiredState,
        now: Duration,
    ) -> bool {
        let is_new = !self.running.contains_key(&attempt) && !self.ended.contains_key(&attempt);
        if is_new {
            self.running.insert(attempt, Running::new(terms, desired, now));
        }
        self.set_desired_state(attempt, desired, now);
        is_new
    }

    /// Sets the state that the controller wants an attempt to be in.
    pub fn set_desired_state(&mut self, attempt: Attempt, desired: DesiredState, now: Duration) {
        if let Some(running) = self.running.get_mut(&attempt) {
            running.set_desired_state(desired, now);
        }
    }

    /// Kills whatever is left of an attempt, and discards its outcome.
    pub fn forget(&mut self, attempt: Attempt, now: Duration) {
        if let Some(running) = self.running.get_mut(&attempt) {
            running.forget(now);
        }
        self.ended.remove(&attempt);
    }

    /// Renews every lease from `reported`, the time of a report that the controller has answered.
    pub fn renew_leases(&mut self, reported: Duration) {
        self.renewed = self.renewed.max(reported);
    }

    /// Records that the pre-execution command has succeeded. The run limit counts from now.
    pub fn set_up(&mut self, attempt: Attempt, now: Duration) {
        if let Some(running) = self.running.get_mut(&attempt) {
            running.set_up(now);
        }
    }

    /// Records that the job's command has exited. If it did so of its own accord, the processes
    /// that it left behind are ended too.
    pub fn exited(&mut self, attempt: Attempt, exit: Exit, now: Duration) {
        if let Some(running) = self.running.get_mut(&attempt) {
            running.exited(exit, now);
        }
    }

    /// Ends an attempt because its host is shutting down. The processes get TERM, and KILL after
    /// `grace`. Unless it has a result already, the attempt is lost, whatever its command does
    /// next.
    pub fn mark_lost(&mut self, attempt: Attempt, host: Name, grace: Duration, now: Duration) {
        if let Some(running) = self.running.get_mut(&attempt) {
            running.lose(host, grace, now);
        }
    }

    /// Records that an attempt could not start, or has run out of memory. In the second case its
    /// remaining processes are killed.
    pub fn failed(&mut self, attempt: Attempt, cause: EndCause, now: Duration) {
        if let Some(running) = self.running.get_mut(&attempt) {
            running.failed(cause, now);
        }
    }

    /// Ends an attempt whose last process is gone, and keeps its outcome.
    pub fn emptied(&mut self, attempt: Attempt, used: ResourceUse, now: Duration) {
        if let Some(running) = self.running.remove(&attempt)
            && let Some(outcome) = running.into_outcome(used)
        {
            self.remember(attempt, outcome, now);
        }
    }

    /// Keeps an outcome until its attempt is forgotten.
    pub fn remember(&mut self, attempt: Attempt, outcome: Outcome, now: Duration) {
        self.ended.insert(attempt, (outcome, now));
    }

    /// Lists the attempts that end once they have no processes, and whether each was told to stop.
    pub fn closing(&self) -> impl Iterator<Item = (Attempt, bool)> {
        self.running
            .iter()
            .filter(|(_, running)| running.is_closing())
            .map(|(attempt, running)| (*attempt, running.desired_state().stop))
    }

    /// Whether an attempt may start another process.
    pub fn is_open(&self, attempt: Attempt) -> bool {
        self.running.get(&attempt).is_some_and(Running::is_open)
    }

    /// Returns when an attempt will reach its run limit, if it keeps running.
    pub fn run_limit_due(&self, attempt: Attempt) -> Option<Duration> {
        self.running.get(&attempt)?.run_limit_due()
    }

    /// Returns an attempt's desired state, with the setup time that this host has measured.
    pub fn desired_state(&self, attempt: Attempt) -> DesiredState {
        self.running.get(&attempt).map(Running::desired_state).unwrap_or_default()
    }

    /// Returns how an attempt ended, and how long before `now`.
    pub fn outcome(&self, attempt: Attempt, now: Duration) -> Option<Outcome> {
        let (outcome, at) = self.ended.get(&attempt)?;
        Some(Outcome { ago: outcome.ago + now.saturating_sub(*at), ..outcome.clone() })
    }

    /// Lists, in ascending order, the ended attempts that are not yet forgotten.
    pub fn ended(&self) -> impl Iterator<Item = Attempt> {
        self.ended.keys().copied()
    }

    /// Runs the timers up to `now`, and returns the effects for the caller to carry out.
    pub fn advance(&mut self, now: Duration) -> Vec<(Attempt, Effect)> {
        let mut effects = Vec::new();
        for (attempt, running) in &mut self.running {
            running.advance(now, self.renewed, |effect| effects.push((*attempt, effect)));
        }
        effects
    }

    /// Returns when [`Self::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.running.values().filter_map(|running| running.next_deadline(self.renewed)).min()
    }
}

#[cfg(test)]
mod tests;
