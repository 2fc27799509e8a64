//! The supervisor's children, and whether each one's end is its own or the work of a shutdown.
//!
//! A host that shuts down sends TERM to jobs and their supervisor alike, in no fixed order. A job that
//! traps the signal may exit with 0 before the supervisor has had its own. So an end that TERM could
//! have caused is held for a moment, and is *lost* if the supervisor gets TERM meanwhile. Any other
//! end is passed on at once. Like [`super::attempts`], this has no I/O and no clock.

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{Attempt, Exit};
use nix::{libc::SIGTERM, unistd::Pid};

use super::process::ChildEvent;

/// The longest gap that is allowed for between one process's TERM and another's.
const SIGNAL_SPREAD: Duration = Duration::from_secs(1);
/// How long a TERM is taken to mean a shutdown. systemd sends KILL after 90 s, so a supervisor that
/// lives longer than this had a stray signal.
const MAX_SHUTDOWN_TIME: Duration = Duration::from_secs(120);
/// While results can be reported, a hold costs at most the run time over this.
const RUN_TIME_PER_HOLD: u32 = 10;

#[derive(Clone, Copy)]
pub(super) struct Child {
    pub(super) attempt: Attempt,
    pub(super) task: u64,
    started: Duration,
    /// Whether its command has been seen to catch or ignore TERM.
    handles_term: bool,
    /// When its command was first heard to have ended.
    ended: Option<Duration>,
    /// When news of it may be passed on.
    due: Duration,
}

/// News that is ready to be acted on.
pub(super) struct DueEvent {
    pub(super) pid: Pid,
    pub(super) child: Child,
    pub(super) child_event: ChildEvent,
    /// Whether the child's command has ended because the host is shutting down.
    pub(super) is_lost: bool,
}

#[derive(Default)]
pub(super) struct Children {
    by_pid: BTreeMap<Pid, Child>,
    /// News in the order of its arrival. A reaped child's pid can be reused, so each has its own copy.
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

    /// Records which running commands handle TERM. Python and Perl drop their handlers as they exit,
    /// so a look at the end alone would miss them.
    pub(super) fn note_term_handlers(&mut self, handles_term: impl Fn(&Child) -> bool) {
        for child in self.by_pid.values_mut() {
            if !child.handles_term && child.ended.is_none() {
                child.handles_term = handles_term(child);
            }
        }
    }

    /// The supervisor has had TERM. Ends that are being held need wait no longer.
    pub(super) fn note_term(&mut self, now: Duration) {
        self.term_at = Some(now);
        self.release(|_| true);
    }

    /// Takes news of a child. An end is not held past `latest`.
    pub(super) fn receive(
        &mut self,
        pid: Pid,
        child_event: ChildEvent,
        has_agent: bool,
        latest: Duration,
        now: Duration,
    ) {
        let Some(child) = self.by_pid.get_mut(&pid) else { return };
        if let (ChildEvent::Exited { exit, handles_term }, None) = (&child_event, child.ended) {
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
        if matches!(child_event, ChildEvent::Reaped(_)) {
            self.by_pid.remove(&pid);
        }
        self.held.push((pid, child, child_event));
    }

    /// Stops holding the ends of the chosen attempts.
    pub(super) fn release(&mut self, is_chosen: impl Fn(Attempt) -> bool) {
        let held = self.held.iter_mut().map(|(_, child, _)| child);
        for child in held.chain(self.by_pid.values_mut()) {
            if is_chosen(child.attempt) {
                child.due = Duration::ZERO;
            }
        }
    }

    pub(super) fn take_due(&mut self, now: Duration) -> Vec<DueEvent> {
        let due = self.held.extract_if(.., |(_, child, _)| child.due <= now);
        due.map(|(pid, child, child_event)| DueEvent {
            pid,
            child,
            child_event,
            is_lost: child.is_lost(self.term_at),
        })
        .collect()
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.held.iter().map(|(_, child, _)| child.due).min()
    }
}

impl Child {
    /// A command with no handler that is still running well after the supervisor's TERM has had none.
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

    /// When a command that started at 0 is reported, and whether as lost. Times are in milliseconds.
    fn report(end: ChildEvent, end_ms: u64, term_ms: Option<u64>, has_agent: bool) -> (u64, bool) {
        let (mut children, mut end) = (Children::default(), Some(end));
        children.add(PID, Attempt { job: JobRef::plain(1), number: 1 }, 0, Duration::ZERO);
        for ms in 0..=end_ms + 1000 {
            let now = Duration::from_millis(ms);
            if term_ms == Some(ms) {
                children.note_term(now);
            }
            if let Some(child_event) = end.take_if(|_| ms == end_ms) {
                children.receive(PID, child_event, has_agent, Duration::MAX, now);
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
