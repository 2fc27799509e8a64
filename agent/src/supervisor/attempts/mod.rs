//! What is to happen to each attempt, and when: a state machine with no I/O and no clock of its own.
//!
//! Times are on a clock that never steps. The shell carries out the [`Effect`]s, and tells of what
//! the processes do.
#![allow(missing_docs, reason = "it is public only for the simulation of faults")]

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{
    Attempt, DesiredState, EndCause, Exit, Name, Outcome, Recipients, ResourceUse, Warning,
};
use nix::libc::{SIGINT, SIGKILL, SIGTERM, SIGUSR2};

/// How long what a finished command left behind has between TERM and KILL.
pub(super) const LEFTOVER_GRACE: Duration = Duration::from_secs(1);
/// KILL is repeated, for processes that were being forked as it was sent.
const KILL_INTERVAL: Duration = Duration::from_millis(200);

/// Something to do to an attempt's processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Signal(i32),
    Warn(i32, Recipients),
    Freeze(bool),
}

/// What is fixed at an attempt's launch.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    /// Whether its command runs here. On its other hosts it lasts until it is told to stop.
    pub is_first_host: bool,
    pub terminate_interval: Duration,
    pub run_limit_grace: Duration,
    /// Whether it gets TERM where others get INT, and no warning at its run limit.
    pub signals_as_slurm: bool,
    pub warning: Option<Warning>,
}

/// The next signal of an ending.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KillStage {
    /// The start of a victim's grace time.
    Warn,
    Int,
    Term,
    Kill,
    KillAgain,
}

struct Running {
    terms: Terms,
    desired: DesiredState,
    /// The time that it ran before its latest thaw, and when that was if it is not frozen again.
    clock: (Duration, Option<Duration>),
    /// The next rung, when it is due, and the gap after it.
    next_signal: Option<(KillStage, Duration, Duration)>,
    exit: Option<Exit>,
    cause: Option<EndCause>,
    /// Whether it is over here as soon as it has no processes.
    is_closing: bool,
    is_forgotten: bool,
    /// The run limit of which it has had its own warning.
    warned_of: Option<Duration>,
}

impl Running {
    fn escalate_to(&mut self, stage: KillStage, now: Duration, gap: Duration) {
        let is_ahead = |(next, due, _): (KillStage, Duration, Duration)| {
            next > stage || (next == stage && due <= now)
        };
        if !self.next_signal.is_some_and(is_ahead) {
            self.next_signal = Some((stage, now, gap));
        }
    }

    /// The first cause stands, and none can follow an order to stop.
    fn set_cause(&mut self, cause: EndCause) {
        if !self.desired.stop {
            self.cause.get_or_insert(cause);
        }
    }

    fn run_time(&self, now: Duration) -> Duration {
        self.clock.0 + now.saturating_sub(self.clock.1.unwrap_or(now))
    }

    fn has_time_left(&self, now: Duration) -> bool {
        self.desired
            .limits
            .run
            .is_none_or(|limit| self.run_time(now) < limit.saturating_add(self.desired.setup))
    }

    fn run_limit_due(&self) -> Option<Duration> {
        let ((ran, since), limit) =
            (self.clock, self.desired.limits.run.filter(|_| self.next_signal.is_none())?);
        Some(since?.saturating_add(limit.saturating_add(self.desired.setup).saturating_sub(ran)))
    }

    /// One that would be due before the job began comes halfway instead, when there is a handler for it.
    fn warning_due(&self) -> Option<Duration> {
        let limit = self.desired.limits.run.filter(|limit| self.warned_of != Some(*limit))?;
        let before = Some(self.terms.warning?.before).filter(|before| *before < limit);
        Some(self.run_limit_due()?.saturating_sub(before.unwrap_or(limit / 2)))
    }

    fn lease_due(&self, renewed: Duration) -> Option<Duration> {
        self.desired.limits.lease.map(|lease| renewed.saturating_add(lease))
    }

