//! Whose turn it is, among the queues of one group and the users in them.
//!
//! Queues of equal priority with the same priority policy share one order. A queue with a
//! `fairshare:` list is a group of its own, in which users take turns by their factors.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, VecDeque},
};

use capstan_model::Name;

use super::{
    fair_share,
    offer::{Offers, Sources},
    pending::{PendingJobs, Rank, SubQueueKey},
    queue_states::QueueStates,
    standing::{ShareKey, TurnKey},
};
use crate::{
    ids::{ClassId, QueueId},
    policy::{Policies, sort_key},
};

/// A sub-queue's place in the competition for the next turn. The smallest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Contender {
    /// The turn of the sub-queue's next class, when that was last looked up.
    next: TurnKey,
    queue: QueueId,
    sub_queue: Name,
    /// The worst rank that this pass has tried in the sub-queue.
    tried_up_to: Option<Rank>,
}

/// A class whose turn it is. It must be given back to its [`QueueIterator`].
pub(super) struct Turn {
    pub(super) class: ClassId,
    contender: Contender,
}

impl Turn {
    pub(super) fn key(&self) -> TurnKey {
        self.contender.next
    }
}

/// Yields the classes of one group of queues, in order.
pub(super) struct QueueIterator {
    /// The first queue of the group, which names it.
    group: QueueId,
    /// Each queue, and the last of its sub-queues that has been opened. A queue may have thousands,
    /// and a pass opens one only when its turn may have come.
    queues: Vec<(QueueId, Option<SubQueueKey>)>,
    opened: BTreeSet<(QueueId, Name)>,
    contenders: BinaryHeap<Reverse<Contender>>,
    /// The sub-queues that had no class worth trying.
    exhausted: Vec<Contender>,
    /// Whether classes may have become worth trying that were not when the contenders were looked up.
    must_reopen: bool,
}

impl QueueIterator {
    /// Puts the queues of a tier in groups, keeping their order.
    pub(super) fn for_tier(pending: &PendingJobs, tier: &[QueueId]) -> VecDeque<Self> {
        let mut groups = VecDeque::<Self>::new();
        for &queue in tier {
            let group = pending.queue_standing(queue).group;
            match groups.iter_mut().find(|other| other.group == group) {
                Some(existing) => existing.queues.push((queue, None)),
                None => groups.push_back(Self {
                    group,
                    queues: vec![(queue, None)],
                    opened: BTreeSet::new(),
                    contenders: BinaryHeap::new(),
                    exhausted: Vec::new(),
                    must_reopen: true,
                }),
            }
        }
        groups
    }

    pub(super) fn group(&self) -> QueueId {
        self.group
    }

    /// Notes that a class has been woken, or that more is on offer.
    pub(super) fn reopen(&mut self) {
        self.must_reopen = true;
    }

    /// Asks for the users' fair-share factors, if they are due and could decide anything.
    pub(super) fn update_factors(
        &mut self,
        sources: Sources<'_>,
        policies: &mut Policies,
        pending: &mut PendingJobs,
        offers: &mut Offers,
        states: &mut QueueStates,
    ) {
        let queue = self.group;
        if !states.are_factors_due(queue) || pending.sub_queue_count(queue) < 2 {
            return;
        }
        let has_competition = pending.sub_queues_with_untried(queue).len() > 1
            || sources.cluster.queue(queue).config.backfill > 0
            || offers.for_queue(sources, pending, queue).is_some();
        if !has_competition {
            return;
        }
        let factors = fair_share::factors(sources.cluster, policies, queue, sources.now);
        states.note_factors(queue, factors.len());
        let share = |factor: f64| ShareKey { starts: 0, factor_key: sort_key(-factor) };
        pending.set_shares(
            queue,
            factors.into_iter().map(|(user, factor)| (user, share(factor))).collect(),
        );
        self.reopen();
    }

