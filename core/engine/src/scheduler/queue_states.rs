//! What the scheduler remembers of each queue between passes: its turn, and its timers.

use capstan_model::{Alarm, Timestamp};

use crate::{
    cluster::Cluster,
    ids::{PerQueue, QueueId},
};

/// Fair-share factors serve for one start, or one pass, for every so many steps that it takes to sort
/// their users. Asking for them each time would cost the whole share tree each time.
const STEPS_PER_USE: usize = 448;

#[derive(Default)]
struct QueueState {
    /// For how many more starts or passes the queue's fair-share factors serve.
    factor_uses_left: usize,
    latest_start: u64,
    is_reservation_paused: bool,
    /// When the queue's jobs that share slots next change places, if any job is waiting to.
    next_slice: Option<Alarm>,
}

pub(super) struct QueueStates(PerQueue<QueueState>);

impl QueueStates {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self(cluster.queues().defaults())
    }

    /// Copies each queue's turn and time slice from the queue of the same name in `old_cluster`.
    pub(super) fn inherit(&mut self, cluster: &Cluster, old: &Self, old_cluster: &Cluster) {
        for (id, queue) in cluster.queues().iter() {
            if let Some(old_id) = old_cluster.queue_id(&queue.config.name) {
                self.0[id].latest_start = old.0[old_id].latest_start;
                self.0[id].next_slice = old.0[old_id].next_slice;
            }
        }
    }

    /// Follows a reconfig, after which the users may have other factors.
    pub(super) fn reconfigure(&mut self, old_ids: &PerQueue<Option<QueueId>>) {
        self.0.renumber(old_ids, |_| QueueState::default());
        for state in self.0.values_mut() {
            state.factor_uses_left = 0;
        }
    }

    /// The sequence number of a queue's latest start. Queues of equal priority use it to take turns,
    /// lowest first.
    pub(super) fn latest_start(&self, queue: QueueId) -> u64 {
        self.0[queue].latest_start
    }

    pub(super) fn note_start(&mut self, queue: QueueId) {
        let latest = self.0.values().map(|state| state.latest_start).max().unwrap_or(0);
        self.0[queue].latest_start = latest + 1;
        self.use_factors(queue);
    }

    pub(super) fn use_factors(&mut self, queue: QueueId) {
        let left = &mut self.0[queue].factor_uses_left;
        *left = left.saturating_sub(1);
    }

    pub(super) fn are_factors_due(&self, queue: QueueId) -> bool {
        self.0[queue].factor_uses_left == 0
    }

    /// Notes that a queue has new factors for this many users.
    pub(super) fn note_factors(&mut self, queue: QueueId, users: usize) {
        let steps = users * users.max(1).ilog2() as usize;
        self.0[queue].factor_uses_left = (steps / STEPS_PER_USE).max(1);
    }

    /// Keeps a queue whose slot reservation has expired from making another until the next tick, so
    /// that other jobs get a chance at the slots.
    pub(super) fn pause_reservation(&mut self, queue: QueueId) {
        self.0[queue].is_reservation_paused = true;
    }

    pub(super) fn is_reservation_paused(&self, queue: QueueId) -> bool {
        self.0[queue].is_reservation_paused
    }

    pub(super) fn resume_reservations(&mut self) {
        for state in self.0.values_mut() {
            state.is_reservation_paused = false;
        }
    }

    /// Starts a queue's time slice, to end at `end`, unless one is running already.
    pub(super) fn start_slice(&mut self, queue: QueueId, end: Alarm) {
        self.0[queue].next_slice.get_or_insert(end);
    }

    pub(super) fn is_slice_over(&self, queue: QueueId, now: Timestamp) -> bool {
        self.0[queue].next_slice.is_some_and(|end| end.has_rung(now))
    }

    pub(super) fn stop_slice(&mut self, queue: QueueId) {
        self.0[queue].next_slice = None;
    }

    /// The next time at which a paused reservation or a time slice calls for a pass.
    pub(super) fn next_alarm(&self) -> Option<Timestamp> {
        if self.0.values().any(|state| state.is_reservation_paused) {
            return Some(Timestamp(0));
        }
        self.0.values().filter_map(|state| state.next_slice).map(Alarm::due).min()
    }
}
