//! Indexes each class that has eligible jobs by the result of its last try, so that a pass finds the
//! few classes that something has happened to, and reads no others.
//!
//! Classes that stand in one order form a *sub-queue*: all classes of a queue, or in a queue with a
//! `fairshare:` list, one user's classes.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::Name;

use super::Rank;
use crate::{
    cluster::{
        Queues, ResolvedRequest,
        limits::{LimitHolder, LimitKey},
    },
    ids::{ClassId, PerQueue, QueueId},
    scheduler::{
        sorted_set::{ChunkedSortedSet, Item},
        summary::{CapacitySummary, RequestSummary},
    },
};

/// Names the classes of one sub-queue that wait for one limit.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::scheduler) struct WaitList {
    pub(super) limit: LimitKey,
    pub(super) queue: QueueId,
    pub(super) sub_queue: Name,
}

/// The result of a class's last try.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::scheduler) enum ClassStatus {
    /// The class is new, or started a job, or something has changed since it was blocked.
    Untried,
    /// The class was the first on this wait list that its limit now allows. Once it has been tried,
    /// the next class on the list is admitted, so a limit that eases a little wakes only a few.
    Admitted(WaitList),
    /// The class did not fit, and cannot fit until a host gains resources.
    BlockedOnResources,
    /// The class waits on this list, until its limit has `needed` remaining.
    BlockedOnLimit { list: WaitList, needed: u64 },
}

/// Which of the classes that are blocked on resources are worth another try.
#[derive(Clone, Copy)]
pub(in crate::scheduler) enum RetryScope {
    None,
    /// The classes that freed hosts of this capacity may suit, and that need no more slots in all
    /// than the cluster has free.
    Matching {
        capacity: CapacitySummary,
        free_slots: u64,
    },
    All,
}

#[derive(Clone)]
struct BlockedOnResources {
    rank: Rank,
    class: ClassId,
    summary: RequestSummary,
}

impl Item for BlockedOnResources {
    type Key = Rank;
    type Summary = RequestSummary;
    const CHUNK: usize = 64;

    fn key(&self) -> Rank {
        self.rank
    }

    fn add_to(&self, summary: &mut RequestSummary) {
        summary.add(&self.summary);
    }
}

#[derive(Clone)]
struct BlockedOnLimit {
    rank: Rank,
    class: ClassId,
    needed: u64,
}

impl Item for BlockedOnLimit {
    type Key = Rank;
    /// The least that any of the classes needs.
    type Summary = Option<u64>;
    const CHUNK: usize = 64;

    fn key(&self) -> Rank {
        self.rank
    }

    fn add_to(&self, least: &mut Option<u64>) {
        *least = Some(least.map_or(self.needed, |least| least.min(self.needed)));
    }
}

#[derive(Default)]
struct SubQueue {
    untried: BTreeMap<Rank, ClassId>,
    blocked: ChunkedSortedSet<BlockedOnResources>,
}

/// The sub-queues of one queue.
#[derive(Default)]
struct SubQueues {
    by_name: BTreeMap<Name, SubQueue>,
    /// The names of the sub-queues that have an untried class.
    with_untried: BTreeSet<Name>,
}

/// Each class is entered under the rank of its first job.
pub(super) struct PendingIndex {
    queues: PerQueue<SubQueues>,
    wait_lists: BTreeMap<WaitList, ChunkedSortedSet<BlockedOnLimit>>,
    /// The wait lists whose limits may now allow another class.
    loosened: BTreeSet<WaitList>,
}

impl PendingIndex {
    pub(super) fn new(queues: &Queues) -> Self {
        Self { queues: queues.defaults(), wait_lists: BTreeMap::new(), loosened: BTreeSet::new() }
    }

    pub(super) fn add(
        &mut self,
        request: &ResolvedRequest,
        summary: &RequestSummary,
        rank: Rank,
        status: &ClassStatus,
    ) {
        let class = request.class;
        if let ClassStatus::BlockedOnLimit { list, needed } = status {
            let blocked = BlockedOnLimit { rank, class, needed: *needed };
            return self.wait_lists.entry(list.clone()).or_default().insert(blocked);
        }
        let Some(queue) = request.queue else { return };
        let SubQueues { by_name, with_untried } = &mut self.queues[queue];
        let sub_queue = by_name.entry(request.sub_queue.clone()).or_default();
        if *status == ClassStatus::BlockedOnResources {
            return sub_queue.blocked.insert(BlockedOnResources { rank, class, summary: *summary });
        }
        if sub_queue.untried.is_empty() {
            with_untried.insert(request.sub_queue.clone());
        }
        sub_queue.untried.insert(rank, class);
    }

