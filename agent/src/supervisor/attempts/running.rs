//! Keeps the timers of one running attempt: its run limit, warning signal, lease and kill sequence.

use std::time::Duration;

use capstan_model::{DesiredState, EndCause, Exit, Name, Outcome, ResourceUse};
use nix::libc::{SIGINT, SIGKILL, SIGTERM, SIGUSR2};

use super::{Effect, LEFTOVER_GRACE, LaunchSettings};

/// How often KILL is repeated, to catch processes that were being forked as it was sent.
const KILL_INTERVAL: Duration = Duration::from_millis(200);

/// A step of the kill sequence, which ends an attempt with ever stronger signals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KillStage {
    /// The TERM that begins a preemption victim's grace time.
    Warn,
    Int,
    Term,
    Kill,
    KillAgain,
}

/// The step of the kill sequence that comes next.
#[derive(Clone, Copy)]
struct NextSignal {
    stage: KillStage,
    due: Duration,
    /// The wait after INT, and after TERM.
    interval: Duration,
}

/// An attempt that has not ended yet.
pub(super) struct Running {
    terms: LaunchSettings,
    desired: DesiredState,
    /// How long the attempt ran before it was last frozen.
    earlier_run_time: Duration,
    /// When the attempt was launched or last thawed. `None` while it is frozen.
    running_since: Option<Duration>,
    /// `None` until the kill sequence begins.
    next_signal: Option<NextSignal>,
    exit: Option<Exit>,
    cause: Option<EndCause>,
    /// Whether the attempt ends on this host as soon as it has no processes.
    is_closing: bool,
    /// Whether the controller has disowned the attempt, and so wants no outcome.
    is_forgotten: bool,
    /// The run limit for which the job's own warning signal has been sent. A new limit warns again.
    warned_of: Option<Duration>,
}

impl Running {
    pub(super) fn new(terms: LaunchSettings, desired: DesiredState, now: Duration) -> Self {
        Self {
            terms,
            desired,
            earlier_run_time: Duration::ZERO,
            running_since: Some(now),
            next_signal: None,
            exit: None,
            cause: None,
            is_closing: false,
            is_forgotten: false,
            warned_of: None,
        }
    }

