//! Limits on what one user may hold.

use capstan_model::{Name, Request};

use crate::Engine;

/// A `usermaxslots`, and how much of it is taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SlotLimit {
    /// `queue` or `user group`.
    pub(crate) level: &'static str,
    pub(crate) name: Name,
    pub(crate) most: u32,
    pub(crate) held: u64,
}

impl Engine {
    /// Every limit that applies to a request: its queue's, and those of its owner's groups.
    pub(crate) fn slot_limits(&self, request: &Request) -> impl Iterator<Item = SlotLimit> {
        let limit = |level, name: &Name, most: Option<u32>, queue: Option<&str>| {
            let most = most?;
            Some(SlotLimit {
                level,
                name: name.clone(),
                most,
                held: self.ledger.limited_slots(&request.owner.name, queue),
            })
        };
        let queue = self.config.queue(&request.queue);
        let of_queue = queue
            .and_then(|queue| limit("queue", &queue.name, queue.user_max_slots, Some(&queue.name)));
        let groups =
            self.config.user_groups.iter().filter(|(_, group)| group.contains(&request.owner));
        of_queue.into_iter().chain(
            groups.filter_map(move |(name, group)| {
                limit("user group", name, group.user_max_slots, None)
            }),
        )
    }

    /// The first limit that one more job with this request would break.
    pub(crate) fn slot_limit(&self, request: &Request) -> Option<SlotLimit> {
        self.slot_limits(request)
            .find(|limit| limit.held + u64::from(request.slots) > limit.most.into())
    }
}
