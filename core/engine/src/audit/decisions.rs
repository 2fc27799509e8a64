//! A log of a pass's decisions. Each decision changes what the next may do, so a checker needs the
//! state around each one, and not only the state after the pass.

use capstan_model::JobRef;

use super::{Hold, Snapshot};
use crate::{
    cluster::Cluster,
    scheduler::{self, Scheduler, backfill::Precedence},
};

/// One thing that a pass did for a pending job.
#[derive(Debug, Clone)]
pub struct Decision {
    /// What was done.
    pub kind: DecisionKind,
    /// The pending job.
    pub job: JobRef,
    /// The backfill reservations that the job did not have to respect. Neither snapshot has them.
    pub passed_over: Vec<Hold>,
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

/// The entry for a decision that is about to be carried out.
pub(crate) struct Entry {
    kind: DecisionKind,
    job: JobRef,
    /// The element that gets a reservation, if the decision makes one.
    reserved: Option<JobRef>,
    precedence: Precedence,
    before: Snapshot,
    passed_over: Vec<Hold>,
}

impl Entry {
    /// Begins the entry of a decision that is logged. A slot reservation is not, since it takes only
    /// what is free, and the checkers see it in the next snapshot.
    pub(crate) fn begin(
        cluster: &Cluster,
        scheduler: &Scheduler,
        decision: &scheduler::Decision,
        precedence: Precedence,
    ) -> Option<Self> {
        let (kind, job) = match decision {
            scheduler::Decision::Start { job, .. } => (DecisionKind::Start, *job),
            scheduler::Decision::Share { job, .. } => (DecisionKind::Share, *job),
            scheduler::Decision::Preempt { job, .. } => (DecisionKind::Preempt, *job),
            scheduler::Decision::Backfill(reservation) => (DecisionKind::Reserve, reservation.job),
            scheduler::Decision::ReserveSlots(..) => return None,
        };
        Some(Self {
            kind,
            job: cluster.jobs().covering(job)?.job.reference,
            reserved: (kind == DecisionKind::Reserve).then_some(job),
            precedence,
            before: Snapshot::with_reservations(cluster, scheduler, |hold| precedence.counts(hold)),
            passed_over: Hold::of_backfill(cluster, scheduler, |hold| !precedence.counts(hold)),
        })
    }

    pub(crate) fn finish(self, cluster: &Cluster, scheduler: &Scheduler) -> Decision {
        let Self { kind, job, reserved, precedence, before, passed_over } = self;
        let after = Snapshot::with_reservations(cluster, scheduler, |hold| {
            precedence.counts(hold) || Some(hold.job) == reserved
        });
        Decision { kind, job, passed_over, before, after }
    }
}
