//! Where each class that has waiting jobs is filed, by what came of its last try.
//!
//! Classes that stand in one order form a *lane*: all of a queue's, or in a queue with shares one
//! user's. A pass finds here the few that something has happened to, and looks at no others.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::Name;

use super::{
    CapacitySummary, ChunkedSortedSet, ClassId, Item, MeterId, QueueId, Rank, RequestSummary,
    ResolvedRequest,
};

/// Whose holdings a limit is on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder {
    /// Nobody's: no job's end would let the class start.
    Nobody,
    User(Name),
    Meter(MeterId),
}

/// A limit that classes of one lane wait behind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LimitKey {
    pub(crate) holder: Holder,
    /// A meter's column. For a user, 1 if it is on their slots in this queue, and 0 if in all.
    pub(crate) part: usize,
    pub(crate) most: u64,
    pub(crate) queue: QueueId,
    pub(crate) lane: Name,
}

/// What came of the last try of a class.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Status {
    /// It started, or something has changed since.
    Untried,
    /// It is the next that this barrier has let through. The one behind it follows once it has been tried.
    Admitted(LimitKey),
    /// It did not fit, and cannot until a host gains room.
    NoRoom,
    /// It needs this much more than a barrier has left.
    Limited(LimitKey, u64),
}

/// Which of the classes that had no room are worth another try.
#[derive(Clone, Copy)]
pub(crate) enum RetryScope {
    None,
    /// Those that hosts which have gained room may suit, with so many slots free in the cluster.
    Suited(CapacitySummary, u64),
    All,
}

#[derive(Clone)]
struct BlockedOnResources(Rank, ClassId, RequestSummary);

impl Item for BlockedOnResources {
    type Key = Rank;
    type Summary = RequestSummary;
    const RUN: usize = 64;

    fn key(&self) -> Rank {
        self.0
    }

    fn add_to(&self, least: &mut RequestSummary) {
        least.add(&self.2);
    }
}

#[derive(Clone)]
struct BlockedOnLimit(Rank, ClassId, u64);

impl Item for BlockedOnLimit {
    type Key = Rank;
    /// The least that any needs.
    type Summary = Option<u64>;
    const RUN: usize = 64;

    fn key(&self) -> Rank {
        self.0
    }

    fn add_to(&self, least: &mut Option<u64>) {
        *least = Some(least.map_or(self.2, |least| least.min(self.2)));
    }
}

#[derive(Default)]
struct SubQueue {
    untried: BTreeMap<Rank, ClassId>,
    cramped: ChunkedSortedSet<BlockedOnResources>,
}

#[derive(Default)]
struct SubQueues {
    by_name: BTreeMap<Name, SubQueue>,
    /// Those that have an untried class.
    untried: BTreeSet<Name>,
}

pub(super) struct PendingIndex {
    queues: Vec<SubQueues>,
    barriers: BTreeMap<LimitKey, ChunkedSortedSet<BlockedOnLimit>>,
    /// Barriers that may have room for another class.
    loosened: BTreeSet<LimitKey>,
}

impl PendingIndex {
    pub(super) fn new(queues: usize) -> Self {
        let queues = (0..queues).map(|_| SubQueues::default()).collect();
        Self { queues, barriers: BTreeMap::new(), loosened: BTreeSet::new() }
    }

    /// Files a class under the rank of its first job, or takes it out again.
    pub(super) fn file(
        &mut self,
        demand: &ResolvedRequest,
        rank: Rank,
        status: &Status,
        is_in: bool,
    ) {
        if let Status::Limited(barrier, need) = status {
            let barred = self.barriers.entry(barrier.clone()).or_default();
            if is_in {
                barred.insert(BlockedOnLimit(rank, demand.class, *need));
            } else if barred.remove(rank).is_some() && barred.is_empty() {
                self.barriers.remove(barrier);
            }
            return;
        }
        let Some(SubQueues { by_name, untried }) = demand.queue.map(|id| &mut self.queues[id])
        else {
            return;
        };
        let lane = by_name.entry(demand.lane.clone()).or_default();
        let had_untried = !lane.untried.is_empty();
        match (status, is_in) {
            (Status::NoRoom, true) => {
                lane.cramped.insert(BlockedOnResources(rank, demand.class, demand.want))
            }
            (Status::NoRoom, false) => _ = lane.cramped.remove(rank),
            (_, true) => _ = lane.untried.insert(rank, demand.class),
            (_, false) => _ = lane.untried.remove(&rank),
        }
        match (had_untried, lane.untried.is_empty()) {
            (false, false) => _ = untried.insert(demand.lane.clone()),
            (true, true) => _ = untried.remove(&demand.lane),
            _ => {}
        }
        if lane.untried.is_empty() && lane.cramped.is_empty() {
            by_name.remove(&demand.lane);
        }
    }

