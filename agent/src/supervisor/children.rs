//! Tracks the supervisor's children, and decides whether an exit is a result or is due to a
//! shutdown.
//!
//! A host that shuts down sends TERM to jobs and their supervisor alike, in no fixed order. A job
//! that traps the signal may exit with 0 before TERM reaches the supervisor. So an exit that TERM
//! could have caused is held for a moment, and is *lost* if the supervisor gets TERM meanwhile. Any
//! other exit is passed on at once. Like [`super::attempts`], this module has no I/O and no clock.

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{Attempt, Exit};
use nix::{libc::SIGTERM, unistd::Pid};

use super::process::ChildEvent;

/// The longest time that a shutdown is expected to take between sending TERM to two processes.
const SIGNAL_SPREAD: Duration = Duration::from_secs(1);
/// How long a TERM is taken to mean a shutdown. systemd sends KILL after 90 s, so a supervisor that
/// lives longer than this had a stray signal.
const MAX_SHUTDOWN_TIME: Duration = Duration::from_secs(120);
/// While an agent is connected, an exit is held for at most the run time divided by this, so that
/// short jobs are not slowed down.
const RUN_TIME_PER_HOLD: u32 = 10;

/// A process that the supervisor forked for a task.
#[derive(Clone, Copy)]
pub(super) struct Child {
    pub(super) attempt: Attempt,
    pub(super) task: u64,
    started: Duration,
    /// Whether the task's command has been seen to catch or ignore TERM.
    handles_term: bool,
    /// When the supervisor first learnt that the command had exited.
    ended: Option<Duration>,
    /// When the child's events may be passed on.
    due: Duration,
}

/// A child's event that is no longer held.
pub(super) struct DueEvent {
    pub(super) pid: Pid,
    pub(super) child: Child,
    pub(super) event: ChildEvent,
    /// Whether the child's command has ended because the host is shutting down.
    pub(super) is_lost: bool,
}

#[derive(Default)]
pub(super) struct Children {
    by_pid: BTreeMap<Pid, Child>,
    /// Events in the order of their arrival. A reaped child's pid can be reused, so each event has
    /// its own copy of the child.
    held: Vec<(Pid, Child, ChildEvent)>,
    /// When the supervisor last got TERM.
    term_at: Option<Duration>,
}

impl Children {
    pub(super) fn add(&mut self, pid: Pid, attempt: Attempt, task: u64, now: Duration) {
        let child =
            Child { attempt, task, started: now, handles_term: false, ended: None, due: now };
        self.by_pid.insert(pid, child);
    }

    pub(super) fn attempt_of(&self, pid: Pid) -> Option<Attempt> {
        self.by_pid.get(&pid).map(|child| child.attempt)
    }

    /// Records which running commands handle TERM. Python and Perl drop their handlers as they
    /// exit, so checking only at the exit would miss them.
    pub(super) fn note_term_handlers(&mut self, handles_term: impl Fn(&Child) -> bool) {
        for child in self.by_pid.values_mut() {
            if !child.handles_term && child.ended.is_none() {
                child.handles_term = handles_term(child);
            }
        }
    }

    /// Records that the supervisor got TERM. That settles the held exits, so they are released.
    pub(super) fn note_term(&mut self, now: Duration) {
        self.term_at = Some(now);
        self.release(|_| true);
    }

    /// Queues a child's event for [`Self::take_due`]. An exit is not held past `latest`.
    pub(super) fn receive(
        &mut self,
        pid: Pid,
        event: ChildEvent,
        has_agent: bool,
        latest: Duration,
        now: Duration,
    ) {
        let Some(child) = self.by_pid.get_mut(&pid) else { return };
        if let ChildEvent::Exited { exit, handles_term } = &event
            && child.ended.is_none()
        {
            let died_of_term = exit.code() == Exit::Signal(SIGTERM).code();
            child.handles_term |= *handles_term || died_of_term;
            child.ended = Some(now);
            let hold = if !child.handles_term || child.is_lost(self.term_at) {
                Duration::ZERO
            } else if died_of_term || !has_agent {
                SIGNAL_SPREAD
            } else {
                SIGNAL_SPREAD.min(now.saturating_sub(child.started) / RUN_TIME_PER_HOLD)
            };
            child.due = latest.min(now + hold);
        }
        let child = *child;
        if matches!(event, ChildEvent::Reaped(_)) {
            self.by_pid.remove(&pid);
        }
        self.held.push((pid, child, event));
    }

