//! Where a pending job stands in the order of turns, as far as that is known between passes.

use super::pending::Rank;
use crate::ids::QueueId;

/// A user's place among those who take turns in a queue with a `fairshare:` list. The smallest goes
/// first. In any other queue, every job has the default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ShareKey {
    /// The user's starts since the factors were last asked for.
    pub(super) starts: usize,
    /// The user's fair-share factor, as a key that sorts the highest factor first.
    pub(super) factor_key: u64,
}

/// A job's place in the order of its group of queues. The smallest goes first.
pub(super) type TurnKey = (ShareKey, Rank);

/// A queue's place among the queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct QueueStanding {
    pub(super) id: QueueId,
    /// The queue's priority.
    pub(super) tier: i32,
    /// The first of the queues whose jobs stand in one order with this queue's.
    pub(super) group: QueueId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Standing {
    pub(super) queue: QueueStanding,
    pub(super) turn: TurnKey,
}

impl Standing {
    /// Whether this job is certain to have its turn before the other. Groups of equal priority take
    /// turns, so neither of their jobs is.
    pub(super) fn is_ahead_of(&self, other: &Self) -> bool {
        self.queue.tier > other.queue.tier
            || (self.queue.group == other.queue.group && self.turn < other.turn)
    }
}
