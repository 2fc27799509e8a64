//! Queues, for listings.

use std::cmp::Reverse;

use capstan_config::QueueConfig;
use capstan_model::Name;

use crate::cluster::{Cluster, Queue, SlotCounts, SlotReservation};

/// A queue's settings and state.
#[derive(Debug, Clone)]
pub struct QueueView {
    /// The queue's name.
    pub name: Name,
    /// The queue's settings, or `None` if it has been removed and is listed for its remaining jobs.
    pub config: Option<QueueConfig>,
    /// The administrator's comment, if the queue is closed to submissions.
    pub closed: Option<String>,
    /// The administrator's comment, if the queue is stopped from starting jobs.
    pub inactive: Option<String>,
    /// The slots of the queue's jobs.
    pub counts: SlotCounts,
    /// The slots that the queue's slot reservation keeps for a wide job.
    pub reserved: u64,
}

/// The queues, the highest priority first, and then the removed queues that still have jobs.
pub(crate) fn views(cluster: &Cluster) -> Vec<QueueView> {
    let mut queues: Vec<_> = cluster.queues().values().collect();
    queues.sort_by_key(|queue| Reverse(queue.config.priority));
    let mut views: Vec<_> = queues.into_iter().map(|queue| view(cluster, queue)).collect();
    for name in cluster.usage().queue_names() {
        if cluster.queue_id(name).is_some() {
            continue;
        }
        let counts = cluster.usage().queue_counts(name);
        if counts != SlotCounts::default() {
            views.push(QueueView {
                name: name.clone(),
                config: None,
                closed: Some("removed from the configuration".into()),
                inactive: Some(String::new()),
                counts,
                reserved: 0,
            });
        }
    }
    views
}

fn view(cluster: &Cluster, queue: &Queue) -> QueueView {
    QueueView {
        name: queue.config.name.clone(),
        config: Some(queue.config.clone()),
        closed: queue.closed.clone(),
        inactive: queue.inactive.clone(),
        counts: cluster.usage().queue_counts(&queue.config.name),
        reserved: queue.slot_reservation.as_ref().map_or(0, SlotReservation::slots),
    }
}
