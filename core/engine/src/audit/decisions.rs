//! A log of a pass's decisions. Each decision changes what the next may do, so a checker needs the
//! state around each one, and not only the state after the pass.

use capstan_model::JobRef;

use super::Snapshot;
use crate::scheduler;

/// One thing that a pass did for a pending job.
#[derive(Debug, Clone)]
pub struct Decision {
    /// What was done.
    pub kind: DecisionKind,
    /// The pending job.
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

impl DecisionKind {
    /// The kind and the job of a decision that is logged. A slot reservation is not logged, since it
    /// takes only what is free, and the checkers see it in the next snapshot.
    pub(crate) fn of(decision: &scheduler::Decision) -> Option<(Self, JobRef)> {
        match decision {
            scheduler::Decision::Start { job, .. } => Some((Self::Start, *job)),
            scheduler::Decision::Share { job, .. } => Some((Self::Share, *job)),
            scheduler::Decision::Preempt { job, .. } => Some((Self::Preempt, *job)),
            scheduler::Decision::Backfill(found) => Some((Self::Reserve, found.job)),
            scheduler::Decision::ReserveSlots(..) => None,
        }
    }
}
