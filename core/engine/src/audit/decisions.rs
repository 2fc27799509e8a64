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
    /// The pending job. Both snapshots show it in the queue for which the decision was made.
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
    /// The job started a trial run.
    Trial,
    /// The job's trial run became a regular run.
    KeepTrial,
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
    /// Begins the entry of a decision that is logged. A slot reservation, and the end of a trial run,
    /// are not: they take nothing from any other job, and the checkers see them in the next snapshot.
    pub(crate) fn begin(
        cluster: &Cluster,
        scheduler: &Scheduler,
        decision: &scheduler::Decision,
        precedence: Precedence,
    ) -> Option<Self> {
        use scheduler::Decision::*;
        let (kind, job, request) = match decision {
            Start { job, request, .. } => (DecisionKind::Start, *job, request),
            Share { job, request, .. } => (DecisionKind::Share, *job, request),
            Preempt { job, request, .. } => (DecisionKind::Preempt, *job, request),
            StartTrial { job, request, .. } => (DecisionKind::Trial, *job, request),
            KeepTrial { job, request } => (DecisionKind::KeepTrial, *job, request),
            Backfill(reservation) => (DecisionKind::Reserve, reservation.job, &reservation.request),
            EndTrial(_) | ReserveSlots(..) => return None,
        };
        let record = cluster.jobs().covering(job)?.job.reference;
        let mut before =
            Snapshot::with_reservations(cluster, scheduler, |hold| precedence.counts(hold));
        before.show_in_queue(record, &request.asked.queue);
        Some(Self {
            kind,
            job: record,
            reserved: (kind == DecisionKind::Reserve).then_some(job),
            precedence,
            before,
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
