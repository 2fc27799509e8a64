//! Goes through one queue's eligible jobs in order, and not only through the first job of each class.
//!
//! A lineup merges the classes' own orders, and reads a class only when it has come to that class's
//! first job. It holds nothing but ranks, so jobs may come and go while it is kept between passes.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::Name;

use super::{
    pending::{PendingJobs, SubQueueKey},
    standing::TurnKey,
};
use crate::ids::{ClassId, QueueId};

/// A job that a lineup has come to. The job may have left its class since it was listed.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) turn: TurnKey,
    pub(super) class: ClassId,
}

struct Entry {
    class: ClassId,
    /// If the job was listed as its class's first, its sub-queue, whose next class is listed in turn.
    first_in: Option<Name>,
}

pub(super) struct Lineup {
    queue: QueueId,
    /// The next class of each sub-queue that has been opened, and the next job of each class that has.
    frontier: BTreeMap<TurnKey, Entry>,
    opened: BTreeSet<Name>,
    opened_up_to: Option<SubQueueKey>,
}

impl Lineup {
    pub(super) fn new(queue: QueueId) -> Self {
        Self { queue, frontier: BTreeMap::new(), opened: BTreeSet::new(), opened_up_to: None }
    }

    /// The next job, which stays the next until [`Self::pass_job`] or [`Self::pass_class`].
    pub(super) fn peek(&mut self, pending: &PendingJobs) -> Option<Place> {
        while let Some(key) = pending.sub_queue_after(self.queue, self.opened_up_to.as_ref()) {
            let (turn, name) = key;
            if self.frontier.first_key_value().is_some_and(|(first, _)| first < turn) {
                break;
            }
            self.opened_up_to = Some(key.clone());
            if self.opened.insert(name.clone())
                && let Some((rank, class)) = pending.class_after(self.queue, name, None)
            {
                self.frontier.insert((turn.0, rank), Entry { class, first_in: Some(name.clone()) });
            }
        }
        let (turn, entry) = self.frontier.first_key_value()?;
        Some(Place { turn: *turn, class: entry.class })
    }

    /// Moves on from the next job.
    pub(super) fn pass_job(&mut self, pending: &PendingJobs) {
        let Some(Place { turn: (share, rank), class }) = self.pass_class(pending) else { return };
        if let Some(next) = pending.next_in_class(class, rank) {
            self.frontier.entry((share, next)).or_insert(Entry { class, first_in: None });
        }
    }

    /// Moves on from the next job, and leaves out the jobs behind it in its class.
    pub(super) fn pass_class(&mut self, pending: &PendingJobs) -> Option<Place> {
        let ((share, rank), Entry { class, first_in }) = self.frontier.pop_first()?;
        if let Some(name) = first_in
            && let Some((next, class)) = pending.class_after(self.queue, &name, Some(rank))
        {
            self.frontier.insert((share, next), Entry { class, first_in: Some(name) });
        }
        Some(Place { turn: (share, rank), class })
    }
}