    pub(super) fn loosen(&mut self, barrier: LimitKey) {
        self.loosened.insert(barrier);
    }

    /// Notes that a holder holds less than it did.
    pub(super) fn release(&mut self, holder: Holder) {
        if !self.barriers.is_empty() {
            let from = LimitKey { holder, part: 0, most: 0, queue: 0, lane: Name::default() };
            let own = self.barriers.range(&from..).take_while(|(it, _)| it.holder == from.holder);
            self.loosened.extend(own.map(|(barrier, _)| barrier.clone()));
        }
    }

    pub(super) fn next_loosened(&mut self) -> Option<LimitKey> {
        self.loosened.pop_first()
    }

    /// The first class behind a barrier that needs no more than this.
    pub(super) fn first_within(&self, barrier: &LimitKey, left: u64) -> Option<ClassId> {
        let is_within = |least: &Option<u64>| least.is_some_and(|least| least <= left);
        self.barriers.get(barrier)?.search(None, is_within).next().map(|barred| barred.1)
    }

    pub(super) fn limited(&self) -> Vec<ClassId> {
        self.barriers.values().flat_map(ChunkedSortedSet::iter).map(|barred| barred.1).collect()
    }

    /// Every class that is filed anywhere, with the rank that it is filed under.
    pub(super) fn filed(&self) -> Vec<(Rank, ClassId)> {
        let mut filed = Vec::new();
        for lane in self.queues.iter().flat_map(|lanes| lanes.by_name.values()) {
            filed.extend(lane.untried.iter().map(|(rank, class)| (*rank, *class)));
            filed.extend(
                lane.cramped.iter().map(|BlockedOnResources(rank, class, _)| (*rank, *class)),
            );
        }
        for barred in self.barriers.values() {
            filed.extend(barred.iter().map(|BlockedOnLimit(rank, class, _)| (*rank, *class)));
        }
        filed
    }

    pub(super) fn has_news(&self) -> bool {
        !self.loosened.is_empty() || self.queues.iter().any(|lanes| !lanes.untried.is_empty())
    }

    pub(super) fn lacks_room(&self, queue: QueueId) -> bool {
        self.queues[queue].by_name.values().any(|lane| !lane.cramped.is_empty())
    }

    pub(super) fn lanes(&self, queue: QueueId, look: &RetryScope) -> Vec<Name> {
        match look {
            RetryScope::None => self.queues[queue].untried.iter().cloned().collect(),
            _ => self.queues[queue].by_name.keys().cloned().collect(),
        }
    }

    pub(super) fn next_in_lane(
        &self,
        queue: QueueId,
        lane: &str,
        look: &RetryScope,
        after: Option<Rank>,
    ) -> Option<(Rank, ClassId)> {
        let lane = self.queues[queue].by_name.get(lane)?;
        let untried = lane.untried.first_key_value().map(|(rank, class)| (*rank, *class));
        let cramped = match look {
            RetryScope::None => None,
            RetryScope::Suited(offer, free_slots) => {
                let suits = |want: &RequestSummary| {
                    u64::from(want.slots) <= *free_slots && offer.may_meet(want)
                };
                lane.cramped.search(after, suits).next()
            }
            RetryScope::All => lane.cramped.search(after, |_| true).next(),
        };
        untried.into_iter().chain(cramped.map(|it| (it.0, it.1))).min()
    }
}
