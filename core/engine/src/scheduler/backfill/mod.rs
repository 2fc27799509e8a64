//! Backfill lets small jobs start early without delaying large ones.
//!
//! With `backfill: N`, each of a queue's first N blocked jobs gets a *reservation*: the earliest
//! resources that running jobs' limits, and earlier reservations, leave for it. A later job may use
//! whatever a reservation leaves spare. It may use the reserved resources themselves only if its own
//! run limit ends before the reservation begins. If a reservation begins in an hour, a 30-minute job
//! may use its slots now, and a two-hour job may not.
//!
//! Reservations are dropped when a pass begins, and made again in turn order.
//!
//! | File | Its job |
//! |---|---|
//! | this one | which blocked job gets the next reservation |
//! | `earliest.rs` | the earliest time and placement for one job |
//! | `timeline.rs` | what one host will have available at a later time |
//! | `schedule.rs` | the reservations made so far, and what they leave for a job that starts now |

mod earliest;
mod schedule;
mod timeline;

use std::{collections::BTreeSet, sync::Arc};

use capstan_model::{JobRef, Timestamp};

pub(crate) use earliest::earliest_start;
pub(crate) use schedule::BackfillSchedule;
pub(super) use timeline::{FutureUse, end_if_started};
pub(crate) use timeline::{expected_end, is_promised};

use super::{
    candidate::Candidate,
    pending::{PendingJobs, Rank},
};
use crate::{
    cluster::{ActiveJob, Cluster, Placement, ResolvedRequest, limits},
    ids::{ClassId, QueueId},
};

/// When and where a blocked job is to have its reservation.
pub(crate) struct BackfillPlacement {
    pub(crate) job: JobRef,
    queue: QueueId,
    request: Arc<ResolvedRequest>,
    start: Timestamp,
    placement: Placement,
}

/// The blocked jobs that are waiting for a reservation in this pass.
///
/// Only a class's first job has a turn in the pass. When that job is blocked, the jobs behind it are
/// blocked too, and each is due for its reservation when the pass reaches the job's own rank.
#[derive(Default)]
pub(super) struct BackfillQueue {
    /// The next job of each blocked class.
    waiting: BTreeSet<(Rank, ClassId)>,
    /// The rank that the pass has reached, or `None` if every waiting job is due.
    due_up_to: Option<Rank>,
    /// The job that is getting its reservations. An array record gets one for each element.
    current: Option<BlockedJob>,
}

struct BlockedJob {
    rank: Rank,
    queue: QueueId,
    request: Arc<ResolvedRequest>,
    elements_left: u64,
}

impl BackfillQueue {
    /// Adds the first job of a class that has just failed to start.
    pub(super) fn add(&mut self, candidate: &Candidate) {
        self.waiting.insert((candidate.rank, candidate.request.class));
    }

    /// Makes the jobs up to this rank due.
    pub(super) fn advance_to(&mut self, rank: Rank) {
        self.due_up_to = Some(rank);
    }

    pub(super) fn advance_to_end(&mut self) {
        self.due_up_to = None;
    }

    /// Finds the next reservation that is due. A job that can have none ends its class's
    /// reservations, since the jobs behind it ask for the same.
    pub(super) fn next(
        &mut self,
        cluster: &Cluster,
        pending: &PendingJobs,
        schedule: &BackfillSchedule,
        now: Timestamp,
    ) -> Option<BackfillPlacement> {
        loop {
            let mut job = match self.current.take() {
                Some(job) => job,
                None => self.pop_due(cluster, schedule)?,
            };
            if job.elements_left == 0 {
                let class = job.request.class;
                if let Some(next) = pending.next_in_class(class, job.rank) {
                    self.waiting.insert((next, class));
                }
            } else if let Some(found) = find_reservation(cluster, pending, schedule, &job, now) {
                job.elements_left -= 1;
                self.current = Some(job);
                return Some(found);
            }
        }
    }

    /// Takes the best-ranked waiting job that is due, and has no reservation yet.
    fn pop_due(&mut self, cluster: &Cluster, schedule: &BackfillSchedule) -> Option<BlockedJob> {
        loop {
            let &(rank, _) = self.waiting.first()?;
            if self.due_up_to.is_some_and(|reached| rank > reached) {
                return None;
            }
            self.waiting.pop_first();
            let Some(ActiveJob { job, request, .. }) = cluster.jobs().get(rank.job) else {
                continue;
            };
            let Some(queue) = request.queue else { continue };
            if schedule.has_job(rank.job) {
                continue;
            }
            let array_limit = job.spec.array_limit.map_or(u64::MAX, u64::from);
            let elements_left = job.count().min(array_limit);
            return Some(BlockedJob { rank, queue, request: request.clone(), elements_left });
        }
    }
}

fn find_reservation(
    cluster: &Cluster,
    pending: &PendingJobs,
    schedule: &BackfillSchedule,
    BlockedJob { rank, queue, request, .. }: &BlockedJob,
    now: Timestamp,
) -> Option<BackfillPlacement> {
    if !schedule.has_quota(cluster, *queue) {
        return None;
    }
    // A reservation would be wasted on a job that a limit will stop once those ahead of it have started.
    if !limits::is_within_limits_beside(cluster, request, schedule.requests()) {
        return None;
    }
    let (start, placement) = earliest_start(cluster, pending, schedule, request, now)?;
    let request = request.clone();
    Some(BackfillPlacement { job: rank.job, queue: *queue, request, start, placement })
}