    pub(super) fn desired_state(&self) -> DesiredState {
        self.desired
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// Whether the attempt may start another process. The grace time before INT still allows that.
    pub(super) fn is_open(&self) -> bool {
        !self.is_closing && matches!(self.next_stage(), None | Some(KillStage::Int))
    }

    pub(super) fn set_desired_state(&mut self, desired: DesiredState, now: Duration) {
        if self.is_forgotten {
            return;
        }
        // This host may know the setup time before the controller does.
        self.desired = DesiredState { setup: self.desired.setup.max(desired.setup), ..desired };
        let is_only_warned = !self.is_closing && self.next_stage() == Some(KillStage::Int);
        if is_only_warned && self.has_time_left(now) {
            // The run limit was raised during the grace period, so the attempt goes on.
            self.next_signal = None;
            self.cause = None;
        }
        if desired.has_finished && !desired.hurried {
            self.end_leftovers(now);
        } else if desired.stop {
            self.is_closing = true;
            let stage = if desired.hurried {
                KillStage::Kill
            } else if desired.grace.is_zero() {
                KillStage::Int
            } else {
                KillStage::Warn
            };
            self.escalate_to(stage, now, self.terms.terminate_interval);
        }
    }

    pub(super) fn forget(&mut self, now: Duration) {
        let kill = DesiredState { stop: true, hurried: true, ..DesiredState::default() };
        self.set_desired_state(kill, now);
        self.is_forgotten = true;
    }

    pub(super) fn set_up(&mut self, now: Duration) {
        self.desired.setup = self.run_time(now);
    }

    pub(super) fn exited(&mut self, exit: Exit, now: Duration) {
        self.set_cause(EndCause::Finished);
        self.exit = Some(exit);
        self.end_leftovers(now);
    }

    pub(super) fn lose(&mut self, host: Name, grace: Duration, now: Duration) {
        self.set_cause(EndCause::Lost(host));
        self.is_closing = true;
        self.escalate_to(KillStage::Term, now, grace);
    }

    pub(super) fn failed(&mut self, cause: EndCause, now: Duration) {
        // The failure explains the command's exit, so it replaces `Finished`.
        if self.cause == Some(EndCause::Finished) {
            self.cause = None;
        }
        if matches!(cause, EndCause::MemoryLimit(_) | EndCause::OutOfMemory(_)) {
            self.escalate_to(KillStage::Kill, now, Duration::ZERO);
        }
        self.set_cause(cause);
        self.is_closing = true;
    }

    /// Returns the outcome to report, or `None` if the attempt is forgotten.
    pub(super) fn into_outcome(self, used: ResourceUse) -> Option<Outcome> {
        if self.is_forgotten {
            return None;
        }
        // The status of a lost job is only its answer to TERM, and must not pass for a result.
        let exit = if matches!(self.cause, Some(EndCause::Lost(_))) { None } else { self.exit };
        Some(Outcome { exit, cause: self.cause, used, ago: Duration::ZERO })
    }

    /// Records why the attempt ends. The first cause stands, and an order to stop counts as a
    /// cause.
    fn set_cause(&mut self, cause: EndCause) {
        if !self.desired.stop && self.cause.is_none() {
            self.cause = Some(cause);
        }
    }

    fn next_stage(&self) -> Option<KillStage> {
        self.next_signal.map(|next| next.stage)
    }

    /// Makes `stage` due now, unless the kill sequence has got that far already.
    fn escalate_to(&mut self, stage: KillStage, now: Duration, interval: Duration) {
        let is_ahead =
            |next: NextSignal| next.stage > stage || (next.stage == stage && next.due <= now);
        if !self.next_signal.is_some_and(is_ahead) {
            self.next_signal = Some(NextSignal { stage, due: now, interval });
        }
    }

    /// Ends the processes that a finished command left behind, unless a kill sequence is under way.
    fn end_leftovers(&mut self, now: Duration) {
        self.is_closing = true;
        if self.next_signal.is_none() {
            self.escalate_to(KillStage::Term, now, LEFTOVER_GRACE);
        }
    }

    /// Returns how long the attempt has run, without the time that it was frozen.
    fn run_time(&self, now: Duration) -> Duration {
        self.earlier_run_time + now.saturating_sub(self.running_since.unwrap_or(now))
    }

    /// Returns the run limit plus the setup time, which does not count towards the limit.
    fn allowed_run_time(&self) -> Option<Duration> {
        Some(self.desired.limits.run?.saturating_add(self.desired.setup))
    }

    fn has_time_left(&self, now: Duration) -> bool {
        self.allowed_run_time().is_none_or(|allowed| self.run_time(now) < allowed)
    }

    /// Returns when the run limit is reached. A frozen or ending attempt never reaches it.
    pub(super) fn run_limit_due(&self) -> Option<Duration> {
        if self.next_signal.is_some() {
            return None;
        }
        let remaining = self.allowed_run_time()?.saturating_sub(self.earlier_run_time);
        Some(self.running_since?.saturating_add(remaining))
    }

    /// Returns when the job's own warning signal is due. A warning that would be due before the job
    /// began comes halfway to the limit instead, when the job has had time to install a handler.
    fn warning_due(&self) -> Option<Duration> {
        let limit = self.desired.limits.run?;
        if self.warned_of == Some(limit) {
            return None;
        }
        let asked = self.terms.warning?.before;
        let before = if asked < limit { asked } else { limit / 2 };
        Some(self.run_limit_due()?.saturating_sub(before))
    }

    /// Returns when the attempt must be frozen unless its lease is renewed again. After that the
    /// job may be running on another host, so it is thawed here only to die, once KILL has been
    /// sent.
    fn lease_due(&self, renewed: Duration) -> Option<Duration> {
        if self.next_stage() == Some(KillStage::KillAgain) {
            return None;
        }
        Some(renewed.saturating_add(self.desired.limits.lease?))
    }

    /// Returns when [`Self::advance`] next has something to do.
    pub(super) fn next_deadline(&self, renewed: Duration) -> Option<Duration> {
        let lease = if self.is_frozen() { None } else { self.lease_due(renewed) };
        let signal = self.next_signal.map(|next| next.due);
        [self.warning_due(), self.run_limit_due(), signal, lease].into_iter().flatten().min()
    }

    fn is_frozen(&self) -> bool {
        self.running_since.is_none()
    }

    /// Passes to `emit` each effect that is due. `renewed` is when the leases were last renewed.
    pub(super) fn advance(
        &mut self,
        now: Duration,
        renewed: Duration,
        mut emit: impl FnMut(Effect),
    ) {
        let is_due = |deadline: Option<Duration>| deadline.is_some_and(|due| due <= now);
        if let Some(warning) = self.terms.warning
            && is_due(self.warning_due())
        {
            emit(Effect::Warn(warning.signal, warning.recipients));
            self.warned_of = self.desired.limits.run;
        }
        if let Some(limit) = self.desired.limits.run
            && is_due(self.run_limit_due())
        {
            let mut due = now;
            if !self.terms.signals_as_slurm {
                emit(Effect::Signal(SIGUSR2));
                due += self.terms.run_limit_grace;
            }
            let interval = self.terms.terminate_interval;
            self.next_signal = Some(NextSignal { stage: KillStage::Int, due, interval });
            if self.terms.is_first_host {
                self.set_cause(EndCause::RunLimit(limit));
            }
        }
        if let Some(NextSignal { stage, due, interval }) = self.next_signal
            && due <= now
        {
            let (signal, next_stage, wait) = match stage {
                KillStage::Warn => (SIGTERM, KillStage::Int, self.desired.grace),
                KillStage::Int if self.terms.signals_as_slurm => {
                    (SIGTERM, KillStage::Kill, interval)
                }
                KillStage::Int => (SIGINT, KillStage::Term, interval),
                KillStage::Term => (SIGTERM, KillStage::Kill, interval),
                KillStage::Kill | KillStage::KillAgain => {
                    (SIGKILL, KillStage::KillAgain, KILL_INTERVAL)
                }
            };
            emit(Effect::Signal(signal));
            self.next_signal = Some(NextSignal { stage: next_stage, due: now + wait, interval });
        }
        // A suspended job that is being ended is thawed, so that it can handle its signals.
        let is_ending =
            self.desired.stop || self.next_stage().is_some_and(|next| next > KillStage::Int);
        let should_freeze = (self.desired.paused && !is_ending) || is_due(self.lease_due(renewed));
        if should_freeze != self.is_frozen() {
            emit(Effect::Freeze(should_freeze));
            self.earlier_run_time = self.run_time(now);
            self.running_since = if should_freeze { None } else { Some(now) };
        }
    }
}
