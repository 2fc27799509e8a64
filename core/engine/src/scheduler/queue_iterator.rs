//! Whose turn it is, among the queues of one tier and the users in them.
//!
//! Scores of different priority policies cannot be compared. So the queues of a tier are put in
//! groups: queues with the same priority policy share one order, and a queue with a `fairshare:` list
//! is a group of its own, in which users take turns by their factors.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use capstan_model::{Name, Timestamp};

use super::{
    backfill::BackfillSchedule,
    fair_share,
    host_changes::HostChanges,
    host_order::FreedHosts,
    pending::{PendingJobs, Rank, RetryScope},
    slot_reservation,
};
use crate::{
    cluster::Cluster,
    ids::{ClassId, QueueId},
    policy::{Policies, sort_key},
};

/// Fair-share factors are asked for again after one start for every so many users. Asking after
/// every start would cost the whole share tree each time.
const USERS_PER_START: usize = 64;

/// A sub-queue's place in the competition for the next turn. The smallest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Contender {
    /// The sub-queue's starts since factors were last asked for. Always 0 in a queue without shares.
    starts: usize,
    /// The user's fair-share factor, as a key that sorts the highest factor first.
    factor_key: u64,
    /// The rank of the sub-queue's next class, when that was last looked up.
    next_rank: Rank,
    queue: QueueId,
    sub_queue: Name,
    /// The worst rank that this pass has tried in the sub-queue.
    tried_up_to: Option<Rank>,
}

/// A class whose turn it is. It must be given back to [`QueueIterator::end_turn`].
pub(super) struct Turn {
    pub(super) class: ClassId,
    pub(super) rank: Rank,
    contender: Contender,
}

/// Yields the classes of one group of queues, in order.
pub(super) struct QueueIterator {
    /// The first queue of the group. A group that has shares has no other.
    first_queue: QueueId,
    contenders: BinaryHeap<Reverse<Contender>>,
    /// In a queue with shares, how many more jobs may start before factors are asked for again.
    starts_left: Option<usize>,
}

impl QueueIterator {
    /// Puts the queues of a tier in groups, keeping their order.
    pub(super) fn for_tier(
        cluster: &Cluster,
        policies: &Policies,
        pending: &PendingJobs,
        retries: &mut Retries<'_>,
        tier: &[QueueId],
    ) -> VecDeque<Self> {
        let share_one_order = |a: QueueId, b: QueueId| {
            !cluster.queue(a).has_shares()
                && !cluster.queue(b).has_shares()
                && policies.priority_identity(a) == policies.priority_identity(b)
        };
        let mut groups = VecDeque::<Self>::new();
        for &queue in tier {
            let existing =
                groups.iter().position(|group| share_one_order(group.first_queue, queue));
            if existing.is_none() {
                let starts_left = cluster.queue(queue).has_shares().then_some(0);
                let contenders = BinaryHeap::new();
                groups.push_back(Self { first_queue: queue, contenders, starts_left });
            }
            let position = existing.unwrap_or(groups.len() - 1);
            let scope = retries.scope(cluster, pending, queue);
            for sub_queue in pending.sub_queues(queue, &scope) {
                let next = pending.next_class(queue, &sub_queue, &scope, None);
                let Some((next_rank, _)) = next else { continue };
                groups[position].contenders.push(Reverse(Contender {
                    starts: 0,
                    factor_key: 0,
                    next_rank,
                    queue,
                    sub_queue,
                    tried_up_to: None,
                }));
            }
        }
        groups
    }

    /// The next class that is worth trying, or `None` if the group has no more in this pass.
    pub(super) fn next_turn(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        pending: &mut PendingJobs,
        retries: &mut Retries<'_>,
        now: Timestamp,
    ) -> Option<Turn> {
        if self.starts_left == Some(0) && self.contenders.len() > 1 {
            self.update_factors(cluster, policies, now);
        }
        while let Some(Reverse(mut contender)) = self.contenders.pop() {
            pending.admit_within_limits(cluster);
            let Contender { queue, sub_queue, tried_up_to, .. } = &contender;
            let scope = retries.scope(cluster, pending, *queue);
            let next = pending.next_class(*queue, sub_queue, &scope, *tried_up_to);
            let Some((rank, class)) = next else { continue };
            // The heap has the rank that the sub-queue had before. If its next class turns out to
            // rank worse than that, it has to compete again.
            let has_turn = rank <= contender.next_rank;
            contender.next_rank = rank;
            if has_turn {
                return Some(Turn { class, rank, contender });
            }
            self.contenders.push(Reverse(contender));
        }
        None
    }

    pub(super) fn end_turn(&mut self, turn: Turn, has_started: bool) {
        let Turn { rank, mut contender, .. } = turn;
        contender.tried_up_to = contender.tried_up_to.max(Some(rank));
        if has_started && let Some(starts_left) = &mut self.starts_left {
            *starts_left = starts_left.saturating_sub(1);
            contender.starts += 1;
        }
        self.contenders.push(Reverse(contender));
    }

    fn update_factors(&mut self, cluster: &Cluster, policies: &mut Policies, now: Timestamp) {
        let factors = fair_share::factors(cluster, policies, self.first_queue, now);
        let mut contenders = std::mem::take(&mut self.contenders).into_vec();
        for Reverse(contender) in &mut contenders {
            contender.starts = 0;
            contender.factor_key = sort_key(-factors.get(&contender.sub_queue).unwrap_or(&1.0));
        }
        self.contenders = contenders.into();
        self.starts_left = Some((factors.len() / USERS_PER_START).max(1));
    }
}

/// Chooses which of the classes that are blocked on resources a pass tries again.
pub(super) struct Retries<'a> {
    backfill: &'a BackfillSchedule,
    host_changes: &'a HostChanges,
    freed: &'a mut FreedHosts,
}

impl<'a> Retries<'a> {
    pub(super) fn new(
        backfill: &'a BackfillSchedule,
        host_changes: &'a HostChanges,
        freed: &'a mut FreedHosts,
    ) -> Self {
        Self { backfill, host_changes, freed }
    }

    /// A queue's classes to retry: any that may fit on a freed host, and any for which the queue can
    /// still make a reservation.
    fn scope(&mut self, cluster: &Cluster, pending: &PendingJobs, queue: QueueId) -> RetryScope {
        if !pending.has_blocked_on_resources(queue) {
            return RetryScope::None;
        }
        let capacity = self.freed.capacity(cluster.hosts(), self.host_changes);
        if self.backfill.has_quota(cluster, queue) {
            return RetryScope::All;
        }
        let Some(capacity) = capacity else { return RetryScope::None };
        if slot_reservation::may_reserve(cluster, queue) {
            return RetryScope::Matching {
                capacity: capacity.or_reservable(),
                free_slots: u64::MAX,
            };
        }
        RetryScope::Matching { capacity, free_slots: cluster.hosts().open_slots() }
    }
}