    /// Removes a class that was added with this rank and status.
    pub(super) fn remove(&mut self, request: &ResolvedRequest, rank: Rank, status: &ClassStatus) {
        if let ClassStatus::BlockedOnLimit { list, .. } = status {
            let Some(blocked) = self.wait_lists.get_mut(list) else { return };
            blocked.remove(rank);
            if blocked.is_empty() {
                self.wait_lists.remove(list);
            }
            return;
        }
        let Some(queue) = request.queue else { return };
        let SubQueues { by_name, with_untried } = &mut self.queues[queue];
        let Some(sub_queue) = by_name.get_mut(&request.sub_queue) else { return };
        if *status == ClassStatus::BlockedOnResources {
            sub_queue.blocked.remove(rank);
        } else {
            sub_queue.untried.remove(&rank);
            if sub_queue.untried.is_empty() {
                with_untried.remove(&request.sub_queue);
            }
        }
        if sub_queue.untried.is_empty() && sub_queue.blocked.is_empty() {
            by_name.remove(&request.sub_queue);
        }
    }

    pub(super) fn loosen(&mut self, list: WaitList) {
        self.loosened.insert(list);
    }

    /// Marks the wait lists of all limits on a holder, whose jobs now hold less than they did.
    pub(super) fn loosen_all_of(&mut self, holder: LimitHolder) {
        if self.wait_lists.is_empty() {
            return;
        }
        let limit = LimitKey::first_of(holder);
        let first = WaitList { limit, queue: QueueId::FIRST, sub_queue: Name::default() };
        for (list, _) in self.wait_lists.range(&first..) {
            if list.limit.holder != first.limit.holder {
                break;
            }
            self.loosened.insert(list.clone());
        }
    }

    pub(super) fn pop_loosened(&mut self) -> Option<WaitList> {
        self.loosened.pop_first()
    }

    /// The first class on a wait list that needs no more than `remaining`.
    pub(super) fn first_within(&self, list: &WaitList, remaining: u64) -> Option<ClassId> {
        let is_within = |least: &Option<u64>| least.is_some_and(|least| least <= remaining);
        let blocked = self.wait_lists.get(list)?.search(None, is_within).next()?;
        Some(blocked.class)
    }

    pub(super) fn blocked_on_limits(&self) -> Vec<ClassId> {
        let all = self.wait_lists.values().flat_map(ChunkedSortedSet::iter);
        all.map(|blocked| blocked.class).collect()
    }

    /// Whether any class is untried, or any wait list is loosened.
    pub(super) fn has_work(&self) -> bool {
        !self.loosened.is_empty()
            || self.queues.values().any(|queue| !queue.with_untried.is_empty())
    }

    pub(super) fn has_blocked_on_resources(&self, queue: QueueId) -> bool {
        self.queues[queue].by_name.values().any(|sub_queue| !sub_queue.blocked.is_empty())
    }

    pub(super) fn sub_queues(&self, queue: QueueId, scope: &RetryScope) -> Vec<Name> {
        match scope {
            RetryScope::None => self.queues[queue].with_untried.iter().cloned().collect(),
            _ => self.queues[queue].by_name.keys().cloned().collect(),
        }
    }

    pub(super) fn next_class(
        &self,
        queue: QueueId,
        sub_queue: &str,
        scope: &RetryScope,
        after: Option<Rank>,
    ) -> Option<(Rank, ClassId)> {
        let sub_queue = self.queues[queue].by_name.get(sub_queue)?;
        let untried = sub_queue.untried.first_key_value().map(|(rank, class)| (*rank, *class));
        let blocked = match scope {
            RetryScope::None => None,
            RetryScope::Matching { capacity, free_slots } => {
                let may_fit = |request: &RequestSummary| {
                    u64::from(request.slots) <= *free_slots && capacity.may_meet(request)
                };
                sub_queue.blocked.search(after, may_fit).next()
            }
            RetryScope::All => sub_queue.blocked.search(after, |_| true).next(),
        };
        let blocked = blocked.map(|blocked| (blocked.rank, blocked.class));
        [untried, blocked].into_iter().flatten().min()
    }

    /// Every entry of the index, for a dump.
    pub(super) fn entries(&self) -> Vec<(Rank, ClassId)> {
        let mut entries = Vec::new();
        for sub_queue in self.queues.values().flat_map(|queue| queue.by_name.values()) {
            entries.extend(sub_queue.untried.iter().map(|(rank, class)| (*rank, *class)));
            entries.extend(sub_queue.blocked.iter().map(|blocked| (blocked.rank, blocked.class)));
        }
        for list in self.wait_lists.values() {
            entries.extend(list.iter().map(|blocked| (blocked.rank, blocked.class)));
        }
        entries
    }
}
