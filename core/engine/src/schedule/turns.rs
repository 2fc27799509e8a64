//! Whose turn it is, among the queues of one tier and the users in them.

use std::{cmp::Reverse, collections::BinaryHeap};

use capstan_model::Name;

use super::Pass;
use crate::{
    Engine,
    policy::sort_key,
    state::{QueueId, Rank},
};

/// Factors are asked for again after one start for every so many users.
const USERS_PER_START: usize = 64;

/// A lane of a queue. The smallest has the next turn.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Contender {
    /// Its starts since factors were last asked for; always 0 in a queue without shares.
    starts: usize,
    factor_key: u64,
    next: Rank,
    queue: QueueId,
    name: Name,
    /// How far this pass has come in the lane.
    reached: Option<Rank>,
}

/// Queues whose jobs stand in one order: those with the same priority policy, or one with shares.
pub(super) struct QueueIterator {
    queues: Vec<QueueId>,
    contenders: BinaryHeap<Reverse<Contender>>,
    /// In a queue with shares, how many more jobs may start before factors are asked for again.
    starts_left: Option<usize>,
}

impl QueueIterator {
    /// Groups the queues of a tier, keeping their order.
    pub(super) fn of_tier(engine: &mut Engine, tier: &[QueueId], pass: &mut Pass) -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        for &id in tier {
            let (queue, look) = (&engine.queues[id], engine.look(id, pass));
            let merges = |group: &Self| {
                let first = &engine.queues[group.queues[0]];
                !queue.has_shares()
                    && !first.has_shares()
                    && first.deciders.priority.identity() == queue.deciders.priority.identity()
            };
            let at = groups.iter().position(merges).unwrap_or_else(|| {
                let starts_left = queue.has_shares().then_some(0);
                groups.push(Self {
                    queues: Vec::new(),
                    contenders: BinaryHeap::new(),
                    starts_left,
                });
                groups.len() - 1
            });
            let contender = |name: Name| {
                let (next, _) = engine.waiting.next_in_lane(id, &name, &look, None)?;
                Some(Reverse(Contender {
                    starts: 0,
                    factor_key: 0,
                    next,
                    queue: id,
                    name,
                    reached: None,
                }))
            };
            groups[at].queues.push(id);
            groups[at]
                .contenders
                .extend(engine.waiting.lanes(id, &look).into_iter().filter_map(contender));
        }
        groups
    }

    /// Tries classes in order until one starts. Says whether one did.
    pub(super) fn start_one(&mut self, engine: &mut Engine, pass: &mut Pass) -> bool {
        if self.starts_left == Some(0) && self.contenders.len() > 1 {
            self.ask_for_factors(engine, pass);
        }
        while let Some(Reverse(mut lane)) = self.contenders.pop() {
            engine.admit_limited();
            let look = engine.look(lane.queue, pass);
            let Some((next, class)) =
                engine.waiting.next_in_lane(lane.queue, &lane.name, &look, lane.reached)
            else {
                continue;
            };
            // A lane goes back with the rank that it had, and is put right when it comes up again.
            let is_its_turn = std::mem::replace(&mut lane.next, next) >= next;
            if is_its_turn {
                engine.book_followers(Some(next), pass.now);
            }
            let started = is_its_turn && engine.try_class(class, pass);
            lane.reached = lane.reached.max(is_its_turn.then_some(next));
            if let Some(left) = self.starts_left.as_mut().filter(|_| started) {
                *left = left.saturating_sub(1);
                lane.starts += 1;
            }
            self.contenders.push(Reverse(lane));
            if started {
                return true;
            }
        }
        engine.book_followers(None, pass.now);
        false
    }

    fn ask_for_factors(&mut self, engine: &mut Engine, pass: &Pass) {
        let factors = engine.factors(self.queues[0], pass.now);
        let reweighed = |Reverse(lane): Reverse<Contender>| {
            let factor_key = sort_key(-factors.get(&lane.name).unwrap_or(&1.0));
            Reverse(Contender { starts: 0, factor_key, ..lane })
        };
        self.contenders = self.contenders.drain().map(reweighed).collect();
        self.starts_left = Some((factors.len() / USERS_PER_START).max(1));
    }
}
