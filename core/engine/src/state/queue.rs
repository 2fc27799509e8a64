//! A queue at work.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use capstan_config::QueueConfig;
use capstan_model::{Alarm, JobRef, Timestamp};

use super::{HostList, Hosts};
use crate::{
    policy::{Decider, FairShare, HostOrder, Policies, Preemption, Priority},
    schedule::{Generation, Reservation},
};

const RECENT_STARTS: usize = 256;
/// A season: long enough to remember the last rush, and not for ever.
const RECORD_HALF_LIFE: Duration = Duration::from_secs(90 * 86_400);

/// A queue's place in the configuration.
pub(crate) type QueueId = usize;

/// A queue's policies.
pub(crate) struct QueuePolicies {
    pub(crate) priority: Decider<Priority>,
    /// The instance that built the last generation, and can build the next.
    pub(crate) refresher: Option<Decider<Priority>>,
    pub(crate) fair_share: Decider<FairShare>,
    pub(crate) preemption: Decider<Preemption>,
    pub(crate) host_order: Decider<HostOrder>,
}

impl QueuePolicies {
    pub(crate) fn new(policies: Policies) -> Self {
        Self {
            priority: Decider::new(policies.priority),
            refresher: None,
            fair_share: Decider::new(policies.fair_share),
            preemption: Decider::new(policies.preemption),
            host_order: Decider::new(policies.host_order),
        }
    }

    pub(crate) fn fork(&self) -> Policies {
        Policies {
            priority: self.priority.fork_policy(),
            fair_share: self.fair_share.fork_policy(),
            preemption: self.preemption.fork_policy(),
            host_order: self.host_order.fork_policy(),
        }
    }
}

pub(crate) struct Queue {
    pub(crate) config: QueueConfig,
    pub(crate) hosts: HostList,
    /// The hosts on which it may preempt.
    pub(crate) owned: HostList,
    pub(crate) deciders: QueuePolicies,
    pub(crate) generation: Generation,
    pub(crate) reservation: Option<Reservation>,
    /// Whether its reservation has run out since the last tick. Its slots go to others before the next round.
    pub(crate) is_resting: bool,
    /// When jobs that share slots next change places, while any is waiting to.
    pub(crate) next_slice: Option<Alarm>,
    pub(crate) running: BTreeSet<JobRef>,
    /// The comment with which it was closed to submissions.
    pub(crate) closed: Option<String>,
    /// The comment with which it was stopped from starting jobs.
    pub(crate) inactive: Option<String>,
    /// The wait and run limit of its latest starts, oldest first.
    pub(crate) recent_starts: VecDeque<(Duration, Option<Duration>)>,
    /// The longest wait of any start, as it had faded by then.
    record: (Duration, Timestamp),
    /// Larger than that of every queue that last started a job before it did.
    pub(crate) last_turn: u64,
}

impl Queue {
    pub(crate) fn new(config: &QueueConfig, policies: Policies, hosts: &Hosts) -> Self {
        Self {
            config: config.clone(),
            hosts: hosts.list(config.hosts.as_ref()),
            owned: hosts.list(config.owned_hosts.as_ref()),
            deciders: QueuePolicies::new(policies),
            generation: Generation::default(),
            reservation: None,
            is_resting: false,
            next_slice: None,
            running: BTreeSet::new(),
            closed: None,
            inactive: None,
            recent_starts: VecDeque::new(),
            record: Default::default(),
            last_turn: 0,
        }
    }

    /// Takes over what is not stored from the same queue under the last configuration.
    pub(crate) fn inherit(&mut self, old: &Self) {
        (self.recent_starts, self.record) = (old.recent_starts.clone(), old.record);
        (self.last_turn, self.next_slice) = (old.last_turn, old.next_slice);
    }

    pub(crate) fn longest_wait(&self, now: Timestamp) -> Duration {
        self.record.0.mul_f64((-now.since(self.record.1).div_duration_f64(RECORD_HALF_LIFE)).exp2())
    }

    pub(crate) fn note_start(
        &mut self,
        wait: Duration,
        run_limit: Option<Duration>,
        now: Timestamp,
    ) {
        if wait > self.longest_wait(now) {
            self.record = (wait, now);
        }
        if self.recent_starts.len() == RECENT_STARTS {
            self.recent_starts.pop_front();
        }
        self.recent_starts.push_back((wait, run_limit));
    }

    /// Whether its users take turns by their fair-share factors.
    pub(crate) fn has_shares(&self) -> bool {
        !self.config.shares.is_empty()
    }
}