    fn advance(&mut self, now: Duration, renewed: Duration, mut effect: impl FnMut(Effect)) {
        if let Some(warning) =
            self.terms.warning.filter(|_| self.warning_due().is_some_and(|due| due <= now))
        {
            effect(Effect::Warn(warning.signal, warning.recipients));
            self.warned_of = self.desired.limits.run;
        }
        if let Some(limit) =
            self.desired.limits.run.filter(|_| self.run_limit_due().is_some_and(|due| due <= now))
        {
            let warns = !self.terms.signals_as_slurm;
            warns.then(|| effect(Effect::Signal(SIGUSR2)));
            self.next_signal = Some((
                KillStage::Int,
                now + self.terms.run_limit_grace * u32::from(warns),
                self.terms.terminate_interval,
            ));
            if self.terms.is_first_host {
                self.set_cause(EndCause::RunLimit(limit));
            }
        }
        if let Some((stage, _, gap)) = self.next_signal.filter(|(_, due, _)| *due <= now) {
            let (signal, next, wait) = match stage {
                KillStage::Warn => (SIGTERM, KillStage::Int, self.desired.grace),
                KillStage::Int if self.terms.signals_as_slurm => (SIGTERM, KillStage::Kill, gap),
                KillStage::Int => (SIGINT, KillStage::Term, gap),
                KillStage::Term => (SIGTERM, KillStage::Kill, gap),
                KillStage::Kill | KillStage::KillAgain => {
                    (SIGKILL, KillStage::KillAgain, KILL_INTERVAL)
                }
            };
            effect(Effect::Signal(signal));
            self.next_signal = Some((next, now + wait, gap));
        }
        // A suspended job is thawed to take its signals. One whose lease has run out may be running
        // elsewhere, so it is thawed only to die.
        let next = self.next_signal.map(|(stage, ..)| stage);
        let is_frozen = (self.desired.paused && !self.desired.stop && next <= Some(KillStage::Int))
            || (self.lease_due(renewed).is_some_and(|due| due <= now)
                && next != Some(KillStage::KillAgain));
        if is_frozen != self.clock.1.is_none() {
            effect(Effect::Freeze(is_frozen));
            self.clock = (self.run_time(now), (!is_frozen).then_some(now));
        }
    }
}

#[derive(Default)]
pub struct Attempts {
    running: BTreeMap<Attempt, Running>,
    /// How each ended and when, until the controller has it.
    ended: BTreeMap<Attempt, (Outcome, Duration)>,
    /// The moment of the latest report that the controller has answered.
    renewed: Duration,
}

impl Attempts {
    /// Says whether the attempt is new. A launch may be repeated.
    pub fn launch(
        &mut self,
        attempt: Attempt,
        terms: Terms,
        desired: DesiredState,
        now: Duration,
    ) -> bool {
        let is_new = !self.running.contains_key(&attempt) && !self.ended.contains_key(&attempt);
        if is_new {
            let clock = (Duration::ZERO, Some(now));
            let running = Running {
                terms,
                desired,
                clock,
                next_signal: None,
                exit: None,
                cause: None,
                is_closing: false,
                is_forgotten: false,
                warned_of: None,
            };
            self.running.insert(attempt, running);
        }
        self.steer(attempt, desired, now);
        is_new
    }

    pub fn steer(&mut self, attempt: Attempt, desired: DesiredState, now: Duration) {
        let Some(running) = self.running.get_mut(&attempt).filter(|running| !running.is_forgotten)
        else {
            return;
        };
        let earlier = std::mem::replace(&mut running.desired, desired);
        running.desired.setup = earlier.setup.max(desired.setup);
        let is_only_warned =
            !running.is_closing && matches!(running.next_signal, Some((KillStage::Int, ..)));
        if is_only_warned && running.has_time_left(now) {
            // Its limit was raised during its grace period.
            (running.next_signal, running.cause) = (None, None);
        }
        if desired.has_finished && !desired.hurried {
            running.is_closing = true;
            running.next_signal.get_or_insert((KillStage::Term, now, LEFTOVER_GRACE));
        } else if desired.stop {
            running.is_closing = true;
            let stage = match () {
                () if desired.hurried => KillStage::Kill,
                () if desired.grace.is_zero() => KillStage::Int,
                () => KillStage::Warn,
            };
            running.escalate_to(stage, now, running.terms.terminate_interval);
        }
    }

    pub fn forget(&mut self, attempt: Attempt, now: Duration) {
        self.steer(
            attempt,
            DesiredState { stop: true, hurried: true, ..DesiredState::default() },
            now,
        );
        self.running.get_mut(&attempt).into_iter().for_each(|running| running.is_forgotten = true);
        self.ended.remove(&attempt);
    }

    pub fn renew(&mut self, reported: Duration) {
        self.renewed = self.renewed.max(reported);
    }

    /// Its command has ended. If that was of its own accord, what it left behind is ended too.
    pub fn exited(&mut self, attempt: Attempt, exit: Exit, now: Duration) {
        let Some(running) = self.running.get_mut(&attempt) else { return };
        running.set_cause(EndCause::Finished);
        (running.exit, running.is_closing) = (Some(exit), true);
        running.next_signal.get_or_insert((KillStage::Term, now, LEFTOVER_GRACE));
    }

