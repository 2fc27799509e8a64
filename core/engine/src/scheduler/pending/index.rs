//! Indexes each class that has eligible jobs by the result of its last try, so that a pass finds the
//! few classes that something has happened to, and reads no others.
//!
//! Classes that stand in one order form a *sub-queue*: all classes of a queue, or in a queue with a
//! `fairshare:` list, one user's classes.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use capstan_model::Name;

use super::Rank;
use crate::{
    cluster::{
        Queues, ResolvedRequest,
        limits::{LimitHolder, LimitKey},
    },
    ids::{ClassId, PerQueue, QueueId},
    scheduler::{
        offer::Offer,
        sorted_set::{ChunkedSortedSet, Item},
        standing::{ShareKey, TurnKey},
        summary::RequestSummary,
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

/// A sub-queue's name, after the turn of its first class.
pub(in crate::scheduler) type SubQueueKey = (TurnKey, Name);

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

impl SubQueue {
    fn first_rank(&self) -> Option<Rank> {
        let untried = self.untried.first_key_value().map(|(rank, _)| *rank);
        [untried, self.blocked.first().map(|blocked| blocked.rank)].into_iter().flatten().min()
    }
}

/// The sub-queues of one queue.
#[derive(Default)]
struct SubQueues {
    by_name: BTreeMap<Name, SubQueue>,
    /// The sub-queues in the order of their turns, so that a pass need read only the first few.
    in_order: BTreeSet<SubQueueKey>,
    /// The names of the sub-queues that have an untried class.
    with_untried: BTreeSet<Name>,
    blocked_classes: usize,
    /// Each user's place in a queue with a `fairshare:` list. A user who is new since the factors were
    /// last asked for goes first.
    shares: BTreeMap<Name, ShareKey>,
}

impl SubQueues {
    fn share_of(&self, name: &str) -> ShareKey {
        self.shares.get(name).copied().unwrap_or_default()
    }

    /// Changes a sub-queue, and keeps the lists of sub-queues in step.
    fn edit(&mut self, name: &Name, change: impl FnOnce(&mut SubQueue)) {
        let share = self.share_of(name);
        let sub_queue = self.by_name.entry(name.clone()).or_default();
        let old_first = sub_queue.first_rank();
        let had_untried = !sub_queue.untried.is_empty();
        change(sub_queue);
        let first = sub_queue.first_rank();
        if sub_queue.untried.is_empty() && had_untried {
            self.with_untried.remove(name);
        } else if !sub_queue.untried.is_empty() && !had_untried {
            self.with_untried.insert(name.clone());
        }
        if first != old_first {
            if let Some(rank) = old_first {
                self.in_order.remove(&((share, rank), name.clone()));
            }
            self.in_order.extend(first.map(|rank| ((share, rank), name.clone())));
        }
        if first.is_none() {
            self.by_name.remove(name);
        }
    }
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
        let sub_queues = &mut self.queues[queue];
        if *status == ClassStatus::BlockedOnResources {
            let blocked = BlockedOnResources { rank, class, summary: *summary };
            sub_queues.edit(&request.sub_queue, |sub_queue| sub_queue.blocked.insert(blocked));
            sub_queues.blocked_classes += 1;
        } else {
            sub_queues
                .edit(&request.sub_queue, |sub_queue| _ = sub_queue.untried.insert(rank, class));
        }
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
        let sub_queues = &mut self.queues[queue];
        if *status == ClassStatus::BlockedOnResources {
            sub_queues.edit(&request.sub_queue, |sub_queue| _ = sub_queue.blocked.remove(rank));
            sub_queues.blocked_classes -= 1;
        } else {
            sub_queues.edit(&request.sub_queue, |sub_queue| _ = sub_queue.untried.remove(&rank));
        }
    }

    /// Follows a new numbering of the queues. No class of a queue whose number changes may be indexed.
    pub(super) fn renumber(&mut self, old_ids: &PerQueue<Option<QueueId>>) {
        self.queues.renumber(old_ids, |_| SubQueues::default());
    }

    pub(super) fn share_of(&self, queue: QueueId, sub_queue: &str) -> ShareKey {
        self.queues[queue].share_of(sub_queue)
    }

    /// Gives the users of a queue new places.
    pub(super) fn set_shares(&mut self, queue: QueueId, shares: BTreeMap<Name, ShareKey>) {
        let sub_queues = &mut self.queues[queue];
        sub_queues.shares = shares;
        let old_order = std::mem::take(&mut sub_queues.in_order);
        let new_key = |((_, rank), name): SubQueueKey| ((sub_queues.share_of(&name), rank), name);
        sub_queues.in_order = old_order.into_iter().map(new_key).collect();
    }

    /// Moves a user behind those who have started fewer jobs since the factors were last asked for.
    pub(super) fn count_start(&mut self, queue: QueueId, name: &Name) {
        let SubQueues { by_name, in_order, shares, .. } = &mut self.queues[queue];
        let share = shares.entry(name.clone()).or_default();
        let old_share = *share;
        share.starts += 1;
        if let Some(rank) = by_name.get(name).and_then(SubQueue::first_rank) {
            in_order.remove(&((old_share, rank), name.clone()));
            in_order.insert(((*share, rank), name.clone()));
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
        self.queues[queue].blocked_classes > 0
    }

    pub(super) fn sub_queue_count(&self, queue: QueueId) -> usize {
        self.queues[queue].by_name.len()
    }

    pub(super) fn sub_queues_with_untried(&self, queue: QueueId) -> &BTreeSet<Name> {
        &self.queues[queue].with_untried
    }

    pub(super) fn sub_queue_after(
        &self,
        queue: QueueId,
        after: Option<&SubQueueKey>,
    ) -> Option<&SubQueueKey> {
        let lower = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.queues[queue].in_order.range((lower, Bound::Unbounded)).next()
    }

    pub(super) fn class_after(
        &self,
        queue: QueueId,
        sub_queue: &str,
        after: Option<Rank>,
    ) -> Option<(Rank, ClassId)> {
        let sub_queue = self.queues[queue].by_name.get(sub_queue)?;
        let lower = after.map_or(Bound::Unbounded, Bound::Excluded);
        let untried = sub_queue.untried.range((lower, Bound::Unbounded)).next();
        let blocked = sub_queue.blocked.search(after, |_| true).next();
        let untried = untried.map(|(rank, class)| (*rank, *class));
        [untried, blocked.map(|blocked| (blocked.rank, blocked.class))].into_iter().flatten().min()
    }

    /// The first class after a rank that is blocked on resources, and whose summary passes a test.
    pub(super) fn blocked_after(
        &self,
        queue: QueueId,
        sub_queue: &str,
        after: Option<Rank>,
        passes: impl Fn(&RequestSummary) -> bool + Copy,
    ) -> Option<(Rank, ClassId)> {
        let blocked = &self.queues[queue].by_name.get(sub_queue)?.blocked;
        let found =
            blocked.find_between(after, None, passes, |blocked| passes(&blocked.summary))?;
        Some((found.rank, found.class))
    }

    pub(super) fn next_class(
        &self,
        queue: QueueId,
        sub_queue: &str,
        offer: Option<&Offer>,
        after: Option<Rank>,
    ) -> Option<(Rank, ClassId)> {
        let sub_queue = self.queues[queue].by_name.get(sub_queue)?;
        let untried = sub_queue.untried.first_key_value().map(|(rank, class)| (*rank, *class));
        let Some(offer) = offer else { return untried };
        // A blocked class that ranks after the untried one is not needed yet, so the search stops there.
        let before = untried.map(|(rank, _)| rank);
        let blocked = sub_queue.blocked.find_between(
            after,
            before,
            |summary| offer.may_suit(summary),
            |blocked| offer.may_suit(&blocked.summary),
        );
        blocked.map(|blocked| (blocked.rank, blocked.class)).or(untried)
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
