//! `ctop` and `cbot`.

use capstan_model::{Job, Neighbour, Place, Timestamp};

use super::Caller;
use crate::Engine;

/// The room left between two jobs that are placed beside the same one.
const GAP: i64 = 1 << 32;

fn place_of(job: &Job) -> Place {
    let own = || Place { beside: Neighbour::of(job), offset: 0 };
    job.place.as_deref().cloned().unwrap_or_else(own)
}

impl Engine {
    /// The place at `position` among the jobs that the caller may move this one past, held ones
    /// included. `None` if there is no other job to stand beside.
    pub(super) fn place_for(
        &mut self,
        caller: &Caller,
        job: &Job,
        from_top: bool,
        position: usize,
        now: Timestamp,
    ) -> Option<Box<Place>> {
        let moves_past_anyone = caller.is_administrator(&self.config);
        let is_peer = |other: &&Job| {
            other.run().is_none()
                && other.request.queue == job.request.queue
                && (other.reference != job.reference || other.count() > job.count())
                && (moves_past_anyone || other.request.owner.uid == job.request.owner.uid)
        };
        let peers = self.live_jobs(None).filter(is_peer).map(|peer| peer.reference).collect();
        let mut peers = self.in_order(self.known_queue(&job.request.queue).ok()?, peers, now);
        if !from_top {
            peers.reverse();
        }
        let place_at = |nth: usize| self.job(*peers.get(nth)?).map(place_of);
        // It goes on the near side of the job now at that position, or else on the far side of the last.
        let (at, towards_start) =
            (position.saturating_sub(1).min(peers.len()), if from_top { -GAP } else { GAP });
        let (place, offset) = match (at.checked_sub(1).and_then(place_at), place_at(at)) {
            (Some(last), None) => (last.beside, last.offset.saturating_sub(towards_start)),
            (Some(before), Some(next)) if before.beside.reference == next.beside.reference => {
                (next.beside, before.offset.midpoint(next.offset))
            }
            (_, next) => {
                next.map(|next| (next.beside, next.offset.saturating_add(towards_start)))?
            }
        };
        Some(Box::new(Place { beside: place, offset }))
    }
}
