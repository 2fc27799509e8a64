//! A log of a pass's decisions. Each decision changes what the next may do, so a checker needs the
//! state around each one, and not only the state after the pass.

use capstan_model::{JobRef, Timestamp};

use super::Snapshot;
use crate::Engine;

/// One thing that a pass did for a waiting job.
#[derive(Debug, Clone)]
pub struct Decision {
    /// What was done.
    pub kind: DecisionKind,
    /// The waiting job.
    pub job: JobRef,
    /// The state just before.
    pub before: Snapshot,
    /// The state just after.
    pub after: Snapshot,
}

/// The kinds of [`Decision`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecisionKind {
    /// The job started in free resources.
    Start,
    /// The job was given resources that others hold or are leaving.
    Preempt,
    /// The job started in slots that it shares by time slicing.
    Share,
    /// Backfill made a reservation for the job.
    Reserve,
}

impl Engine {
    /// Does what [`Self::advance`] does, and returns the decisions in the order they were made.
    pub fn advance_with_log(&mut self, now: Timestamp) -> Vec<Decision> {
        self.decision_log = Some(Vec::new());
        self.advance(now);
        self.decision_log.take().unwrap_or_default()
    }

    /// Carries out a decision with `act`, and logs it if a log is being kept.
    pub(crate) fn carry_out(
        &mut self,
        kind: DecisionKind,
        job: JobRef,
        act: impl FnOnce(&mut Self),
    ) {
        if self.decision_log.is_none() {
            return act(self);
        }
        let before = self.snapshot();
        act(self);
        let decision = Decision { kind, job, before, after: self.snapshot() };
        self.decision_log.get_or_insert_default().push(decision);
    }
}