    /// Stops holding the exits of the chosen attempts.
    pub(super) fn release(&mut self, is_chosen: impl Fn(Attempt) -> bool) {
        let held = self.held.iter_mut().map(|(_, child, _)| child);
        for child in held.chain(self.by_pid.values_mut()) {
            if is_chosen(child.attempt) {
                child.due = Duration::ZERO;
            }
        }
    }

    /// Removes and returns the events that are no longer held.
    pub(super) fn take_due(&mut self, now: Duration) -> Vec<DueEvent> {
        let due = self.held.extract_if(.., |(_, child, _)| child.due <= now);
        due.map(|(pid, child, event)| DueEvent {
            pid,
            child,
            event,
            is_lost: child.is_lost(self.term_at),
        })
        .collect()
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.held.iter().map(|(_, child, _)| child.due).min()
    }
}

impl Child {
    /// Whether a shutdown caused the command's exit, given when the supervisor got TERM. A command
    /// with no handler dies of TERM at once, so if it ran well past that time, it got no TERM.
    fn is_lost(&self, term_at: Option<Duration>) -> bool {
        let (Some(term_at), Some(ended)) = (term_at, self.ended) else { return false };
        let window = if self.handles_term { MAX_SHUTDOWN_TIME } else { SIGNAL_SPREAD };
        self.started <= term_at && ended < term_at + window
    }
}

#[cfg(test)]
mod tests {
    use capstan_model::JobRef;

    use super::*;

    const PID: Pid = Pid::from_raw(7);
    const PLAIN: ChildEvent = ChildEvent::Exited { exit: Exit::Code(0), handles_term: false };
    const TRAPPED: ChildEvent = ChildEvent::Exited { exit: Exit::Code(0), handles_term: true };
    const TERMINATED: ChildEvent =
        ChildEvent::Exited { exit: Exit::Signal(SIGTERM), handles_term: false };

    /// Returns when the exit of a command that started at 0 is passed on, in milliseconds, and
    /// whether it is lost.
    fn report(end: ChildEvent, end_ms: u64, term_ms: Option<u64>, has_agent: bool) -> (u64, bool) {
        let mut children = Children::default();
        let mut end = Some(end);
        children.add(PID, Attempt { job: JobRef::plain(1), number: 1 }, 0, Duration::ZERO);
        for ms in 0..=end_ms + 1000 {
            let now = Duration::from_millis(ms);
            if term_ms == Some(ms) {
                children.note_term(now);
            }
            if ms == end_ms
                && let Some(event) = end.take()
            {
                children.receive(PID, event, has_agent, Duration::MAX, now);
            }
            if let Some(event) = children.take_due(now).pop() {
                return (ms, event.is_lost);
            }
        }
        panic!("the end was never reported");
    }

    #[test]
    fn only_an_end_that_term_could_have_caused_is_held() {
        assert_eq!(report(PLAIN, 60_000, None, true), (60_000, false));
        assert_eq!(report(PLAIN, 60_000, Some(60_001), false), (60_000, false));
        assert_eq!(report(TRAPPED, 50, None, true), (55, false));
        assert_eq!(report(TRAPPED, 50, None, false), (1050, false));
        assert_eq!(report(TRAPPED, 60_000, None, true), (61_000, false));
        assert_eq!(report(TERMINATED, 50, None, true), (1050, false));
    }

    #[test]
    fn an_end_is_lost_whichever_of_job_and_supervisor_gets_term_first() {
        assert_eq!(report(TRAPPED, 60_000, Some(60_900), true), (60_900, true));
        assert_eq!(report(TERMINATED, 50, Some(900), true), (900, true));
        assert_eq!(report(TRAPPED, 60_000, Some(1000), true), (60_000, true));
        assert_eq!(report(PLAIN, 1500, Some(1000), true), (1500, true));
    }

    #[test]
    fn a_stray_term_is_forgotten() {
        assert_eq!(report(PLAIN, 2000, Some(1000), true), (2000, false));
        assert_eq!(report(TRAPPED, 121_000, Some(1000), true), (122_000, false));
    }
}
