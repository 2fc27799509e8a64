//! `usermaxslots`: the most slots that one user may hold in a queue, or as a member of a user group.

use capstan_model::{Name, Request};

use crate::cluster::Cluster;

/// One `usermaxslots`, and how much of it a user has taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct UserSlotLimit {
    /// Whether a queue sets the limit, so that it counts only that queue's jobs. Otherwise a user
    /// group sets it, and it counts the user's jobs in all queues.
    pub(crate) is_of_queue: bool,
    /// The name of the queue or user group.
    name: Name,
    pub(crate) max: u32,
    /// The slots of the user's started and nominated jobs.
    pub(crate) held: u64,
}

impl UserSlotLimit {
    /// What sets the limit and its name, for messages.
    pub(crate) fn source(&self) -> (&'static str, &Name) {
        (if self.is_of_queue { "queue" } else { "user group" }, &self.name)
    }

    /// Whether a job that asked for `other` counts against this limit on `request`.
    pub(crate) fn counts(&self, request: &Request, other: &Request) -> bool {
        other.owner == request.owner && (!self.is_of_queue || other.queue == request.queue)
    }
}

/// Every `usermaxslots` that applies to a request: its queue's, and then its owner's groups'.
pub(crate) fn user_slot_limits(
    cluster: &Cluster,
    request: &Request,
) -> impl Iterator<Item = UserSlotLimit> {
    let user = &request.owner;
    let of_queue = cluster.config.queue(&request.queue).and_then(|queue| {
        let max = queue.user_max_slots?;
        let held = cluster.usage.limited_slots(&user.name, Some(&queue.name));
        Some(UserSlotLimit { is_of_queue: true, name: queue.name.clone(), max, held })
    });
    let groups = cluster.config.user_groups.iter().filter(|(_, group)| group.contains(user));
    let of_groups = groups.filter_map(|(name, group)| {
        let max = group.user_max_slots?;
        let held = cluster.usage.limited_slots(&user.name, None);
        Some(UserSlotLimit { is_of_queue: false, name: name.clone(), max, held })
    });
    of_queue.into_iter().chain(of_groups)
}

/// The first `usermaxslots` that one more job with this request would exceed.
pub(crate) fn exceeded_user_slot_limit(
    cluster: &Cluster,
    request: &Request,
) -> Option<UserSlotLimit> {
    user_slot_limits(cluster, request)
        .find(|limit| limit.held + u64::from(request.slots) > limit.max.into())
}