    /// Its host is shutting down. Unless it has a result already it is lost, whatever its command does
    /// next. Its processes get TERM, and KILL after `grace`.
    pub fn lose(&mut self, attempt: Attempt, host: Name, grace: Duration, now: Duration) {
        let Some(running) = self.running.get_mut(&attempt) else { return };
        running.set_cause(EndCause::Lost(host));
        running.is_closing = true;
        running.escalate_to(KillStage::Term, now, grace);
    }

    /// It could not start, or it has run out of memory, for which what is left of it is killed.
    pub fn failed(&mut self, attempt: Attempt, cause: EndCause, now: Duration) {
        let Some(running) = self.running.get_mut(&attempt) else { return };
        running.cause.take_if(|known| *known == EndCause::Finished);
        if matches!(cause, EndCause::MemoryLimit(_) | EndCause::OutOfMemory(_)) {
            running.escalate_to(KillStage::Kill, now, Duration::ZERO);
        }
        running.set_cause(cause);
        running.is_closing = true;
    }

    /// The attempts that are over once they have no processes, and whether each was told to stop.
    pub fn closing(&self) -> impl Iterator<Item = (Attempt, bool)> {
        self.running
            .iter()
            .filter(|(_, running)| running.is_closing)
            .map(|(attempt, running)| (*attempt, running.desired.stop))
    }

    /// Whether it may start another process.
    pub fn is_open(&self, attempt: Attempt) -> bool {
        self.running.get(&attempt).is_some_and(|running| {
            !running.is_closing
                && running.next_signal.is_none_or(|(next, ..)| next == KillStage::Int)
        })
    }

    /// When it will reach its run limit, if it goes on as it is.
    pub fn run_limit_due(&self, attempt: Attempt) -> Option<Duration> {
        self.running.get(&attempt)?.run_limit_due()
    }

    /// Its pre-execution command has succeeded, and its run limit counts from here.
    pub fn set_up(&mut self, attempt: Attempt, now: Duration) {
        self.running
            .get_mut(&attempt)
            .into_iter()
            .for_each(|running| running.desired.setup = running.run_time(now));
    }

    pub fn desired_state(&self, attempt: Attempt) -> DesiredState {
        self.running.get(&attempt).map(|running| running.desired).unwrap_or_default()
    }

    /// Its last process is gone.
    pub fn emptied(&mut self, attempt: Attempt, used: ResourceUse, now: Duration) {
        let Some(Running { exit, cause, .. }) =
            self.running.remove(&attempt).filter(|running| !running.is_forgotten)
        else {
            return;
        };
        // The status of a lost job is only its answer to TERM, and must not pass for a result.
        let exit = if matches!(cause, Some(EndCause::Lost(_))) { None } else { exit };
        self.remember(attempt, Outcome { exit, cause, used, ago: Duration::ZERO }, now);
    }

    pub fn remember(&mut self, attempt: Attempt, outcome: Outcome, now: Duration) {
        self.ended.insert(attempt, (outcome, now));
    }

    pub fn outcome(&self, attempt: Attempt, now: Duration) -> Option<Outcome> {
        let (outcome, at) = self.ended.get(&attempt)?;
        Some(Outcome { ago: outcome.ago + now.saturating_sub(*at), ..outcome.clone() })
    }

    pub fn ended(&self) -> impl Iterator<Item = Attempt> {
        self.ended.keys().copied()
    }

    /// Does what is due.
    pub fn advance(&mut self, now: Duration) -> Vec<(Attempt, Effect)> {
        let mut effects = Vec::new();
        for (attempt, running) in &mut self.running {
            running.advance(now, self.renewed, |effect| effects.push((*attempt, effect)));
        }
        effects
    }

    /// When [`Self::advance`] is next due.
    pub fn next_deadline(&self) -> Option<Duration> {
        let deadlines = self.running.values().flat_map(|running| {
            let lease = running.lease_due(self.renewed).filter(|_| {
                running.clock.1.is_some()
                    && running.next_signal.is_none_or(|(next, ..)| next != KillStage::KillAgain)
            });
            [
                running.warning_due(),
                running.run_limit_due(),
                running.next_signal.map(|(_, due, _)| due),
                lease,
            ]
        });
        deadlines.flatten().min()
    }
}

#[cfg(test)]
mod tests;