    /// The next class that is worth trying, or `None` if the group has no more in this pass.
    pub(super) fn next_turn(
        &mut self,
        sources: Sources<'_>,
        pending: &mut PendingJobs,
        offers: &mut Offers,
    ) -> Option<Turn> {
        if std::mem::take(&mut self.must_reopen) {
            self.look_up_again(pending);
        }
        loop {
            pending.admit_within_limits(sources.cluster);
            self.open_due_sub_queues(sources, pending, offers);
            let Reverse(mut contender) = self.contenders.pop()?;
            let Contender { queue, sub_queue, tried_up_to, .. } = &contender;
            let offer = offers.for_queue(sources, pending, *queue);
            let Some((rank, class)) = pending.next_class(*queue, sub_queue, offer, *tried_up_to)
            else {
                self.exhausted.push(contender);
                continue;
            };
            // The heap has the turn that the sub-queue had before. If its next class turns out to come
            // after another sub-queue's, it has to compete again.
            let next = (pending.share_of(*queue, sub_queue), rank);
            let has_turn = next <= contender.next || self.is_alone(pending);
            contender.next = next;
            if has_turn {
                return Some(Turn { class, contender });
            }
            self.contenders.push(Reverse(contender));
        }
    }

    fn is_alone(&self, pending: &PendingJobs) -> bool {
        matches!(self.queues[..], [(queue, _)] if pending.sub_queue_count(queue) == 1)
    }

    /// Takes back a turn that has been used.
    pub(super) fn end_turn(&mut self, Turn { mut contender, .. }: Turn) {
        let (_, rank) = contender.next;
        contender.tried_up_to = contender.tried_up_to.max(Some(rank));
        self.contenders.push(Reverse(contender));
    }

    /// Takes back a turn that has not been used, because an earlier class may now be worth trying.
    pub(super) fn postpone_turn(&mut self, turn: Turn) {
        self.contenders.push(Reverse(turn.contender));
    }

    /// Puts every opened sub-queue back in the competition, under the earliest turn that it could have.
    fn look_up_again(&mut self, pending: &PendingJobs) {
        let mut contenders = std::mem::take(&mut self.exhausted);
        contenders.extend(self.contenders.drain().map(|Reverse(contender)| contender));
        for contender in contenders {
            self.enter(pending, contender.queue, contender.sub_queue, contender.tried_up_to);
        }
        for nth in 0..self.queues.len() {
            let queue = self.queues[nth].0;
            self.queues[nth].1 = None;
            for name in pending.sub_queues_with_untried(queue) {
                self.open(pending, queue, name);
            }
        }
    }

    /// Opens the sub-queues whose blocked classes may come before every contender.
    fn open_due_sub_queues(
        &mut self,
        sources: Sources<'_>,
        pending: &PendingJobs,
        offers: &mut Offers,
    ) {
        for nth in 0..self.queues.len() {
            let queue = self.queues[nth].0;
            while let Some(key) = pending.sub_queue_after(queue, self.queues[nth].1.as_ref()) {
                let (turn, name) = key;
                let is_due = self.contenders.peek().is_none_or(|Reverse(best)| *turn <= best.next);
                if !is_due || offers.for_queue(sources, pending, queue).is_none() {
                    break;
                }
                self.queues[nth].1 = Some(key.clone());
                self.open(pending, queue, name);
            }
        }
    }

    fn open(&mut self, pending: &PendingJobs, queue: QueueId, name: &Name) {
        if self.opened.insert((queue, name.clone())) {
            self.enter(pending, queue, name.clone(), None);
        }
    }

    fn enter(
        &mut self,
        pending: &PendingJobs,
        queue: QueueId,
        sub_queue: Name,
        tried_up_to: Option<Rank>,
    ) {
        let Some((rank, _)) = pending.class_after(queue, &sub_queue, None) else {
            self.opened.remove(&(queue, sub_queue));
            return;
        };
        let next = (pending.share_of(queue, &sub_queue), rank);
        self.contenders.push(Reverse(Contender { next, queue, sub_queue, tried_up_to }));
    }
}
