//! Moves a pending job in its queue's order, as `ctop` and `cbot` do.
//!
//! The order comes from a policy's scores, so a moved job cannot simply be given a position. It is
//! instead scored as one of its new neighbours, with an offset that puts it before or after that job.

use capstan_model::{Job, Neighbour, Place};

use super::control::Context;
use crate::cluster::ActiveJob;

/// The distance between the offsets of two jobs that are placed beside the same neighbour. It leaves
/// space for many more jobs to be placed between them.
const GAP: i64 = 1 << 32;

/// Where a job stands now: where it was moved to, or else beside itself.
fn place_of(job: &Job) -> Place {
    match &job.place {
        Some(place) => (**place).clone(),
        None => Place { beside: Neighbour::of(job), offset: 0 },
    }
}

/// The place at `position` among the jobs that the caller may move this job past, held ones included.
/// Returns `None` if there is no other job to stand beside.
pub(super) fn place_for(
    context: &mut Context<'_>,
    job: &Job,
    from_top: bool,
    position: usize,
) -> Option<Place> {
    let Context { cluster, caller, now, .. } = *context;
    let queue = cluster.queue_id(&job.request.queue)?;
    let may_pass_anyone = caller.is_administrator(cluster.config());
    let mut peers = Vec::new();
    for ActiveJob { job: other, .. } in cluster.jobs().iter() {
        // If only part of an array is moved, the array's record is a peer for the sake of the rest.
        let is_moved = other.reference == job.reference && other.count() <= job.count();
        let may_pass = may_pass_anyone || other.request.owner.uid == job.request.owner.uid;
        if other.run().is_none()
            && other.request.queue == job.request.queue
            && may_pass
            && !is_moved
        {
            peers.push(other.reference);
        }
    }
    let mut peers =
        context.scheduler.sort_by_priority(cluster, context.policies, queue, &peers, now);
    if !from_top {
        peers.reverse();
    }

    // From here on, "before" means nearer to the end of the queue that the position counts from.
    let step_before = if from_top { -GAP } else { GAP };
    let place_at = |nth: usize| Some(place_of(cluster.jobs().record(*peers.get(nth)?)?));
    let index = position.saturating_sub(1).min(peers.len());
    match (index.checked_sub(1).and_then(place_at), place_at(index)) {
        (None, None) => None,
        (Some(last), None) => {
            Some(Place { offset: last.offset.saturating_sub(step_before), ..last })
        }
        (Some(previous), Some(next)) if previous.beside.reference == next.beside.reference => {
            Some(Place { offset: previous.offset.midpoint(next.offset), ..next })
        }
        (_, Some(next)) => Some(Place { offset: next.offset.saturating_add(step_before), ..next }),
    }
}
