//! The work of scoring all jobs again, which is done away from the engine's thread.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::Timestamp;

use super::generation::Generation;
use crate::{
    cluster::ResolvedRequest,
    ids::{ClassId, QueueId},
    policy::{Instance, Priority},
    scheduler::pending::ClassQueue,
};

/// Tells one refresh from every other by its address, even from one of an engine that was replaced.
pub(super) type RefreshId = Arc<()>;

/// The work of building the next generation of scores. It shares nothing mutable with the engine.
pub struct Refresh {
    pub(super) id: RefreshId,
    pub(super) now: Timestamp,
    pub(super) queues: Vec<QueueRefresh>,
}

/// One queue's part of a [`Refresh`].
pub(super) struct QueueRefresh {
    pub(super) queue: QueueId,
    /// An instance of the queue's priority policy that the engine does not use meanwhile.
    pub(super) policy: Instance<Priority>,
    pub(super) generation: Generation,
    /// The queue's classes as they were when the refresh began.
    pub(super) classes: Vec<(Arc<ResolvedRequest>, Arc<ClassQueue>)>,
    /// The new key of each job of those classes, in order.
    pub(super) keys: Vec<u64>,
}

/// The next generation of scores, for [`Engine::install`](crate::Engine::install).
pub struct Refreshed {
    pub(super) id: RefreshId,
    pub(super) generations: Vec<(QueueId, Generation, Instance<Priority>)>,
    pub(super) classes: BTreeMap<ClassId, Arc<ClassQueue>>,
}

impl Refresh {
    /// Has every job scored, and returns the number of scores.
    pub fn score(&mut self) -> usize {
        for QueueRefresh { policy, generation, classes, keys, .. } in &mut self.queues {
            let rows = classes
                .iter()
                .flat_map(|(request, class)| class.jobs().map(|job| job.row(request)));
            *keys = generation.score(policy, rows, self.now);
        }
        self.queues.iter().map(|queue| queue.keys.len()).sum()
    }

    /// Puts the jobs in their new order. A queue whose policy faulted in [`Self::score`] is left
    /// out, and keeps its present generation.
    pub fn sort(self) -> Refreshed {
        let mut refreshed =
            Refreshed { id: self.id, generations: Vec::new(), classes: BTreeMap::new() };
        for QueueRefresh { queue, policy, generation, classes, keys } in self.queues {
            let jobs: usize = classes.iter().map(|(_, class)| class.len()).sum();
            if keys.len() < jobs {
                continue;
            }
            let mut keys = keys.into_iter();
            for (request, class) in classes {
                refreshed.classes.insert(request.class, Arc::new(class.rescored(keys.by_ref())));
            }
            refreshed.generations.push((queue, generation, policy));
        }
        refreshed
    }

    /// Does both [`Self::score`] and [`Self::sort`].
    pub fn finish(mut self) -> Refreshed {
        self.score();
        self.sort()
    }
}
